"""One scenario under many ORT releases."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.core.errors import BenchError
from bench.jobs.brief import Brief
from bench.jobs.sides import CANNOT_RUN, Stable, open_stable, under
from bench.jobs.subject import open_subject
from bench.machine.turns import Turn
from bench.regression.contender import Contender

# A release that lacks an option of the baseline raises bad_scenario.
SKIPPABLE = (*CANNOT_RUN, "runtime_install_failed", "runtime_missing", "runtime_broken", "bad_scenario")


class Releases:
    def __init__(self, brief: Brief, scratch: Path, turn: Turn | None = None) -> None:
        self._brief, self.stable = brief, Stable(brief.machine, scratch, brief.progress, turn)
        self.subject = open_subject(
            brief.source, scratch / "inputs", brief.flags.offline, brief.notices, brief.progress
        )
        self._entered: dict[str, Contender | BenchError] = {}

    def enter(self, runtime: str) -> Contender | BenchError:
        """Or why this release will not install, or will not run the model."""
        if runtime not in self._entered:
            try:
                self._entered[runtime] = self.stable.from_scenario(runtime, under(self._brief, runtime), self.subject)
            except BenchError as error:
                if error.code not in SKIPPABLE:
                    raise
                self._entered[runtime] = error
        return self._entered[runtime]


@contextmanager
def open_releases(brief: Brief) -> Iterator[Releases]:
    with open_stable(brief.machine, brief.source.name, brief.progress) as stable:
        yield Releases(brief, stable.scratch, stable.turn)
