"""Profile the baseline and the finalists of a run, and record findings about the best."""

from collections.abc import Sequence

from bench.core.candidate import Candidate
from bench.core.failure import WorkerFailure
from bench.core.plan import Plan, Replica, Session
from bench.core.result import Result, Trial
from bench.explain.insights import insights, insights_by_model
from bench.explain.profile import no_profile, take_traces, traced_runs
from bench.explain.scaling import scaled, scales_of_result
from bench.jobs.tuning.tuner import Tuner
from bench.store.writer import RunWriter
from bench.targets.launcher import Launcher
from bench.targets.one_node import one_node
from bench.targets.schedule import BlockSpec
from bench.targets.target import Ability

ONE_THREAD, THREADS = "one thread", "intra_op_num_threads"
PEAK_SIDE = 1024
# A profile that is this much slower than the timed calls was disturbed, and says nothing of how threads scale.
MOST_SLOWDOWN = 1.5


def profile_result(tuner: Tuner, result: Result, trials: Sequence[Trial], writer: RunWriter) -> None:
    launcher, workload, machine = tuner.executor, tuner.workload, tuner.executor.machine
    shown = result.best or result.baseline
    plan, on_cpu = shown.plan, not shown.plan.can_fall_back
    threads = int(plan.session.options.get(THREADS, machine.default_threads))
    candidates = [Candidate(each.name, each.plan, workload) for each in (result.baseline, *result.finalists)]
    if on_cpu and threads > 1 and not workload.stage_noun and tuner.criteria.times_calls:
        one_thread = plan.with_options({THREADS: 1}).with_launch(replicas=(Replica(),))
        candidates.append(Candidate(ONE_THREAD, one_thread, workload))
    try:
        traces = take_traces(launcher, candidates, traced_runs(tuner.pilot.call_s))
        peak_gflops = _peak_gflops(launcher, plan) if on_cpu else None
    except WorkerFailure as failure:
        tuner.notices.extend([no_profile(failure)])
        return
    alone = traces.pop(ONE_THREAD).nodes if ONE_THREAD in traces else None
    factor = scales_of_result(result, lambda name: traces[name].nodes, workload.gap_ms)[shown.name]
    nodes = scaled(traces[shown.name].nodes, factor)
    alone = scaled(alone, factor) if alone is not None and factor * MOST_SLOWDOWN >= 1 else None
    measured = _measured_remedies(result, trials)
    if Ability.LOAD in launcher.target.lacks:
        measured.add("replicas")
    if workload.stage_noun:
        findings = insights_by_model(nodes, workload.gap_ms, peak_gflops, measured)
    else:
        findings = insights(nodes, alone, min(threads, len(machine.allowed)), peak_gflops, measured)
    # On the CPU, the time outside nodes is the profiler's own, which the measured calls did not have.
    if plan.launch.device.kind != "cpu" and (breakdown := traces[shown.name].breakdown):
        findings[:0] = breakdown.findings()
    writer.update(findings=tuple(findings), peak_gflops=peak_gflops)
    writer.add_traces(traces)


def _measured_remedies(result: Result, trials: Sequence[Trial]) -> set[str]:
    """Name the remedies that the search has tried, and those that were timed beside it and gained little."""
    tried = {(name.rpartition(".")[2], value) for trial in trials for name, value in trial.changes.items()}
    names, values = {name for name, _ in tried}, {value for _, value in tried}
    found = {*result.no_gain, *(names & {"provider", "replicas", "opset"})}
    remedies = {"batching": "max_batch" in names, "int8": "precision" in names, "fused": "fused" in values}
    return found | {name for name, was_tried in remedies.items() if was_tried}


def _peak_gflops(launcher: Launcher, plan: Plan) -> float:
    """Measure what ORT's own float MatMul reaches on large matrices, with the threads of one replica."""
    model, workload = one_node(launcher.scratch, "MatMul", (PEAK_SIDE, PEAK_SIDE), (PEAK_SIDE, PEAK_SIDE))
    session = Session(model=str(model), options={k: v for k, v in plan.session.options.items() if k == THREADS})
    launch = plan.launch.replace(global_threads=None, runtime=launcher.target.unreduced(plan.launch.runtime))
    matmul = Candidate("a large MatMul", Plan.of_session(launch, session), workload)
    with launcher.started(matmul.alone()) as replicas:
        return 2e-6 * PEAK_SIDE**3 / float(replicas.run_block(BlockSpec(None, 0.15, long=True)).latency_ms.min())
