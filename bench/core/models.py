"""The options of a scenario with `models`. A plain name holds for all of them, and `read.intra_threads` for one."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from bench.core.config import SHARED, Config, Option, Value, show
from bench.core.options import PROCESS_OPTIONS, SHARING_OPTIONS
from bench.core.provider import Provider, complete


@dataclass(frozen=True)
class ModelOption(Option):
    plain: Option = field(kw_only=True)

    def parse(self, typed: Value) -> Value:
        return SHARED if show(typed).strip().lower() == SHARED else self.plain.parse(typed)

    def is_lossy(self, value: Value | None) -> bool:
        return self.plain.is_lossy(value)


def for_models(provider: Provider, fallback: Provider, models: Sequence[str]) -> Provider:
    """The provider with the options that these models share, and with each one's own.

    One model can also stay on `fallback`, which every ORT wheel holds.
    """
    sharing, extended = copy.copy(provider), copy.copy(provider)
    shared = {option.name: option for option in SHARING_OPTIONS}
    # In their own order, as one of them depends on another.
    sharing.options = {name: option for name, option in provider.options.items() if name not in shared} | shared
    names = {word.lower(): each.name for each in (provider, fallback) for word in (each.name, each.ort_name)}
    choice = Option("provider", provider.name, "Where it runs.", allowed=(*{*names.values()},), aliases=names)

    def has_effect(name: str, model: str, config: Config) -> bool:
        return name in complete(sharing, settings_of(model, config))

    def own(plain: Option, model: str) -> Option:
        when = partial(has_effect, plain.name, model)
        traits = {name: getattr(plain, name) for name in ("lossy", "helps", "mends", "remedies")}
        return ModelOption(f"{model}.{plain.name}", SHARED, plain.help, when=when, model=model, plain=plain, **traits)

    plains = [choice, *(option for name, option in sharing.options.items() if name not in PROCESS_OPTIONS)]
    options = [own(plain, model) for model in models for plain in plains]
    extended.options = sharing.options | {option.name: option for option in options}
    return extended


def settings_of(model: str, config: Mapping[str, Value]) -> Config:
    """The settings of this model. Those of other models stay among them, and mean nothing to a provider."""
    prefix = f"{model}."
    own = {name.removeprefix(prefix): value for name, value in config.items() if name.startswith(prefix)}
    return {name: value for name, value in config.items() if not name.startswith(prefix)} | own


def with_ort_defaults(provider: Provider, settings: Config) -> Config:
    """The settings of a baseline. What they leave out is as ORT has it, also where a search starts elsewhere."""
    shared = provider.ort_defaults(settings)
    found = shared | settings
    for model in dict.fromkeys(option.model for option in provider.options.values() if option.model):
        for name, value in provider.ort_defaults(settings_of(model, settings)).items():
            if name not in settings and value != shared.get(name):
                found.setdefault(f"{model}.{name}", value)
    return found


def config_of(model: str, provider: Provider, config: Config) -> Config:
    """The Config of one model on its own. `provider` is the one that it names."""
    settings = settings_of(model, config)
    own = {name: settings[name] for name, option in provider.options.items() if name in settings and not option.model}
    return complete(provider, own)
