"""Selection: all plausible trials race, and each leaves once it is shown to lose. The survivor is then confirmed."""

import math
import statistics
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from bench.core.plan import Plan
from bench.core.result import Trial
from bench.race.constants import CLEAR_LOSS, HEAT_SPREAD, INDIFFERENCE, OPTION_PENALTY, SLOW_PROCESS_FACTOR
from bench.race.criteria import Criteria, violation
from bench.race.estimates import Estimates, estimate, observed
from bench.race.evidence import Evidence
from bench.race.heat import Heat
from bench.race.other_load import slowdown_bound, uses_cpus_alike
from bench.race.ranking import rank, ranked


def plausible(trials: Sequence[Trial]) -> list[Trial]:
    """Return the trials that may be best, given one unlucky heat, in turn by their upper and lower bounds."""
    order = ranked(trials)
    if not order:
        return []
    miss, cost = rank(order[0])
    near = [t for t in order if t.ratio and t.ratio / math.exp(t.error or 0) <= SLOW_PROCESS_FACTOR * cost]
    near = [trial for trial in near if rank(trial)[0] <= miss + HEAT_SPREAD]
    orders = [sorted(near, key=lambda t: math.log(t.ratio or 1) + side * (t.error or 0)) for side in (1, -1)]
    return list({trial.number: trial for trial in chain(near[:1], *zip(*orders, strict=True))}.values())


@dataclass(frozen=True)
class Selection:
    """What screening and the heats so far say of some trials. The first of them is the baseline."""

    trials: Mapping[str, Trial]
    plans: Mapping[str, Plan]
    criteria: Criteria
    all_heats: Sequence[Heat] = ()

    @cached_property
    def _heats(self) -> Sequence[Heat]:
        return Evidence(self.all_heats, least_heats=1).heats

    @cached_property
    def _estimates(self) -> Estimates:
        """Screening counts as one more heat, but a loose one: its trials ran at other times, and were chosen by it."""
        usual = statistics.median([trial.error for trial in self.trials.values() if trial.error] or [HEAT_SPREAD])
        timed = [(name, trial.ratio, trial.error or usual) for name, trial in self.trials.items() if trial.ratio]
        screened = {name: (math.log(ratio), error**2 + HEAT_SPREAD**2 / 2) for name, ratio, error in timed}
        return estimate([screened, *(observed(heat, self.criteria.objective) for heat in self._heats)])

    @cached_property
    def order(self) -> list[str]:
        """The names of the trials that can be recommended, best first."""
        counting = [name for name, trial in self.trials.items() if ranked([trial])]
        rejected = {name for heat in self.all_heats for name, sample in heat.samples.items() if sample.rejection}
        sound = [name for name in counting if name not in rejected]
        return sorted(sound, key=lambda name: (self._miss(name), self._score(name)))

    def gain(self, name: str) -> float | None:
        """Estimate a trial's gain over the baseline."""
        baseline = next(iter(self.trials))
        if not (self.trials[baseline].ratio and self.trials[name].ratio):
            return None
        return math.exp(self._estimates.cost(baseline) - self._estimates.cost(name))

    def survivors(self, left_s: float) -> list[str]:
        """Keep the last heat's leader, and those that may beat it, as far as the time will hold them."""
        last, threshold = self.all_heats[-1], self.criteria.threshold
        running = [name for name in self.order if name in last.samples and not last.samples[name].overloaded]
        if not running:
            return []
        leader, *rivals = running

        def best_case_lead(name: str) -> float:
            lead = self._score(leader) - self._score(name) + self._estimates.margin(name, leader)
            return lead + math.log(self._by_load(name, leader))

        def is_contender(name: str) -> bool:
            return self._miss(leader) > 0 or best_case_lead(name) > least or self._needs_second_heat(name, leader)

        # Against the baseline only a gain beyond the threshold would be recommended.
        least = math.log1p(threshold * (INDIFFERENCE if self.trials[leader].number else 1.0))
        may_hold = [name for name in rivals if self._miss(name) <= self._miss(leader) + HEAT_SPREAD]
        contenders = sorted(filter(is_contender, may_hold), key=best_case_lead, reverse=True)
        room = int(left_s / 2 / (last.seconds / len(last.samples)))
        return [leader, *contenders[: max(1, room - 1)]]

    def near_leader(self) -> list[str]:
        """The leader, and those whose options may be what keeps them near it."""
        leader, found = self.order[0], self._estimates
        rivals = [name for name in self.order[1:] if self._of(name) and self.trials[name].ratio]
        return [leader, *(name for name in rivals if found.cost(name) - found.cost(leader) < math.log(CLEAR_LOSS))]

    def most_gain(self, over: str, but: Collection[str]) -> float | None:
        """The most by which a candidate that was raced could beat this one, leaving some out."""
        rivals = [name for name in self.order if self._of(name) and not self._miss(name) and name not in (over, *but)]
        if not rivals or not self.trials[over].ratio:
            return None
        found = self._estimates
        leads = {name: found.cost(over) - found.cost(name) + found.margin(name, over) for name in rivals}
        return max(math.exp(lead) * self._by_load(name, over) for name, lead in leads.items())

    def _needs_second_heat(self, name: str, leader: str) -> bool:
        """Whether it led in screening and has had fewer than two heats, which are too few to lose that lead."""
        has_led = rank(self.trials[name])[1] * (1 + self.criteria.threshold) < rank(self.trials[leader])[1]
        return has_led and len(self._of(name)) < 2

    def _of(self, name: str) -> list[Heat]:
        return [heat for heat in self._heats if name in heat.samples]

    def _miss(self, name: str) -> float:
        misses = [violation(heat, name, self.criteria.limits) for heat in self._of(name)]
        return max(0.0, statistics.median([self.trials[name].violation, *misses]))

    def _score(self, name: str) -> float:
        """Return a trial's log cost, with a penalty for each option, and without the gain that load could explain."""
        if not self.trials[name].ratio:
            return math.inf
        # A server's workers beyond its CPUs cost memory, and so count as one more option.
        is_crowded = any(len(self.plans[name].launch.replicas) > heat.cpus for heat in self._of(name))
        options = (len(self.trials[name].changes) + is_crowded) * self._option_penalty
        return self._estimates.cost(name) + options + math.log(self._by_load(next(iter(self.trials)), name))

    @cached_property
    def _option_penalty(self) -> float:
        """Most options do nothing, so the best of many estimates tends to carry one that was lucky."""
        found = self._estimates
        best, *others = sorted(found.names, key=found.cost)
        errors = [found.error(best, other) for other in others[:3]] or [0.0]
        return max(OPTION_PENALTY * self.criteria.threshold, min(HEAT_SPREAD, min(errors) / 2))

    def _by_load(self, name: str, other: str) -> float:
        """The most by which other load could have made the first look worse against the second."""
        heats = self._of(name) or self._of(other)
        if not heats or uses_cpus_alike(self.plans[name], self.plans[other]):
            return 1.0
        return slowdown_bound(heats, name if self._of(name) else other, self.criteria.objective)
