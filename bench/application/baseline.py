"""What a program gave its sessions, as the options of a scenario."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from bench.application.recording import RecordedSession
from bench.core.config import Config, Value, show
from bench.core.models import for_models
from bench.core.options import COMMON_OPTIONS, CONFIG_ENTRIES, PROCESS_OPTIONS, SPINNING_ENTRIES
from bench.core.plan import CPU_PROVIDER
from bench.core.provider import complete
from bench.runtimes.registry import Registry

ATTRIBUTES = {
    "intra_op_num_threads": "intra_threads",
    "inter_op_num_threads": "inter_threads",
    "execution_mode": "execution_mode",
    "graph_optimization_level": "graph_optimization",
    "enable_cpu_mem_arena": "memory_arena",
    "enable_mem_pattern": "memory_pattern",
    SPINNING_ENTRIES[0]: "spinning",
    # A lossy entry stays in `session_config`, where every candidate has it too.
    **{key: name for name, key in CONFIG_ENTRIES.items() if name not in {o.name for o in COMMON_OPTIONS if o.lossy}},
}
# These change nothing that is timed.
HARMLESS = ("log_severity_level", "log_verbosity_level", "logid", "profile_file_prefix", "optimized_model_filepath")
# It only calls a remote endpoint, and leads the list of available providers that many programs pass on.
TAKES_NO_NODES = "AzureExecutionProvider"


@dataclass
class Settings:
    provider: str
    options: Config = field(default_factory=dict)
    """Those that have an effect, with their defaults."""
    defaults: Config = field(default_factory=dict)
    session_config: dict[str, Value] = field(default_factory=dict)
    not_replayed: list[str] = field(default_factory=list)


def settings_of_session(session: RecordedSession, is_one_of_several: bool) -> Settings:
    ort_name, given = next(each for each in session.providers.items() if each[0] != TAKES_NO_NODES)
    prefix = f"{Registry().find(ort_name).name}."
    registry = Registry(keys=[prefix + key for key in given])
    is_known = prefix[:-1] in registry.providers
    provider = registry.find(ort_name)
    provider = for_models(provider, registry.default, []) if is_one_of_several else provider
    found = Settings(provider.name if is_known else ort_name, not_replayed=[*session.unknown])
    typed = {key: value for key, value in session.options.items() if key not in HARMLESS}
    if typed.pop("use_per_session_threads", True) is False:
        typed["intra_op_num_threads"] = session.global_threads
        typed |= {"global_thread_pool": True} if is_one_of_several else {}
    typed |= {prefix + key: str(value) for key, value in given.items() if ort_name != CPU_PROVIDER}
    if typed.get(SPINNING_ENTRIES[1]) == typed.get(SPINNING_ENTRIES[0]):
        typed.pop(SPINNING_ENTRIES[1], None)
    for key, value in typed.items():
        name = ATTRIBUTES.get(key, key)
        try:
            found.options[name] = provider.options[name].parse(value)
        except (KeyError, ValueError):
            if key in session.options and "." in key:
                found.session_config[key] = value
            else:
                found.not_replayed.append(f"{key}={show(value)}")
    found.options = {name: value for name, value in complete(provider, found.options).items() if name != "provider"}
    found.defaults = {name: option.default for name, option in provider.options.items()}
    return found


def baseline_of(models: Mapping[str, Settings]) -> Config:
    """What all of them share, and then what each has of its own. Defaults are left out."""
    off_the_cpu = Counter(own.provider for own in models.values() if own.provider != Registry().default.name)
    provider = next(iter(dict(off_the_cpu.most_common())), None)
    baseline: Config = {"provider": provider} if provider else {}
    baseline |= {f"{name}.provider": "cpu" for name, own in models.items() if provider and own.provider != provider}
    defaults = next(own.defaults for own in models.values() if provider in (None, own.provider))
    for option, default in defaults.items():
        values = {name: own.options[option] for name, own in models.items() if option in own.options}
        if len(alike := {*values.values()}) == 1:
            baseline.update((option, value) for value in alike - {default})
        elif option not in PROCESS_OPTIONS:
            baseline |= {f"{name}.{option}": value for name, value in values.items() if value != default}
    return baseline
