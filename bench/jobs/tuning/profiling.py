"""Profile the baseline and the finalists of a run, and record findings about the best."""

from bench.core.candidate import Candidate, Pilot
from bench.core.failure import WorkerFailure
from bench.core.machine import count_cores
from bench.core.metric import Metric
from bench.core.plan import Plan, Replica, Session
from bench.core.progress import Notices
from bench.core.result import Result
from bench.core.workload import Workload
from bench.explain.insights import insights, insights_by_model
from bench.explain.profile import no_profile, take_traces, traced_runs
from bench.store.writer import RunWriter
from bench.targets.launcher import Launcher
from bench.targets.one_node import one_node
from bench.targets.schedule import BlockSpec

ONE_THREAD, THREADS = "one thread", "intra_op_num_threads"
PEAK_SIDE = 1024
# A profile that is this much slower than the timed calls was disturbed, and says nothing of how threads scale.
MOST_SLOWDOWN = 1.5


def profiles_taken(workload: Workload, searches: bool) -> int:
    """An estimate: the baseline, a finalist, and for one model its single thread or its sample text."""
    count = 2 if searches else 1
    return count + 1 if len(workload.separate_models) == 1 else count


def profile_result(
    launcher: Launcher, result: Result, workload: Workload, pilot: Pilot, writer: RunWriter, notices: Notices
) -> None:
    shown, machine = result.best or result.baseline, launcher.machine
    plan, on_cpu = shown.plan, not shown.plan.can_fall_back
    threads = int(plan.session.options.get(THREADS, count_cores(machine.cpus)))
    candidates = [Candidate(each.name, each.plan, workload) for each in (result.baseline, *result.finalists)]
    if on_cpu and threads > 1 and not workload.stage_noun:
        candidates.append(
            Candidate(ONE_THREAD, plan.with_options({THREADS: 1}).with_launch(replicas=(Replica(),)), workload)
        )
    try:
        traces = take_traces(launcher, candidates, traced_runs(pilot.call_s))
        peak_gflops = _peak_gflops(launcher, plan) if on_cpu else None
    except WorkerFailure as failure:
        notices.extend([no_profile(failure)])
        return
    alone = traces.pop(ONE_THREAD).nodes if ONE_THREAD in traces else None
    nodes, timed = traces[shown.name].nodes, shown.metrics.of(Metric.LATENCY_P50)
    if timed and nodes["self_ms"].sum() > MOST_SLOWDOWN * timed.value:
        alone = None
    if workload.stage_noun:
        findings = insights_by_model(nodes, workload.gap_ms, peak_gflops)
    else:
        findings = insights(nodes, alone, min(threads, len(machine.allowed)), peak_gflops)
    # On the CPU, the time outside nodes is the profiler's own, which the measured calls did not have.
    if plan.launch.device.kind != "cpu" and (breakdown := traces[shown.name].breakdown):
        findings[:0] = breakdown.findings()
    writer.update(findings=tuple(findings), peak_gflops=peak_gflops)
    writer.add_traces(traces)


def _peak_gflops(launcher: Launcher, plan: Plan) -> float:
    """What ORT's own float MatMul reaches on large matrices, with the threads of one replica."""
    model, workload = one_node(launcher.scratch, "MatMul", (PEAK_SIDE, PEAK_SIDE), (PEAK_SIDE, PEAK_SIDE))
    session = Session(model=str(model), options={k: v for k, v in plan.session.options.items() if k == THREADS})
    matmul = Candidate("a large MatMul", Plan.of_session(plan.launch.replace(global_threads=None), session), workload)
    with launcher.started(matmul.alone()) as replicas:
        return 2e-6 * PEAK_SIDE**3 / float(replicas.run_block(BlockSpec(None, 0.15, long=True)).latency_ms.min())
