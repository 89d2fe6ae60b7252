#!/usr/bin/env bash
# Provide what the tests of devices need on Debian: OpenSSH's server, unpacked so that no service starts, and qemu.
set -euo pipefail
cd "$(dirname "$0")/../.."
as_root=$([ "$(id -u)" = 0 ] || echo sudo)
$as_root apt-get install --quiet --yes --no-install-recommends openssh-client libwrap0 qemu-user libstdc++6-arm64-cross
if [ ! -x build/sshd/usr/sbin/sshd ]; then
  mkdir -p build/sshd
  (cd build/sshd && apt-get download openssh-server && dpkg --extract ./*.deb .)
fi
# Started by root, the server drops its rights to this user and this folder.
if [ "$(id -u)" = 0 ]; then
  id sshd >/dev/null 2>&1 || useradd --system --no-create-home --shell /usr/sbin/nologin sshd
  mkdir -p /run/sshd
fi
