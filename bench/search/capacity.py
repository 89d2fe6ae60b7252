"""The highest rate that the machine holds within a latency limit, and the Config that holds it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from bench.core.config import Config
from bench.core.result import Capacity, CapacityStep, Result, Trial, TrialState
from bench.measure import metrics
from bench.measure.process import WorkerFailure
from bench.measure.sample import MAX_UTILIZATION, Sample
from bench.measure.track import Design
from bench.search import judge, sizing
from bench.search.confirm import Confirmation
from bench.search.rig import Rig
from bench.search.screen import Screening, findings, trial_name
from bench.search.space import Candidate, Space

# A rival must hold this much more than the champion, and a search for a rate stops this near to it.
STEP = 1.06
MOST_PROBES, MOST_RACES = 6, 5
SEARCH_SHARE = 0.5


@dataclass(frozen=True)
class Champion:
    trial: Trial
    rate: float


class CapacitySearch:
    """Every rate is really offered: a queue's tail follows from no closed form once calls share caches and cores."""

    def __init__(self, rig: Rig, screening: Screening) -> None:
        """The rig's objective is the latency that is limited."""
        self._rig, self._screening = rig, screening
        self._steps: list[CapacityStep] = []
        self._champion: Champion | None = None

    def screen(self, baseline: Candidate, spaces: Sequence[Space]) -> None:
        rig, trials = self._rig, self._screening.trials
        self._challenge(baseline)
        for owed, candidate in _candidates(spaces):
            if not owed and rig.budget.spent_s > SEARCH_SHARE * rig.budget.seconds:
                break
            if candidate.plan.key not in {trial.plan_key for trial in trials}:
                self._challenge(candidate)

    def confirm(self, demand: float | None) -> Result:
        rig = self._rig
        result, rate = self._step_down()
        capacity = Capacity(
            rate_per_s=rate,
            limit=rig.objective,
            limit_ms=rig.limits[rig.objective],
            demand_per_s=demand,
            machines=math.ceil(demand / rate) if demand and rate else None,
            steps=tuple(self._steps),
        )
        # That the baseline gives way first is the finding, not a fault of the measurement.
        cautions = tuple(caution for caution in result.cautions if caution.code != "overload")
        return result.model_copy(update={"capacity": capacity, "cautions": cautions})

    def _challenge(self, candidate: Candidate) -> None:
        rig, began = self._rig, self._rig.budget.spent_s
        name = trial_name(len(self._screening.trials))
        rig.progress.stage(f"Finding the rate that {name} holds")
        try:
            build_s = rig.preparer.build(rig.entrant(name, candidate))
            rate, sample = self._highest_rate(name, candidate)
            outcome = findings(rig, sample, TrialState.COMPLETE if rate else TrialState.PRUNED) | {"build_s": build_s}
        except WorkerFailure as failure:
            rate, outcome = 0.0, {"state": TrialState.FAILED, "cause": failure.cause}
        trial = self._screening.add(
            candidate, duration_s=rig.budget.spent_s - began, held_per_s=rate or None, **outcome
        )
        if trial.state is TrialState.COMPLETE:
            self._champion = Champion(trial, rate)

    def _highest_rate(self, name: str, candidate: Candidate) -> tuple[float, Sample]:
        """By bisection, and 0 where it holds no more than the champion. Returns the sample that shows it."""
        rate = STEP * self._champion.rate if self._champion else 0.5 / self._rig.pilot.call_s
        held, failed, shown = 0.0, math.inf, None
        for probe in range(MOST_PROBES):
            sample = self._probe(name, candidate, rate)
            if judge.disqualification(sample):
                return 0.0, sample
            if judge.violation(sample, self._rig.limits) <= 0:
                held, shown = rate, sample
            else:
                failed = rate
            # With little to do, or before batches fill, utilization says nothing of where the queue gives way.
            saturation = MAX_UTILIZATION * rate / sample.utilization if sample.utilization else 3 * rate
            ceiling = min(failed, saturation)
            if (held and ceiling < STEP * held) or (not held and (self._champion or probe == 2)):
                break
            rate = (held + ceiling) / 2 if held else ceiling / 3
        return held, shown or sample

    def _probe(self, name: str, candidate: Candidate, rate: float) -> Sample:
        rig = self._rig.at_rate(rate)
        seconds = min(sizing.calls_needed(rig.wanted) / rate, rig.budget.seconds / 40)
        design = Design(1, max(1, round(seconds / rig.track.pace.block_s)))
        heat = rig.track.heat([rig.entrant(name, candidate)], design)
        rig.save_heat(0, heat)
        sample = heat.samples[name]
        self._steps.append(
            CapacityStep(
                trial=len(self._screening.trials),
                rate_per_s=rate,
                latency_ms=None if sample.overloaded else metrics.value(sample, rig.objective),
                held=judge.violation(sample, rig.limits) <= 0,
                confirmed=False,
            )
        )
        return sample

    def _step_down(self) -> tuple[Result, float | None]:
        """A short probe flatters a tail, so the rate steps down until the whole interval is within the limit."""
        champion = self._champion or self._nearest()
        finalists = [champion.trial] if champion.trial.number else []
        rate = champion.rate / STEP
        for _ in range(MOST_RACES if self._champion else 1):
            rate = float(f"{rate:.3g}")
            rig = self._rig.at_rate(rate)
            seconds = (1 - SEARCH_SHARE) * rig.budget.seconds / 2
            result = Confirmation(rig, self._screening, finalists, doubts=False).run(seconds, sizing.USUAL_HEATS)
            shown = result.best or result.nearest or result.baseline
            latency = shown.metrics.of(rig.objective)
            step = {"rate_per_s": rate, "latency_ms": latency and latency.value, "held": result.best is not None}
            number = champion.trial.number if shown.name != result.baseline.name else 0
            self._steps.append(CapacityStep.model_validate(step | {"trial": number, "confirmed": True}))
            if result.best:
                return result, rate
            rate *= 0.9 if shown.overloaded or shown.violation < 0.25 else 0.8
        return result, None

    def _nearest(self) -> Champion:
        """Where no probe held, the trial that came nearest gets a race at a low rate."""
        ran = [trial for trial in self._screening.trials if trial.state is TrialState.PRUNED]
        trial = min(ran, key=lambda trial: trial.violation, default=self._screening.trials[0])
        return Champion(trial, 0.25 / self._rig.pilot.call_s)


def _candidates(spaces: Sequence[Space]) -> Iterator[tuple[bool, Candidate]]:
    """Layouts and batch sizes, which decide capacity, likeliest first. Each provider is owed its first."""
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
    return [space.point(layout, starts[-1] | {"max_batch": n}) for layout in layouts for n in sizes]
