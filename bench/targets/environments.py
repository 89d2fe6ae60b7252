"""Python environments made by uv, one for each set of requirements. ORT's wheels overwrite each other in one."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from uv import find_uv_bin

from bench.core import cache
from bench.core.cache import MANIFEST
from bench.core.disk import NO_ROOM, TEMPORARY, cache_dir, staging_folder
from bench.core.errors import BenchError, could_not_run
from bench.core.ownership import move_in
from bench.core.progress import Progress, filling_cache
from bench.core.record import fingerprint
from bench.core.secrets import public_text
from bench.targets.family import tied

OLDEST = Version("1.17")
FIRST_FOR_NUMPY_2 = Version("1.19")
# Every ORT release from 1.17 has a wheel for this Python. uv finds or fetches it where bench's own has none.
FALLBACK_PYTHON = "3.11"
# Whatever has these names on PyPI is not ORT's.
OTHER_TARGETS = {"onnxruntime-web": "browser", "onnxruntime-node": "node", "onnxruntime-android": "adb"}


@dataclass(frozen=True)
class Environment:
    folder: Path
    requirements: tuple[str, ...]

    @property
    def python(self) -> Path:
        return self.folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")

    @property
    def ready(self) -> bool:
        """The interpreter is a link, which an upgrade of Python can leave dangling."""
        return (self.folder / MANIFEST).is_file() and self.python.is_file()

    @property
    def size_mb(self) -> float:
        return sum(path.lstat().st_size for path in self.folder.rglob("*")) / 1e6


def requirements_for(spec: str) -> tuple[str, ...]:
    """What to install for `DIST==VERSION`."""
    try:
        requirement = Requirement(spec)
        (pin,) = requirement.specifier
        version = Version(pin.version)
    except (InvalidRequirement, ValueError):
        pin = None
    if pin is None or pin.operator != "==":
        message = f"'{spec}' is neither DIST==VERSION, such as onnxruntime==1.24.1, nor the path of an interpreter."
        raise BenchError("bad_runtime", f"{message} Give one of those.")
    if target := OTHER_TARGETS.get(canonicalize_name(requirement.name)):
        raise BenchError("bad_runtime", f"{requirement.name} is not a Python package. Add --target {target}.")
    if not requirement.name.lower().startswith("onnxruntime"):
        return (str(requirement),)
    if version < OLDEST:
        raise BenchError("bad_runtime", f"{spec} is older than bench supports. Use {OLDEST} or later.")
    return (str(requirement), "numpy<2") if version < FIRST_FOR_NUMPY_2 else (str(requirement),)


def locate(requirements: Sequence[str]) -> Environment:
    readable = re.sub(r"[^\w.]+", "-", requirements[0])[:48]
    return Environment(cache_dir("runtimes") / f"{readable}-{fingerprint(*requirements)[:8]}", tuple(requirements))


def installed() -> list[Environment]:
    found = []
    for path in sorted(cache_dir("runtimes").glob(f"[!.]*/{MANIFEST}")):
        with suppress(ValueError, TypeError):  # `bench cache prune` removes it.
            found.append(Environment(path.parent, tuple(json.loads(path.read_bytes()))))
    return found


def ensure(requirements: Sequence[str], offline: bool, progress: Progress, wheels: Path | None = None) -> Environment:
    """Install the environment if it is missing. It is renamed into place, so a killed install never counts."""
    environment = locate(requirements)
    if environment.ready and cache.use(environment.folder):
        return environment
    if offline and not wheels:
        message = f"{requirements[0]} is not installed, and --offline forbids that. See `bench runtimes prepare`."
        raise could_not_run("runtime_missing", message)
    with filling_cache(progress, f"Installing {' '.join(requirements)}"), _lock(environment):
        if not environment.ready:
            _clear(environment)
            with staging_folder(environment.folder.parent, f"{environment.folder.name}.") as staging:
                _install(Environment(staging / "venv", environment.requirements), wheels, progress)
                move_in(staging / "venv", environment.folder)
    return environment


def newest(requirement: str, python_version: str) -> Version | None:
    """The newest release with a wheel here. uv is asked, since it knows which index the user has configured."""
    command = [find_uv_bin(), "pip", "compile", "-", "--no-deps", "--no-build", "--no-header", "--no-annotate"]
    command += ["--color", "never", "--python", sys.executable, "--python-version", python_version]
    done = subprocess.run(command, input=requirement, capture_output=True, encoding="utf-8", check=False)
    if found := re.search(r"==(\S+)", done.stdout):
        return Version(found[1])
    if "No solution found" in done.stderr:
        return None
    message = f"Could not list the releases: {' '.join(done.stderr.split())[-300:]} Check the network."
    raise could_not_run("no_releases", message)


def remove(environment: Environment) -> None:
    with _lock(environment):
        _clear(environment)


def _lock(environment: Environment) -> FileLock:
    return FileLock(environment.folder.with_name(f"{environment.folder.name}.lock"))


def _clear(environment: Environment) -> None:
    """Remove the environment, and whatever a killed install has left of it."""
    for folder in (environment.folder, *environment.folder.parent.glob(f"{TEMPORARY}{environment.folder.name}.*")):
        cache.discard(folder)


def _install(environment: Environment, wheels: Path | None, progress: Progress) -> None:
    # To build from source could need the network after all.
    source = ["--no-index", "--only-binary", ":all:", "--find-links", str(wheels)] if wheels else []
    for python in (sys.executable, FALLBACK_PYTHON):
        create = ["venv", "--no-project", "--relocatable", "--clear", "--python", python, str(environment.folder)]
        install = ["pip", "install", "--python", str(environment.python), *source, "--", *environment.requirements]
        problem = run_uv(create, progress) or run_uv(install, progress)
        if problem is None:
            (environment.folder / MANIFEST).write_text(json.dumps(environment.requirements), encoding="utf-8")
            return
        if full := next((code for code in NO_ROOM if os.strerror(code) in problem), None):
            raise OSError(full, f"{os.strerror(full)}, in bench's cache or in uv's")
        if "Python ABI" not in problem and "Python version" not in problem:
            break
    message = f"Could not install {' '.join(environment.requirements)}: {problem} Check the version and the network."
    raise could_not_run("runtime_install_failed", message)


def run_uv(arguments: list[str], progress: Progress) -> str | None:
    """Run uv, and return what it said if it failed."""
    output = []
    command = [find_uv_bin(), "--color", "never", *arguments]
    with tied(command, os.environ, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as uv:
        for line in (each.decode(errors="replace") for each in uv.stdout or ()):
            if line.startswith("Downloading"):
                progress.stage(line.strip())
            elif not line.startswith("Using "):
                output.append(line)
    problem = public_text(" ".join(re.sub(r"[^\x20-\x7e]", " ", "".join(output)).split()))
    return problem[-600:] if uv.returncode else None


def is_official(runtime: str) -> bool:
    """Whether this is one of ORT's own packages. Anybody can publish a wheel whose name starts like theirs."""
    wheels = "gpu|openvino|directml|qnn|training|migraphx|ep-webgpu|ep-nv-tensorrt-rtx-cu1[23]|web|node|android"
    return bool(re.fullmatch(rf"onnxruntime(-({wheels}))?==[\w.]+", runtime))
