"""Trace a Plan, in a process that is never timed."""

from dataclasses import dataclass, replace
from pathlib import Path

from bench.core.result import NodePlacement
from bench.core.workload import Load
from bench.measure.nodes import count_nodes, is_copy
from bench.measure.sample import Entrant
from bench.measure.schedule import BlockSpec
from bench.measure.track import Track
from bench.trace.events import read_nodes

BUILD_TIMEOUT_S = 3600.0
WARM_UP_S = 0.003


@dataclass(frozen=True)
class Trace:
    path: Path
    placement: NodePlacement
    startup_s: float
    warm_up_runs: int


def take_trace(track: Track, entrant: Entrant, runs: int) -> Trace:
    """Trace about `runs` inferences after the warm-up. This also fills the Plan's engine cache."""
    plan = entrant.plan
    options = plan.session.options | {"enable_profiling": True, "profile_file_prefix": str(track.scratch / plan.key)}
    traced = plan.model_copy(
        update={
            "session": plan.session.model_copy(update={"options": options}),
            "launch": plan.launch.model_copy(update={"replicas": plan.launch.replicas[:1]}),
            "call": plan.call.model_copy(update={"max_batch": 1}),
        }
    )
    workload = entrant.workload.model_copy(update={"load": Load()})
    pace = replace(track.pace, load_timeout_s=BUILD_TIMEOUT_S) if plan.session.cache_dir else track.pace
    with track.crew(Entrant(entrant.name, traced, workload), replace(pace, idle_s=0.0)) as crew:
        crew.await_ready()
        startup_s = crew.load() + crew.first_call()
        warm = crew.run_block(BlockSpec(None, WARM_UP_S, long=False)).latency_ms
        warm_up_runs = 1 + len(warm)
        if runs:
            crew.run_block(BlockSpec(None, runs * float(warm.mean()) / 1e3, long=True))
        assignment = crew.ask_all("read_back")[0]["assignment"]
        path = Path(crew.ask_all("end_profiling")[0]["path"])
    return Trace(path, _placement(path, assignment, plan.provider), startup_s, warm_up_runs)


def _placement(trace: Path, assignment: list[list[str]] | None, provider: str) -> NodePlacement:
    """The trace shows a compiled subgraph as one node, so ORT's own record is used where there is one."""
    nodes = read_nodes(trace).drop_duplicates(["node", "provider", "op_type"])
    ran = list(zip(nodes["provider"], nodes["op_type"], strict=True))
    return count_nodes(assignment or ran, provider, copies=sum(is_copy(op_type) for _, op_type in ran))
