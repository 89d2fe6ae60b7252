"""The log that every heat of a job goes to."""

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

from bench.core.candidate import Candidate
from bench.core.config import describe
from bench.core.metric import times
from bench.core.progress import Progress
from bench.race.budget import Budget
from bench.race.heat import Heat
from bench.race.questions import Question
from bench.race.selection import Selection
from bench.race.sizing import RaceSize

# The number under which the heats of a search are logged. Races count from 1.
SCREENING = 0


class Start(NamedTuple):
    """Where a race stands as it begins."""

    number: int
    size: RaceSize
    heats: Sequence[Heat] = ()
    """The heats that were taken before an interruption."""


class HeatLog:
    """A log that keeps nothing, and shows the live line. `bench.store.heat_log` writes heats into a run folder."""

    def __init__(self, budget: Budget, progress: Progress) -> None:
        self.budget, self.progress = budget, progress
        self._numbers = count(1)
        self._leader: str | None = None

    def begin(self, candidates: Sequence[Candidate], size: RaceSize, question: Question) -> Start:
        return Start(next(self._numbers), size)

    def add(self, race: int, heat: Heat) -> None:
        self.show_status()

    def entered(self, is_selection: bool) -> list[str] | None:
        """Who was in an interrupted run's selection, or in its confirmation. None where it had not come so far."""
        return None

    def end_screening(self, trials: int) -> None:
        """The search has ended with this many trials, and so any earlier race is out of date."""

    def show_status(self) -> None:
        self.progress.status(self.budget.unspent_s, self._leader)

    def show_leader(self, selection: Selection) -> None:
        if selection.order:
            name = selection.order[0]
            trial, gain = selection.trials[name], selection.gain(name)
            self._leader = describe(trial.changes) or "the baseline"
            if gain and trial.number:
                self._leader += f", {times(gain)}x"
        self.show_status()
