"""Why a run's result is what it is: traces of the finalists, and what they say of the best."""

from bench.core.machine import count_cores
from bench.core.plan import CPU_PROVIDER, Plan, Replica, Session
from bench.core.result import Result
from bench.measure.one_node import one_node
from bench.measure.process import WorkerFailure
from bench.measure.profile import take_traces, traced_runs
from bench.measure.sample import Entrant
from bench.measure.schedule import BlockSpec
from bench.measure.track import Track
from bench.search.rig import Rig
from bench.store.writer import RunWriter
from bench.trace.insights import insights

ONE_THREAD = "one thread"
PEAK_SIDE = 1024


def explain(rig: Rig, result: Result, writer: RunWriter) -> None:
    rig.progress.stage("Profiling")
    shown = result.best or result.baseline
    plan, on_cpu = shown.plan, shown.plan.provider == CPU_PROVIDER
    threads = int(plan.session.options.get("intra_op_num_threads", count_cores(rig.track.machine.cpus)))
    entrants = [Entrant(each.name, each.plan, rig.workload) for each in (result.baseline, *result.finalists)]
    if on_cpu and threads > 1:
        entrants.append(Entrant(ONE_THREAD, _on_one_thread(plan), rig.workload))
    try:
        traces = take_traces(rig.track, entrants, traced_runs(rig.pilot.call_s))
        peak_gflops = _peak_gflops(rig.track, plan) if on_cpu else None
    except WorkerFailure as failure:
        rig.notices.add("no_profile", f"{failure.owner} could not be profiled: {failure.cause}. The times stand.")
        return
    alone = traces.pop(ONE_THREAD).nodes if ONE_THREAD in traces else None
    findings = insights(traces[shown.name].nodes, alone, min(threads, len(rig.track.machine.allowed)), peak_gflops)
    writer.update(findings=tuple(findings), peak_gflops=peak_gflops)
    writer.add_traces(traces)


def _on_one_thread(plan: Plan) -> Plan:
    session = plan.session.model_copy(update={"options": plan.session.options | {"intra_op_num_threads": 1}})
    return plan.model_copy(
        update={"session": session, "launch": plan.launch.model_copy(update={"replicas": (Replica(),)})}
    )


def _peak_gflops(track: Track, plan: Plan) -> float:
    """What ORT's own float MatMul reaches on large matrices, with the threads of one replica."""
    model, workload = one_node(track.scratch, "MatMul", (PEAK_SIDE, PEAK_SIDE), (PEAK_SIDE, PEAK_SIDE))
    launch = plan.launch.model_copy(update={"replicas": plan.launch.replicas[:1]})
    threads = {name: value for name, value in plan.session.options.items() if name == "intra_op_num_threads"}
    with track.crew(
        Entrant("a large MatMul", Plan(launch=launch, session=Session(model=str(model), options=threads)), workload)
    ) as crew:
        crew.await_ready()
        crew.start()
        return 2e-6 * PEAK_SIDE**3 / float(crew.run_block(BlockSpec(None, 0.15, long=True)).latency_ms.min())
