"""`bench sweep`: the figures of every cell of a grid of dimensions, options and loads."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd

from bench.core.candidate import Candidate, Pilot
from bench.core.config import Config, Value, describe
from bench.core.errors import BenchError, could_not_run
from bench.core.failure import WorkerFailure
from bench.core.metric import Metric
from bench.core.ownership import remove_own
from bench.core.progress import Progress
from bench.core.record import fingerprint
from bench.core.text import counted
from bench.core.workload import Load
from bench.explain.profile import require_own_time
from bench.jobs.sweep_grid import LOAD, job_at, points, read_axes
from bench.jobs.tuning.reference import open_check
from bench.jobs.tuning.run_folder import WRITING_S
from bench.model.prepared import PreparedModel, read_models
from bench.quality.check import QualityCheck
from bench.race.budget import Budget
from bench.race.constants import FEWEST_HEATS, LEAST_HEATS, USUAL_HEATS
from bench.race.criteria import REJECTED, shortfalls
from bench.race.engine import run_race
from bench.race.evidence import Evidence
from bench.race.executor import Executor
from bench.race.log import HeatLog
from bench.race.questions import Question
from bench.race.sizing import least_cost_s, size_race
from bench.race.warnings import race_warnings
from bench.report.sweep import JSON, write_sweep
from bench.requests.kinds import kind_of
from bench.scenario.flags import Flags
from bench.scenario.model import Model
from bench.search.job_spec import JobSpec, read_job
from bench.search.planners import Planners
from bench.search.preparer import Preparer
from bench.store.folders import new_folder
from bench.store.sweep import Sweep, SweepRow
from bench.targets.pilot import run_pilot
from bench.targets.schedule import Timing, choose_timing, pilot_timing
from bench.targets.turns import Turn

# The least that a cell's process can take, with its block.
LEAST_PROCESS_S = 0.25
# A sweep that would take over this many budgets, and this much longer than one, is refused.
TOO_MANY_BUDGETS, TOO_MUCH_LONGER_S = 2, 15.0


def sweep(
    scenario: str | Path,
    vary: Mapping[str, Sequence[Value]] | None = None,
    *,
    out: str | Path | None = "results",
    progress: Progress | None = None,
    **flags: Any,
) -> pd.DataFrame:
    """Return a row for each cell, with each figure and the ends of its interval. `attrs` has `run_dir` and `warnings`.

    `vary` gives the values of dimensions, options, `rate` and `clients`, beside those that the scenario gives.
    `flags` are those of `run`, and `settings`. With `out` None, no files are written.
    """
    found, folder = run_sweep(scenario, Flags(**flags, vary=vary or {}), out, progress)
    table = found.table()
    table.attrs = {"run_dir": folder, "warnings": [warning.message for warning in found.warnings]}
    return table


def run_sweep(
    scenario: str | Path, flags: Flags, out: str | Path | None, progress: Progress | None
) -> tuple[Sweep, Path | None]:
    job, started_at = read_job(scenario, flags, progress), datetime.now(UTC)
    source = job.source
    if not source.scenario.vary:
        raise BenchError("usage", "Say what to vary, as in --vary batch_size=1,4,16, or under `vary` in the scenario.")
    count = math.prod(len({*values}) for values in source.scenario.vary.values())
    models = read_models(source, flags.offline, job.progress)
    dim_names = kind_of(source.scenario).dim_names(source, models)
    axes = read_axes(job, dim_names)
    require_time(count, count * FEWEST_HEATS * LEAST_PROCESS_S, source.scenario.budget)
    dims = tuple(name for name in axes if name in dim_names)
    found = Sweep(name=source.name, vary=axes, dims=dims, started_at=started_at, machine=job.machine, rows=())
    # First, so that no measurement is lost to a folder that cannot be written.
    folder = new_folder(Path(out).expanduser(), f"{source.name[:34]}-sweep", started_at, JSON, found) if out else None
    try:
        with job.target.reserved(source.name, job.progress) as (scratch, turn):
            rows = Cells(job, models, dim_names, scratch, turn).measure(points(axes))
    except BaseException:
        if folder:
            remove_own(folder, re.escape(JSON))
        raise
    found = found.replace(rows=tuple(rows), warnings=tuple(job.notices.all))
    if folder:
        write_sweep(found, folder)
    return found, folder


def require_time(cells: int, needed_s: float, budget_s: float) -> None:
    if needed_s > max(TOO_MANY_BUDGETS * budget_s, budget_s + TOO_MUCH_LONGER_S):
        problem = f"A sweep of {counted(cells, 'point')} needs at least {needed_s:,.0f} s"
        step = f"Vary fewer values, or pass --budget {math.ceil(1.5 * needed_s / 60)}min."
        raise BenchError("budget_too_small", f"{problem}, and the budget is {budget_s:g} s. {step}")


class Cells:
    """The cells of a sweep: each is tried once, and then all are timed in one race."""

    def __init__(self, job: JobSpec, models: dict[str, Model], dims: Sequence[str], scratch: Path, turn: Turn) -> None:
        self._job, self._models, self._dims, self._scratch, self._turn = job, models, dims, scratch, turn
        self._budget = Budget(job.source.scenario.budget, job.began)
        self._budget.finishing_s = WRITING_S / 2
        self._executor = Executor(job.target, scratch, pilot_timing(self._budget.seconds))
        self._planners: Planners | None = None
        self._prepared: dict[str, PreparedModel] = {}
        self._pilots: dict[tuple[str, str], Pilot] = {}
        self._checks: dict[str, QualityCheck] = {}

    def measure(self, grid: list[Config]) -> list[SweepRow]:
        named = {describe(point): point for point in grid}
        errors: dict[str, str | None] = {}
        candidates, costs_s = [], []
        self._turn.take()
        self._job.progress.stage("Trying each point of the sweep")
        for number, (name, point) in enumerate(named.items()):
            self._job.progress.advance(number, len(named))
            try:
                candidate, errors[name] = self._try_cell(name, point)
            except (BenchError, WorkerFailure) as error:
                errors[name] = str(error).partition("\n")[0]
            else:
                candidates.append(candidate)
                # The cells that are still to be tried are taken to be like the cheapest so far.
                costs_s.append(least_cost_s([candidate], self._timing([candidate]), None, FEWEST_HEATS))
                needed_s = sum(costs_s) + min(costs_s) * (len(named) - number - 1)
                require_time(len(named), self._budget.spent_s + needed_s, self._budget.seconds)
        if not candidates:
            first = next(iter(named))
            raise BenchError("no_cells", f"No point can be measured. {first}: {errors[first]}")
        evidence = self._race(candidates)
        errors |= {name: f"It failed while being measured: {cause}." for name, cause in evidence.failures.items()}
        self._job.notices.extend(each for each in race_warnings(evidence) if each.code != "overload")
        return [_row(point, name, evidence, errors[name]) for name, point in named.items()]

    def _race(self, candidates: list[Candidate]) -> Evidence:
        budget, timing = self._budget, self._timing(candidates)
        budget.warn_unless_fits(least_cost_s(candidates, timing, None, FEWEST_HEATS), self._job.notices)
        least = LEAST_HEATS if least_cost_s(candidates, timing, None) <= budget.left_s else FEWEST_HEATS
        size = size_race(candidates, timing, None, max(0.0, budget.left_s), USUAL_HEATS, least)
        executor, log = replace(self._executor, timing=timing), HeatLog(budget, self._job.progress)
        try:
            return run_race(executor, log, candidates, size, Question(), may_fail=candidates)
        except WorkerFailure as failure:
            raise could_not_run("no_cells", f"No point could be measured. {failure.owner}: {failure.cause}.") from None

    def _timing(self, candidates: list[Candidate]) -> Timing:
        """Each cell's blocks are as long as its load needs, and give all of its figures."""
        pilots = [candidate.pilot for candidate in candidates]
        timing = choose_timing(Metric.LATENCY_P50, candidates[0].workload, self._job.machine, pilots)
        return replace(timing, long=True)

    def _try_cell(self, name: str, point: Config) -> tuple[Candidate, str | None]:
        """Try the cell once. Return its candidate, and how its outputs are wrong if they are."""
        job = job_at(point, self._job, self._dims)
        scenario, prepared = job.source.scenario, self._requests(job)
        workload = prepared.workload.under(Load(**dict(scenario.load)))
        self._planners = self._planners or Planners(job, prepared, self._scratch)
        planners = self._planners.for_job(job, replace(prepared, workload=workload))
        candidate = replace(planners.baseline(), name=name)
        self._turn.take([candidate.plan.launch.device])
        if (key := (candidate.plan.key, workload.feeds[0])) not in self._pilots:
            Preparer(self._executor, self._models, prepared.gate, 0.0, job.progress).build(candidate)
            self._pilots[key] = run_pilot(self._executor, candidate, "")
            require_own_time(self._executor, candidate)
        pilot = self._pilots[key]
        metric = Metric.THROUGHPUT if candidate.callers[1:] else Metric.LATENCY_P50
        block_s = choose_timing(metric, workload, job.machine, [pilot]).block_s
        candidate = replace(candidate, pilot=pilot, block_s=block_s)
        varies_options = any(name not in (*LOAD, *self._dims) for name in point)
        return candidate, self._wrong_outputs(candidate, planners, job, prepared) if varies_options else None

    def _requests(self, job: JobSpec) -> PreparedModel:
        """Prepare the cell's requests. Cells of equal sizes get the very same ones."""
        key = fingerprint(job.source.scenario.dims, job.source.scenario.is_scored)
        if key not in self._prepared:
            if self._prepared:
                job = replace(job, progress=Progress())
            self._prepared[key] = job.prepare_model(self._scratch / key, models=self._models)
        return self._prepared[key]

    def _wrong_outputs(
        self, candidate: Candidate, planners: Planners, job: JobSpec, prepared: PreparedModel
    ) -> str | None:
        """Check the outputs, which may be those of the graph with no optimization or those of ORT's default level."""
        if (key := candidate.workload.feeds[0]) not in self._checks:
            self._checks[key] = open_check(self._executor, planners, job, prepared, candidate.pilot)
            self._checks[key].accept(planners.original("all"))
        quality = self._checks[key].check(candidate, candidate.pilot.outputs)
        if quality.problem:
            fault = "It misses `accuracy`" if quality.score else "Its outputs differ from the original's"
            return f"{fault}: {quality.problem}."
        if quality.unproven:
            job.notices.add(quality.unproven.code, quality.unproven.message)
        return None


def _row(point: Config, name: str, evidence: Evidence, error: str | None) -> SweepRow:
    if name not in evidence.names:
        return SweepRow(point=point, error=error)
    faults = [
        f"Overload: {each.text}." if each.share < REJECTED else f"Its times are not valid: {each.text}."
        for each in shortfalls(evidence, name, {})
    ]
    first = next((each for each in evidence.names if evidence.has(each, Metric.LATENCY_P50)), name)
    gain = evidence.gain(name, first, Metric.LATENCY_P50)
    return SweepRow(
        point=point,
        relative_latency=gain.measured.inverse() if gain else None,
        metrics=evidence.metrics(name),
        error=error or next(iter(faults), None),
        processes=len(evidence.heats),
        late_chunks=evidence.late_chunks(name),
    )
