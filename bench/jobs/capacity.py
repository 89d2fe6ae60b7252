"""`bench capacity`: how many requests a second this machine holds, and so how many machines are needed."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from bench.core.metric import Metric
from bench.core.progress import Progress
from bench.jobs.capacity_search import CapacitySearch
from bench.jobs.tuning.run_folder import finish, new_run, set_up_run
from bench.jobs.tuning.search import ProviderSearch
from bench.report.notebook import Run, load
from bench.scenario.flags import Flags
from bench.search.job_spec import JobSpec, read_job, require_a_provider


def capacity(
    scenario: str | Path,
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
    asked = read_job(scenario, Flags(**flags), progress)
    job = _under_load(asked)
    require_a_provider(job)
    with new_run("capacity", job, out) as writer, set_up_run(job, writer) as setup:
        tuner = setup.tuner.at_rate(0.5 / setup.tuner.pilot.call_s)
        tuner.require_time(setup.baseline, trials=0, candidates=2)
        providers = ProviderSearch(replace(setup, tuner=tuner), writer)
        search = CapacitySearch(tuner, providers.trials)
        search.screen(setup.baseline, list(providers.spaces.values()))
        providers.require_a_trial()
        offered = asked.source.scenario.load
        result = search.confirm(demand or offered.streams or offered.rate)
        assert writer.record.workload and result.capacity
        last_load = tuner.workload.load.replace(rate=result.capacity.steps[-1].rate_per_s)
        writer.update(workload=writer.record.workload.under(last_load), pareto=())
        finish(setup, writer, result)
    return load(writer.folder)


def _under_load(job: JobSpec) -> JobSpec:
    """The objective becomes the limited latency, and the rate a stand-in that each probe replaces."""
    source, scenario = job.source, job.source.scenario
    constraints = scenario.constraints
    if scenario.deadline_ms and not any(metric.includes_queue for metric in constraints.limits):
        constraints = constraints.model_copy(update={Metric.LATENCY_P99.value: scenario.deadline_ms})
    limited = [objective for objective in constraints.limits if objective.includes_queue]
    if not limited:
        problem = "capacity needs a latency limit. Add one to a scenario, as in `constraints: {latency_p99: 25ms}`."
        raise source.origin.error(("constraints",), problem)
    for metric in (metric for metric in constraints.limits if metric.is_throughput):
        raise source.origin.error(("constraints", metric.value), "capacity finds the rate itself. Pass it as --demand.")
    load = scenario.load.model_copy(update={"rate": 1.0, "streams": None})
    loaded = {"objective": limited[-1], "constraints": constraints, "load": load}
    return replace(job, source=replace(source, scenario=scenario.model_copy(update=loaded)))
