"""The log of heats in a run folder. It also keeps the journal, from which an interrupted run goes on."""

from collections.abc import Sequence
from itertools import count

from bench.core.candidate import Candidate
from bench.core.progress import Progress
from bench.race.budget import Budget
from bench.race.heat import Heat
from bench.race.log import HeatLog, Start
from bench.race.questions import Question
from bench.race.sizing import RaceSize
from bench.store.journal import EndOfScreening, Journal, StartedRace
from bench.store.layout import JOURNAL
from bench.store.writer import RunWriter


class StoredHeatLog(HeatLog):
    def __init__(self, writer: RunWriter, budget: Budget, progress: Progress) -> None:
        super().__init__(budget, progress)
        self._writer, self._journal = writer, Journal(writer.folder / JOURNAL)
        self._numbers = count(1 + max([writer.last_race, *(race.number for race in self._journal.races)]))
        self._started: dict[int, StartedRace] = {}

    def begin(self, candidates: Sequence[Candidate], size: RaceSize, question: Question) -> Start:
        if not question.can_resume:
            return super().begin(candidates, size, question)
        if recalled := self._journal.recall(candidates, question.is_selection):
            race, heats = recalled
        else:
            race, heats = self._journal.start(next(self._numbers), candidates, size, question.is_selection), []
        self.budget.spend(sum(heat.seconds for heat in heats))
        self._started[race.number] = race
        return Start(race.number, race.size, heats)

    def add(self, race: int, heat: Heat) -> None:
        self._writer.add_heat(race, heat)
        if race in self._started:
            self._journal.add(self._started[race], heat)
        super().add(race, heat)

    def entered(self, is_selection: bool) -> list[str] | None:
        return self._journal.entered(is_selection)

    def end_screening(self, trials: int) -> None:
        self._journal.clear()
        self._journal.end_screening(EndOfScreening(trials, self.budget.spent_s))
