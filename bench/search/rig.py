"""All that screening and confirmation measure with."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import count

from bench.core.objective import Objective
from bench.core.progress import Notices, Progress
from bench.core.workload import Workload
from bench.measure.pace import choose_pace
from bench.measure.pilot import Pilot
from bench.measure.sample import Entrant, Heat
from bench.measure.track import Track
from bench.search.budget import Budget
from bench.search.examiner import Examiner
from bench.search.prepare import Preparer
from bench.search.space import Candidate
from bench.store.journal import Journal


@dataclass(frozen=True)
class Rig:
    objective: Objective
    limits: dict[Objective, float]
    threshold: float
    workload: Workload
    track: Track
    pilot: Pilot
    preparer: Preparer
    examiner: Examiner | None
    budget: Budget
    notices: Notices
    progress: Progress
    save_heat: Callable[[int, Heat], None]
    """Takes the number of the race that it belongs to. Screening is race 0."""
    races: Iterator[int] = field(default_factory=lambda: count(1))
    journal: Journal = field(default_factory=Journal)

    @property
    def wanted(self) -> list[Objective]:
        return list(dict.fromkeys([self.objective, *self.limits]))

    def entrant(self, name: str, candidate: Candidate) -> Entrant:
        return Entrant(name, candidate.plan, self.workload)

    def at_rate(self, rate: float) -> "Rig":
        workload = self.workload.model_copy(update={"load": self.workload.load.model_copy(update={"rate": rate})})
        track, pilot = self.track, self.pilot
        pace = choose_pace(self.objective, workload, track.machine, pilot.call_s, pilot.load_s, pilot.memory_mb)
        return replace(self, workload=workload, track=Track(track.machine, track.scratch, track.check, pace))
