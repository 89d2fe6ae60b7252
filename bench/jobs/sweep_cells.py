"""The cells of a sweep: each is tried once, and then all are timed in one race."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from bench.core.candidate import Candidate, Pilot
from bench.core.config import Config, describe
from bench.core.errors import BenchError, could_not_run
from bench.core.failure import WorkerFailure
from bench.core.metric import Metric
from bench.core.progress import Progress
from bench.core.record import fingerprint
from bench.core.text import counted
from bench.core.workload import Load
from bench.explain.profile import require_own_time
from bench.jobs.sweep_grid import job_at, options_of
from bench.jobs.sweep_models import MODEL
from bench.jobs.tuning.reference import open_check
from bench.jobs.tuning.run_folder import WRITING_S
from bench.jobs.tuning.server import open_executor, unchanged_plans
from bench.model.prepared import PreparedModel
from bench.quality.check import QualityCheck
from bench.race.budget import Budget
from bench.race.constants import FEWEST_HEATS, LEAST_HEATS, USUAL_HEATS
from bench.race.criteria import REJECTED, Criteria, shortfalls
from bench.race.engine import run_race
from bench.race.evidence import Evidence
from bench.race.executor import Executor
from bench.race.log import HeatLog
from bench.race.questions import Question
from bench.race.sizing import least_cost_s, size_race
from bench.race.warnings import race_warnings
from bench.scenario.model import Model
from bench.search.job_spec import JobSpec
from bench.search.planners import Planners
from bench.search.preparer import Preparer
from bench.store.sweep import SweepRow
from bench.targets.pilot import run_pilot
from bench.targets.schedule import Timing, choose_timing, pilot_timing
from bench.targets.turns import Turn

# A sweep that would take over this many budgets, and this much longer than one, is refused.
TOO_MANY_BUDGETS, TOO_MUCH_LONGER_S = 2, 15.0


@dataclass
class Cell:
    point: Config
    job: JobSpec | None = None
    """The scenario with this cell's model, before the rest of its point is applied."""
    models: Mapping[str, Model] = field(default_factory=dict)
    tuned: Config = field(default_factory=dict)
    run_dir: Path | None = None
    """The options that a run has found for it, and that run's folder."""
    error: str | None = None

    @property
    def name(self) -> str:
        return describe(self.point)


@dataclass(frozen=True)
class Tried:
    """A cell that runs."""

    candidate: Candidate
    job: JobSpec
    prepared: PreparedModel
    planners: Planners


def require_time(cells: int, needed_s: float, budget_s: float) -> None:
    if needed_s > max(TOO_MANY_BUDGETS * budget_s, budget_s + TOO_MUCH_LONGER_S):
        problem = f"A sweep of {counted(cells, 'point')} needs at least {needed_s:,.0f} s"
        step = f"Vary fewer values, or pass --budget {math.ceil(1.5 * needed_s / 60)}min."
        raise BenchError("budget_too_small", f"{problem}, and the budget is {budget_s:g} s. {step}")


