"""Trace a Plan, in a process that is never timed."""

import math
import statistics
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from tempfile import mkdtemp

import pandas as pd

from bench.core.candidate import Candidate
from bench.core.errors import could_not_run
from bench.core.failure import WorkerFailure
from bench.core.plan import Plan
from bench.core.request import MAIN_SESSION
from bench.core.result import NodePlacement, Notice
from bench.core.sample import Sample
from bench.core.workload import Workload
from bench.explain.breakdown import Breakdown, break_down
from bench.explain.events import read_profile
from bench.explain.tables import per_node
from bench.targets.connection import BUILD_TIMEOUT_S
from bench.targets.launcher import Launcher
from bench.targets.node_placement import count_nodes, idle_provider, is_copy
from bench.targets.replicas import Replicas
from bench.targets.schedule import BlockSpec, shape_cycle
from bench.targets.spoiling import until_unspoiled

WARM_UP_S = 0.003
TURNS = 8
PROFILE_PREFIX = "profile_file_prefix"
# The untraced time of the calls that are traced.
TRACED_S = 0.4
# A limit on events, of which ORT holds kilobytes each and tells no count until the end. Recording one takes about
# 10 microseconds, so this much time under the profiler is some 100,000, however many nodes or iterations a call has.
MOST_RECORDING_S = 0.8
FEWEST_RUNS, MOST_RUNS = 3, 32
# An estimate of writing and reading the events of one inference.
TRACED_CALL_S = 0.015
# Tracing the short form of a request takes about as long as this many starts.
SHORT_FORM_STARTS = 2


@dataclass(frozen=True)
class Trace:
    paths: dict[str, Path]
    """The trace file of each session."""
    events: pd.DataFrame
    placement: NodePlacement
    startup_s: float
    warm_up_runs: int
    breakdown: Breakdown | None
    """Only a request that is one call has a breakdown."""

    @property
    def path(self) -> Path:
        """The trace file of a Plan with one model."""
        return self.paths[MAIN_SESSION]

    @cached_property
    def nodes(self) -> pd.DataFrame:
        return per_node(self.events, self.warm_up_runs)


def take_trace(launcher: Launcher, candidate: Candidate, runs: int) -> Trace:
    return take_traces(launcher, [candidate], runs)[candidate.name]


def take_traces(launcher: Launcher, candidates: Sequence[Candidate], runs: int) -> dict[str, Trace]:
    """Trace up to about `runs` inferences of each, in turns, so that drift is not blamed on an operator.

    This also fills a Plan's engine cache.
    """
    if len(candidates) > 1 and not launcher.fit_together(candidates):
        return {candidate.name: take_trace(launcher, candidate, runs) for candidate in candidates}
    return until_unspoiled(launcher.target, partial(_trace_in_turns, launcher, candidates, runs))


def _trace_in_turns(launcher: Launcher, candidates: Sequence[Candidate], runs: int) -> dict[str, Trace]:
    builds = any(part.session.cache_dir for candidate in candidates for part in candidate.plan.parts.values())
    timing = replace(launcher.timing, load_timeout_s=BUILD_TIMEOUT_S) if builds else launcher.timing
    with ExitStack() as stack:
        running = [stack.enter_context(launcher.started(_traced(c, launcher.scratch), timing)) for c in candidates]
        warm = [replicas.run_block(BlockSpec(None, WARM_UP_S, long=False)).latency_ms for replicas in running]
        runs = min(runs, traced_runs(max(float(times_ms.min()) for times_ms in warm) / 1e3, MOST_RECORDING_S))
        # A turn holds the whole mix, which can be dozens of calls.
        turns = min(TURNS, math.ceil(runs / len(shape_cycle(candidates[0].workload.weights))))
        for turn in range(turns):
            for replicas, times_ms in zip(running, warm, strict=True):
                seconds = (runs / turns - 0.5) * float(times_ms.min()) / 1e3
                replicas.run_block(BlockSpec(None, seconds, long=True, seed=turn))
        ended = zip(candidates, running, warm, strict=True)
        return {each.name: _end(replicas, 1 + len(times_ms), each.workload) for each, replicas, times_ms in ended}


