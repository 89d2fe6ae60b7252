"""Exports of a real run with a Plan of the test's choice."""

import os

from bench.core.plan import Replica
from bench.core.provider import Stack
from bench.deploy.stacks import export, write_deployment
from bench.store.run import RunFolder
from tests.providers.test_options import plan_of

EVIL = '"\\\n*/ ${x} 模型'
TUNED = {"intra_threads": 2, "spinning": False, "memory_arena": False, "graph_optimization": "basic"}

ON_A_PHONE = {"xnnpack": {"xnnpack.intra_op_num_threads": "2"}, "nnapi": {"nnapi.cpu_disabled": "1"}}


def export_of(run, scratch, stack, provider="cpu", settings=TUNED, pinned=False, runtime=None, **session):
    """Returns the exported folder. Without `runtime`, the Plan has the one that the run was measured with."""
    plan = plan_of(provider, settings)
    (scratch / "engines").mkdir(exist_ok=True)
    files = {"model": run.record.model.path, "cache_dir": plan.session.cache_dir and str(scratch / "engines")}
    cpus = sorted(os.sched_getaffinity(0))[:2] if pinned else []
    replica = Replica(cpus=cpus, pins=cpus[1:])
    plan = plan.with_session(**files | session)
    runtime = runtime or run.result.baseline.plan.launch.runtime
    if provider in ON_A_PHONE:
        runtime = runtime.replace(python="", stack="cpp", target="adb")
    plan = plan.with_launch(replicas=(replica,), runtime=runtime)
    best, folder = run.result.baseline.replace(plan=plan), scratch / f"run-{stack}-{provider}"
    record = run.record.replace(result=run.result.replace(best=best))
    write_deployment(folder / "deploy", record, best)
    export(RunFolder(folder, record), Stack(stack), folder / "out")
    return folder / "out"


def pinned_threads(status_lines):
    """Whether a thread is pinned as `pinned` asks, given each one's `Cpus_allowed_list` line."""
    return str(sorted(os.sched_getaffinity(0))[1]) in [line.split()[-1] for line in status_lines.splitlines()]
