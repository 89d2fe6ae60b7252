"""The trials of a run: each candidate is built, screened, checked and recorded."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from bench.core.candidate import Candidate
from bench.core.errors import could_not_run
from bench.core.failure import WorkerFailure
from bench.core.metric import Metric
from bench.core.result import Rejection, Trial, TrialState
from bench.jobs.tuning.tuner import Tuner
from bench.race.criteria import violation
from bench.race.heat import Heat, HeatSize
from bench.race.ranking import ranked
from bench.race.screening import Prune, Screener, is_clear_loss
from bench.race.selection import Selection
from bench.race.sizing import size_trial
from bench.store.layout import trial_name
from bench.targets.node_placement import idle_provider

Outcome = dict[str, Any]
"""An Outcome holds some fields of a Trial."""


class Trials:
    """The trials so far, of which the first is the baseline."""

    def __init__(self, tuner: Tuner, on_trial: Callable[[Trial], None] = lambda trial: None) -> None:
        self._tuner, self._on_trial = tuner, on_trial
        self._screener = Screener(tuner.executor, tuner.criteria, tuner.log)
        self._candidates: list[Candidate] = []
        self.all: list[Trial] = []

    def candidate(self, trial: Trial) -> Candidate:
        """Return the trial's candidate, with the costs that the trial measured."""
        candidate, figures = self._candidates[trial.number], trial.metrics
        call_s = figures.get(Metric.LATENCY_P50.key, 1e3 * candidate.pilot.call_s) / 1e3
        pilot = replace(candidate.pilot, ready_s=trial.ready_s, call_s=call_s, per_s=figures.get(Metric.THROUGHPUT.key))
        return replace(candidate, pilot=pilot)

    def with_baseline(self, trials: Sequence[Trial]) -> list[Candidate]:
        return [self.candidate(trial) for trial in (self.all[0], *trials)]

    def leaders(self) -> list[Candidate]:
        """Return the candidates of the trials that count, best first."""
        return [self.candidate(trial) for trial in ranked(self.all)]

    def named(self, name: str) -> Trial:
        return next(trial for trial in self.all if trial_name(trial.number) == name)

    def of_plan(self, candidate: Candidate) -> Trial | None:
        return next((trial for trial in self.all if trial.plan_key == candidate.plan.key), None)

    def screen(self, candidate: Candidate, prune: Prune = is_clear_loss, size: HeatSize | None = None) -> Trial:
        return self.add(candidate, partial(self._screened, prune=prune, size=size))

    def selection(self, trials: Sequence[Trial], heats: Sequence[Heat] = ()) -> Selection:
        named = {trial_name(trial.number): trial for trial in (self.all[0], *trials)}
        plans = {name: self._candidates[trial.number].plan for name, trial in named.items()}
        return Selection(named, plans, self._tuner.criteria, heats)

    def add(self, candidate: Candidate, measure: Callable[[Candidate], Outcome]) -> Trial:
        candidate, began = self._tuner.enter(trial_name(len(self.all)), candidate), self._tuner.budget.spent_s
        try:
            outcome = {"build_s": self._tuner.preparer.build(candidate)} | measure(candidate)
        except WorkerFailure as failure:
            outcome = {"state": TrialState.FAILED, "cause": failure.cause}
        trial = Trial(
            number=len(self.all),
            config=candidate.config,
            changes=candidate.changes,
            plan_key=candidate.plan.key,
            runtime=candidate.plan.launch.runtime.label,
            duration_s=self._tuner.budget.spent_s - began,
            **outcome,
        )
        self._keep(trial, candidate)
        self._on_trial(trial)
        if not trial.number and trial.state is TrialState.FAILED:
            message = f"The baseline does not run: {trial.cause}. Check `baseline`, or try another --runtime."
            raise could_not_run("baseline_failed", message)
        return trial

    def restore(self, trial: Trial, candidate: Candidate) -> None:
        """Take up a trial that an interrupted run had finished."""
        candidate = self._tuner.enter(trial_name(trial.number), candidate)
        if trial.state is not TrialState.FAILED:
            with suppress(WorkerFailure):  # The cache may have been pruned since. A race then shows the failure.
                self._tuner.preparer.build(candidate)
        # A Plan holds paths, and its key changes with them.
        self._keep(trial.replace(plan_key=candidate.plan.key), candidate)

    def checked(self, heat: Heat, name: str, state: TrialState) -> Outcome:
        """Return what one heat shows of a candidate, with where its nodes ran and its accuracy."""
        tuner, sample = self._tuner, heat.samples[name]
        candidate, placement = sample.candidate, tuner.preparer.placement(sample)
        accuracy = tuner.check.screen(candidate) if tuner.check else None
        fault = sample.rejection
        if placement and (idle := idle_provider(placement, candidate.plan.provider)):
            fault = Rejection.IDLE_PROVIDER, idle
        if tuner.gate and accuracy and not fault and (miss := tuner.gate.miss(accuracy)):
            fault = Rejection.ACCURACY, f"accuracy: {miss}"
        # The first trial is what the user runs, or asks about.
        if tuner.check and self.all and not fault and (doubt := tuner.check.doubt(candidate.plan)):
            fault = Rejection.UNPROVEN, doubt.reason
        return {
            "accuracy": accuracy,
            "notes": tuple(tuner.preparer.variants(candidate)),
            "state": TrialState.REJECTED if fault else state,
            "rejection": fault[0] if fault else None,
            "cause": fault[1] if fault else None,
            "violation": violation(heat, name, tuner.criteria.limits),
            "overloaded": sample.overloaded,
            "offered_per_s": candidate.workload.load.rate,
            "metrics": heat.reported(name),
            "placement": placement,
            "ready_s": sample.ready_s,
        }

    def _screened(self, candidate: Candidate, prune: Prune, size: HeatSize | None) -> Outcome:
        tuner, best = self._tuner, next((trial.ratio for trial in ranked(self.all) if trial.violation <= 0), None)
        size = size or size_trial(candidate, tuner.executor.timing, tuner.criteria, tuner.budget.seconds)
        found = self._screener.screen(candidate, size, best, prune)
        state = TrialState.PRUNED if found.stopped_early else TrialState.COMPLETE
        outcome = self.checked(found.heat, candidate.name, state)
        return outcome | {"ratio": None if outcome["overloaded"] else found.ratio, "error": found.error}

    def _keep(self, trial: Trial, candidate: Candidate) -> None:
        self.all.append(trial)
        self._candidates.append(candidate)
        # The baseline anchors the ratios even where it cannot be recommended.
        if trial.ratio and not (trial.number and trial.state is TrialState.REJECTED):
            self._screener.offer_reference(candidate, trial.ratio)
