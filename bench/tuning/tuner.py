"""All that a job measures with, from the pilot on."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Self

from bench.core.accuracy import Gate
from bench.core.errors import BenchError
from bench.core.progress import Notices, Progress
from bench.core.workload import Workload
from bench.execution.candidate import Candidate, Pilot
from bench.execution.pilot import run_pilot
from bench.execution.process import WorkerFailure
from bench.execution.schedule import choose_timing, pilot_timing
from bench.files.disk import scratch_folder
from bench.machine.turns import Turn
from bench.prepare.job import JobSpec, warn_of_unknown_entries
from bench.prepare.model import PreparedModel
from bench.prepare.planners import Planners
from bench.prepare.preparer import Preparer
from bench.quality.check import QualityCheck
from bench.race import sizing
from bench.race.budget import Budget
from bench.race.criteria import Criteria
from bench.race.engine import IsSettled, Race, Survivors, give_up
from bench.race.evidence import Evidence
from bench.race.executor import Executor
from bench.race.heat import Heat
from bench.race.verdict import none_holds_the_rate
from bench.store.journal import Journal
from bench.tuning.reference import accept_baseline, open_check

# A tail that would take this many budgets to measure, and this long, is probably a mistake.
TOO_MANY_BUDGETS, TOO_LONG_S = 3, 180.0


@dataclass
class Tuner:
    criteria: Criteria
    workload: Workload
    executor: Executor
    pilot: Pilot
    preparer: Preparer
    budget: Budget
    notices: Notices
    progress: Progress
    gate: Gate | None = None
    save_heat: Callable[[int, Heat], None] = lambda race, heat: None
    """Takes the number of the race that it belongs to. Screening is race 0."""
    race_numbers: Iterator[int] = field(default_factory=lambda: count(1))
    journal: Journal = field(default_factory=Journal)
    leader: str | None = None
    """For the live line."""

    @property
    def check(self) -> QualityCheck | None:
        """None on a simulated machine, which has no outputs."""
        return self.executor.check

    def enter(self, name: str, candidate: Candidate) -> Candidate:
        return replace(candidate, name=name, workload=self.workload, pilot=self.pilot)

    def at_rate(self, rate: float) -> Self:
        workload = self.workload.under(self.workload.load.replace(rate=rate))
        timing = choose_timing(self.criteria.objective, workload, self.executor.machine, [self.pilot])
        return replace(self, workload=workload, executor=replace(self.executor, timing=timing))

    def size_race(self, candidates: Sequence[Candidate], seconds: float, most: int) -> sizing.RaceSize:
        return sizing.size_race(candidates, self.executor.timing, self.criteria.calls, seconds, most)

    def race(
        self,
        candidates: Sequence[Candidate],
        size: sizing.RaceSize,
        is_settled: IsSettled | None = None,
        on_failure: Callable[[WorkerFailure], None] = give_up,
        survivors: Survivors | None = None,
    ) -> tuple[int, Evidence]:
        """Its number in the run folder, and what it measured. One that an interrupted run had started goes on."""
        recalled = self.journal.recall(candidates, bool(survivors))
        self.executor.end_kept()
        started, earlier = recalled or (
            self.journal.start(next(self.race_numbers), candidates, size, bool(survivors)),
            [],
        )
        self.budget.spend(sum(heat.seconds for heat in earlier))

        def keep(heat: Heat) -> None:
            self.save_heat(started.number, heat)
            self.journal.add(started, heat)
            self.show_status()

        self.show_status()
        race = Race(
            self.executor, candidates, started.size, is_settled, keep, on_failure, self.criteria.objective, survivors
        )
        if not survivors:
            race = replace(race, is_futile=none_holds_the_rate)
        return started.number, race.run(self.progress, earlier)

    def show_status(self) -> None:
        self.progress.status(self.budget.unspent_s, self.leader)

    def require_time(self, baseline: Candidate, trials: int, candidates: int) -> float:
        """The least that this many trials and then a race will take. It refuses a tail that would take far too long."""
        like, calls = self.enter(baseline.name, baseline), self.criteria.calls
        needed_s = sizing.least_cost_s([like] * candidates, self.executor.timing, calls)
        if calls and needed_s > max(TOO_MANY_BUDGETS * self.budget.seconds, TOO_LONG_S):
            message = (
                f"This percentile needs {calls:,} calls per configuration, at {sizing.calls_per_s(like):.3g} "
                f"a second. Pass --budget {round(1.3 * needed_s / 60)}min, or use a lower percentile."
            )
            raise BenchError("budget_too_small", message)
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
    baseline: Candidate
    check: QualityCheck


@contextmanager
def set_up(job: JobSpec, prepared: PreparedModel | None, searches: bool, gate: Gate | None = None) -> Iterator[Setup]:
    """Only where it `searches` do the baseline's outputs pass as they are. `gate` is for a scenario that has none."""
    with scratch_folder() as scratch, Turn(job.machine, job.source.name, job.progress) as turn:
        prepared = prepared or job.prepare_model(scratch / "inputs", with_labels=True)
        prepared = replace(prepared, gate=prepared.gate or gate)
        scenario, workload, gate = job.source.scenario, prepared.workload, prepared.gate
        turn.take()
        planners = Planners(job, prepared, scratch)
        original, baseline = planners.original("all"), planners.baseline()
        turn.take([baseline.plan.launch.device])
        warn_of_unknown_entries(job, baseline.plan.launch.runtime)

        budget, executor = (
            Budget(scenario.budget, job.began),
            Executor(job.machine, scratch, pilot_timing(scenario.budget)),
        )
        job.progress.stage("Trying the model")
        pilot = run_pilot(executor, original, prepared.input_hint)
        executor.check = open_check(executor, planners, job, prepared, pilot)
        if scenario.batch and not workload.load.rate:
            job.notices.add(
                "no_effect", "`batch` applies only under `load.rate` or in `bench capacity`, and is ignored."
            )
        preparer = Preparer(executor, prepared.models, gate, budget.seconds, job.progress)
        tuner = Tuner(job.criteria, workload, executor, pilot, preparer, budget, job.notices, job.progress, gate)
        executor.timing = choose_timing(scenario.objective, workload, job.machine, [pilot])
        accept_baseline(executor.check, planners, preparer, pilot, searches, job.notices)
        with closing(executor):
            yield Setup(job, prepared, planners, turn, tuner, baseline, executor.check)
