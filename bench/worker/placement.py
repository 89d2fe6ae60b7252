"""CPU masks and memory policies. Run as a script, it fails where the OS refuses a memory policy."""

from __future__ import annotations

import contextlib
import ctypes
import os
import platform
import sys
from pathlib import Path


def allowed_cpus() -> list[int]:
    return sorted(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


def set_cpus(cpus: list[int]) -> None:
    """Keep every thread of this process, and those that it starts later, on these CPUs."""
    if sys.platform == "win32":
        current_process, mask = ctypes.c_void_p(-1), ctypes.c_size_t(sum(1 << cpu for cpu in cpus))
        if not ctypes.windll.kernel32.SetProcessAffinityMask(current_process, mask):
            raise ctypes.WinError()
    else:
        for thread in Path("/proc/self/task").iterdir():
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), cpus)


def set_memory_policy(mode: str, nodes: list[int]) -> None:
    """Place the memory that this thread, and those that it starts later, touch from now on."""
    set_mempolicy = {"x86_64": 238, "aarch64": 237, "riscv64": 237, "ppc64le": 261}[platform.machine()]
    mask = (ctypes.c_ulong * (max(nodes, default=0) // 64 + 1))()
    for node in nodes:
        mask[node // 64] |= 1 << node % 64
    libc = ctypes.CDLL(None, use_errno=True)
    policy = {"default": 0, "bind": 2, "interleave": 3}[mode]
    # The kernel reads one bit fewer than it is told.
    if libc.syscall(set_mempolicy, policy, mask, ctypes.c_ulong(64 * len(mask) + 1)):
        raise OSError(ctypes.get_errno(), f"set_mempolicy: {os.strerror(ctypes.get_errno())}")


if __name__ == "__main__":
    set_memory_policy("bind", [int(sys.argv[1])])
