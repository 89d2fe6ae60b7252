"""What the user asks for, checked as far as it can be before anything is downloaded."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from bench.core.errors import BenchError, Exit
from bench.core.machine import Machine
from bench.core.progress import Notices, Progress
from bench.jobs.flags import Flags, read_source
from bench.machine.detect import detect
from bench.scenario.loader import Source
from bench.search.wishes import Wishes, read_wishes


@dataclass(frozen=True)
class Brief:
    source: Source
    flags: Flags
    machine: Machine
    wishes: Wishes
    notices: Notices
    progress: Progress


def read_brief(target: str | Path | Source, flags: Flags, progress: Progress | None) -> Brief:
    progress = progress or Progress()
    source, machine, notices = read_source(target, flags), detect(), Notices(progress)
    return Brief(source, flags, machine, read_wishes(source, machine, notices), notices, progress)


def unavailable(reasons: Mapping[str, str | None]) -> BenchError:
    message = "\n".join(f"{name} cannot be used here. {reason}" for name, reason in reasons.items())
    return BenchError("provider_unavailable", message, Exit.COULD_NOT_RUN)
