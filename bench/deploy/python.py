"""`session.py`. Every value in it is written with `repr`, so that a user's text stays text."""

import json
from pathlib import Path
from pprint import pformat

from jinja2 import Environment, PackageLoader, StrictUndefined

from bench.core.config import Config
from bench.core.machine import Machine
from bench.core.model_facts import ModelFacts
from bench.core.models import settings_of
from bench.core.options import GRAPH_LEVELS, ORT_DEFAULTS
from bench.core.passing import CAPTURE_KEYS, TRUE
from bench.core.plan import Plan
from bench.core.text import counted, markdown_prose, printable
from bench.core.variant import BAKED_FORMATS
from bench.deploy.helpers import helpers_for, imports_for
from bench.deploy.trust import USUAL_ENTRIES

TEMPLATES = Environment(
    loader=PackageLoader("bench.deploy", "templates"),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
TEMPLATES.filters |= {"prose": markdown_prose, "printable": printable, "quoted": json.dumps}
TEMPLATES.globals["counted"] = counted
TEMPLATES.filters["literal"] = lambda value: pformat(value, width=100, sort_dicts=False)


def session_source(
    plan: Plan, config: Config, machine: Machine, original: ModelFacts, folder: Path, loop_code: str = ""
) -> str:
    """Generate the file for `folder`, where the paths of `plan` start. `loop_code` is what the kind of request adds."""
    replicas, sessions = plan.launch.replicas, plan.sessions
    default_pool = plan.launch.global_threads or 1
    pools = [own.session.options.get("intra_op_num_threads", default_pool) for own in sessions.values()]
    specs = {name: own.session.model_dump(mode="json", exclude={"only_session"}) for name, own in sessions.items()}
    calls = {name: own.call.model_dump() for name, own in sessions.items()}
    body = TEMPLATES.get_template("session.py.jinja").render(
        plan=plan,
        sessions=specs,
        variants=_variants(plan, config, folder),
        originals={name: (own.sha256, [*own.external]) for name, own in original.parts.items()},
        replaced=_replaced_options(plan),
        replicas=[replica.model_dump(mode="json") for replica in replicas],
        masked=any(replica.cpus for replica in replicas),
        bound=any(replica.memory for replica in replicas),
        cpus_needed=min(len(replicas) * max(map(int, pools)), len(machine.allowed)),
        measured_cpus=sorted(machine.allowed),
        batches=plan.call.model_dump(include={"max_batch", "max_wait_us", "padded", "padded_lengths"}),
        calls=calls if loop_code or needs_runner(plan) else None,
        has_runner=needs_runner(plan),
        loop_code=loop_code,
        only_sessions={name: own.session.only_session for name, own in sessions.items() if own.session.only_session},
        captured=[name for name, own in sessions.items() if own.call.graph_capture],
        capture_keys=CAPTURE_KEYS,
        true_words=TRUE,
    )
    code = "\n\n\n".join([body.rstrip(), *helpers_for(body)])
    head = TEMPLATES.get_template("head.py.jinja").render(plan=plan, imports=imports_for(f"os. {code}"))
    return f"{head}{code}\n"


def _variants(plan: Plan, config: Config, folder: Path) -> dict[str, tuple[int, str | None]]:
    """The size of each variant's file, and the optimization level that it was saved at."""
    found = {}
    for name, own in plan.sessions.items():
        settings, level = settings_of(name, config), None
        if settings["format"] in BAKED_FORMATS:
            level = GRAPH_LEVELS[str(settings["graph_optimization"])]
        if own.variant:
            found[name] = (folder / own.session.model).stat().st_size, level
    return found


def _replaced_options(plan: Plan) -> list[str]:
    """The attributes, config entries and methods that `apply()` does not take over from a program's SessionOptions."""
    sessions = [own.session for own in plan.sessions.values()]
    entries = {key for session in sessions for key in session.config_entries}
    replaced = [*ORT_DEFAULTS, *sorted(USUAL_ENTRIES | entries), "add_provider_for_devices"]
    if any(session.custom_ops for session in sessions):
        replaced.append("register_custom_ops_library")
    return replaced


def needs_runner(plan: Plan) -> bool:
    """Whether a plain `session.run` is not how it was measured."""
    calls = [part.call for part in plan.parts.values()]
    return any(call.io_binding or call.graph_capture or call.one_at_a_time or call.shrinks_arena for call in calls)
