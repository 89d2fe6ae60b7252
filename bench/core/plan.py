"""A Plan is a Config resolved to plain JSON. The worker applies it, and every exporter prints it."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal, Self

from pydantic import Field

from bench.core.config import Value
from bench.core.options import MEMORY_ENTRIES, THREAD_ENTRIES
from bench.core.record import Record, fingerprint
from bench.core.request import MAIN_SESSION, ModelName
from bench.core.variant import Stage

CPU_PROVIDER = "CPUExecutionProvider"
CPU_WHEEL, ANDROID_PACKAGE = "onnxruntime", "onnxruntime-android"

# Stands for the Plan's cache folder inside a provider option, so that a deployment can be moved.
CACHE_DIR = "{cache_dir}"


class Runtime(Record):
    """A Python interpreter with an ORT wheel, ORT's C library, or an npm package of ORT in Node or in a browser."""

    python: str
    """Empty where Python does not call it."""
    distribution: str
    version: str
    requirements: tuple[str, ...] = ()
    """What bench installed to make it. Empty where the environment is the user's."""
    providers: tuple[str, ...] = ()
    """The providers that are compiled in, which is not to say that they work."""
    plugins: tuple[str, ...] = ()
    """The plug-in providers installed beside it, as DIST==VERSION."""
    config_keys: tuple[str, ...] = ()
    """The optional session config entries that this build knows."""
    target: str = "local"
    """The name of the Target that opened it."""
    stack: Literal["python", "cpp", "node", "web"] = "python"
    """What calls it, and so what its deployment is written for."""
    is_minimal: bool = False
    """Whether it is a build that loads only ORT format."""

    @property
    def is_python(self) -> bool:
        return self.stack == "python"

    @property
    def is_javascript(self) -> bool:
        return self.stack in ("node", "web")

    @property
    def is_on_a_device(self) -> bool:
        return self.target.startswith(("ssh", "adb"))

    @property
    def is_for_android(self) -> bool:
        return self.distribution.startswith(ANDROID_PACKAGE)

    @property
    def is_own_build(self) -> bool:
        return self.stack == "cpp" and "-own-" in self.distribution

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
    """The Python package that holds that library, as an alternative to its path."""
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
    stacks_rows: bool = False
    """Whether the requests of a batch lie along the first axis of every input."""
    batcher: bool = False
    """Whether calls go through the batcher that is deployed. Without it, batches are stacked beforehand."""
    max_wait_us: int = 0
    padded: tuple[str, ...] = ()
    padded_lengths: tuple[int, int] = (0, 0)
    """How long the batcher waits for more calls, the inputs that it pads, and between which lengths."""
    shrinks_arena: bool = False
    """Whether each call ends by giving the unused parts of the CPU's arena back."""


class SessionPlan(Record):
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

    @property
    def provider(self) -> str:
        return self.session.providers[0].name


class Plan(Record):
    launch: Launch
    sessions: dict[ModelName, SessionPlan] = Field(min_length=1)
    has_names: bool = False
    """Whether the scenario names its models. Their folders and the messages about them then carry those names."""

    @classmethod
    def of_session(cls, launch: Launch, session: Session, **fields: Any) -> Self:
        """A Plan with one session. `fields` are the others of its SessionPlan."""
        return cls(launch=launch, sessions={MAIN_SESSION: SessionPlan(session=session, **fields)})

    @property
    def leading(self) -> SessionPlan:
        """The session that stands for the Plan: the first that is off the CPU provider, or else the first."""
        return max(self.sessions.values(), key=lambda own: own.provider != CPU_PROVIDER)

    @property
    def session(self) -> Session:
        return self.leading.session

    @property
    def call(self) -> Call:
        return self.leading.call

    @property
    def provider(self) -> str:
        return self.leading.provider

    @property
    def can_fall_back(self) -> bool:
        """Whether ORT can give nodes to another provider. It has none behind its default one."""
        return self.provider != CPU_PROVIDER

    @property
    def lossy(self) -> bool:
        return any(own.lossy for own in self.sessions.values())

    @property
    def keeps_reduced_precision(self) -> bool:
        return any(own.keeps_reduced_precision for own in self.sessions.values())

    @property
    def rounds_by_default(self) -> bool:
        return any(own.rounds_by_default for own in self.sessions.values())

    @property
    def variant(self) -> tuple[Stage, ...]:
        """The stages of all its models."""
        return tuple(stage for own in self.sessions.values() for stage in own.variant)

    @property
    def parts(self) -> dict[str, Self]:
        """A Plan for each session on its own."""
        return {name: self.replace(sessions={name: own}) for name, own in self.sessions.items()}

    def folder_of(self, name: str, parent: str) -> str:
        """Where the files of one session lie, such as `model` or `model/encoder`."""
        return f"{parent}/{name}" if self.has_names else parent

    def prefixed(self, name: str, text: str) -> str:
        """A text about one session, after its name if the user knows it by one."""
        return f"{name}: {text}" if self.has_names else text

    @property
    def key(self) -> str:
        """A fingerprint that is equal for Plans that would do the same thing, whatever Config they came from."""
        return fingerprint(self.model_dump())

    @property
    def arithmetic(self) -> str:
        """A fingerprint that is equal for Plans that compute the same, whatever their threads and memory."""
        sessions = [(_arithmetic_of(own.session, ()), own.call.model_dump()) for own in self.sessions.values()]
        return fingerprint(sessions, self.launch.runtime.label, self.launch.environment)

    @property
    def computation(self) -> str:
        """A fingerprint that is equal for Plans that differ only in options of threads, memory and binding."""
        sessions = [(_arithmetic_of(own.session, MEMORY_ENTRIES), own.call.batcher) for own in self.sessions.values()]
        return fingerprint(sessions, self.launch.runtime.label, self.launch.environment)

    def mapped(self, change: Callable[[str, Self], Self]) -> Self:
        """Return a copy with each of its parts passed through `change`."""
        return self.replace(sessions={name: change(name, part).leading for name, part in self.parts.items()})

    def with_each(self, **fields: object) -> Self:
        """Return a copy with these fields in every SessionPlan."""
        return self.replace(sessions={name: own.replace(**fields) for name, own in self.sessions.items()})

    def with_launch(self, **fields: object) -> Self:
        return self.replace(launch=self.launch.replace(**fields))

    def with_session(self, **fields: object) -> Self:
        return self.mapped(lambda _, part: part.with_each(session=part.session.replace(**fields)))

    def with_call(self, **fields: object) -> Self:
        return self.mapped(lambda _, part: part.with_each(call=part.call.replace(**fields)))

    def with_options(self, options: Mapping[str, Value]) -> Self:
        return self.mapped(lambda _, part: part.with_session(options={**part.session.options, **options}))


def _arithmetic_of(session: Session, ignored_entries: Collection[str]) -> object:
    entries = {
        key: value
        for key, value in session.config_entries.items()
        if key not in ignored_entries and not any(word in key for word in THREAD_ENTRIES)
    }
    level = session.options.get("graph_optimization_level")
    return session.model_dump(include={"model", "providers", "fixed_dims"}), entries, level
