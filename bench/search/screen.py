"""Screening: a short heat for each candidate against a reference, so that the machine's drift cancels."""

import math
import statistics
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from bench.core.errors import BenchError, Exit
from bench.core.objective import Objective
from bench.core.result import Trial, TrialState
from bench.measure import metrics
from bench.measure.nodes import idle_provider
from bench.measure.process import WorkerFailure
from bench.measure.sample import Entrant, Heat, Sample
from bench.search import judge
from bench.search.finalists import LUCK
from bench.search.rig import Rig
from bench.search.sizing import size_trial
from bench.search.space import Candidate
from bench.search.standings import ranked

BASELINE = "baseline"
# A candidate that lost each of its first rounds to the best by this much is stopped.
CLEAR_LOSS = 1.12
# A slow reference costs time and, where it is oversubscribed, is erratic. So one that is this much better takes over.
# Its own error then enters every later ratio, which is why a small lead is not enough.
TAKE_OVER = 1.5
# Of many equal candidates one is always lucky. So a lead that luck can explain is screened again, in fresh processes.
MOST_LOOKS = 2


def trial_name(number: int) -> str:
    return f"trial {number}" if number else BASELINE


@dataclass(frozen=True)
class Reference:
    entrant: Entrant
    ratio: float


class Screening:
    def __init__(self, rig: Rig, on_trial: Callable[[Trial], None]) -> None:
        self._rig, self._on_trial = rig, on_trial
        self.trials: list[Trial] = []
        self.candidates: list[Candidate] = []
        self._references: dict[str, Reference] = {}
        """By kind of device, since each kind drifts in its own way."""

    def screen(self, candidate: Candidate) -> Trial:
        """The first candidate is the baseline."""
        number, began = len(self.trials), self._rig.budget.spent_s
        entrant = self._rig.entrant(trial_name(number), candidate)
        try:
            build_s = self._rig.preparer.build(entrant)
            outcome = self._measure(entrant) | {"build_s": build_s}
        except WorkerFailure as failure:
            outcome = {"state": TrialState.FAILED, "cause": failure.cause}
        trial = self.add(candidate, duration_s=self._rig.budget.spent_s - began, **outcome)
        self._review_reference(trial, entrant)
        return trial

    def restore(self, trial: Trial, candidate: Candidate) -> None:
        """Take up a trial that an interrupted run had finished."""
        entrant = self._rig.entrant(trial_name(trial.number), candidate)
        if trial.state is not TrialState.FAILED:
            with suppress(WorkerFailure):  # The cache may have been pruned since. A race then shows the failure.
                self._rig.preparer.build(entrant)
        # A Plan holds paths, and its key changes with them.
        self.trials.append(trial.model_copy(update={"plan_key": candidate.plan.key}))
        self.candidates.append(candidate)
        self._review_reference(trial, entrant)

    def add(self, candidate: Candidate, **outcome: Any) -> Trial:
        trial = Trial(
            number=len(self.trials),
            config=candidate.config,
            changes=candidate.changes,
            plan_key=candidate.plan.key,
            runtime=candidate.plan.launch.runtime.label,
            **outcome,
        )
        self.trials.append(trial)
        self.candidates.append(candidate)
        self._on_trial(trial)
        if not trial.number and trial.state is TrialState.FAILED:
            message = f"The baseline does not run: {trial.cause}. Check `baseline`, or try another --runtime."
            raise BenchError("baseline_failed", message, Exit.COULD_NOT_RUN)
        return trial

    def _measure(self, entrant: Entrant) -> dict[str, Any]:
        reference = self._references.get(entrant.plan.launch.device.kind) or next(iter(self._references.values()), None)
        heats = [self._look(entrant, reference)]
        ratio, error = 1.0, None
        while reference:
            objective, best = self._rig.objective, self._best_ratio()
            pairs = [(heat.samples[entrant.name], heat.samples[reference.entrant.name]) for heat in heats]
            ratio = reference.ratio * math.exp(statistics.mean(metrics.log_ratio(*pair, objective) for pair in pairs))
            rounds = [each for pair in pairs for each in metrics.log_ratios(*pair, objective)]
            error = statistics.stdev(rounds) / math.sqrt(len(rounds)) if len(rounds) > 1 else None
            narrow = best and 1 + self._rig.threshold < best / ratio < LUCK
            if len(heats) == MOST_LOOKS or not narrow or self._is_out(pairs[-1][0]):
                break
            heats.append(self._look(entrant, reference))
        sample = heats[-1].samples[entrant.name]
        state = TrialState.PRUNED if heats[0].stopped_early else TrialState.COMPLETE
        return findings(self._rig, sample, state) | {"ratio": None if sample.overloaded else ratio, "error": error}

    def _is_out(self, sample: Sample) -> bool:
        return bool(judge.disqualification(sample)) or judge.violation(sample, self._rig.limits) > 0

    def _best_ratio(self) -> float | None:
        return next((trial.ratio for trial in ranked(self.trials) if trial.violation <= 0), None)

    def _look(self, entrant: Entrant, reference: Reference | None) -> Heat:
        try:
            heat = self._heat(entrant, reference)
        except WorkerFailure as failure:
            # A fresh reference may not fail. The baseline gets a second chance too, since all depends on it.
            if failure.owner == entrant.name and (self.trials or not failure.killed):
                raise
            heat = self._heat(entrant, reference)
        self._rig.save_heat(0, heat)
        return heat

    def _heat(self, entrant: Entrant, reference: Reference | None) -> Heat:
        rig, design = self._rig, size_trial(self._rig)
        if reference is None:
            return rig.track.heat([entrant], design)
        # Start-up happens once in a process, so its reference must be fresh too.
        keep = None if rig.objective is Objective.STARTUP else reference.entrant
        best = self._best_ratio()

        def hopeless(samples: dict[str, Sample]) -> bool:
            new, old = samples[entrant.name], samples[reference.entrant.name]
            ratios = metrics.log_ratios(new, old, rig.objective)
            lost = best is not None and reference.ratio * math.exp(min(ratios)) > CLEAR_LOSS * best
            return lost and len(ratios) >= 2

        can_stop = metrics.splits_by_round(rig.objective, rig.track.pace.long)
        return rig.track.heat([reference.entrant, entrant], design, keep, hopeless if can_stop else None)

    def _review_reference(self, trial: Trial, entrant: Entrant) -> None:
        kind = entrant.plan.launch.device.kind
        current = self._references.get(kind)
        # The baseline anchors the ratios even where it cannot be recommended.
        if trial.ratio is None or (trial.number and trial.state is TrialState.REJECTED):
            return
        if current is None or trial.ratio * TAKE_OVER < current.ratio:
            self._references[kind] = Reference(entrant, trial.ratio)


def findings(rig: Rig, sample: Sample, state: TrialState) -> dict[str, Any]:
    """The fields of a Trial that one sample gives."""
    placement = rig.preparer.placement(sample)
    fault = (placement and idle_provider(placement, sample.entrant.plan.provider)) or judge.disqualification(sample)
    accuracy = None
    if rig.examiner and sample.entrant.plan.lossy:
        accuracy = rig.examiner.score(sample.entrant, held_out=False)
        miss = rig.examiner.gate.miss(accuracy)
        fault = fault or (miss and f"accuracy: {miss}")
    recipe = rig.preparer.variant(sample.entrant)
    return {
        "accuracy": accuracy,
        "notes": tuple(recipe.notes if recipe else ()),
        "state": TrialState.REJECTED if fault else state,
        "cause": fault,
        "violation": judge.violation(sample, rig.limits),
        "overloaded": sample.overloaded,
        "metrics": metrics.estimates(sample),
        "placement": placement,
        "ready_s": sample.ready_s,
    }
