#!/usr/bin/env bash
# Boot this machine's own files, read-only, on two emulated NUMA nodes, and run placement.py there.
# Needs Debian on x86-64 with qemu-system-x86. The kernel and busybox are downloaded, not installed.
set -euo pipefail
cd "$(dirname "$0")/../.."
project=$PWD
work=$project/build/qemu
command -v qemu-system-x86_64 >/dev/null || { echo "Install qemu-system-x86 first." >&2; exit 3; }

if [ ! -d "$work/packages" ]; then
  mkdir -p "$work/partial" && cd "$work/partial"
  kernel=$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ {print $2; exit}')
  apt-get download "$kernel" busybox-static
  for package in ./*.deb; do dpkg -x "$package" .; done
  mv "$work/partial" "$work/packages"
fi

cd "$work"
rm -rf root && mkdir -p root/{bin,host}
cp "$(find packages -type f -name busybox -path '*bin/*')" root/bin/
modules=$(find packages -maxdepth 4 -type d -path '*lib/modules/*' -print -quit)
mkdir -p "root/lib/modules/$(basename "$modules")"
find "$modules"/kernel/{drivers/virtio,net/9p,fs} -type f \
  \( -name 'virtio*' -o -name '9p*' -o -name 'netfs.*' -o -name 'fscache.*' \) \
  -exec cp {} "root/lib/modules/$(basename "$modules")" \;
cat > root/init <<INIT
#!/bin/busybox sh
/bin/busybox --install -s /bin
depmod && modprobe -a virtio_pci 9pnet_virtio 9p
mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 host /host
mount -t proc proc /host/proc && mount -t sysfs sys /host/sys && mount -t devtmpfs dev /host/dev
mkdir /host/dev/shm && mount -t tmpfs scratch /host/dev/shm
export TMPDIR=/dev/shm BENCH_CACHE_DIR=/dev/shm PYTHONDONTWRITEBYTECODE=1 PYTHONPATH="$project"
chroot /host "$project/.venv/bin/python" "$project/tests/qemu/placement.py"
poweroff -f
INIT
chmod +x root/init
(cd root && find . | bin/busybox cpio -o -H newc 2>/dev/null) > initrd

qemu-system-x86_64 -nographic -no-reboot -nic none -cpu Nehalem -m 3G -smp 4,sockets=2 \
  -object memory-backend-ram,id=m0,size=1536M -numa node,nodeid=0,cpus=0-1,memdev=m0 \
  -object memory-backend-ram,id=m1,size=1536M -numa node,nodeid=1,cpus=2-3,memdev=m1 \
  -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
  -kernel packages/boot/vmlinuz-* -initrd initrd -append "console=ttyS0 quiet panic=-1" </dev/null | tee console.log
grep -q "placement holds" console.log
