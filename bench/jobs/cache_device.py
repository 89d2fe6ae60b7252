"""`bench cache --target`: list and prune what bench keeps on a device."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from bench.core.cache import Kind
from bench.core.errors import BenchError, first_few
from bench.core.progress import Progress
from bench.jobs.cache import Entry
from bench.targets.device.agent import Agent
from bench.targets.device.folder import list_entries
from bench.targets.device.target import DeviceTarget
from bench.targets.registry import new_target


def entries(name: str, progress: Progress) -> list[Entry]:
    with _agent(name, progress) as agent:
        return _listed(agent) if agent else []


def prune(name: str, unused_s: float, dry_run: bool, progress: Progress) -> list[Entry]:
    """Remove what has not been used for this long. With the last entry, bench's folder goes too."""
    with _agent(name, progress) as agent:
        if agent is None:
            return []
        if not dry_run:
            agent.claim()
        stale = [own for own in _listed(agent) if not unused_s or time.time() - own.used_at.timestamp() >= unused_s]
        if not dry_run:
            agent.persistently(lambda link: link.ask_all({"op": "remove", "path": f"../{own.path}"} for own in stale))
        return stale


@contextmanager
def _agent(name: str, progress: Progress) -> Iterator[Agent | None]:
    """Yield None where bench has left nothing on the device."""
    target = new_target(name)
    if not isinstance(target, DeviceTarget):
        raise BenchError("usage", f"The target {target.name} uses this machine's cache. Leave out --target.")
    target.agent.progress = progress
    with closing(target):
        yield target.agent if target.agent.has_folder() else None


def _listed(agent: Agent) -> list[Entry]:
    found = [
        Entry(
            kind=Kind.RECEIVED,
            holds=first_few(sorted(own.sizes)),
            path=Path(own.key),
            size_mb=sum(own.sizes.values()) / 1e6,
            used_at=datetime.now(UTC) - own.unused_for,
            state="whole",
        )
        for own in agent.persistently(list_entries)[0].values()
    ]
    return sorted(found, key=lambda entry: -entry.size_mb)
