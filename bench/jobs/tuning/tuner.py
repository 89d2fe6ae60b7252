"""All that a job measures with, from the pilot on."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Self

from bench.core.accuracy import Gate
from bench.core.candidate import Candidate, Pilot
from bench.core.errors import BenchError
from bench.core.progress import Notices, Progress
from bench.core.workload import Workload
from bench.jobs.tuning.reference import accept_baseline, open_check
from bench.jobs.tuning.server import open_executor, unchanged_plans
from bench.model.prepared import PreparedModel
from bench.quality.check import QualityCheck
from bench.race import sizing
from bench.race.budget import Budget
from bench.race.criteria import Criteria
from bench.race.executor import Executor
from bench.race.log import HeatLog
from bench.search.job_spec import JobSpec, warn_of_unknown_entries
from bench.search.planners import Planners
from bench.search.preparer import Preparer
from bench.store.heat_log import StoredHeatLog
from bench.store.writer import RunWriter
from bench.targets.pilot import run_pilot
from bench.targets.schedule import choose_timing, pilot_timing
from bench.targets.turns import Turn

# A tail that would take this many budgets to measure, and this long, is probably a mistake.
TOO_MANY_BUDGETS, TOO_LONG_S = 3, 180.0


@dataclass
class Tuner:
    criteria: Criteria
    workload: Workload
    executor: Executor
    pilot: Pilot
    baseline: Candidate
    preparer: Preparer
    log: HeatLog
    notices: Notices
    gate: Gate | None = None

    @property
    def budget(self) -> Budget:
        return self.log.budget

    @property
    def progress(self) -> Progress:
        return self.log.progress

    @property
    def check(self) -> QualityCheck | None:
        """It is None on a simulated machine, which has no outputs."""
        return self.executor.check

    @property
    def long_calls(self) -> int | None:
        return sizing.long_calls(self.criteria, self.workload)

    @property
    def least_heats(self) -> int:
        return sizing.least_heats(self.criteria, self.workload)

    def enter(self, name: str, candidate: Candidate) -> Candidate:
        return replace(candidate, name=name, workload=self.workload, pilot=self.pilot)

    def at_rate(self, rate: float) -> Self:
        workload = self.workload.under(self.workload.load.replace(rate=rate))
        criteria, machine = self.criteria, self.executor.machine
        loaded = replace(self.baseline, workload=workload, pilot=self.pilot)
        timing = choose_timing(criteria.objective, [loaded], machine, criteria.times_imports, self.executor.target.pace)
        return replace(self, workload=workload, executor=replace(self.executor, timing=timing))

    def least_cost_s(self, candidates: Sequence[Candidate], heats: int | None = None) -> float:
        return sizing.least_cost_s(candidates, self.executor.timing, self.long_calls, heats or self.least_heats)

    def require_time(self, baseline: Candidate, trials: int, candidates: int) -> float:
        """Return the least time for this many trials and then a race. Refuse a tail that would take far too long."""
        like, calls = self.enter(baseline.name, baseline), self.criteria.calls
        needed_s = self.least_cost_s([like] * candidates)
        if calls and needed_s > max(TOO_MANY_BUDGETS * self.budget.seconds, TOO_LONG_S):
            problem = f"This percentile needs {calls:,} calls per configuration, at {sizing.calls_per_s(like):.3g}"
            step = f"Pass --budget {round(1.3 * needed_s / 60)}min, or use a lower percentile."
            raise BenchError("budget_too_small", f"{problem} a second. {step}")
        trial = sizing.size_trial(like, self.executor.timing, self.criteria, self.budget.seconds)
        check_s = like.pilot.call_s * len(like.workload.shapes)
        trials_s = trials * (sizing.heat_cost_s(trial, [like] * min(2, candidates), self.executor.timing) + check_s)
        return trials_s + needed_s


@dataclass(frozen=True)
class Setup:
    """A job that holds the lock on the machine, and has tried its model."""

    job: JobSpec
    prepared: PreparedModel
    planners: Planners
    turn: Turn
    tuner: Tuner
    check: QualityCheck

    @property
    def baseline(self) -> Candidate:
        return self.tuner.baseline


@contextmanager
def set_up(
    job: JobSpec,
    prepared: PreparedModel | None,
    searches: bool,
    gate: Gate | None = None,
    writer: RunWriter | None = None,
    measures_time: bool = True,
) -> Iterator[Setup]:
    """Take the machine and try the model. A search accepts the baseline's outputs. `gate` is for an ungated job."""
    with job.target.reserved(job.source.name, job.progress) as (scratch, turn):
        prepared = prepared or job.prepare_model(scratch / "inputs", with_labels=True)
        prepared = replace(prepared, gate=prepared.gate or gate)
        scenario, workload, gate = job.source.scenario, prepared.workload, prepared.gate
        if measures_time:
            turn.take()
        planners = Planners(job, prepared, scratch)
        original, baseline = planners.original("all"), planners.baseline()
        if measures_time:
            turn.take([baseline.plan.launch.device])
        warn_of_unknown_entries(job, baseline.plan.launch.runtime)

        budget = Budget(scenario.budget, job.began)
        log = StoredHeatLog(writer, budget, job.progress) if writer else HeatLog(budget, job.progress)
        executor = Executor(job.target, scratch, pilot_timing(scenario.budget))
        job.progress.stage("Trying the model")
        pilot = run_pilot(executor, original, prepared.input_hint)
        check = executor.check = open_check(executor, planners, job, prepared, pilot)
        if scenario.batch and not workload.batch_sizes and not workload.load.rate:
            message = (
                "`batch` applies only under `load.rate`, with several clients or in `bench capacity`. It is ignored."
            )
            job.notices.add("no_effect", message)
        preparer = Preparer(executor, prepared.models, gate, budget.seconds, job.progress)
        if measures_time:
            is_unchanged = unchanged_plans(job, baseline if searches else None)
            executor = open_executor(executor, job, prepared.facts(job.source), baseline, is_unchanged)
        tuner = Tuner(
            job.criteria, workload, executor, executor.timed_pilot(pilot), baseline, preparer, log, job.notices, gate
        )
        # One configuration that is measured alone gets every figure.
        times_imports = job.criteria.times_imports or not searches
        first = [tuner.enter("", baseline)]
        executor.timing = choose_timing(scenario.objective, first, job.machine, times_imports, job.target.pace)
        accept_baseline(check, planners, preparer, pilot, searches, job.notices)
        with closing(executor):
            yield Setup(job, prepared, planners, turn, tuner, check)
