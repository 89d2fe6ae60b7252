"""What a scenario's `search` and `baseline` ask for, checked against the providers before anything is measured."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from bench.core.config import Config, Value, show
from bench.core.errors import suggest
from bench.core.limits import SEARCH_COMBINATIONS, SEARCH_LAYOUTS
from bench.core.machine import Machine
from bench.core.models import for_models, with_ort_defaults
from bench.core.options import PROCESS_OPTIONS, SHARING_OPTIONS, EntryOption
from bench.core.progress import Notices
from bench.core.provider import Provider, complete, is_kept_from_baseline
from bench.scenario.document import KeyPath
from bench.scenario.loader import Source
from bench.scenario.providers import Registry
from bench.search.layouts import Layout, layout_of, place

Limits = dict[str, tuple[Value, ...]]


@dataclass(frozen=True)
class RequestedOptions:
    registry: Registry
    providers: tuple[Provider, ...]
    """These are the providers to search."""
    limits: dict[str, Limits]
    """Each has the values that its options are limited to, which are empty where it can take none."""
    baseline: Config

    @property
    def baseline_provider(self) -> Provider:
        return self.registry.providers[str(self.baseline["provider"])]


def read_requested(source: Source, machine: Machine, notices: Notices, stack: str = "python") -> RequestedOptions:
    """`stack` is the target's, and decides which providers there are."""
    scenario = source.scenario
    _require_searchable(source)
    is_gated = all(part.scenario.accuracy for part in source.parts.values())
    keys = [*scenario.search, *scenario.baseline]
    keys += [key.partition(".")[2] for key in keys if key.partition(".")[0] in source.model_names]
    registry = Registry(scenario.providers, keys, is_gated, stack)
    reader = _Reader(source, machine, registry, notices)
    reader.add_own_options()
    named = [reader.provider(("search", "provider"), typed) for typed in scenario.search.get("provider", ())]
    providers = tuple(dict.fromkeys(named or registry.providers.values()))
    baseline = reader.baseline()
    return RequestedOptions(registry, providers, reader.limits(providers, baseline), baseline)


def _listed_entries(entries: Mapping[str, list[Value]]) -> dict[str, list[Value]]:
    return {key: values for key, values in entries.items() if values[1:]}


def _searched(source: Source) -> dict[str, list[Value]]:
    scenario = source.scenario
    listed = _listed_entries(scenario.session_config)
    for model, own in scenario.models.items():
        listed |= {f"{model}.{key}": values for key, values in _listed_entries(own.session_config).items()}
    return scenario.search | listed


def _require_searchable(source: Source) -> None:
    counts = {name: len(set(map(show, values))) for name, values in _searched(source).items()}
    sizes = {
        "thread and replica placements": (math.prod(counts.get(name, 1) for name in Layout._fields), SEARCH_LAYOUTS),
        "combinations": (math.prod(counts.values()), SEARCH_COMBINATIONS),
    }
    for unit, (size, limit) in sizes.items():
        if size > limit:
            problem = f"its lists give more {unit} than the limit of {limit:,}. Shorten or remove some."
            raise source.origin.error(("search",), problem)


