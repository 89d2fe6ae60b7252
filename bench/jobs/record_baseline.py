"""What a program gave its sessions, as the options of a scenario."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from bench.core.config import Config, Value, show
from bench.core.models import for_models
from bench.core.options import COMMON_OPTIONS, CONFIG_ENTRIES, PROCESS_OPTIONS, SPINNING_ENTRIES
from bench.core.passing import CAPTURE_KEYS, TRUE
from bench.core.plan import CPU_PROVIDER
from bench.core.provider import Provider, complete
from bench.jobs.record_log import RecordedSession, Way
from bench.scenario.providers import Registry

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
# A provider option that holds an address in the program's memory, such as that of a CUDA stream.
ADDRESS = (
    r"user_compute_stream|user_aux_stream_array|gpu_external_\w+|\w+_bytestream|\w+NV_data"  # NVIDIA's
    r"|context|webgpuInstance|webgpuDevice|dawnProcTable"  # OpenVINO's and WebGPU's
)
# These entries of RunOptions go with buffers and streams that the program manages itself.
OWN_BUFFERS = ("gpu_graph_id", "cuda_graph_annotation_id", "disable_synchronize_execution_providers")
SHRINKS_ARENAS = "memory.enable_memory_arena_shrinkage"


@dataclass
class Settings:
    provider: str
    options: Config = field(default_factory=dict)
    """These are the options that have an effect, with defaults filled in."""
    defaults: Config = field(default_factory=dict)
    """What a baseline has where it does not name the option."""
    session_config: dict[str, Value] = field(default_factory=dict)
    provider_options: dict[str, dict[str, str]] = field(default_factory=dict)
    required: Config = field(default_factory=dict)
    """What the program's calls would fail without, so that the search may not change it."""
    captures: bool = False
    """Whether its provider replays a captured graph."""
    not_replayed: list[str] = field(default_factory=list)
    """What the program does, and no scenario can say."""


def settings_of_session(session: RecordedSession, ways: Sequence[Way], is_joint: bool) -> Settings:
    ort_name, *behind = (name for name in session.providers if name != TAKES_NO_NODES)
    short_name = Registry().find(ort_name).name
    registry = Registry(keys=[f"{short_name}.{key}" for key in session.providers[ort_name]])
    is_known = short_name in registry.providers
    provider = registry.find(ort_name)
    if is_joint:
        provider = for_models(provider, registry.default, [])
    found = Settings(provider.name if is_known else ort_name, not_replayed=[*session.unknown])
    _read_session_options(session, provider, is_joint, found)
    if ort_name != CPU_PROVIDER:  # Which takes every node, whatever stands behind it.
        _read_provider_options(session, provider, [name for name in behind if name != CPU_PROVIDER], found)
    _read_calls(ways, found)
    deployed = provider.ort_defaults(found.options)
    options = complete(provider, deployed | found.options)
    found.options = {name: value for name, value in options.items() if name != "provider"}
    found.defaults = {name: option.default for name, option in provider.options.items()} | deployed
    return found


def _read_session_options(session: RecordedSession, provider: Provider, is_joint: bool, found: Settings) -> None:
    typed = {key: value for key, value in session.options.items() if key not in HARMLESS}
    if typed.pop("use_per_session_threads", True) is False:
        typed["intra_op_num_threads"] = session.global_threads
        if is_joint:
            typed["global_thread_pool"] = True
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


def _read_provider_options(session: RecordedSession, provider: Provider, behind: list[str], found: Settings) -> None:
    given = session.providers[provider.ort_name]
    every = [item for name in (provider.ort_name, *behind) for item in session.providers[name].items()]
    found.not_replayed += [key for key, value in every if re.fullmatch(ADDRESS, key) and value not in ("", "0")]
    found.captures = any(given.get(key) in TRUE for key in CAPTURE_KEYS)
    try:
        read = provider.read_options(given, behind)
    except ValueError as error:
        found.not_replayed.append(str(error))
        return
    for name, value in read.settings.items():
        try:
            found.options[name] = provider.options[name].parse(value)
        except ValueError:
            found.not_replayed.append(f"{name}={show(value)}")
    others = {provider.ort_name: read.others} | {name: session.providers[name] for name in behind}
    found.provider_options = {name: own for name, own in others.items() if own}


def _read_calls(ways: Sequence[Way], found: Settings) -> None:
    """A rare call need not be among the samples, so what it requires is not left to the replay to find."""
    found.not_replayed += sorted({name for way in ways for name in way.unknown})
    found.not_replayed += [key for key in OWN_BUFFERS if any(way.run_options.get(key, "0") != "0" for way in ways)]
    arenas = {arena.partition(":")[0] for way in ways for arena in way.run_options.get(SHRINKS_ARENAS, "").split(";")}
    if "cpu" in arenas:
        found.required["memory_arena"] = True
    if "gpu" in arenas:
        found.required["provider"] = found.provider


def baseline_of(models: Mapping[str, Settings]) -> Config:
    """Return the options that all models share, and then each model's own. ORT's defaults are left out."""
    provider = next((own.provider for own in models.values() if own.provider != Registry().default.name), None)
    baseline: Config = {"provider": provider} if provider else {}
    baseline |= {f"{name}.provider": "cpu" for name, own in models.items() if provider and own.provider != provider}
    on_provider = [own for own in models.values() if provider in (None, own.provider)]
    for option in dict.fromkeys(name for own in on_provider for name in own.defaults):
        values = {name: own.options[option] for name, own in models.items() if option in own.options}
        differing = {name: value for name, value in values.items() if value != models[name].defaults[option]}
        # A provider's option that bench does not know exists only for the models that the program gives it to.
        all_have_it = all(option in own.defaults for own in on_provider)
        if len(alike := {*values.values()}) == 1 and differing and all_have_it:
            baseline[option] = alike.pop()
        elif option not in PROCESS_OPTIONS:
            baseline |= {f"{name}.{option}": value for name, value in differing.items()}
    return baseline
