"""`bench capacity`: how many requests a second this machine holds, and so how many machines are needed."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from bench.core.progress import Progress
from bench.core.result import Result
from bench.jobs.brief import Brief, read_brief
from bench.jobs.flags import Flags
from bench.jobs.recording import record_job
from bench.jobs.sweep import Sweep, require_a_provider
from bench.jobs.workshop import Workshop
from bench.search.capacity import CapacitySearch
from bench.store.run import Run
from bench.store.writer import RunWriter


def capacity(
    scenario: str | Path,
    *,
    demand: float | None = None,
    out: str | Path = "results",
    progress: Progress | None = None,
    **flags: Any,
) -> Run:
    """Find the highest rate held within the scenario's latency constraint. It is `run.result.capacity`.

    `demand` is the requests per second to serve in all, by default the scenario's `load.rate`. `flags` are `run`'s.
    """
    asked = read_brief(scenario, Flags(**flags), progress)
    brief = _under_load(asked)
    require_a_provider(brief)

    def job(workshop: Workshop, writer: RunWriter) -> Result:
        workshop.rig = workshop.rig.at_rate(0.5 / workshop.rig.pilot.call_s)
        workshop.require_time_for_tails(entrants=2)
        sweep = Sweep(brief, workshop, writer)
        search = CapacitySearch(workshop.rig, sweep.screening)
        search.screen(sweep.baseline, list(sweep.spaces.values()))
        sweep.require_a_trial()
        result = search.confirm(demand or asked.source.scenario.load.rate)
        load = workshop.rig.workload.load.model_copy(
            update={"rate": result.capacity and result.capacity.steps[-1].rate_per_s}
        )
        assert writer.record.workload
        writer.update(workload=writer.record.workload.model_copy(update={"load": load}), pareto=())
        return result

    return record_job("capacity", brief, out, job)


def _under_load(brief: Brief) -> Brief:
    """The objective becomes the limited latency, and the rate a stand-in that each probe replaces."""
    source, scenario = brief.source, brief.source.scenario
    limited = [objective for objective in scenario.constraints.limits if objective.is_latency]
    if not limited:
        problem = "capacity needs a latency limit. Add one to a scenario, as in `constraints: {latency_p99: 25ms}`."
        raise source.origin.error(("constraints",), problem)
    if scenario.constraints.throughput:
        raise source.origin.error(("constraints", "throughput"), "capacity finds the rate. Give this as --demand.")
    loaded = {"objective": limited[-1], "load": scenario.load.model_copy(update={"rate": 1.0})}
    return replace(brief, source=replace(source, scenario=scenario.model_copy(update=loaded)))
