"""ORT's npm packages, in bench's cache. Their archives are only unpacked, so no install script runs."""

import json
import os
import re
import shutil
import subprocess
import tarfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from packaging.version import Version

from bench.core import cache
from bench.core.disk import cache_dir, staging_folder
from bench.core.errors import BenchError, could_not_run
from bench.core.progress import Progress, filling_cache
from bench.core.record import fingerprint
from bench.core.secrets import public_text
from bench.targets.family import tied

# Earlier releases do not tell the types of a session's inputs.
OLDEST = Version("1.22")
RELEASE = r"\d+\.\d+\.\d+"
GET_NODE = (
    "Install Node 20 or later, which comes with npm: `apt install npm`, `brew install node` or `winget install nodejs`."
)
# The only dependency that ORT needs once it is installed. Its bundles for browsers hold it already.
COMMON = "onnxruntime-common"


@dataclass(frozen=True)
class Package:
    name: str
    kept: str
    """A regular expression for the files of its archive that bench uses."""
    needs_common: bool = False

    def folder(self, version: str) -> Path:
        return self._entry(version) / "node_modules" / self.name

    def _entry(self, version: str) -> Path:
        return cache_dir(cache.Kind.PACKAGES) / fingerprint(self.name, version, self.kept)

    def release(self, spec: str | None, offline: bool) -> str:
        """The release that the user names, or else the newest. Offline that is the newest in the cache."""
        if spec is None:
            return self._newest(offline)
        found = re.fullmatch(rf"(?:{self.name} *(?:==|@) *)?v?({RELEASE})", spec.strip().lower())
        if not found:
            message = f"'{spec}' is not a release of {self.name}, which this target runs."
            raise BenchError("bad_runtime", f"{message} Write it like {self.name}=={OLDEST}.0, or leave it out.")
        if Version(found[1]) < OLDEST:
            raise BenchError("bad_runtime", f"{spec} is older than bench supports. Use {OLDEST} or later.")
        return found[1]

    def ensure(self, version: str, offline: bool, progress: Progress) -> Path:
        """Fetch it if the cache lacks it, and return its folder."""
        entry = self._entry(version)
        with FileLock(cache.beside(entry, ".lock")):
            if not cache.use(entry):
                if offline:
                    raise self._missing(f"{self.name} {version}")
                with filling_cache(progress, f"Fetching {self.name} {version}"):
                    self._fetch(version, entry)
        return self.folder(version)

    def _newest(self, offline: bool) -> str:
        if not offline:
            # A tag can point to a nightly build, so it is the newest of the plain releases.
            listed: list[str] = json.loads(
                _npm(["view", self.name, "versions", "--json"], cache_dir(cache.Kind.PACKAGES))
            )
            return max((version for version in listed if re.fullmatch(RELEASE, version)), key=Version)
        held: list[str] = []
        for manifest in cache_dir(cache.Kind.PACKAGES).glob(f"[!.]*/{cache.MANIFEST}"):
            with suppress(ValueError, TypeError):  # `bench cache prune` removes it.
                held += re.findall(f"{self.name}==({RELEASE})", " ".join(json.loads(manifest.read_bytes())))
        if not held:
            raise self._missing(self.name)
        return max(held, key=Version)

    def _missing(self, what: str) -> BenchError:
        message = f"The cache lacks {what}, and --offline forbids fetching it."
        return could_not_run(
            "runtime_missing", f"{message} `bench doctor --target` fetches it where there is a network."
        )

    def _fetch(self, version: str, entry: Path) -> None:
        with staging_folder(entry.parent) as staging:
            modules = staging / "made" / "node_modules"
            _unpack(f"{self.name}@{version}", self.kept, staging, modules / self.name)
            if self.needs_common:
                _unpack(f"{COMMON}@{version}", r"package\.json|dist/cjs/[\w-]+\.js(on)?", staging, modules / COMMON)
            (staging / "made" / cache.MANIFEST).write_text(json.dumps([f"{self.name}=={version}"]), encoding="utf-8")
            cache.replace(entry, staging / "made")


def _unpack(spec: str, kept: str, staging: Path, folder: Path) -> None:
    """npm fetches the archive, since it knows the user's registry and checks the archive's hash."""
    name = _npm(["pack", spec, "--ignore-scripts"], staging).splitlines()[-1]
    with tarfile.open(staging / name, "r|gz") as archive:
        for member in archive:
            own = member.name.removeprefix("package/")
            if member.isfile() and re.fullmatch(kept, own):
                archive.extract(member.replace(name=own), folder, filter="data")


def _npm(arguments: list[str], folder: Path) -> str:
    if not (npm := shutil.which("npm")):
        raise could_not_run(
            "no_npm", f"bench fetches ORT for JavaScript with npm, which is not on the PATH. {GET_NODE}"
        )
    command = [npm, *arguments, "--no-update-notifier", "--loglevel=error", "--color=false"]
    with tied(command, os.environ, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        printed, errors = (each.decode(errors="replace") for each in process.communicate())
    if process.returncode:
        said = public_text(" ".join(re.sub(r"npm (error|ERR!)|A complete log.*", "", errors).split()))[:300]
        step = "Check the release and the network. With --offline, bench uses what its cache holds."
        raise could_not_run("runtime_install_failed", f"npm could not fetch {arguments[1]}: {said} {step}")
    return printed
