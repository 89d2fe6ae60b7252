"""`session.py`. Every value in it is written with `repr`, so that a user's text stays text."""

from pathlib import Path
from pprint import pformat

from jinja2 import Environment, PackageLoader, StrictUndefined

from bench.core.config import Config
from bench.core.machine import Machine
from bench.core.models import settings_of
from bench.core.options import GRAPH_LEVELS, ORT_DEFAULTS
from bench.core.passing import CAPTURE_KEYS, TRUE
from bench.core.plan import Plan
from bench.core.request import Generation, folded
from bench.core.text import counted, markdown_prose, printable
from bench.deploy.helpers import helpers_for, imports_for
from bench.deploy.trust import USUAL_ENTRIES
from bench.store.record import ModelFacts

ENUMS = {"execution_mode": "ort.ExecutionMode", "graph_optimization_level": "ort.GraphOptimizationLevel"}

TEMPLATES = Environment(
    loader=PackageLoader("bench.deploy", "templates"),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
# Not every Markdown viewer escapes a code block. To Python, `\x3c` is the same character.
TEMPLATES.filters["code"] = lambda text: printable(text).replace("<", r"\x3c")
TEMPLATES.filters |= {"prose": markdown_prose, "printable": printable}
TEMPLATES.globals["counted"] = counted
TEMPLATES.filters["literal"] = lambda value: pformat(value, width=100, sort_dicts=False)


def session_source(
    plan: Plan,
    config: Config,
    machine: Machine,
    original: ModelFacts,
    folder: Path,
    generation: Generation | None = None,
) -> str:
    """For a file in `folder`, from where the paths of `plan` start."""
    replicas, parts = plan.launch.replicas, plan.parts
    threads = max(
        int(part.session.options.get("intra_op_num_threads", plan.launch.global_threads or 1))
        for part in parts.values()
    )

    def model(name: str, part: Plan) -> dict[str, object]:
        own, session = settings_of(name, config), part.session
        return {
            "name": name,
            "function": f"_set_up_{folded(name)}",
            "plan": part,
            "options": {key: f"{ENUMS[key]}.{v}" if key in ENUMS else repr(v) for key, v in session.options.items()},
            "providers": [(entry.name, entry.options) for entry in session.providers],
            "baked_level": GRAPH_LEVELS[str(own["graph_optimization"])]
            if own["format"] in ("optimized", "ort")
            else None,
            "bytes": (folder / session.model).stat().st_size,
        }

    entries = {key for part in parts.values() for key in part.session.config_entries}
    replaced = [*ORT_DEFAULTS, *sorted(USUAL_ENTRIES | entries), "add_provider_for_devices"]
    if any(part.session.custom_ops for part in parts.values()):
        replaced.append("register_custom_ops_library")
    body = TEMPLATES.get_template("session.py.jinja").render(
        plan=plan,
        models=[model(name, part) for name, part in parts.items()],
        originals={name: (own.sha256, [*own.external]) for name, own in original.parts.items()},
        replaced=replaced,
        replicas=[replica.model_dump(mode="json") for replica in replicas],
        masked=any(replica.cpus for replica in replicas),
        pinned=any(replica.pins for replica in replicas),
        bound=any(replica.memory for replica in replicas),
        cpus_needed=min(len(replicas) * threads, len(machine.allowed)),
        calls={name: part.call.model_dump() for name, part in parts.items()}
        if generation or needs_runner(plan)
        else None,
        has_runner=needs_runner(plan),
        generation=generation and generation.model_dump(),
        unset={name: [*part.session.providers[0].unset] for name, part in parts.items()},
        only_sessions={name: part.session.only_session for name, part in parts.items() if part.session.only_session},
        captured=[name for name, part in parts.items() if part.call.graph_capture],
        capture_keys=CAPTURE_KEYS,
        true_words=TRUE,
    )
    code = "\n\n\n".join([body.rstrip(), *helpers_for(body)])
    head = TEMPLATES.get_template("head.py.jinja").render(plan=plan, imports=imports_for(f"os. {code}"))
    return f"{head}{code}\n"


def needs_runner(plan: Plan) -> bool:
    """Whether a plain `session.run` is not how it was measured."""
    calls = [part.call for part in plan.parts.values()]
    return any(call.io_binding or call.graph_capture or call.one_at_a_time for call in calls)