@dataclass(frozen=True)
class _Reader:
    source: Source
    machine: Machine
    registry: Registry
    notices: Notices

    def provider(self, path: KeyPath, typed: Value) -> Provider:
        try:
            return self.registry.find(show(typed))
        except ValueError as error:
            raise self.source.origin.error(path, str(error)) from None

    def add_own_options(self) -> None:
        """Add an option for each listed config entry, and those of each of several models."""
        scenario, known = self.source.scenario, self.registry.providers
        # One that bench knows only by name joins the registry when it is first asked for.
        named = [("search", name) for name in scenario.search.get("provider", [])]
        for section, name in (*named, ("baseline", scenario.baseline.get("provider", ""))):
            if name and (provider := self.provider((section, "provider"), name)).is_tried_when_named:
                provider.is_tried_anyway = True
        if clashes := known.keys() & self.source.model_names:
            problem = "this is the name of a provider. Choose another name."
            raise self.source.origin.error(("models", clashes.pop()), problem)
        keys = [key for own in self.source.parts.values() for key in _listed_entries(own.scenario.session_config)]
        entries = {key: EntryOption(key, "", "A session config entry.") for key in keys}
        if undotted := [key for key in entries if "." not in key]:
            problem = "ORT's config keys contain a dot. Put options under `search`."
            raise self.source.origin.error(("session_config", undotted[0]), problem)
        for provider in known.values():
            provider.options = provider.options | entries
        if names := self.source.model_names:
            known |= {name: for_models(own, self.registry.default, names) for name, own in known.items()}

    def baseline(self) -> Config:
        typed = dict(self.source.scenario.baseline)
        provider = self.provider(("baseline", "provider"), typed.pop("provider", self.registry.default.name))
        settings: Config = {}
        for name, value in typed.items():
            path = ("baseline", name)
            owners = self._owners(path, name)
            if provider not in owners:
                raise self.source.origin.error(path, f"this needs `provider: {owners[0].name}` beside it.")
            settings[name] = self._parse(path, [provider], value)[provider.name]
        config = complete(provider, with_ort_defaults(provider, settings))
        for name in settings.keys() - config.keys():
            self.notices.add("no_effect", f"`{name}` has no effect with the other options, and is ignored.")
        try:
            place(layout_of(config), self.machine)
        except ValueError as error:
            raise self.source.origin.error(("baseline",), f"{error}. Change it.") from None
        return config

    def limits(self, providers: tuple[Provider, ...], baseline: Config) -> dict[str, Limits]:
        limits: dict[str, Limits] = {provider.name: {} for provider in providers}
        for name, values in _searched(self.source).items():
            if name == "provider":
                continue
            path = ("search", name)
            owners = self._owners(path, name)
            parsed = [self._parse(path, owners, value) for value in values]
            self._check_lossless(path, owners, parsed, baseline)
            for owner in (owner for owner in owners if owner in providers):
                own = tuple(dict.fromkeys(value[owner.name] for value in parsed if owner.name in value))
                limits[owner.name][name] = self._possible(name, own)
        return limits

    def _owners(self, path: KeyPath, name: str) -> list[Provider]:
        providers = self.registry.providers.values()
        if owners := [provider for provider in providers if name in provider.options]:
            return owners
        if name in (option.name for option in SHARING_OPTIONS):
            raise self.source.origin.error(path, "this option is for several sessions, so it needs `models`.")
        if name.partition(".")[0] in self.source.model_names and name.partition(".")[2] in PROCESS_OPTIONS:
            raise self.source.origin.error(path, f"this applies to the whole process. Write {name.partition('.')[2]}.")
        known = dict.fromkeys(["provider", *(name for provider in providers for name in provider.options)])
        raise self.source.origin.error(path, f"unknown option. {suggest(name, known)}")

    def _parse(self, path: KeyPath, owners: list[Provider], typed: Value) -> dict[str, Value]:
        """Return the value for each provider that can take it."""
        parsed, problems = {}, []
        for owner in owners:
            try:
                parsed[owner.name] = owner.options[str(path[-1])].parse(typed)
            except ValueError as error:
                problems.append(str(error))
        problem = self._impossible(str(path[-1]), next(iter(parsed.values()))) if parsed else max(problems, key=len)
        if problem:
            raise self.source.origin.error(path, problem)
        return parsed

    def _impossible(self, name: str, value: Value) -> str | None:
        scenario, cpus = self.source.scenario, len(self.machine.allowed)
        if scenario.server:
            return None
        if name == "replicas" and int(value) > cpus:
            return f"{value} replicas need a CPU each, and this process may use only {cpus}. Use {cpus} or fewer."
        if name == "replicas" and int(value) > (clients := scenario.load.clients or cpus):
            return f"{value} replicas need a client each, and `load.clients` is {clients}. Make them agree."
        if name == "max_batch" and value not in (1, *(scenario.batch.sizes if scenario.batch else ())):
            return f"{value} is not among `batch.sizes`. Add it there."
        return None

    def _check_lossless(
        self, path: KeyPath, owners: list[Provider], parsed: list[dict[str, Value]], baseline: Config
    ) -> None:
        asked = [(o.options[str(path[-1])], v[o.name]) for v in parsed for o in owners if o.name in v]
        lossy = [v for option, v in asked if option.is_lossy(v) and not is_kept_from_baseline(option, v, baseline)]
        parts, model = self.source.parts, owners[0].options[str(path[-1])].model
        if lossy and not all(parts[name].scenario.accuracy for name in ([model] if model else parts)):
            problem = f"{show(lossy[0])} reduces precision. Allow that with `accuracy: {{min_cosine: 0.99}}`."
            raise self.source.origin.error(path, problem)

    def _possible(self, name: str, values: tuple[Value, ...]) -> tuple[Value, ...]:
        """One scenario serves many machines, so a placement that this one lacks is left out and is no error."""
        problem = self.machine.memory_policy_problem if name == "numa" else None
        if name == "affinity" and not self.machine.can_pin:
            problem = f"{self.machine.engine or 'this OS'} cannot pin threads"
        if problem and set(values) != {"none"}:
            self.notices.add(f"no_{name}", f"`{name}` is left out of the search, since {problem}.")
            return ("none",)
        return values
