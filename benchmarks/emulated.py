"""An Arm board that is this machine's SSH server, with the Arm worker and ORT's Arm library under qemu-user."""

import os
import shutil
from pathlib import Path

from bench.targets.device.agent import Agent
from bench.targets.device.shell import Shell
from bench.targets.device.target import DeviceTarget
from bench.targets.native.platforms import ARM_64, Platform

QEMU = shutil.which("qemu-aarch64")
# Debian's libstdc++6-arm64-cross has these.
ARM_LIBRARIES = Path("/usr/aarch64-linux-gnu/lib")
CPU = """processor\t: {}
Features\t: fp asimd aes crc32 atomics fphp asimdhp cpuid asimdrdm asimddp
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x4
CPU part\t: 0xd0c
CPU revision\t: 1

"""


class EmulatedAgent(Agent):
    def _platform_of(self, shell: Shell) -> Platform:
        return ARM_64


def emulated_arm(name: str, root: Path) -> DeviceTarget:
    """qemu looks in `root` before it looks at this machine's files, where ORT would read an x86 CPU's features."""
    if not root.exists():
        (root / "proc").mkdir(parents=True)
        (root / "lib").symlink_to(ARM_LIBRARIES)
        (root / "proc" / "cpuinfo").write_text("".join(CPU.format(cpu) for cpu in range(os.cpu_count() or 1)))
    agent = EmulatedAgent(name)
    agent.runner = [str(QEMU), "-cpu", "neoverse-n1", "-L", str(root)]
    return DeviceTarget(name, agent)
