"""A Plan is a Config resolved to plain JSON. The worker applies it, and every exporter prints it."""

from collections.abc import Callable, Mapping
from typing import Literal, Self

from pydantic import Field

from bench.core.config import Value
from bench.core.options import MEMORY_ENTRIES, THREAD_ENTRIES
from bench.core.record import Record, fingerprint
from bench.core.request import MAIN_SESSION, ModelName
from bench.core.variant import Stage

CPU_PROVIDER = "CPUExecutionProvider"

# Stands for the Plan's cache folder inside a provider option, so that a deployment can be moved.
CACHE_DIR = "{cache_dir}"


class Runtime(Record):
    """A Python interpreter with an ORT wheel."""

    python: str
    distribution: str
    version: str
    requirements: tuple[str, ...] = ()
    """What bench installed to make it. Empty where the environment is the user's."""
    providers: tuple[str, ...] = ()
    """Those compiled in, which is not to say that they work."""
    plugins: tuple[str, ...] = ()
    """The plug-in providers installed beside it, as DIST==VERSION."""
    config_keys: tuple[str, ...] = ()
    """Those of the optional session config entries that this build knows."""

    @property
    def label(self) -> str:
        return f"{self.distribution}=={self.version}"


class MemoryPolicy(Record):
    mode: Literal["bind", "interleave"]
    nodes: tuple[int, ...]


class Replica(Record):
    cpus: tuple[int, ...] = ()
    """The process's CPU mask. Empty leaves it as inherited."""
    pins: tuple[int, ...] = ()
    """One CPU for each thread of ORT's pool. The calling thread is not one of them."""
    memory: MemoryPolicy | None = None


class Device(Record):
    kind: Literal["cpu", "accelerator"] = "cpu"
    name: str = "cpu"
    nvml_uuid: str | None = None
    is_software: bool = False
    """Whether it is a GPU that the CPU emulates."""


class Launch(Record):
    runtime: Runtime
    device: Device = Device()
    environment: dict[str, str] = Field(default_factory=dict)
    replicas: tuple[Replica, ...] = (Replica(),)
    global_threads: int | None = None
    """The size of the one pool that all sessions of a process use, where 0 is ORT's default. None is a pool each."""
    shared_arena: bool = False


class ProviderEntry(Record):
    name: str
    options: dict[str, Value] = Field(default_factory=dict)
    library: str | None = None
    """The plug-in library that holds it."""
    module: str | None = None
    """In its place, the Python package that holds that library."""
    device: int = 0
    """Which of a plug-in's devices, in ORT's order."""
    unset: tuple[str, ...] = ()
    """The options that the baseline sets and this leaves to ORT, which `apply()` must not take over from a program."""

    @property
    def is_plugin(self) -> bool:
        return bool(self.library or self.module)


class Session(Record):
    model: str = ""
    from_bytes: bool = False
    providers: tuple[ProviderEntry, ...] = (ProviderEntry(name=CPU_PROVIDER),)
    options: dict[str, Value] = Field(default_factory=dict)
    """`SessionOptions` attributes that differ from ORT's defaults, with enums by name."""
    config_entries: dict[str, str] = Field(default_factory=dict)
    fixed_dims: dict[str, int] = Field(default_factory=dict)
    custom_ops: tuple[str, ...] = ()
    preload_cuda: bool = False
    preload_modules: tuple[str, ...] = ()
    """Python modules that load a provider's shared libraries, imported where they are installed."""
    cache_dir: str | None = None
    only_session: str | None = None
    """The fingerprint of the sessions that `apply()` tunes, where a program has others of this model."""

    @property
    def uses_cache(self) -> bool:
        return any(CACHE_DIR in str(value) for entry in self.providers for value in entry.options.values())


class Call(Record):
    io_binding: bool = False
    device_type: str = "cpu"
    device_id: int = 0
    tensors_on_device: bool = False
    graph_capture: bool = False
    waits_by: Literal["synchronize", "call", "read_back"] = "synchronize"
    """What makes a bound call last until its work is done. `read_back` copies a tiny tensor from the device."""
    one_at_a_time: bool = False
    max_batch: int = 1


class ModelPlan(Record):
    """How one model is made, loaded and called."""

    session: Session
    call: Call = Call()
    lossy: bool = False
    keeps_reduced_precision: bool = False
    """Whether its provider has a reduced precision, such as TF32, that the baseline has too. That is no loss."""
    rounds_by_default: bool = False
    """Whether that precision is ORT's own default, and not one that the user chose."""
    variant: tuple[Stage, ...] = ()
    """How `session.model` is made from the user's model. Empty where it is the user's."""


class Plan(ModelPlan):
    launch: Launch
    models: dict[ModelName, ModelPlan] = Field(default_factory=dict)
    """Of a scenario with `models`. The other fields then sum them up, as `joined` says."""

    @classmethod
    def joined(cls, parts: Mapping[str, Self]) -> Self:
        """It has the stages of all. Its launch, session and call are those of one that is off the CPU, if any is."""
        leading = max(parts.values(), key=lambda part: part.can_fall_back)
        return leading.replace(
            lossy=any(part.lossy for part in parts.values()),
            keeps_reduced_precision=any(part.keeps_reduced_precision for part in parts.values()),
            rounds_by_default=any(part.rounds_by_default for part in parts.values()),
            variant=tuple(stage for part in parts.values() for stage in part.variant),
            models={name: ModelPlan(**dict(part)) for name, part in parts.items()},
        )

    @property
    def parts(self) -> dict[str, Self]:
        """A Plan for each model on its own, by the name of its session."""
        own = {name: self.replace(**dict(part), models={}) for name, part in self.models.items()}
        return own or {MAIN_SESSION: self}

    def mapped(self, change: Callable[[str, Self], Self]) -> Self:
        """With each of its parts passed through `change`."""
        parts = {name: change(name, part) for name, part in self.parts.items()}
        return self.joined(parts) if self.models else parts[MAIN_SESSION]

    @property
    def key(self) -> str:
        """Equal for Plans that would do the same thing, whatever Config they came from."""
        return fingerprint(self.model_dump())

    @property
    def provider(self) -> str:
        return self.session.providers[0].name

    @property
    def can_fall_back(self) -> bool:
        """Whether ORT can give nodes to another provider. It has none behind its default one."""
        return self.provider != CPU_PROVIDER

    @property
    def arithmetic(self) -> str:
        """Equal for Plans that compute the same, whatever their threads and memory."""
        if self.models:
            return fingerprint([part.arithmetic for part in self.parts.values()])
        session = self.session.model_dump(include={"model", "providers", "fixed_dims"})
        level, launch = self.session.options.get("graph_optimization_level"), self.launch
        entries = {k: v for k, v in self.session.config_entries.items() if not any(w in k for w in THREAD_ENTRIES)}
        return fingerprint(session, entries, level, launch.runtime.label, launch.environment, self.call.model_dump())

    @property
    def computation(self) -> str:
        """Equal for the Plans of one model that differ only in options of threads, memory and calling."""
        entries = {key: value for key, value in self.session.config_entries.items() if key not in MEMORY_ENTRIES}
        return self.replace(models={}, call=Call(), session=self.session.replace(config_entries=entries)).arithmetic

    def changed(self, field: Literal["launch", "session", "call"], **fields: object) -> Self:
        """For every model."""
        return self.mapped(lambda _, part: part.replace(**{field: getattr(part, field).replace(**fields)}))

    def with_options(self, options: Mapping[str, Value]) -> Self:
        """With these attributes of `SessionOptions` for every model."""
        return self.mapped(lambda _, part: part.changed("session", options={**part.session.options, **options}))
