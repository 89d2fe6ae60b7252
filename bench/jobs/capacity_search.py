"""The highest rate that the machine holds within a latency limit, and the Config that holds it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest

from bench.core.candidate import Candidate
from bench.core.config import Config, describe
from bench.core.metric import figure
from bench.core.result import Capacity, CapacityStep, Result, TrialState
from bench.jobs.tuning.confirmation import race_finalists, size_for
from bench.jobs.tuning.eligibility import doubt_of, is_shown
from bench.jobs.tuning.trials import Outcome, Trials
from bench.jobs.tuning.tuner import Tuner
from bench.race import screening
from bench.race.budget import PROBING_SHARE
from bench.race.constants import RATE_STEP, USUAL_HEATS
from bench.race.criteria import violation
from bench.race.heat import Heat, HeatSize
from bench.race.log import SCREENING
from bench.race.sizing import least_cost_s
from bench.search.space import Space
from bench.store.layout import trial_name

# A race at a rate that is not held ends early.
MOST_RACES, USUAL_RACES = 8, 1.5
# After these the rate falls faster, so that a lucky probe cannot end in no answer.
SMALL_STEPS = 2


class CapacitySearch:
    """Every rate is really offered: a queue's tail follows from no closed form once calls share caches and cores."""

    def __init__(self, tuner: Tuner, trials: Trials) -> None:
        """The tuner's objective is the latency that is limited."""
        self._tuner, self._trials = tuner, trials
        self._steps: list[CapacityStep] = []

    def screen(self, baseline: Candidate, spaces: Sequence[Space]) -> None:
        budget = self._tuner.budget
        both = [self._tuner.enter(baseline.name, baseline)] * 2
        race_s = least_cost_s(both, self._tuner.executor.timing, self._tuner.criteria.calls)
        reserve_s = max((1 - PROBING_SHARE) * budget.seconds, USUAL_RACES * race_s)
        # A probe takes about as long as one process of a race, and a search for a rate has a handful.
        budget.warn_unless_fits((USUAL_RACES + (1 + len(spaces)) / 2) * race_s, self._tuner.notices)
        self._trials.add(baseline, self._highest_rate)
        for is_first, candidate in _candidates(spaces):
            if not is_first and budget.left_s < reserve_s + self._trials.all[-1].duration_s / 2:
                break
            if not self._trials.of_plan(candidate):
                self._trials.add(candidate, self._highest_rate)

    def confirm(self, demand: float | None) -> Result:
        """For streams, `demand` is their number."""
        objective, (result, rate) = self._tuner.criteria.objective, self._step_down()
        self._warn_of_withheld(rate)
        demand = demand and self._tuner.workload.load.rate_of(demand)
        capacity = Capacity(
            streams=self._tuner.at_rate(rate).workload.load.streams if rate else None,
            rate_per_s=rate,
            limit=objective,
            limit_ms=self._tuner.criteria.limits[objective],
            demand_per_s=demand,
            machines=math.ceil(demand / rate - 1e-9) if demand and rate else None,
            steps=tuple(self._steps),
        )
        # That the baseline is overloaded first is the finding, not a fault of the measurement.
        cautions = tuple(caution for caution in result.cautions if caution.code != "overload")
        return result.replace(capacity=capacity, cautions=cautions)

    def _warn_of_withheld(self, rate: float | None) -> None:
        for trial in sorted(self._trials.all, key=lambda trial: -(trial.held_per_s or 0)):
            if (trial.held_per_s or 0) > (rate or 0) and (doubt := doubt_of(self._tuner, self._trials, trial)):
                found = f"{describe(trial.changes)} held {figure(trial.held_per_s or 0)} requests/s in a short probe"
                self._tuner.notices.add(
                    doubt.code, f"{found}, but is not recommended: {doubt.reason}. {doubt.next_step}."
                )
                return

    def _highest_rate(self, candidate: Candidate) -> Outcome:
        tuner, held = self._tuner, [t.held_per_s for t in self._trials.all if t.state is TrialState.COMPLETE]
        tuner.progress.stage(f"Finding the highest rate that {candidate.name} sustains")
        probe, to_beat = partial(self._probe, candidate), held[-1] if held else None
        rate, heat = screening.highest_rate(probe, tuner.criteria.limits, 0.5 / tuner.pilot.call_s, to_beat)
        state = TrialState.COMPLETE if rate else TrialState.PRUNED
        return self._trials.checked(heat, candidate.name, state) | {"held_per_s": rate or None}

    def _probe(self, candidate: Candidate, rate: float) -> Heat:
        tuner, name = self._tuner.at_rate(rate), candidate.name
        rate = tuner.workload.load.rate or rate
        seconds = min(tuner.criteria.calls / rate, tuner.budget.seconds / 40)
        size = HeatSize(max(1, round(seconds / tuner.executor.timing.block_s)))
        heat = tuner.executor.heat([tuner.enter(name, candidate)], size)
        tuner.log.add(SCREENING, heat)
        ms = None if heat.samples[name].overloaded else heat.figures[name][tuner.criteria.objective]
        held, trial = violation(heat, name, tuner.criteria.limits) <= 0, len(self._trials.all)
        self._steps.append(CapacityStep(trial=trial, rate_per_s=rate, latency_ms=ms, held=held, confirmed=False))
        return heat

    def _step_down(self) -> tuple[Result, float | None]:
        """A short probe underestimates a tail, so the rate steps down until the whole interval is within the limit."""
        trials = self._trials
        held = [trial for trial in trials.all if trial.state is TrialState.COMPLETE]
        while held and held[-1].number and not is_shown(self._tuner, trials, held[-1]):
            held.pop()
        # Where no probe held, the trial that came nearest gets one race at a low rate.
        ran = [trial for trial in trials.all if trial.state is TrialState.PRUNED] or trials.all[:1]
        leader = held[-1] if held else min(ran, key=lambda trial: trial.violation)
        rate = (leader.held_per_s or 0.25 / self._tuner.pilot.call_s) / RATE_STEP
        finalists = [leader] if leader.number else []
        for number in range(1, (MOST_RACES if held else 1) + 1):
            tuner = replace(self._tuner.at_rate(float(f"{rate:.3g}")), criteria=self._tuner.criteria.for_race(number))
            rate = tuner.workload.load.rate or rate
            tuner.progress.note(f"Confirming at {tuner.workload.load.offered}")
            size = size_for(tuner, trials, finalists, tuner.budget.left_s / 2, USUAL_HEATS)
            like = [
                tuner.enter(trial_name(trial.number), trials.candidate(trial)) for trial in (trials.all[0], *finalists)
            ]
            race_s = least_cost_s(like, tuner.executor.timing, tuner.criteria.calls)
            tuner.budget.warn_unless_fits(race_s, tuner.notices)
            result = race_finalists(tuner, trials, finalists, size, stops_early=False, must_hold=True)
            shown = result.best or result.nearest or result.baseline
            latency = shown.metrics.of(tuner.criteria.objective)
            trial = 0 if shown is result.baseline else leader.number
            step = {"rate_per_s": rate, "latency_ms": latency and latency.value, "held": result.best is not None}
            self._steps.append(CapacityStep.model_validate(step | {"trial": trial, "confirmed": True}))
            if result.best:
                return result, rate
            must_end = number > SMALL_STEPS or tuner.budget.left_s < 2 * race_s
            rate = screening.lower_rate(rate, shown, must_end)
        return result, None


def _candidates(spaces: Sequence[Space]) -> Iterator[tuple[bool, Candidate]]:
    """Layouts and batch sizes, which decide capacity, likeliest first, with whether each is its provider's first."""
    turns = zip_longest(*([space.candidate(config) for config in _configs(space)] for space in spaces))
    for number, turn in enumerate(turns):
        yield from ((number == 0, candidate) for candidate in turn if candidate)


def _configs(space: Space) -> list[Config]:
    starts = space.starts()
    if not starts:
        return []
    suggested = sorted(space.suggested[:2] or space.layouts[:1], key=lambda layout: -layout.replicas)
    sizes = sorted(space.axes["max_batch"], reverse=True)
    layouts = dict.fromkeys([*suggested, *space.suggested, *space.layouts])
    bases = [*space.sharing_moves(starts[0])[:2], starts[-1]]
    return [space.point(layout, base | {"max_batch": n}) for layout in layouts for base in bases for n in sizes]
