"""The contract of an execution provider. A provider is pure: it starts nothing and reads no file."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from bench.core.config import SHARED, Config, Option, Value
from bench.core.machine import Machine
from bench.core.metric import Metric
from bench.core.options import COMMON_OPTIONS
from bench.core.plan import Call, Device, Runtime, Session
from bench.core.workload import Workload

Choices = Mapping[str, Sequence[Value]]


class Stack(StrEnum):
    """What a Plan can be exported to."""

    PYTHON = "python"
    CPP = "cpp"
    CSHARP = "csharp"
    JAVA = "java"
    NODE = "node"
    WEB = "web"
    TRITON = "triton"
    AZUREML = "azureml"
    JSON = "json"


@dataclass(frozen=True)
class Context:
    machine: Machine
    runtime: Runtime
    workload: Workload
    devices: tuple[str, ...] = ()
    """What the provider's `device_query` returned."""
    tensor_outputs: bool = True
    """Whether every output is a numeric tensor, and no input a map or a sequence, as I/O binding needs."""
    control_flow: bool = False
    operators: frozenset[str] = frozenset()
    opset: int = 0
    patterns: tuple[str, ...] = ()
    """The names of the repairs that apply to the model."""
    weight_bits: frozenset[int] = frozenset()
    """The bit widths of the model's MatMulNBits nodes."""
    wanted: tuple[Metric, ...] = ()
    """The objective and the constrained figures."""

    @property
    def can_capture(self) -> bool:
        """A captured graph has one shape, one set of buffers and one caller."""
        workload = self.workload
        one_input = len({*workload.feeds, *workload.scored_feeds}) == 1 or workload.io == "host"
        one_shape = all(smallest == largest for smallest, largest in workload.bounds.values())
        return one_input and one_shape and self.tensor_outputs and not (self.control_flow or workload.load.concurrent)

    @property
    def has_convolutions(self) -> bool:
        return bool({"Conv", "ConvTranspose", "FusedConv"} & self.operators) or "conv_integer" in self.patterns

    @property
    def is_transformer(self) -> bool:
        return {"MatMul", "Softmax"} <= self.operators and bool({"LayerNormalization", "Sqrt"} & self.operators)


@dataclass(frozen=True)
class ProgramOptions:
    """The provider options that a program gives ORT, as a scenario has them."""

    settings: Config
    """The options that bench has, by its names for them."""
    others: dict[str, str]
    """The options that bench does not have, by ORT's names. They are passed on as they are."""


class Provider:
    """Subclass this, and name the subclass in the entry-point group `bench.providers`."""

    name: str
    """The name that users type. It is also the prefix of the provider's own options."""
    ort_name: str
    own_options: tuple[Option, ...] = ()
    """Its options. One with the name of a common option takes that option's place."""
    computes_on_cpu: bool = False
    """Whether thread counts, affinity, NUMA and replicas are worth searching."""
    uses_ort_threads: bool = False
    """Whether the work is done by ORT's own thread pool, whose threads can be pinned one by one."""
    device_query: str | None = None
    """A function of ORT's Python binding that lists the provider's devices. A plug-in's are listed without one."""
    install_remedy: str = ""
    """What else to say where its requirements cannot be installed."""

    device_type: str | None = None
    """ORT's name for the memory of its device, where tensors can be kept there."""
    is_tried_anyway: bool = False
    """Whether a runtime at hand is tried even where `ruled_out` gives a reason."""
    is_tried_when_named: bool = False
    """Whether that holds as soon as the user names it, since its hardware may be hidden or emulated."""

    @cached_property
    def options(self) -> dict[str, Option]:
        return {option.name: option for option in (*COMMON_OPTIONS, *self.own_options)}

    def ruled_out(self, machine: Machine) -> str | None:
        """Why this machine cannot serve it and what would mend that. Asked before anything is downloaded."""
        return None

    def requirements(self, machine: Machine) -> tuple[str, ...]:
        """What to install where bench's own ORT will not do, the ORT wheel first."""
        return ()

    def remedy(self, error: str, machine: Machine) -> str:
        """The next step, given what ORT said when the provider failed to start."""
        return f"Pass --runtime with an ORT build that holds {self.ort_name}."

    def ort_defaults(self, settings: Mapping[str, Value]) -> Config:
        """ORT's own default for each option whose default in a search is another. A baseline starts from these."""
        return {}

    def read_options(self, given: Mapping[str, str], behind: Sequence[str]) -> ProgramOptions:
        """What a program gave ORT. `behind` are ORT's names of the providers between this one and the CPU.

        Raises ValueError, with a phrase that names the cause, where no Config would do the same.
        """
        if behind:
            raise ValueError(f"{behind[0]} behind {self.ort_name}")
        return ProgramOptions({}, dict(given))

    def choices(self, context: Context) -> Choices:
        """The values worth trying here, likeliest gain first. An option left out keeps its default."""
        return {}

    def first_tries(self, context: Context) -> list[tuple[str, Value]]:
        """The choices to try before any other, because ORT's defaults are known to be poor."""
        return []

    def conflict(self, config: Config, context: Context) -> str | None:
        """Why this Config cannot be run truthfully here."""
        return None

    def session(self, config: Config, context: Context) -> Session:
        """The provider's part of the session. bench adds the model and the common options."""
        raise NotImplementedError

    def unchecked_keys(self) -> Sequence[str]:
        """The provider options that the scenario passes on, and that bench does not know."""
        return ()

    def call(self, config: Config, context: Context) -> Call:
        return Call()

    def device(self, config: Config, context: Context) -> Device:
        return Device()

    def environment(self, config: Config, context: Context) -> dict[str, str]:
        return {}

    def exports_to(self, stack: Stack, options: Collection[str]) -> bool:
        """Whether a stack that is not Python can start it with these options of its ProviderEntry."""
        return False


def is_kept_from_baseline(option: Option, value: Value | None, baseline: Mapping[str, Value]) -> bool:
    """Whether it is a provider's reduced precision that the baseline computes in too, and so no further loss."""
    is_the_providers = option.plain_name.startswith(f"{baseline.get('provider')}.")
    deployed = baseline.get(option.name, baseline.get(option.plain_name))
    return is_the_providers and option.is_lossy(value) and value == deployed


def complete(provider: Provider, settings: Mapping[str, Value]) -> Config:
    """The settings with defaults filled in, and without the options that have no effect."""
    config: Config = {"provider": provider.name}
    for name, option in provider.options.items():
        value = settings.get(name, option.default)
        if not (option.model and value == SHARED) and option.when(config):
            config[name] = value
    return config
