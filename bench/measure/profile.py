"""Trace a Plan, in a process that is never timed."""

import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import pandas as pd

from bench.core.result import NodePlacement
from bench.core.workload import Load
from bench.measure.crew import Crew
from bench.measure.nodes import count_nodes, is_copy
from bench.measure.process import BUILD_TIMEOUT_S
from bench.measure.sample import Entrant
from bench.measure.schedule import BlockSpec
from bench.measure.track import Track
from bench.trace.events import read_profile
from bench.trace.tables import per_node

WARM_UP_S = 0.003
TURNS = 8


@dataclass(frozen=True)
class Trace:
    path: Path
    events: pd.DataFrame
    placement: NodePlacement
    startup_s: float
    warm_up_runs: int

    @cached_property
    def nodes(self) -> pd.DataFrame:
        return per_node(self.events, self.warm_up_runs)


def take_trace(track: Track, entrant: Entrant, runs: int) -> Trace:
    return take_traces(track, [entrant], runs)[entrant.name]


def take_traces(track: Track, entrants: Sequence[Entrant], runs: int) -> dict[str, Trace]:
    """Trace about `runs` inferences of each, in turns, so that drift is not blamed on an operator.

    This also fills a Plan's engine cache.
    """
    if entrants[1:] and not track.fit_together(entrants):
        return {entrant.name: take_trace(track, entrant, runs) for entrant in entrants}
    builds = any(entrant.plan.session.cache_dir for entrant in entrants)
    pace = replace(track.pace, load_timeout_s=BUILD_TIMEOUT_S) if builds else track.pace
    with ExitStack() as stack:
        crews = [stack.enter_context(track.crew(_traced(entrant, track.scratch), pace)) for entrant in entrants]
        for crew in crews:
            crew.await_ready()
            crew.load()
            crew.first_call()
        warm = [crew.run_block(BlockSpec(None, WARM_UP_S, long=False)).latency_ms for crew in crews]
        turns = min(runs, TURNS)
        for turn in range(turns):
            for crew, times_ms in zip(crews, warm, strict=True):
                seconds = (runs / turns - 0.5) * float(times_ms.min()) / 1e3
                crew.run_block(BlockSpec(None, seconds, long=True, seed=turn))
        return {crew.entrant.name: _end(crew, 1 + len(times)) for crew, times in zip(crews, warm, strict=True)}


def _traced(entrant: Entrant, scratch: Path) -> Entrant:
    """One replica and one caller, with the profiler on."""
    plan = entrant.plan
    options = plan.session.options | {"enable_profiling": True, "profile_file_prefix": str(scratch / uuid.uuid4().hex)}
    traced = {
        "session": plan.session.model_copy(update={"options": options}),
        "launch": plan.launch.model_copy(update={"replicas": plan.launch.replicas[:1]}),
        "call": plan.call.model_copy(update={"max_batch": 1}),
    }
    return Entrant(entrant.name, plan.model_copy(update=traced), entrant.workload.model_copy(update={"load": Load()}))


def _end(crew: Crew, warm_up_runs: int) -> Trace:
    assignment = crew.ask_all("read_back")[0]["assignment"]
    path = Path(crew.ask_all("end_profiling")[0]["path"])
    events = read_profile(path).events
    placement = _placement(events, assignment, crew.entrant.plan.provider)
    return Trace(path, events, placement, crew.sample.startup_ms / 1e3, warm_up_runs)


def traced_runs(call_s: float) -> int:
    return max(3, min(32, round(0.4 / call_s)))


def _placement(events: pd.DataFrame, assignment: list[list[str]] | None, provider: str) -> NodePlacement:
    """The trace shows a compiled subgraph as one node, so ORT's own record is used where there is one."""
    nodes = events.drop_duplicates(["node", "provider", "op_type"])
    ran = list(zip(nodes["provider"], nodes["op_type"], strict=True))
    return count_nodes(assignment or ran, provider, copies=sum(is_copy(op_type) for _, op_type in ran))
