"""A Plan is a Config resolved to plain JSON. The worker applies it, and every exporter prints it."""

from typing import Literal, Self

from pydantic import Field

from bench.core.config import Value
from bench.core.record import Record, fingerprint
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


class Launch(Record):
    runtime: Runtime
    device: Device = Device()
    environment: dict[str, str] = Field(default_factory=dict)
    replicas: tuple[Replica, ...] = (Replica(),)


class ProviderEntry(Record):
    name: str
    options: dict[str, Value] = Field(default_factory=dict)
    library: str | None = None
    """The plug-in library that holds it."""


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

    @property
    def uses_cache(self) -> bool:
        return any(CACHE_DIR in str(value) for entry in self.providers for value in entry.options.values())


class Call(Record):
    io_binding: bool = False
    device_type: str = "cpu"
    device_id: int = 0
    tensors_on_device: bool = False
    graph_capture: bool = False
    one_at_a_time: bool = False
    max_batch: int = 1


class Plan(Record):
    launch: Launch
    session: Session
    call: Call = Call()
    lossy: bool = False
    variant: tuple[Stage, ...] = ()
    """How `session.model` is made from the user's model. Empty where it is the user's."""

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
        session = self.session.model_dump(include={"model", "providers", "fixed_dims"})
        level, launch = self.session.options.get("graph_optimization_level"), self.launch
        return fingerprint(session, level, launch.runtime.label, launch.environment, self.call.model_dump())

    def changed(self, part: Literal["launch", "session", "call"], **fields: object) -> Self:
        return self.replace(**{part: getattr(self, part).replace(**fields)})
