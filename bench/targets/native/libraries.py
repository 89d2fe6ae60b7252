"""Where ORT's C library comes from: its official package for a platform, or a file that the user has built."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from bench.core.disk import hash_of
from bench.core.errors import BenchError, could_not_run
from bench.core.plan import ANDROID_PACKAGE, CPU_WHEEL
from bench.core.progress import Progress, filling_cache
from bench.core.secrets import public_text
from bench.targets.environments import run_uv
from bench.targets.family import tied
from bench.targets.native.packages import cached_file
from bench.targets.native.platforms import ANDROID, PLATFORMS, Platform

LIBRARY = "libonnxruntime.so"
IN_A_WHEEL = f"onnxruntime/capi/{LIBRARY}.*"
IN_AN_ARCHIVE = f"jni/arm64-v8a/{LIBRARY}"
ARTIFACT = f"com.microsoft.onnxruntime:{ANDROID_PACKAGE}"
# Maven's word for the newest release.
NEWEST_ARCHIVE = "RELEASE"
# The library does not depend on it, but each wheel is for one Python, and every release has a wheel for this one.
WHEELS_PYTHON = "3.12"


@dataclass(frozen=True)
class Library:
    path: Path
    distribution: str
    """The package that it is from. That of a user's own build ends in its hash."""


def library_for(platform: Platform, spec: str | None, offline: bool, progress: Progress) -> Library:
    """`spec` is a release, or the path of a library or of an Android archive. None is bench's own release."""
    package = ANDROID_PACKAGE if platform is ANDROID else CPU_WHEEL
    if spec is None:
        version = NEWEST_ARCHIVE if platform is ANDROID else _own_wheel().version
    elif release := re.fullmatch(rf"(?:(?:{package}|{CPU_WHEEL}) *== *)?v?(\d+\.\d+\.\d+)", spec.strip().lower()):
        version = release[1]
    else:
        path = _own_build(platform, spec)
        return Library(path, f"{package}-own-{hash_of(path)[:8]}")
    if platform is not ANDROID and not platform.wheels:
        step = f"Build it, and pass --runtime with the path of {LIBRARY}. A 64-bit system needs no build."
        raise could_not_run("runtime_missing", f"ONNX Runtime publishes no library for {platform.name}. {step}")

    def fetch(library: Path, scratch: Path) -> None:
        if offline:
            message = f"The cache lacks {package} {version} for {platform.name}, and --offline forbids fetching it."
            raise could_not_run("runtime_missing", f"{message} `bench doctor --target` fetches it.")
        with filling_cache(progress, f"Fetching {package} {version} for {platform.name}"):
            if platform is ANDROID:
                _unpack(_fetch_archive(version, scratch), library)
            else:
                _fetch_from_wheel(platform, version, scratch, progress).rename(library)

    return Library(cached_file(LIBRARY, f"{package}=={version} for {platform.name}", fetch), package)


def installed_library(spec: str | None) -> Library | None:
    """The library in bench's own wheel, unless the user asks for another."""
    wheel = _own_wheel()
    if spec in (None, sys.executable, f"{wheel.name}=={wheel.version}"):
        for path in Path(str(wheel.locate_file(""))).glob(IN_A_WHEEL):
            return Library(path, wheel.name)
    return None


def _own_wheel() -> metadata.Distribution:
    return next(wheel for name in (f"{CPU_WHEEL}-gpu", CPU_WHEEL) for wheel in metadata.distributions(name=name))


def _own_build(platform: Platform, spec: str) -> Path:
    path = Path(spec).expanduser().absolute()
    if path.is_dir():
        path = next((own for own in (path / LIBRARY, path / "lib" / LIBRARY) if own.is_file()), path / LIBRARY)
    if not path.is_file():
        step = f"Write a release such as {CPU_WHEEL}==1.24.2, or the path of {LIBRARY} or of an Android .aar file."
        raise BenchError("bad_runtime", f"'{spec}' is neither a release of ONNX Runtime nor a file. {step}")
    if zipfile.is_zipfile(path) and path.suffix.lower() == ".aar":
        archive = path
        path = cached_file(LIBRARY, f"the library of {path.name}", lambda to, _: _unpack(archive, to), hash_of(path))
    with path.open("rb") as file:
        header = file.read(20)
    if not header.startswith(b"\x7fELF"):
        raise BenchError("bad_runtime", f"{spec} is no library for Linux or Android. Name a {LIBRARY}.")
    machine = int.from_bytes(header[18:], "little")
    if machine != platform.elf_machine:
        built_for = " or ".join(own.name for own in PLATFORMS if own.elf_machine == machine) or "another processor"
        message = f"{spec} is built for {built_for}, and the target runs {platform.name}."
        raise BenchError("bad_runtime", f"{message} Name a build for that.")
    return path


def _fetch_from_wheel(platform: Platform, version: str, scratch: Path, progress: Progress) -> Path:
    """uv fetches the wheel, since it knows the user's index."""
    command = ["pip", "install", "--python", sys.executable, "--target", str(scratch / "wheel"), "--link-mode", "copy"]
    command += ["--python-platform", platform.wheels, "--python-version", WHEELS_PYTHON]
    if problem := run_uv([*command, "--no-deps", "--no-build", f"{CPU_WHEEL}=={version}"], progress):
        message = f"Could not fetch {CPU_WHEEL} {version} for {platform.name}: {problem}"
        raise could_not_run("runtime_install_failed", f"{message} Check the release and the network.")
    for library in (scratch / "wheel").glob(IN_A_WHEEL):
        return library
    message = f"The wheel of {CPU_WHEEL} {version} holds no C library."
    raise could_not_run("runtime_missing", f"{message} Name a newer release, or the path of a {LIBRARY}.")


def _fetch_archive(version: str, scratch: Path) -> Path:
    """Maven fetches the archive, since it knows the user's repository."""
    by_hand = f"Or download the .aar file of {ARTIFACT}, which Gradle's cache may hold, and name it with --runtime."
    if not (maven := shutil.which("mvn")):
        message = "bench fetches ONNX Runtime for Android with Maven, and there is no `mvn` on the PATH. Install it."
        raise could_not_run("no_maven", f"{message} {by_hand}")
    command = [maven, "--batch-mode", "--quiet", "dependency:copy", f"-Dartifact={ARTIFACT}:{version}:aar"]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with tied([*command, f"-DoutputDirectory={scratch}"], os.environ, cwd=scratch, **streams) as process:
        printed = process.communicate()[0].decode(errors="replace")
    for archive in scratch.glob("*.aar"):
        return archive
    said = public_text(printed.strip().partition("\n")[0])[:300]
    message = f"Maven could not fetch {ARTIFACT}:{version}: {said} Check the release and the network."
    raise could_not_run("runtime_install_failed", f"{message} {by_hand}")


def _unpack(archive: Path, library: Path) -> None:
    with zipfile.ZipFile(archive) as files:
        if IN_AN_ARCHIVE not in files.namelist():
            raise BenchError("bad_runtime", f"{archive.name} has no {IN_AN_ARCHIVE}. Name a build for arm64-v8a.")
        library.write_bytes(files.read(IN_AN_ARCHIVE))