class Cells:
    def __init__(self, job: JobSpec, criteria: Criteria, dims: Sequence[str], scratch: Path, turn: Turn) -> None:
        self._job, self._criteria, self._dims, self._scratch, self._turn = job, criteria, dims, scratch, turn
        self._budget = Budget(job.source.scenario.budget, job.began)
        self._budget.finishing_s = WRITING_S / 2
        self.executor = Executor(job.target, scratch, pilot_timing(self._budget.seconds))
        self._timed: Executor | None = None
        """What times the cells, which is another executor for a server."""
        self.tried: dict[str, Tried] = {}
        self._planners: dict[str, Planners] = {}
        """Those of each target, which know which of its providers work."""
        self._prepared: dict[str, PreparedModel] = {}
        self._pilots: dict[tuple[str, str], Pilot] = {}
        self._checks: dict[tuple[str, str], QualityCheck] = {}

    def try_all(self, cells: Sequence[Cell]) -> None:
        """Give each cell that fails its `error`. Raises BenchError where all do, or the budget is far too small."""
        costs_s = []
        self._turn.take()
        self._job.progress.stage("Trying each point of the sweep")
        for number, cell in enumerate(cells):
            self._job.progress.advance(number, len(cells))
            if cell.error:
                continue
            try:
                tried = self._try(cell)
                if options_of(cell.point, self._dims) and MODEL not in cell.point:
                    cell.error = self._wrong_outputs(tried)
            except (BenchError, WorkerFailure) as error:
                cell.error = str(error).partition("\n")[0]
                continue
            self.tried[cell.name] = tried
            # The cells that are still to be tried are taken to be like the cheapest so far.
            costs_s.append(self._least_s([tried.candidate], FEWEST_HEATS))
            needed_s = sum(costs_s) + min(costs_s) * (len(cells) - number - 1)
            require_time(len(cells), self._budget.spent_s + needed_s, self._budget.seconds)
        if not self.tried:
            raise BenchError("no_cells", f"No point can be measured. {cells[0].name}: {cells[0].error}")

    def race(self) -> Evidence:
        candidates = [tried.candidate for tried in self.tried.values()]
        budget, timing = self._budget, self._timing(candidates)
        budget.warn_unless_fits(self._least_s(candidates, FEWEST_HEATS), self._job.notices)
        least = LEAST_HEATS if self._least_s(candidates, LEAST_HEATS) <= budget.left_s else FEWEST_HEATS
        size = size_race(candidates, timing, self._criteria.calls or None, max(0.0, budget.left_s), USUAL_HEATS, least)
        executor, log = replace(self._timed or self.executor, timing=timing), HeatLog(budget, self._job.progress)
        try:
            evidence = run_race(executor, log, candidates, size, Question(), may_fail=candidates)
        except WorkerFailure as failure:
            raise could_not_run("no_cells", f"No point could be measured. {failure.owner}: {failure.cause}.") from None
        self._job.notices.extend(each for each in race_warnings(evidence) if each.code != "overload")
        return evidence

    def _least_s(self, candidates: list[Candidate], heats: int) -> float:
        return least_cost_s(candidates, self._timing(candidates), self._criteria.calls or None, heats)

    def _timing(self, candidates: list[Candidate]) -> Timing:
        """Each cell's blocks are as long as its load needs, and give all of its figures."""
        timing = choose_timing(
            Metric.LATENCY_P50, candidates, self._job.machine, self._criteria.times_imports, self._job.target.pace
        )
        return replace(timing, long=True)

    def _try(self, cell: Cell) -> Tried:
        assert cell.job
        job = job_at(cell.point | cell.tuned, cell.job, self._dims)
        prepared = self._requests(job, cell.models)
        workload = prepared.workload.under(Load(**dict(job.source.scenario.load)))
        if job.target.name not in self._planners:
            self._planners[job.target.name] = Planners(job, prepared, self._scratch)
            job.notices.extend(job.target.warnings)
        planners = self._planners[job.target.name].for_job(job, replace(prepared, workload=workload))
        candidate = replace(planners.baseline(), name=cell.name)
        self._turn.take([candidate.plan.launch.device])
        if (key := (candidate.plan.key, workload.feeds[0])) not in self._pilots:
            Preparer(self.executor, cell.models, prepared.gate, 0.0, job.progress).build(candidate)
            self._pilots[key] = run_pilot(self.executor, candidate, "")
            require_own_time(self.executor, candidate)
        if self._timed is None:
            facts, is_unchanged = prepared.facts(job.source), unchanged_plans(self._job, None)
            self._timed = open_executor(self.executor, job, facts, candidate, is_unchanged)
        candidate = replace(candidate, pilot=self._timed.timed_pilot(self._pilots[key]))
        metric = Metric.THROUGHPUT if candidate.callers[1:] else Metric.LATENCY_P50
        block_s = choose_timing(metric, [candidate], job.machine, pace=job.target.pace).block_s
        return Tried(replace(candidate, block_s=block_s), job, prepared, planners)

    def _requests(self, job: JobSpec, models: Mapping[str, Model]) -> PreparedModel:
        """Prepare the cell's requests. Cells of one model and of equal sizes get the very same ones."""
        scenario = job.source.scenario
        key = fingerprint(scenario.model, scenario.dims, scenario.is_scored)
        if key not in self._prepared:
            if self._prepared:
                job = replace(job, progress=Progress())
            self._prepared[key] = job.prepare_model(self._scratch / key, models=dict(models))
        return self._prepared[key]

    def _wrong_outputs(self, tried: Tried) -> str | None:
        """Check the outputs, which may be those of the graph with no optimization or those of ORT's default level."""
        candidate = tried.candidate
        if (key := (tried.job.target.name, candidate.workload.feeds[0])) not in self._checks:
            self._checks[key] = open_check(self.executor, tried.planners, tried.job, tried.prepared, candidate.pilot)
            self._checks[key].accept(tried.planners.original("all"))
        quality = self._checks[key].check(candidate, candidate.pilot.outputs)
        if quality.problem:
            fault = "It misses `accuracy`" if quality.score else "Its outputs differ from the original's"
            return f"{fault}: {quality.problem}."
        if quality.unproven:
            tried.job.notices.add(quality.unproven.code, quality.unproven.message)
        return None


def row_of(cell: Cell, evidence: Evidence, price: float | None) -> SweepRow:
    name = cell.name
    if name in evidence.failures:
        return SweepRow(point=cell.point, error=f"It failed while being measured: {evidence.failures[name]}.")
    if name not in evidence.names:
        return SweepRow(point=cell.point, error=cell.error)
    faults = [
        f"Overload: {each.text}." if each.share < REJECTED else f"Its times are not valid: {each.text}."
        for each in shortfalls(evidence, name, {})
    ]
    first = next((each for each in evidence.names if evidence.has(each, Metric.LATENCY_P50)), name)
    gain, metrics = evidence.gain(name, first, Metric.LATENCY_P50), evidence.metrics(name)
    served = metrics.of(Metric.THROUGHPUT)
    return SweepRow(
        point=cell.point,
        relative_latency=gain.measured.inverse() if gain else None,
        metrics=metrics,
        error=cell.error or next(iter(faults), None),
        processes=len(evidence.heats),
        shapes=len(evidence.candidate(name).workload.shapes),
        late_chunks=evidence.late_chunks(name),
        request_time=evidence.request_time(name),
        cost_per_million=1e6 * price / 3600 / served.value if price and served else None,
        changes=cell.tuned,
        run_dir=str(cell.run_dir) if cell.run_dir else None,
    )
