#!/usr/bin/env bash
# Run the platform tests with a Windows Python and ORT's Windows wheel, under Wine. Arguments go to Python instead.
set -euo pipefail
cd "$(dirname "$0")/../.."
. tests/platforms/tools.sh
work=$PWD/build/windows
debian wine wine wine64
conda_forge "$work/python" win-64 python=3.11
install_bench "$work/python/Lib/site-packages" 3.11 x86_64-pc-windows-msvc

export WINEPREFIX=$work/prefix WINEDEBUG=-all WINEPATH="Z:$work/python;Z:$work/python/Library/bin"
export WINEDLLOVERRIDES='mscoree=;mshtml=;winemenubuilder.exe=d;ucrtbase=n,b' ORT_DISABLE_TELEMETRY=1
system=$WINEPREFIX/drive_c/windows/system32
[ -d "$system" ] || wine winecfg -v win10
if [ ! -e "$system/bcryptprimitives.dll" ]; then
  .venv/bin/uv pip install --quiet --python .venv --target "$work/zig" ziglang==0.14.1
  "$work/zig/ziglang/zig" cc -target x86_64-windows-gnu -shared -O2 -o "$work/bcryptprimitives.dll" \
    tests/platforms/bcryptprimitives.c -ladvapi32
  cp "$work/bcryptprimitives.dll" "$system"
fi
# So that the test of `bench runtimes` needs no network inside Wine.
[ -d "$work/wheels" ] || .venv/bin/python -m pip download --quiet --dest "$work/wheels" --only-binary :all: \
  --platform win_amd64 --python-version 3.11 onnxruntime==1.24.1
export BENCH_TEST_WHEELS=Z:$work/wheels

[ $# -gt 0 ] || set -- -m pytest -p no:cacheprovider tests/platforms
# Python under Wine needs pipes, and not files, as its streams.
: | wine "$work/python/python.exe" "$@" 2>&1 | cat
