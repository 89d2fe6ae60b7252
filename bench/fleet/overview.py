"""From a suite's folder to its matrix, its costs, its slow hosts and its regressions."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from bench.core.errors import BenchError, Exit, first_few
from bench.core.interval import Interval
from bench.core.metric import Metric
from bench.core.record import fingerprint
from bench.core.result import Notice, Verdict
from bench.fleet.kinds import prices_by_kind
from bench.jobs import compare_gate
from bench.jobs.compare_race import ComparisonSpec, concluded
from bench.jobs.history_series import history
from bench.race.criteria import Criteria
from bench.race.verdict import is_slower_host, stored_gain
from bench.report.fleet import write_overview
from bench.report.navigation import place_of
from bench.store.comparison import Comparison, Side
from bench.store.history import Point
from bench.store.identity import machine_identity, workload_identity
from bench.store.layout import RUN, run_files
from bench.store.overview import Cell, Cheapest, HostSpeed, JobState, Kind, Overview, Regression
from bench.store.run import RunFolder, read_run
from bench.store.suite import INDEX, Job, Suite, is_suite, load_suite

Matrix = dict[str, dict[str, int]]


def sum_up(suite: Suite, warnings: Sequence[Notice] = ()) -> Overview:
    """Summarize a suite, and write its page."""
    kind_of = {suite.record.place_of(host): host.kind for host in suite.record.hosts}
    jobs = [_cell(suite, job, kind_of[job.place]) for job in suite.jobs]
    cells = tuple(cell for cell, _ in jobs)
    matrix = _matrix(cells)
    shown = [cells[index] for row in matrix.values() for index in row.values()]
    overview = Overview(
        suite_dir=str(suite.folder),
        page=str(place_of(suite.folder / INDEX)),
        command=suite.record.command,
        name=suite.record.name,
        kinds=tuple(_kinds(suite)),
        jobs=cells,
        fail_on=suite.record.faults,
        matrix=matrix,
        cheapest=tuple(_cheapest(shown)) if suite.record.prices else (),
        twins=tuple(_host_speeds(cells)),
        regressions=tuple(_raced(shown) if suite.record.command == "compare" else _since_last(suite, shown)),
        warnings=(*warnings, *_job_warnings(jobs, several_hosts=len(suite.record.hosts) > 1)),
    )
    write_overview(overview)
    return overview


def sum_up_again(folder: Path, prices: Mapping[str, float | str]) -> Overview:
    """Summarize a stored suite, after adding these prices to it."""
    suite = load_suite(folder)
    if prices:
        suite.update(prices=suite.record.prices | prices_by_kind(prices, suite.record.hosts))
    return sum_up(suite)


def _kinds(suite: Suite) -> Iterator[Kind]:
    record = suite.record
    for name, description in {host.kind: host.description for host in record.hosts}.items():
        hosts = tuple(host.name for host in record.hosts if host.kind == name)
        yield Kind(name=name, description=description, hosts=hosts, price_per_hour=record.prices.get(name))


def _job_warnings(jobs: Sequence[tuple[Cell, Sequence[Notice]]], several_hosts: bool) -> Iterator[Notice]:
    """Yield each warning once, prefixed with the jobs that gave it."""
    sources = defaultdict(list)
    for cell, warnings in jobs:
        name = f"{cell.scenario} on {cell.host or cell.kind}" if several_hosts else cell.scenario
        for warning in warnings:
            sources[warning].append(name)
    for warning, names in sources.items():
        yield warning.replace(message=f"{first_few(names)}: {warning.message}")


def _cell(suite: Suite, job: Job, kind: str) -> tuple[Cell, Sequence[Notice]]:
    """Return a job's cell, and the warnings of its run or its comparison."""
    outcome, scenario = suite.outcomes[job], suite.record.tasks[job.task].name
    host = outcome.host or (job.place if suite.record.each_host else None)
    cell = Cell(scenario=scenario, kind=kind, host=host, state=outcome.state)
    cell = cell.replace(error=outcome.error, exit_code=outcome.exit_code)
    if outcome.comparison:
        gated = compare_gate.apply_gate(outcome.comparison, suite.record.faults)
        exit_code = Exit.CHECK_FAILED if gated.failures else Exit.DONE
        return cell.replace(comparison=gated, exit_code=exit_code), gated.warnings
    folder = next((file.parent for file in run_files(suite.home(job))), None)
    if outcome.state is not JobState.DONE:
        return cell.replace(run_dir=str(folder) if folder else None), ()
    try:
        if folder is None:
            message = f"Its run folder is missing from {suite.home(job)}. Copy the suite's folder again."
            raise BenchError("bad_run", message)
        run = read_run(folder)
        return cell.replace(**_figures(run, suite.record.prices.get(kind))), run.warnings
    except BenchError as error:
        cause = Notice(code=error.code, message=error.message)
        return cell.replace(state=JobState.FAILED, error=cause, exit_code=error.exit_code), ()


def _figures(run: RunFolder, price: float | None) -> dict[str, object]:
    result, objective = run.require_result(), run.record.objective
    best = result.best
    per_s = best.metrics.of(Metric.THROUGHPUT) if best else None
    cost = None
    if price and per_s:
        cost = Interval(**{end: price * 1e6 / 3600 * seconds for end, seconds in per_s.inverse()})
    return {
        "run_dir": str(run.run_dir),
        "exit_code": Exit.CHECK_FAILED if result.verdict is Verdict.INFEASIBLE else Exit.DONE,
        "verdict": result.verdict,
        "improvement": result.improvement,
        "changes": best.changes if best else None,
        "objective": objective,
        "figure": best.metrics.of(objective) if best else None,
        "baseline_latency_ms": result.baseline.metrics.of(Metric.LATENCY_P50),
        "meets_constraints": bool(best and best.meets_constraints),
        "cost_per_million": cost,
        "warnings": tuple(dict.fromkeys(warning.code for warning in run.warnings)),
    }


