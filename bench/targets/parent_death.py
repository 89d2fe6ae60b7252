"""Have the OS end a worker, even a suspended one, when this process dies. On Linux the worker asks for that."""

import ctypes
import subprocess
import sys
from collections.abc import Callable

if sys.platform == "win32":
    KILL_ON_JOB_CLOSE, EXTENDED_LIMIT_INFORMATION, SET_QUOTA_AND_TERMINATE = 0x2000, 9, 0x0101

    def kill_with_parent(pid: int) -> Callable[[], object]:
        """Put the process in a job that ends it when its one handle closes. Returns what closes that handle."""
        kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        kernel.CreateJobObjectW.restype = kernel.OpenProcess.restype = ctypes.c_void_p
        job = ctypes.c_void_p(kernel.CreateJobObjectW(None, None))
        process = ctypes.c_void_p(kernel.OpenProcess(SET_QUOTA_AND_TERMINATE, False, pid))
        # JOBOBJECT_EXTENDED_LIMIT_INFORMATION is 144 bytes, and LimitFlags follows two 64-bit fields.
        limits = (ctypes.c_uint32 * 36)()
        limits[4] = KILL_ON_JOB_CLOSE
        try:
            limited = kernel.SetInformationJobObject(job, EXTENDED_LIMIT_INFORMATION, limits, ctypes.sizeof(limits))
            if not (limited and kernel.AssignProcessToJobObject(job, process)):
                raise ctypes.WinError(ctypes.get_last_error())
        finally:
            kernel.CloseHandle(process)
        return lambda: kernel.CloseHandle(job)

elif sys.platform == "linux":

    def kill_with_parent(pid: int) -> Callable[[], object]:
        return lambda: None

else:

    def kill_with_parent(pid: int) -> Callable[[], object]:
        return watch(pid)


def watch(pid: int) -> Callable[[], object]:
    """Start a shell that kills the process when its pipe from this one closes. Returns what calls it off."""
    command = ["/bin/sh", "-c", f"read -r _ || kill -9 {pid:d}"]
    shell = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True)
    return lambda: shell.communicate(b"\n")
