"""What to install, and how to start the replicas."""

import shlex

from bench.core.cpulist import format_list
from bench.core.plan import Plan, Replica
from bench.core.result import Measured
from bench.core.workload import DeployNotes
from bench.deploy.python import TEMPLATES, needs_runner
from bench.store.record import RunRecord


def launch_lines(plan: Plan) -> list[str]:
    """One command for each replica, for a server that does not use `create_session`. Empty where none is needed."""
    launch = plan.launch
    variables = [f"{name}={value}" for name, value in launch.environment.items()]
    if variables:
        variables.insert(0, "env")
    prefixes = [[*variables, *_placing(replica)] for replica in launch.replicas]
    return [shlex.join([*prefix, "./your-server"]) for prefix in prefixes] if any(prefixes) else []


def affinity_strings(plan: Plan) -> list[str]:
    """Give the affinity entry of each replica that pins its threads. ORT counts CPUs from 1."""
    return [";".join(str(cpu + 1) for cpu in replica.pins) for replica in plan.launch.replicas if replica.pins]


def readme_text(plan: Plan, record: RunRecord, best: Measured) -> str:
    return TEMPLATES.get_template("README.md.jinja").render(
        plan=plan,
        record=record,
        best=best,
        notes=notes_for(plan, record),
        lines=launch_lines(plan),
        runner=needs_runner(plan),
        variables=shlex.join(f"{name}={value}" for name, value in plan.launch.environment.items()),
        pins=affinity_strings(plan),
    )


def notes_for(plan: Plan, record: RunRecord) -> DeployNotes:
    assert record.workload
    return record.workload.deploy_notes(needs_runner(plan))


def _placing(replica: Replica) -> list[str]:
    if replica.memory is None:
        return ["taskset", "-c", format_list(replica.cpus)] if replica.cpus else []
    policy = "--membind" if replica.memory.mode == "bind" else "--interleave"
    cpus = [f"--physcpubind={format_list(replica.cpus)}"] if replica.cpus else []
    return ["numactl", *cpus, f"{policy}={format_list(replica.memory.nodes)}"]
