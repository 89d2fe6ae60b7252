"""The published releases of an ORT wheel."""

import sys

from packaging.version import InvalidVersion, Version

from bench.core.errors import BenchError
from bench.targets import environments

DISTRIBUTION = "onnxruntime"


def parse_release(typed: str, distribution: str = DISTRIBUTION) -> tuple[str, Version]:
    """Parse `1.20.1`, `v1.20.1` or `onnxruntime-gpu==1.20.1`."""
    name, _, version = typed.rpartition("==")
    try:
        return name.strip() or distribution, Version(version)
    except InvalidVersion:
        raise BenchError("bad_runtime", f"'{typed}' is not a release. Write it like 1.20.1, or DIST==1.20.1.") from None


def published(distribution: str, first: Version, last: Version, offline: bool) -> list[Version]:
    """List the releases from `first` to `last`, oldest first. Offline, only the installed ones are listed."""
    if offline:
        held = [parse_release(e.requirements[0]) for e in environments.installed() if "==" in e.requirements[0]]
        return sorted({version for name, version in held if name == distribution and first <= version <= last})
    found = set()
    for python in {f"{sys.version_info.major}.{sys.version_info.minor}", environments.FALLBACK_PYTHON}:
        bound = f"<={last}"
        while version := environments.newest(f"{distribution}>={first},{bound}", python):
            found.add(version)
            bound = f"<{version}"
    return sorted(found)