def _groups(cells: Sequence[Cell]) -> dict[tuple[str, str], list[int]]:
    groups = defaultdict(list)
    for index, cell in enumerate(cells):
        groups[cell.scenario, cell.kind].append(index)
    return groups


def _matrix(cells: Sequence[Cell]) -> Matrix:
    def cost(index: int) -> float:
        cell = cells[index]
        if cell.comparison and cell.comparison.ratio:
            return cell.comparison.ratio.value
        if not (cell.figure and cell.objective):
            return float("inf")
        return 1 / cell.figure.value if cell.objective.higher_is_better else cell.figure.value

    matrix: Matrix = defaultdict(dict)
    for (scenario, kind), indices in _groups(cells).items():
        done = sorted((index for index in indices if cells[index].state is JobState.DONE), key=cost) or indices
        matrix[scenario][kind] = done[len(done) // 2]
    return dict(matrix)


def _cheapest(shown: Sequence[Cell]) -> Iterator[Cheapest]:
    """Yield the cheapest machine kind of each scenario that has a result."""
    for scenario in dict.fromkeys(cell.scenario for cell in shown if cell.state is JobState.DONE):
        usable = [cell for cell in shown if cell.scenario == scenario and cell.meets_constraints]
        costs = {cell.kind: cell.cost_per_million for cell in usable if cell.cost_per_million}
        if not costs:
            yield Cheapest(scenario=scenario, kind=None)
            continue
        kind = min(costs, key=lambda name: costs[name].value)
        tied = tuple(name for name, cost in costs.items() if name != kind and cost.low <= costs[kind].high)
        yield Cheapest(scenario=scenario, kind=kind, cost_per_million=costs[kind], tied=tied)


def _host_speeds(cells: Sequence[Cell]) -> Iterator[HostSpeed]:
    """A host is slower where it is clearly so in most of its scenarios."""
    found: dict[tuple[str, str], list[tuple[float, bool]]] = defaultdict(list)
    for (_, kind), indices in _groups(cells).items():
        timed = [(cells[n].host or "", latency) for n in indices if (latency := cells[n].baseline_latency_ms)]
        timed.sort(key=lambda pair: pair[1].value)
        for position, (host, own) in enumerate(timed):
            if others := timed[:position] + timed[position + 1 :]:
                _, usual = others[(len(others) - 1) // 2]
                found[host, kind].append((own.value / usual.value, is_slower_host(own, usual)))
    for (host, kind), results in found.items():
        ratio = statistics.geometric_mean(ratio for ratio, _ in results)
        is_slower = sum(slower for _, slower in results) > len(results) / 2
        yield HostSpeed(host=host, kind=kind, ratio=ratio, slower=is_slower)


def _raced(cells: Sequence[Cell]) -> Iterator[Regression]:
    for cell in cells:
        if (found := cell.comparison) and found.ratio:
            facts = {"verdict": found.verdict, "ratio": found.ratio, "basis": found.basis, "against": found.old.label}
            yield Regression.model_validate({"scenario": cell.scenario, "kind": cell.kind, **facts})


def _since_last(suite: Suite, cells: Sequence[Cell]) -> Iterator[Regression]:
    """Compare with the last earlier run beside the suite that has the same name, workload and kind of machine."""
    latest = _earlier(suite)
    for cell in cells:
        if not (latest and cell.figure):
            continue
        record = read_run(str(cell.run_dir)).record
        stored = record.model_dump(mode="json", include={"machine", "workload"})
        identity = machine_identity(stored["machine"]), workload_identity(stored["workload"])
        if before := latest.get(fingerprint(record.name, record.objective, *identity)):
            gain = stored_gain(before.figure, cell.figure, record.objective)
            facts = {"verdict": gain.difference(record.threshold), "ratio": gain.measured.inverse(), "basis": "stored"}
            yield Regression.model_validate(dict(facts, scenario=cell.scenario, kind=cell.kind, against=before.title))


def _earlier(suite: Suite) -> dict[str, Point]:
    beside = [path for path in suite.folder.parent.iterdir() if path != suite.folder]
    beside = [path for path in beside if (path / RUN).is_file() or is_suite(path)]
    latest = {}
    with suppress(BenchError):  # There are none.
        for series in history(*beside).series if beside else ():
            points = [point for point in series.points if point.started_at < suite.record.started_at]
            if series.command == "run" and points:
                key = fingerprint(series.name, series.objective, series.machine, series.workload)
                latest[key] = max(points, key=lambda point: point.started_at)
    return latest


def comparisons_of(overview: Overview) -> list[Comparison]:
    """Return each job's comparison, named for its machine. A job without one counts as a new side that failed."""
    found, by_host = [], len(overview.jobs) > len(overview.matrix) * len(overview.kinds)
    for cell in overview.jobs:
        name = f"{cell.scenario} on {cell.host if by_host else cell.kind}"
        lacking = Side(label="new", error=cell.error.message if cell.error else "The job did not finish.")
        spec = ComparisonSpec(name, Criteria(Metric.LATENCY_P50, 0))
        comparison = cell.comparison or concluded(spec, Side(label="old"), lacking)
        found.append(compare_gate.apply_gate(comparison, overview.fail_on).replace(name=name))
    return found
