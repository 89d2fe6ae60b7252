"""The systems that the C worker is built for."""

from collections.abc import Collection
from dataclasses import dataclass

from bench.core.errors import could_not_run


@dataclass(frozen=True)
class Platform:
    name: str
    machines: tuple[str, ...]
    """What `uname -m` prints there. A 64-bit kernel can also run a 32-bit system."""
    loader: str
    """The dynamic loader of its programs."""
    elf_machine: int
    zig_target: str
    wheels: str = ""
    """uv's name for the platform, where ORT publishes wheels for it."""


ANDROID = Platform("Android on 64-bit Arm", ("aarch64",), "/system/bin/linker64", 183, "aarch64-linux-none")
X86_64 = Platform(
    "x86-64 Linux", ("x86_64",), "/lib64/ld-linux-x86-64.so.2", 62, "x86_64-linux-gnu.2.17", "x86_64-manylinux_2_28"
)
ARM_64 = Platform(
    "64-bit Arm Linux",
    ("aarch64",),
    "/lib/ld-linux-aarch64.so.1",
    183,
    "aarch64-linux-gnu.2.17",
    "aarch64-manylinux_2_28",
)
ARM_32 = Platform(
    "32-bit Arm Linux", ("armv7l", "armv8l", "aarch64"), "/lib/ld-linux-armhf.so.3", 40, "arm-linux-gnueabihf.2.17"
)
PLATFORMS = (ANDROID, X86_64, ARM_64, ARM_32)


def platform_of(who: str, system: str, machine: str, loaders: Collection[str]) -> Platform:
    """`system` and `machine` are as `uname` has them, and `loaders` are those of PLATFORMS that exist there."""
    for platform in PLATFORMS:
        if system == "Linux" and machine in platform.machines and platform.loader in loaders:
            return platform
    is_known = system == "Linux" and any(machine in platform.machines for platform in PLATFORMS)
    found = f"{who} runs {system} on {machine}{', without glibc' if is_known else ''}"
    needed = "The C worker runs on x86-64 and Arm Linux with glibc, and on Android on 64-bit Arm"
    raise could_not_run("no_platform", f"{found}. {needed}. If it has Python, run bench there without --target.")
