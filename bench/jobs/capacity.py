"""`bench capacity`: how many requests a second this machine holds, and so how many machines are needed."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

from bench.core.candidate import Candidate
from bench.core.config import Config, describe
from bench.core.metric import Metric, figure
from bench.core.progress import Progress
from bench.core.result import Capacity, CapacityStep, Result, Trial, TrialState, Verdict
from bench.jobs.record_server import with_server
from bench.jobs.tuning.confirmation import race_finalists, size_for
from bench.jobs.tuning.eligibility import doubt_of, is_shown
from bench.jobs.tuning.run_folder import finish, new_run, set_up_run
from bench.jobs.tuning.search import ProviderSearch
from bench.jobs.tuning.trials import Outcome, Trials
from bench.jobs.tuning.tuner import Tuner
from bench.race import screening
from bench.race.budget import PROBING_SHARE, RATE_RACE_SHARE, larger_budget_s
from bench.race.constants import RATE_STEP, USUAL_HEATS
from bench.race.criteria import violation
from bench.race.heat import Heat, HeatSize
from bench.race.log import SCREENING
from bench.report.notebook import Run, load
from bench.scenario.flags import Flags
from bench.search.job_spec import JobSpec, require_a_provider
from bench.search.space import Space
from bench.targets.target import Ability

# A race at a rate that is not held ends early.
MOST_RACES, USUAL_RACES = 8, 2.5
# After these the rate falls faster, so that a lucky probe cannot end in no answer.
SMALL_STEPS = 2


def capacity(
    scenario: str | Path | None = None,
    *,
    demand: float | None = None,
    out: str | Path = "results",
    progress: Progress | None = None,
    **flags: Any,
) -> Run:
    """Find the highest rate held within the scenario's latency constraint. It is `run.result.capacity`.

    `demand` is the requests per second to serve in all, by default the scenario's `load.rate`. For streams
    it is their number, by default `load.streams`. `flags` are `run`'s.
    """
    progress = progress or Progress()
    with with_server(scenario, Flags(**flags), out, progress) as found:
        return _find_capacity(found.job(progress, times_programs=False), demand, out)


def _find_capacity(asked: JobSpec, demand: float | None, out: str | Path) -> Run:
    asked.target.require(Ability.LOAD, "Choose another target.")
    job = _under_load(asked)
    require_a_provider(job)
    with new_run("capacity", job, out) as writer, set_up_run(job, writer) as setup:
        tuner = setup.tuner.at_rate(0.5 / setup.tuner.pilot.call_s)
        tuner.require_time(setup.baseline, trials=0, candidates=2)
        providers = ProviderSearch(replace(setup, tuner=tuner), writer, logs_study=False)
        search = _RateSearch(tuner, providers.trials)
        search.screen(setup.baseline, list(providers.spaces.values()))
        providers.require_a_trial()
        offered = asked.source.scenario.load
        result = search.confirm(demand or offered.streams or offered.rate)
        assert writer.record.workload and result.capacity
        last_load = tuner.workload.load.replace(rate=result.capacity.rate_per_s or result.capacity.steps[-1].rate_per_s)
        writer.update(workload=writer.record.workload.under(last_load), pareto=())
        finish(setup, writer, result)
    return load(writer.folder)


def _under_load(job: JobSpec) -> JobSpec:
    """Make the limited latency the objective, and set a placeholder rate that each probe replaces."""
    source, scenario = job.source, job.source.scenario
    constraints = scenario.constraints
    if scenario.deadline_ms and not any(metric.includes_queue for metric in constraints.limits):
        constraints = constraints.model_copy(update={Metric.LATENCY_P99.value: scenario.deadline_ms})
    limited = [objective for objective in constraints.limits if objective.includes_queue]
    if not limited:
        problem = (
            "capacity needs a latency limit. Pass --constraint latency_p99=25ms, or add `constraints` to a scenario."
        )
        raise source.origin.error(("constraints",), problem)
    if throughput := next((metric for metric in constraints.limits if metric.is_throughput), None):
        problem = "capacity finds the rate itself. Pass it as --demand."
        raise source.origin.error(("constraints", throughput.value), problem)
    load = scenario.load.model_copy(update={"rate": 1.0, "streams": None})
    loaded = {"objective": limited[-1], "constraints": constraints, "load": load}
    return replace(job, source=replace(source, scenario=scenario.model_copy(update=loaded)))


class _RateSearch:
    """Every rate is really offered: a queue's tail follows from no closed form once calls share caches and cores."""

    def __init__(self, tuner: Tuner, trials: Trials) -> None:
        """The tuner's objective is the latency that is limited."""
        self._tuner, self._trials = tuner, trials
        self._steps: list[CapacityStep] = []

    def screen(self, baseline: Candidate, spaces: Sequence[Space]) -> None:
        budget = self._tuner.budget
        race_s = self._tuner.least_cost_s([self._tuner.enter(baseline.name, baseline)] * 2)
        reserve_s = max((1 - PROBING_SHARE) * budget.seconds, USUAL_RACES * race_s)
        # A probe takes about as long as one process of a race, and a search for a rate has a handful.
        budget.warn_unless_fits((USUAL_RACES + (1 + len(spaces)) / 2) * race_s, self._tuner.notices)
        self._trials.add(baseline, self._highest_rate)
        # The providers take turns, and each gets its first probe however late it is.
        queues = [[space.candidate(config) for config in _likely_configs(space)] for space in spaces]
        for number, turn in enumerate(zip_longest(*queues)):
            for candidate in filter(None, turn):
                if number > 0 and budget.left_s < reserve_s + self._trials.all[-1].duration_s / 2:
                    return
                if not self._trials.of_plan(candidate):
                    self._trials.add(candidate, self._highest_rate)

    def confirm(self, demand: float | None) -> Result:
        """Find the rate that holds in a full race. For streams, `demand` is their number."""
        result, rate = self._race_at_rates()
        self._warn_of_withheld(rate)
        if demand:
            demand = self._tuner.workload.load.rate_of(demand)
        objective = self._tuner.criteria.objective
        failed = self._lowest_failure(rate or 0.0, self._trials.named((result.best or result.baseline).name))
        capacity = Capacity(
            streams=self._tuner.at_rate(rate).workload.load.streams if rate else None,
            rate_per_s=rate,
            failed_per_s=failed,
            failed_streams=self._tuner.at_rate(failed).workload.load.streams if failed else None,
            limit=objective,
            limit_ms=self._tuner.criteria.limits[objective],
            demand_per_s=demand,
            machines=math.ceil(demand / rate - 1e-9) if demand and rate else None,
            steps=tuple(self._steps),
        )
        # That the baseline is overloaded first is the finding, not a fault of the measurement.
        cautions = tuple(caution for caution in result.cautions if caution.code != "overload")
        if result.verdict is Verdict.INCONCLUSIVE and not result.settling_budget_s:
            result = result.replace(settling_budget_s=larger_budget_s(0.0, self._tuner.budget.seconds))
        return result.replace(capacity=capacity, cautions=cautions)

    def _warn_of_withheld(self, rate: float | None) -> None:
        for trial in sorted(self._trials.all, key=lambda trial: -(trial.held_per_s or 0)):
            if (trial.held_per_s or 0) > (rate or 0) and (doubt := doubt_of(self._tuner, self._trials, trial)):
                found = f"{describe(trial.changes)} held {figure(trial.held_per_s or 0)} requests/s in a short probe"
                message = f"{found}, but is not recommended: {doubt.reason}. {doubt.next_step}."
                self._tuner.notices.add(doubt.code, message)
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

    def _lowest_failure(self, held: float, chosen: Trial) -> float | None:
        """Return the lowest rate above `held` at which the latency missed its limit: in a race, or else in a probe."""
        limit = self._tuner.criteria.limits[self._tuner.criteria.objective]
        above = [step for step in self._steps if step.rate_per_s > held and not step.held]
        failed = [step for step in above if step.latency_ms is None or step.latency_ms > limit]
        counting = [step for step in failed if step.confirmed or step.trial == chosen.number]
        return min(counting, key=lambda step: (not step.confirmed, step.rate_per_s)).rate_per_s if counting else None

    def _leader(self) -> Trial:
        """Return the trial that held the highest rate with the right answers, or else the one that came nearest."""
        trials = self._trials
        for trial in reversed(trials.all):
            if trial.state is TrialState.COMPLETE and (not trial.number or is_shown(self._tuner, trials, trial)):
                return trial
        ran = [trial for trial in trials.all if trial.state is TrialState.PRUNED] or trials.all[:1]
        return min(ran, key=lambda trial: trial.violation)

    def _race_at_rates(self) -> tuple[Result, float | None]:
        """Step down until the whole interval is within the limit, and up while it is and there is time."""
        leader, budget = self._leader(), self._tuner.budget
        rate = (leader.held_per_s or 0.25 / self._tuner.pilot.call_s) / RATE_STEP
        best: Result | None = None
        held, not_held = 0.0, math.inf
        # Where no probe held, there is one race at a low rate.
        for number in range(1, (MOST_RACES if leader.held_per_s else 1) + 1):
            tuner = replace(self._tuner.at_rate(float(f"{rate:.3g}")), criteria=self._tuner.criteria.for_race(number))
            rate = tuner.workload.load.rate or rate
            entered = self._trials.with_baseline([leader] if leader.number else [])
            race_s = tuner.least_cost_s([tuner.enter(each.name, each) for each in entered])
            if best and (race_s > budget.left_s or not held < rate < not_held):
                break
            budget.warn_unless_fits(race_s, tuner.notices)
            result = self._race(tuner, leader, rate)
            if result.best:
                best, held = result, rate
            else:
                not_held = rate
            if best is None:
                must_end = number > SMALL_STEPS or budget.left_s < 2 * race_s
                rate = screening.lower_rate(rate, result.nearest or result.baseline, must_end)
            elif not_held > RATE_STEP * held:
                rate = screening.higher_rate(held, not_held, number)
        return best or result, held or None

    def _race(self, tuner: Tuner, leader: Trial, rate: float) -> Result:
        tuner.progress.note(f"Confirming at {tuner.workload.load.offered}")
        finalists = [leader] if leader.number else []
        size = size_for(tuner, self._trials, finalists, RATE_RACE_SHARE * tuner.budget.left_s, USUAL_HEATS)
        result = race_finalists(tuner, self._trials, finalists, size, stops_early=False, must_hold=True)
        shown = result.best or result.nearest or result.baseline
        latency = shown.metrics.of(tuner.criteria.objective)
        trial = 0 if shown is result.baseline else leader.number
        ms, is_held = latency.value if latency else None, result.best is not None
        self._steps.append(CapacityStep(trial=trial, rate_per_s=rate, latency_ms=ms, held=is_held, confirmed=True))
        return result


def _likely_configs(space: Space) -> list[Config]:
    """List the layouts and batch sizes, which decide capacity, likeliest first."""
    starts = space.starts()
    if not starts:
        return []
    suggested = sorted(space.suggested[:2] or space.layouts[:1], key=lambda layout: -layout.replicas)
    sizes = sorted(space.axes["max_batch"], reverse=True)
    if space.planner.context.workload.batching:
        # The batcher has a cost of its own, so it must beat the same layout without it.
        sizes = [sizes[-1], *sizes[:-1]]
    layouts = dict.fromkeys([*suggested, *space.suggested, *space.layouts])
    bases = [*space.sharing_moves(starts[0])[:2], starts[-1]]
    return [space.point(layout, base | {"max_batch": n}) for layout in layouts for base in bases for n in sizes]
