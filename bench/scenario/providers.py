"""Find providers: through the entry-point group, or by their name in ORT."""

from collections.abc import Iterable, Mapping
from importlib.metadata import entry_points

from bench.core.config import Config
from bench.core.errors import BenchError, suggest
from bench.core.machine import Machine
from bench.core.passing import PassingProvider
from bench.core.plan import CPU_PROVIDER, Device, ProviderEntry
from bench.core.provider import Context, Provider
from bench.core.variant import COMPILED_FORMAT
from bench.scenario.schema import OtherProvider
from bench.targets.environments import requirements_for

BUILT_IN = "bench_providers."
# The group of entry points that holds the providers of each stack in which bench measures.
PROVIDER_GROUPS = {
    "python": "bench.providers",
    "cpp": "bench.providers.c",
    "node": "bench.providers.node",
    "web": "bench.providers.web",
}
ORT_SUFFIX = "ExecutionProvider"


class NamedProvider(PassingProvider):
    own_options = (COMPILED_FORMAT,)

    def __init__(self, name: str, spec: OtherProvider, device_type: str | None) -> None:
        self.name, self.ort_name, self._spec = name, spec.name, spec
        self.device_type = spec.device_type or device_type

    def requirements(self, machine: Machine) -> tuple[str, ...]:
        return requirements_for(self._spec.runtime) if self._spec.runtime else ()

    def remedy(self, error: str, machine: Machine) -> str:
        return f"Under `providers`, give the `runtime` or the plug-in `library` that provides {self.ort_name}."

    def entry(self, config: Config, context: Context) -> ProviderEntry:
        library = str(self._spec.library) if self._spec.library else None
        return super().entry(config, context).replace(library=library, device=self._spec.device_index)

    def device(self, config: Config, context: Context) -> Device:
        return Device() if self._spec.device == "cpu" else Device(kind="accelerator", name=self.name)


class Registry:
    def __init__(
        self,
        others: Mapping[str, OtherProvider] | None = None,
        keys: Iterable[str] = (),
        is_gated: bool = False,
        stack: str = "python",
    ) -> None:
        """`keys` are the option names in use, and `is_gated` says whether the scenario has `accuracy`."""
        self._keys, self._is_gated = list(keys), is_gated
        self.providers: dict[str, Provider] = {}
        group = PROVIDER_GROUPS[stack]
        # Another package's provider takes the place of a built-in one of its name.
        entries = sorted(entry_points(group=group), key=lambda e: (not e.value.startswith(BUILT_IN), e.name != "cpu"))
        if not entries:
            message = f"No provider is registered under {group}, so bench's installation is out of date."
            raise BenchError("bad_provider", f"{message} Install it again, as with `pip install --editable .`.")
        for entry in entries:
            try:
                provider = entry.load()()
            except Exception as error:  # Somebody else's code.
                message = f"The provider '{entry.name}' ({entry.value}) does not load: {error}. Fix or uninstall it."
                raise BenchError("bad_provider", message) from None
            self._add(provider)
        for name, spec in (others or {}).items():
            self._add_named(name, spec)

    def _add(self, provider: Provider) -> None:
        if isinstance(provider, PassingProvider):
            provider.take_keys(self._keys, self._is_gated)
        self.providers[provider.name] = provider

    def _add_named(self, name: str, spec: OtherProvider) -> None:
        types = (provider.device_type for provider in self.providers.values() if provider.ort_name == spec.name)
        self._add(NamedProvider(name, spec, next(types, None)))

    def find(self, typed: str) -> Provider:
        """Find a provider by bench's name or ORT's, in any case. Raises ValueError with a suggestion."""
        word = typed.strip().lower().removesuffix(ORT_SUFFIX.lower())
        # Several can share a name in ORT.
        for provider in sorted(self.providers.values(), key=lambda provider: provider.name.lower() != word):
            if word in (provider.name.lower(), provider.ort_name.removesuffix(ORT_SUFFIX).lower()):
                # Given by ORT's name, its options start with that name, which a built-in one's may not.
                is_renamed = provider.name != word and getattr(provider, "plugin", None) and typed.endswith(ORT_SUFFIX)
                if not is_renamed:
                    return provider
        if not typed.endswith(ORT_SUFFIX):
            hint = f"Give any other by its full name, such as VitisAI{ORT_SUFFIX}."
            raise ValueError(f"'{typed}' is not a provider. {suggest(typed, self.providers)} {hint}")
        self._add_named(word, OtherProvider(name=typed))
        return self.providers[word]

    @property
    def default(self) -> Provider:
        return self.find(CPU_PROVIDER)
