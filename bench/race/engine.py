"""The one race: heats of fresh processes, until a question is settled or the time is up."""

from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Protocol

from bench.core.metric import Metric
from bench.core.progress import Progress
from bench.execution.candidate import Candidate
from bench.execution.process import Failure, WorkerFailure
from bench.race.constants import ALPHA, LOOK_SHARES, MOST_REPEATS
from bench.race.evidence import Evidence
from bench.race.heat import Heat, HeatSize
from bench.race.sizing import RaceSize, next_heat

IsSettled = Callable[[Evidence], bool]
Survivors = Callable[[Sequence[Heat]], Collection[str]]


class HeatRunner(Protocol):
    def heat(self, candidates: Sequence[Candidate], size: HeatSize) -> Heat: ...

    def close(self) -> None: ...


def give_up(failure: WorkerFailure) -> None:
    raise failure


@dataclass(frozen=True)
class Race:
    executor: HeatRunner
    candidates: Sequence[Candidate]
    size: RaceSize
    is_settled: IsSettled | None = None
    """Without it the race only measures, and takes all its time."""
    on_heat: Callable[[Heat], None] = lambda heat: None
    on_failure: Callable[[WorkerFailure], None] = give_up
    """If it returns, the race goes on without the candidate that failed."""

    objective: Metric | None = None
    """Heats are sized to the noise in it."""
    survivors: Survivors | None = None
    """The others leave the race, and it ends when one is left. Their heats stay in the evidence."""

    is_futile: Callable[[Sequence[Heat]], bool] = lambda heats: False
    """Whether no more heats could show what is hoped for. Stopping for that claims nothing, so it is no look."""

    def run(self, progress: Progress, earlier: Sequence[Heat] = ()) -> Evidence:
        """`earlier` are its heats from before an interruption."""
        running = {c.name: c for c in self.candidates if all(c.name in heat.samples for heat in earlier)}
        heats, killed = list(earlier) if self.survivors else _of(earlier, running), set[str]()
        names = ", ".join(running)
        progress.stage(f"Measuring {names if len(names) < 60 else f'{len(running)} configurations'} in fresh processes")
        with closing(self.executor):
            while not (evidence := self._look(heats)):
                if self.survivors:
                    left = self.survivors(heats) if heats else running
                    running = {name: candidate for name, candidate in running.items() if name in left}
                    if len(running) < 2:
                        return Evidence(heats, least_heats=self.size.least)
                size = next_heat(self.size, heats, self.size.least - self._counted(heats), self.objective)
                try:
                    heats.append(self.executor.heat(list(running.values()), size))
                except WorkerFailure as failure:
                    # Each candidate has run before, so one kill can be the machine's doing.
                    if failure.kind is not Failure.KILLED or failure.owner in killed:
                        self.on_failure(failure)
                        del running[failure.owner]
                        heats = _of(heats, [c.name for c in self.candidates if c.name != failure.owner])
                    killed.add(failure.owner)
                else:
                    self.on_heat(heats[-1])
                    progress.advance(len(heats), max(len(heats), self.size.planned))
        return evidence

    def _counted(self, heats: Sequence[Heat]) -> int:
        """A disturbed heat is made up for."""
        return len(heats) - min(MOST_REPEATS, sum(heat.disturbed for heat in heats))

    def _look(self, heats: Sequence[Heat]) -> Evidence | None:
        """The evidence, if the race ends here. The looks are planned beforehand, and share one chance of an error."""
        size, done = self.size, self._counted(heats)
        spent_s = sum(heat.seconds for heat in heats)
        if heats[1:] and self.is_futile(heats):
            return Evidence(list(heats), least_heats=size.least)
        if done < size.least and not (len(heats) >= size.least and 0 < size.seconds < spent_s):
            return None
        looks = {times * size.least: share for times, share in LOOK_SHARES.items() if self.is_settled}
        if done >= size.most or spent_s + heats[-1].seconds / 2 >= size.seconds:
            spent = sum(share for count, share in looks.items() if count < done)
            return Evidence(list(heats), ALPHA * (1 - spent), size.least)
        if self.is_settled and done in looks:
            evidence = Evidence(list(heats), ALPHA * looks[done], size.least)
            return evidence if self.is_settled(evidence) else None
        return None


def _of(heats: Sequence[Heat], running: Collection[str]) -> list[Heat]:
    return [heat.of({name: name for name in running}) for heat in heats]
