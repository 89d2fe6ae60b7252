#!/usr/bin/env bash
# Run the platform tests that fit emulation, with an Arm Python and ORT's Arm wheel under qemu-user.
set -euo pipefail
cd "$(dirname "$0")/../.."
. tests/platforms/tools.sh
work=$PWD/build/arm
python=$work/python
debian qemu-aarch64 qemu-user
conda_forge "$python" linux-aarch64 python=3.11 sysroot_linux-aarch64=2.28 libstdcxx
site=$python/lib/python3.11/site-packages
install_bench "$site" 3.11 aarch64-manylinux_2_28
# Bytecode is the same on every CPU, and compiling it in the emulator is slow.
.venv/bin/python -c 'import sys; sys.exit(sys.version_info[:2] != (3, 11))' &&
  { .venv/bin/python -m compileall -qq -j 0 "$python/lib/python3.11" || true; }

# QEMU looks here before it looks at the host's files. ORT and bench would otherwise read an x86 CPU's features.
root=$python/aarch64-conda-linux-gnu/sysroot
mkdir -p "$root/proc"
for cpu in $(seq 0 $(($(nproc --all) - 1))); do
  printf 'processor\t: %d\nFeatures\t: fp asimd aes crc32 atomics fphp asimdhp cpuid asimdrdm asimddp\n' "$cpu"
  printf 'CPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x4\nCPU part\t: 0xd0c\nCPU revision\t: 1\n\n'
done > "$root/proc/cpuinfo"

# This is sys.executable, so that workers are emulated too, with no binfmt_misc entry in the host's kernel.
cat > "$python/bin/emulated" <<SCRIPT
#!/bin/sh
exec qemu-aarch64 -cpu neoverse-n1 -L "$root" -E LD_LIBRARY_PATH="$python/lib" -0 "\$0" "$python/bin/python3.11" "\$@"
SCRIPT
chmod +x "$python/bin/emulated"
[ $# -gt 0 ] || set -- -m pytest -p no:cacheprovider tests/platforms -k "machine or int8"
ORT_DISABLE_TELEMETRY=1 exec "$python/bin/emulated" "$@"
