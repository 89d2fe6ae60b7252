"""A run folder can come from anywhere, and a Plan can load a library, set LD_PRELOAD or write a file."""

import re

from bench.core.config import Config
from bench.core.models import settings_of
from bench.core.options import CONFIG_ENTRIES, ORT_DEFAULTS, SPINNING_ENTRIES
from bench.core.plan import CACHE_DIR, Plan, Session
from bench.core.provider import Context, complete
from bench.scenario.providers import Registry
from bench.store.run import RunFolder

USUAL_ENTRIES = {*CONFIG_ENTRIES.values(), *SPINNING_ENTRIES, "session.enable_saved_runtime_optimizations"}


def beyond_tuning(plan: Plan, config: Config, run: RunFolder) -> str | None:
    """What the Plan does that its provider, as installed here, would not."""
    found = (_of_model(part, settings_of(name, config), run, name) for name, part in plan.parts.items())
    return next(filter(None, found), None)


def _of_model(plan: Plan, config: Config, run: RunFolder, model: str) -> str | None:
    session = plan.session
    usual, environment = _own_part(plan, config, run, model)
    if session.custom_ops or any(entry.library for entry in session.providers):
        return "loads a library"
    own_values = {value for entry in usual.providers for value in entry.options.values()}
    values = {value for entry in session.providers for value in entry.options.values()} - own_values
    odd = {
        "sets the environment variable": {name for name, _ in plan.launch.environment.items() - environment.items()},
        "imports": _modules(session) - _modules(usual),
        "sets the session option": session.options.keys() - {*ORT_DEFAULTS, "use_per_session_threads", *usual.options},
        "sets": {key for key, _ in session.config_entries.items() - usual.config_entries.items()} - USUAL_ENTRIES,
        "gives its provider the path": {str(value) for value in values if _is_path(str(value))},
    }
    return next((f"{does} {min(names)}" for does, names in odd.items() if names), None)


def _own_part(plan: Plan, config: Config, run: RunFolder, model: str) -> tuple[Session, dict[str, str]]:
    try:
        context = Context(run.record.machine, plan.launch.runtime, run.workload.parts[model])
        provider = Registry(stack=plan.launch.runtime.stack).providers[str(config["provider"])]
        settings = {name: option.parse(config[name]) for name, option in provider.options.items() if name in config}
        # The Config is the folder's word too.
        plain = complete(provider, {name: value for name, value in settings.items() if not _is_path(str(value))})
        return provider.session(plain, context), provider.environment(plain, context)
    except (LookupError, ValueError):
        return Session(), {}


def _modules(session: Session) -> set[str]:
    return {*session.preload_modules, *(entry.module for entry in session.providers if entry.module)}


def _is_path(value: str) -> bool:
    return bool(re.search(r"[/\\]|\.\.|\.(so|dll|dylib|json)\b", value.replace(CACHE_DIR, ""), re.IGNORECASE))
