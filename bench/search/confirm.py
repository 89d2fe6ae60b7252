"""Confirmation: the finalists race the baseline in fresh processes. Only these figures are the result."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

from bench.core.errors import BenchError, Exit
from bench.core.progress import Notices, Progress
from bench.core.result import Difference, Interval, Measured, Result, Trial, Verdict
from bench.measure import metrics
from bench.measure.process import WorkerFailure
from bench.measure.sample import Heat
from bench.measure.stats import classify, effort_to_settle
from bench.measure.track import Design
from bench.search import sizing
from bench.search.cautions import warn_of_race
from bench.search.doubt import can_sway, is_disturbed
from bench.search.finalists import provider_defaults
from bench.search.judge import assess, only_slow
from bench.search.rig import Rig
from bench.search.screen import BASELINE, Screening, trial_name
from bench.search.space import Candidate
from bench.search.standings import ranked
from bench.search.verdict import NO_CHANGE, decide, doubted, is_vague, may_be_beaten, unsettled
from bench.search.vetting import vetted_finalists

CONFIRMATION_SHARE, FIRST_RACE_SHARE = 0.5, 0.2
ENOUGH_HEATS = 8


def race(rig: Rig, entrants: Mapping[str, Candidate], design: Design) -> tuple[int, list[Heat]]:
    """Its number, and its heats. One that an interrupted run had begun goes on, at the size that it had then."""
    running = [rig.entrant(name, candidate) for name, candidate in entrants.items()]
    begun = rig.journal.recall(running) or rig.journal.begin(next(rig.races), running, design)
    rig.budget.spend(begun.seconds)
    rig.progress.stage(f"Racing {', '.join(entrants)} in {begun.design.heats} fresh processes each")
    began = rig.budget.spent_s - begun.seconds

    def on_heat(heat: Heat) -> None:
        rig.save_heat(begun.number, heat)
        rig.journal.add(begun, heat, rig.budget.spent_s - began)
        rig.progress.advance(len(begun.heats), begun.design.heats)

    return begun.number, rig.track.race(running, begun.design, on_heat, tuple(begun.heats))


def least_cost_s(rig: Rig, trials: Sequence[Trial]) -> float:
    efforts = [sizing.effort_of(rig, trial) for trial in trials]
    return sizing.least_cost_s(efforts, rig.track.pace, sizing.calls_needed(rig.wanted))


def confirm(rig: Rig, screening: Screening, exhausted: bool) -> Result:
    """Where the search ended early, a short race comes first, and the rest is spent only on what that leaves open."""
    seconds = max(rig.budget.left_s, CONFIRMATION_SHARE * rig.budget.seconds)
    finalists, spare = vetted_finalists(rig, screening)
    for trial in spare:
        # A race of many in few processes settles nothing.
        if size_for(rig, [screening.trials[0], *finalists, trial], seconds, sizing.USUAL_HEATS).heats >= ENOUGH_HEATS:
            finalists.append(trial)
    began = rig.budget.spent_s
    first = Confirmation(rig, screening, finalists)
    if exhausted:
        result = first.run(min(seconds, FIRST_RACE_SHARE * rig.budget.seconds), sizing.USUAL_HEATS)
    else:
        result = first.run(seconds, sizing.MOST_HEATS)
    took_s = rig.budget.spent_s - began

    undecided = result.verdict is Verdict.INCONCLUSIVE
    if (undecided or is_vague(result) or may_be_beaten(result, rig.threshold)) and rig.budget.left_s > 1.2 * took_s:
        open_names = {finalist.name for finalist in unsettled(result.finalists, rig.threshold)}
        # Another provider's defaults stay in, to show what its options add.
        open_names |= {finalist.name for finalist in result.finalists if finalist.changes.keys() == {"provider"}}
        again = [trial for trial in finalists if result.disturbed or trial_name(trial.number) in open_names]
        effort = _settling_effort(result, rig) if undecided else 2.0
        seconds, began = min(rig.budget.left_s, 2 * effort * took_s), rig.budget.spent_s
        # A second look is a second chance of a false gain, so it counts as twice the comparisons.
        result = Confirmation(rig, screening, again, looks=2).run(seconds, sizing.MOST_HEATS)
        took_s = rig.budget.spent_s - began
    if result.verdict is not Verdict.INCONCLUSIVE:
        return result
    needed_s = max(_settling_effort(result, rig) * took_s / CONFIRMATION_SHARE, 1.5 * rig.budget.seconds)
    return result.model_copy(update={"settling_budget_s": 30 * math.ceil(needed_s / 30)})


def size_for(rig: Rig, trials: Sequence[Trial], seconds: float, most_heats: int) -> Design:
    efforts = [sizing.effort_of(rig, trial) for trial in trials]
    return sizing.size_race(efforts, rig.track.pace, sizing.calls_needed(rig.wanted), seconds, most_heats)


def _settling_effort(result: Result, rig: Rig) -> float:
    gains = [finalist.improvement for finalist in unsettled(result.finalists, rig.threshold)]
    return 1.0 if result.disturbed else max(effort_to_settle(gain, rig.threshold) for gain in gains if gain)


class Confirmation:
    """One race of the baseline and some finalists, and its verdict."""

    def __init__(
        self, rig: Rig, screening: Screening, finalists: Sequence[Trial], looks: int = 1, doubts: bool = True
    ) -> None:
        """Without `doubts`, a constraint that is missed under other load counts as missed."""
        self._rig, self._screening, self._looks, self._doubts = rig, screening, looks, doubts
        self._trials = {trial_name(trial.number): trial for trial in (screening.trials[0], *finalists)}
        self._heats: list[Heat] = []

    def run(self, seconds: float, most_heats: int) -> Result:
        rig = self._rig
        rig.track.close()
        while not self._heats:
            design = size_for(rig, list(self._trials.values()), seconds, most_heats)
            entrants = {name: self._screening.candidates[trial.number] for name, trial in self._trials.items()}
            try:
                number, self._heats = race(rig, entrants, design)
            except WorkerFailure as failure:
                self._drop(failure)
        baseline, *finalists = map(self._assess, self._trials)
        finalists = [self._compare(finalist, baseline) for finalist in finalists]
        result = decide(baseline, finalists, partial(self._versus, corrected=False), rig.threshold)
        if is_disturbed(self._heats) and self._doubts:
            result = doubted(result, lambda measured: only_slow(measured, rig.limits))
        others = [finalist for finalist in finalists if result.best and finalist is not result.best]
        lead = {self._trials[other.name].number: self._versus(result.best or baseline, other) for other in others}
        cautions = Notices(Progress())
        warn_of_race(self._heats, cautions)
        return result.model_copy(
            update={
                "race": number,
                "disturbed": is_disturbed(self._heats),
                "lead": lead,
                "cautions": tuple(cautions.all),
                "over_provider_defaults": self._over_defaults(result),
            }
        )

    def _drop(self, failure: WorkerFailure) -> None:
        if failure.owner == BASELINE:
            message = f"The baseline failed in confirmation: {failure.cause}. Check the free memory, and run again."
            raise BenchError("baseline_failed", message, Exit.COULD_NOT_RUN)
        self._rig.notices.add("finalist_failed", f"{failure.owner} failed in confirmation and is out: {failure.cause}.")
        del self._trials[failure.owner]

    def _assess(self, name: str) -> Measured:
        trial, samples = self._trials[name], [heat.samples[name] for heat in self._heats]
        measured = assess(name, self._screening.candidates[trial.number], samples, self._rig.limits)
        examiner, unmet, accuracy = self._rig.examiner, [*measured.unmet, trial.cause], None
        if examiner and trial.accuracy:
            accuracy = examiner.score(samples[0].entrant, held_out=True)
            unmet.append(examiner.gate.miss(accuracy))
        kept = {name: getattr(trial, name) for name in ("placement", "build_s", "notes")}
        return measured.model_copy(
            update=kept | {"unmet": tuple(dict.fromkeys(filter(None, unmet))), "accuracy": accuracy}
        )

    def _compare(self, finalist: Measured, baseline: Measured) -> Measured:
        gain = self._versus(finalist, baseline)
        swayed = is_disturbed(self._heats) and can_sway(self._rig.objective, finalist.plan, baseline.plan)
        difference = gain and (Difference.INCONCLUSIVE if swayed else classify(gain, self._rig.threshold))
        return finalist.model_copy(update={"improvement": gain, "difference": difference, "swayed": swayed})

    def _versus(self, new: Measured, old: Measured, corrected: bool = True) -> Interval | None:
        """Choosing between two that have both beaten the baseline claims nothing, and needs no correction."""
        if new.overloaded or old.overloaded:
            return None
        comparisons = self._looks * (len(self._trials) - 1) if corrected else 1
        return metrics.improvement(self._heats, new.name, old.name, self._rig.objective, comparisons)

    def _over_defaults(self, result: Result) -> Interval | None:
        best = result.best
        if best is None or best.config["provider"] == result.baseline.config["provider"]:
            return None
        name = trial_name(provider_defaults(ranked(self._screening.trials), self._trials[best.name]).number)
        if name == best.name:
            return NO_CHANGE
        return next((self._versus(best, other) for other in result.finalists if other.name == name), None)
