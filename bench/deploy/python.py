"""`session.py`. Every value in it is written with `repr`, so that a user's text stays text."""

from pprint import pformat

from jinja2 import Environment, PackageLoader, StrictUndefined

from bench.core.config import Config
from bench.core.machine import Machine
from bench.core.options import GRAPH_LEVELS
from bench.core.plan import Call, Plan
from bench.deploy.helpers import helpers_for, imports_for

ENUMS = {"execution_mode": "ort.ExecutionMode", "graph_optimization_level": "ort.GraphOptimizationLevel"}

TEMPLATES = Environment(
    loader=PackageLoader("bench.deploy", "templates"),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
TEMPLATES.filters["literal"] = lambda value: pformat(value, width=100, sort_dicts=False)


def session_source(plan: Plan, config: Config, machine: Machine, model_bytes: int) -> str:
    """`plan` has paths relative to the folder of the file."""
    session, replicas = plan.session, plan.launch.replicas
    threads, level = (
        int(session.options.get("intra_op_num_threads", 1)),
        GRAPH_LEVELS[str(config["graph_optimization"])],
    )
    body = TEMPLATES.get_template("session.py.jinja").render(
        plan=plan,
        session=session,
        options={name: f"{ENUMS[name]}.{v}" if name in ENUMS else repr(v) for name, v in session.options.items()},
        providers=[(entry.name, entry.options) for entry in session.providers],
        replicas=[replica.model_dump(mode="json") for replica in replicas],
        masked=any(replica.cpus for replica in replicas),
        pinned=any(replica.pins for replica in replicas),
        bound=any(replica.memory for replica in replicas),
        cpus_needed=min(len(replicas) * threads, len(machine.allowed)),
        baked_level=level if config["format"] in ("optimized", "ort") else None,
        model_bytes=model_bytes,
        call=plan.call.model_dump() if needs_runner(plan.call) else None,
    )
    code = "\n\n\n".join([body.rstrip(), *helpers_for(body)])
    head = TEMPLATES.get_template("head.py.jinja").render(plan=plan, imports=imports_for(f"os. {code}"))
    return f"{head}{code}\n"


def needs_runner(call: Call) -> bool:
    """Whether a plain `session.run` is not how it was measured."""
    return call.io_binding or call.graph_capture or call.one_at_a_time
