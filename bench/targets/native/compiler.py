"""Compile the C worker for a platform with zig, which brings the headers and stubs of every glibc."""

import importlib.util
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from bench.core.disk import WORKER_DIR, files_in, hash_files
from bench.core.errors import could_not_run
from bench.core.progress import Progress, filling_cache
from bench.core.secrets import with_output
from bench.targets.family import tied
from bench.targets.native.packages import cached_file
from bench.targets.native.platforms import ANDROID, Platform

PROGRAM = "bench-worker"
SOURCES = WORKER_DIR / "c"
FLAGS = (
    "-std=gnu11",
    "-D_GNU_SOURCE",
    "-D_FILE_OFFSET_BITS=64",
    "-Wall",
    "-Wextra",
    "-Wno-unused-parameter",
    "-Werror",
)
LIBRARIES = ("-ldl", "-lm", "-lpthread")
# What the worker takes from each of Android's libraries. zig has neither those nor their headers, so the worker is
# compiled against musl's headers and linked against stubs. That is sound only for functions whose types are laid out
# alike in both on 64-bit Arm, and the link fails for any function that is not listed here.
ANDROID_SYMBOLS = {
    "libc.so": """
        __errno __libc_init _exit alarm bind calloc clock_gettime clock_nanosleep close closedir dup2 execv fcntl
        fnmatch fork free fsync ftruncate getcwd getenv getpid getppid kill lseek lstat malloc memchr memcmp memcpy
        memmove memset mkdir mmap munmap open opendir pipe2 poll posix_memalign prctl pthread_create pthread_join
        random read readdir realloc rename rmdir sched_getaffinity sched_setaffinity setenv signal socket srandom
        statvfs strchr strcmp strcspn strerror strlen strncmp strncpy strrchr strsep strspn strstr strtod strtol
        strtoll syscall time unlink unsetenv utimensat vasprintf vsnprintf waitpid write""",
    "libdl.so": "dlerror dlopen dlsym",
    "libm.so": "exp log",
}


def worker_for(platform: Platform, progress: Progress) -> Path:
    """Return the program, and compile it if the cache lacks it."""

    def compile_it(program: Path, scratch: Path) -> None:
        with filling_cache(progress, f"Compiling the worker for {platform.name}"):
            linking = _for_android(scratch) if platform is ANDROID else LIBRARIES
            _zig(platform, [*FLAGS, "-O2", "-s", *sorted(SOURCES.glob("*.c")), *linking, "-o", program], scratch)

    sources = hash_files([*files_in(SOURCES), Path(__file__)])
    return cached_file(PROGRAM, f"the C worker for {platform.name}", compile_it, sources, platform.zig_target)


def _for_android(scratch: Path) -> list[str | Path]:
    """Make the stubs, and return the arguments that use them."""
    for library, symbols in ANDROID_SYMBOLS.items():
        source = scratch / f"{library}.c"
        source.write_text("".join(f"void {name}(void) {{}}\n" for name in symbols.split()), encoding="utf-8")
        stub = ["-shared", "-nostdlib", "-fno-builtin", "-w", "-O2", f"-Wl,-soname,{library}"]
        _zig(ANDROID, [*stub, source, "-o", scratch / library], scratch)
    headers = _zig_folder() / "lib" / "libc" / "include"
    return [
        *(f"-isystem{headers / folder}" for folder in ("aarch64-linux-musl", "generic-musl")),
        *("-D__errno_location=__errno", "-fno-builtin", "-fno-stack-protector", "-nostdlib", "-fPIE", "-pie"),
        # Newer phones have pages of 16 KB.
        *(f"-Wl,--dynamic-linker={ANDROID.loader}", "-Wl,-z,max-page-size=16384"),
        SOURCES / "android" / "start.c",
        *(scratch / library for library in ANDROID_SYMBOLS),
    ]


def _zig_folder() -> Path:
    found = importlib.util.find_spec("ziglang")
    if found is None or found.origin is None:
        raise could_not_run("missing_extra", "This target needs `ortbench[devices]`, for its C compiler. Install it.")
    return Path(found.origin).parent


def _zig(platform: Platform, arguments: Sequence[str | Path], scratch: Path) -> None:
    zig = _zig_folder() / ("zig.exe" if sys.platform == "win32" else "zig")
    command = [str(word) for word in (zig, "cc", "-target", platform.zig_target, *arguments)]
    environment = os.environ | dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(scratch / "zig"))
    with tied(command, environment, cwd=scratch, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        printed = process.communicate()[0].decode(errors="replace")
    if process.returncode:
        message = f"zig could not compile the worker for {platform.name}. Install the `ziglang` that bench asks for."
        raise with_output(could_not_run("compiler_failed", message), printed)
