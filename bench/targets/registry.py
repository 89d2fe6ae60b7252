"""The Targets, by the word that their names start with."""

from bench.core.errors import BenchError, suggest
from bench.targets.local import LocalTarget
from bench.targets.target import Target

TARGETS: dict[str, type[Target]] = {"local": LocalTarget}


def open_target(name: str | None) -> Target:
    name = name or "local"
    scheme = name.partition("://")[0]
    if scheme not in TARGETS:
        raise BenchError("usage", f"There is no target '{scheme}'. {suggest(scheme, TARGETS)}")
    return TARGETS[scheme](name)
