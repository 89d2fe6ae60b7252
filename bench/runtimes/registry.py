"""Find providers: through the entry-point group, or by their name in ORT."""

from collections.abc import Iterable, Mapping
from importlib.metadata import entry_points

from bench.core.config import Config, Option
from bench.core.errors import BenchError, suggest
from bench.core.machine import Machine
from bench.core.plan import CPU_PROVIDER, Device, ProviderEntry, Session
from bench.core.provider import Context, Provider
from bench.core.variant import COMPILED_FORMAT
from bench.runtimes.environments import requirements_for
from bench.scenario.schema import OtherProvider

GROUP = "bench.providers"
ORT_SUFFIX = "ExecutionProvider"


class NamedProvider(Provider):
    """One that bench knows only by name. Its options are the scenario's, passed on as they are."""

    def __init__(self, name: str, spec: OtherProvider, keys: Iterable[str]) -> None:
        self.name, self.ort_name, self._spec = name, spec.name, spec
        own = dict.fromkeys(key for key in keys if key.startswith(f"{name}."))
        self.own_options = (COMPILED_FORMAT, *(Option(key, "", f"An option of {spec.name}.") for key in own))

    def requirements(self, machine: Machine) -> tuple[str, ...]:
        return requirements_for(self._spec.runtime) if self._spec.runtime else ()

    def remedy(self, error: str, machine: Machine) -> str:
        return f"Under `providers`, give the `runtime` or the plug-in `library` that holds {self.ort_name}."

    def session(self, config: Config, context: Context) -> Session:
        given = {option.name: config.get(option.name, "") for option in self.own_options[1:]}
        entry = ProviderEntry(
            name=self.ort_name,
            options={name.removeprefix(f"{self.name}."): value for name, value in given.items() if value != ""},
            library=str(self._spec.library) if self._spec.library else None,
        )
        return Session(providers=(entry, ProviderEntry(name=CPU_PROVIDER)))

    def device(self, config: Config, context: Context) -> Device:
        return Device() if self._spec.device == "cpu" else Device(kind="accelerator", name=self.name)


class Registry:
    def __init__(self, others: Mapping[str, OtherProvider] | None = None, keys: Iterable[str] = ()) -> None:
        """`keys` are the option names in use, from which a provider without code learns its own."""
        self._keys = list(keys)
        self.providers: dict[str, Provider] = {}
        for entry in entry_points(group=GROUP):
            try:
                provider = entry.load()()
            except Exception as error:  # Somebody else's code.
                message = f"The provider '{entry.name}' ({entry.value}) does not load: {error}. Mend or uninstall it."
                raise BenchError("bad_provider", message) from None
            self.providers[provider.name] = provider
        self.providers |= {name: NamedProvider(name, spec, self._keys) for name, spec in (others or {}).items()}

    def find(self, typed: str) -> Provider:
        """By bench's name or ORT's, in any case. Raises ValueError with a suggestion."""
        word = typed.strip().lower().removesuffix(ORT_SUFFIX.lower())
        # Several can share a name in ORT.
        for provider in sorted(self.providers.values(), key=lambda provider: provider.name.lower() != word):
            if word in (provider.name.lower(), provider.ort_name.removesuffix(ORT_SUFFIX).lower()):
                return provider
        if not typed.endswith(ORT_SUFFIX):
            hint = f"Any other goes by its full name, such as CoreML{ORT_SUFFIX}."
            raise ValueError(f"'{typed}' is not a provider. {suggest(typed, self.providers)} {hint}")
        self.providers[word] = NamedProvider(word, OtherProvider(name=typed), self._keys)
        return self.providers[word]

    @property
    def default(self) -> Provider:
        return self.find(CPU_PROVIDER)