def require_own_time(launcher: Launcher, candidate: Candidate) -> None:
    """Raises BenchError where its provider takes none of the nodes."""
    plan = candidate.plan
    if plan.can_fall_back and (idle := idle_provider(take_trace(launcher, candidate, 0).placement, plan.provider)):
        raise could_not_run("provider_failed", f"{idle}, so it cannot be timed. Choose another provider.")


def _traced(candidate: Candidate, scratch: Path) -> Candidate:
    def profiled(name: str, part: Plan) -> Plan:
        return part.with_options({"enable_profiling": True, PROFILE_PREFIX: str(folder / uuid.uuid4().hex)})

    alone, folder = candidate.alone(), Path(mkdtemp(dir=scratch))
    plan = alone.plan.mapped(profiled).with_call(max_batch=1, batcher=False)
    return replace(alone, plan=plan, workload=alone.workload.short_form() or alone.workload)


def _end(replicas: Replicas, warm_up_runs: int, workload: Workload) -> Trace:
    ended, plan = replicas.end_profiling(), replicas.candidate.plan
    folder = Path(str(plan.session.options[PROFILE_PREFIX])).parent
    paths = {name: folder / Path(file).name for name, file in ended["files"].items()}
    profiles = {name: read_profile(path) for name, path in paths.items()}
    if workload.stage_noun:
        events = {name: profile.events for name, profile in profiles.items()}
        every, breakdown = _by_request(events, replicas.sample, workload), None
    else:
        (profile,) = profiles.values()
        every, breakdown = profile.events, break_down(profile, warm_up_runs)
    placement = _placement(every, ended["assignment"], plan.provider)
    return Trace(paths, every, placement, replicas.sample.startup_ms / 1e3, warm_up_runs, breakdown)


def _by_request(events: Mapping[str, pd.DataFrame], sample: Sample, workload: Workload) -> pd.DataFrame:
    """Join the events of all calls into one table, whose `run` counts requests and whose nodes name their stage."""
    requests = [workload.traced_calls(shape.feeds[0]) for shape in workload.shapes]
    made = [requests[shape] for shape in (0, *(shape for block in sample.blocks for shape in block.shape))]
    calls = pd.DataFrame([(number, *call) for number, request in enumerate(made) for call in request])
    tables = []
    for name, own in events.items():
        run, _, stage, times = calls[calls[1] == name].iloc[own["run"].to_numpy(int)].to_numpy().T
        own = own.assign(model=stage, run=run.astype(int), calls=times.astype(float))
        scaled = {column: own[column] * own["calls"] for column in ("self_ms", "macs")}
        tables.append(own.assign(node=own["model"] + "/" + own["node"].astype(str), **scaled))
    return pd.concat(tables, ignore_index=True)


def no_profile(failure: WorkerFailure) -> Notice:
    message = f"{failure.owner} could not be profiled: {failure.cause}. The measured times are still valid."
    return Notice(code="no_profile", message=message)


def profiling_cost_s(candidates: Sequence[Candidate]) -> float:
    """Estimate the time to take the traces and to read them."""

    def one(candidate: Candidate) -> float:
        call_s, workload = candidate.pilot.call_s, candidate.workload
        if workload.short_form():
            return SHORT_FORM_STARTS * candidate.pilot.ready_s
        calls = len(workload.shapes) + max(traced_runs(call_s), len(shape_cycle(workload.weights)))
        inferences = statistics.mean(len(workload.traced_calls(shape.feeds[0])) for shape in workload.shapes)
        return candidate.pilot.ready_s + calls * (call_s + inferences * TRACED_CALL_S)

    return sum(map(one, candidates))


def traced_runs(call_s: float, seconds: float = TRACED_S) -> int:
    return max(FEWEST_RUNS, min(MOST_RUNS, round(seconds / call_s)))


def _placement(events: pd.DataFrame, assignment: list[list[str]], provider: str) -> NodePlacement:
    """The trace shows a compiled subgraph as one node, so ORT's own record is used where there is one."""
    nodes = events.drop_duplicates(["node", "provider", "op_type"])
    ran = list(zip(nodes["provider"], nodes["op_type"], strict=True))
    return count_nodes(assignment or ran, provider, copies=sum(is_copy(op_type) for _, op_type in ran))
