"""What a race is asked. Commands differ in their candidates and in their Question, and in nothing else of a race."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from bench.core.metric import Metric
from bench.race import verdict
from bench.race.criteria import Criteria
from bench.race.evidence import Evidence
from bench.race.heat import Heat
from bench.race.selection import Selection


class Question:
    """The plainest question only wants figures, so its race takes all its time."""

    stops_early = False
    """Whether the race has looks, at which it ends if the question is settled."""
    can_resume = True
    """Whether its heats are all that a later process needs in order to go on."""
    is_selection = False

    def __init__(self, objective: Metric | None = None) -> None:
        """Heats are sized to the noise in the objective."""
        self.objective = objective

    def is_settled(self, evidence: Evidence) -> bool:
        return False

    def is_futile(self, heats: Sequence[Heat]) -> bool:
        """Whether no more heats could show what is hoped for. Stopping for that claims nothing, so it is no look."""
        return False

    def standings(self, heats: Sequence[Heat], failed: Collection[str]) -> Selection | None:
        """Rank the candidates, if losers leave this race. It then ends when one is left, and their heats stay."""
        return None


class WhichIsBest(Question):
    """Find the best of the trials that have been screened, and perhaps raced before."""

    is_selection = True

    def __init__(self, before: Selection) -> None:
        super().__init__(before.criteria.objective)
        self._before = before

    def standings(self, heats: Sequence[Heat], failed: Collection[str]) -> Selection:
        """The baseline anchors the estimates, and so stays even if it has failed."""
        trials = {name: trial for name, trial in self._before.trials.items() if name not in failed or not trial.number}
        return replace(self._before, trials=trials, all_heats=[*self._before.all_heats, *heats])


class WhatToDeploy(Question):
    """Choose among the baseline, which comes first, and the finalists."""

    def __init__(self, criteria: Criteria, known: verdict.Known | None = None, stops_early: bool = True) -> None:
        super().__init__(criteria.objective)
        self._criteria, self._known, self.stops_early = criteria, known, stops_early

    def is_settled(self, evidence: Evidence) -> bool:
        return verdict.is_final(verdict.recommend(evidence, self._criteria, self._known), self._criteria.threshold)

    def is_futile(self, heats: Sequence[Heat]) -> bool:
        return verdict.none_holds_the_rate(heats)


class WhatIsEachOptionWorth(Question):
    """Compare a winner, which comes first, with itself without each of its options."""

    stops_early = True

    def __init__(self, criteria: Criteria) -> None:
        super().__init__(criteria.objective)
        self._criteria = criteria

    def is_settled(self, evidence: Evidence) -> bool:
        winner, *others = evidence.names
        gains = [verdict.worth(evidence, winner, name, self._criteria).gain for name in others]
        return all(gain.low > 1 or gain.high < 1 + self._criteria.threshold for gain in gains if gain)


class IsItSlower(Question):
    """Compare an old and a new side, in the objective and in the metrics that `also` decide."""

    stops_early = True

    def __init__(self, criteria: Criteria, also: Sequence[Metric] = ()) -> None:
        super().__init__(criteria.objective)
        self._criteria, self._also = criteria, also

    def is_settled(self, evidence: Evidence) -> bool:
        return verdict.comparison_is_final(evidence, self._criteria, self._also)


class HasItMostOfTheSlowdown(Question):
    """Compare a good release with one that lies between it and a bad one."""

    stops_early = True

    def __init__(self, criteria: Criteria, slowdown: float) -> None:
        super().__init__(criteria.objective)
        self._criteria, self._slowdown = criteria, slowdown

    def answer(self, evidence: Evidence) -> bool | None:
        return verdict.has_most_of(self._slowdown, evidence, self._criteria)

    def is_settled(self, evidence: Evidence) -> bool:
        return self.answer(evidence) is not None


class DoesTheCommandGain(Question):
    """Compare the user's command without and with a recommendation. Its output is not kept, so it cannot resume."""

    stops_early, can_resume = True, False

    def __init__(self, criteria: Criteria) -> None:
        super().__init__()
        self._criteria = criteria

    def is_settled(self, evidence: Evidence) -> bool:
        return verdict.on_the_command(evidence, self._criteria).holds is not None
