#!/usr/bin/env bash
# Usage: build_bindings.sh FOLDER LIBRARY
#
# For a Debian machine that reaches neither Maven Central nor NuGet. It builds ONNX Runtime's own Java and C# bindings from
# Debian's source package, packs each with LIBRARY (a libonnxruntime.so), and makes a Maven repository and a NuGet feed
# of them in FOLDER. These are not the packages that Microsoft publishes.
set -euo pipefail
out=$(realpath --canonicalize-missing "$1") library=$(realpath "$2")
export DOTNET_CLI_TELEMETRY_OPTOUT=1 DOTNET_NOLOGO=1 DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE=true
work=$(mktemp --directory)
trap 'rm -rf "$work"' EXIT
cd "$work"

# Debian has ONNX Runtime from trixie on. apt gets lists of its own, so that the machine's sources stay as they are.
fetch_source() {
  local mirror apt
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >sources.list
  mkdir -p lists/partial cache
  apt=(apt-get -qq -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$work/lists"
    -o "Dir::Cache=$work/cache" -o "APT::Sandbox::User=$(id -un)")
  "${apt[@]}" update
  "${apt[@]}" source --download-only onnxruntime >/dev/null
  tar --extract --file onnxruntime_*.orig.tar.* --strip-components=1 --one-top-level=source --no-wildcards-match-slash \
    --wildcards '*/VERSION_NUMBER' '*/include' '*/java/src/main' '*/csharp/src'
}

build_java() {
  local native=classes/ai/onnxruntime/native/linux-x64 headers=source/include/onnxruntime jdk home
  jdk=$(dirname "$(dirname "$(realpath "$(command -v javac)")")")
  mkdir -p "$native" jni
  find source/java/src/main/{java,jvm} -name '*.java' >sources.txt
  javac -nowarn -encoding UTF-8 -d classes -h jni @sources.txt
  echo "#define ORT_VERSION \"$version\"" >jni/onnxruntime_config.h
  cp "$library" "$native/libonnxruntime.so"
  find source/java/src/main/native -name '*.c' -not -name '*Training*' >sources.txt
  gcc -shared -fPIC -w -o "$native/libonnxruntime4j_jni.so" @sources.txt -L"$native" -lonnxruntime \
    -Ijni -I"$jdk/include" -I"$jdk/include/linux" -Isource/include -I"$headers" -I"$headers/core/session"

  # Maven's own plug-ins come from Debian's packages.
  cp --recursive --dereference /usr/share/maven-repo built/maven
  home=built/maven/com/microsoft/onnxruntime/onnxruntime
  mkdir -p "$home/$version"
  jar --create --no-compress --file "$home/$version/onnxruntime-$version.jar" -C classes .
  local names="<groupId>com.microsoft.onnxruntime</groupId><artifactId>onnxruntime</artifactId>"
  echo "<project><modelVersion>4.0.0</modelVersion>$names<version>$version</version></project>" \
    >"$home/$version/onnxruntime-$version.pom"
  echo "<metadata>$names<versioning><versions><version>$version</version></versions></versioning></metadata>" \
    >"$home/maven-metadata.xml"
}

# Without NET8_0_OR_GREATER, which adds only overloads that need another package of NuGet's.
build_csharp() {
  mkdir -p csharp built/nuget
  cat >csharp/Microsoft.ML.OnnxRuntime.csproj <<PROJECT
<Project Sdk="Microsoft.NET.Sdk">
  <PropertyGroup>
    <TargetFramework>net8.0</TargetFramework>
    <Version>$version</Version>
    <AllowUnsafeBlocks>true</AllowUnsafeBlocks>
    <DisableImplicitFrameworkDefines>true</DisableImplicitFrameworkDefines>
    <WarningLevel>0</WarningLevel>
  </PropertyGroup>
  <ItemGroup>
    <Compile Include="../source/csharp/src/Microsoft.ML.OnnxRuntime/**/*.shared.cs" />
    <None Include="libonnxruntime.so" Pack="true" PackagePath="runtimes/linux-x64/native" />
  </ItemGroup>
</Project>
PROJECT
  cp "$library" csharp/libonnxruntime.so
  dotnet pack csharp --verbosity quiet --disable-build-servers --source "$work/built/nuget" --output built/nuget
}

fetch_source
version=$(cat source/VERSION_NUMBER)
mkdir built
build_java
build_csharp
mkdir -p "$(dirname "$out")"
mv --no-target-directory built "$out"
