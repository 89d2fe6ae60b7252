"""A Space as Optuna's parameters. Each provider's have names of their own."""

from collections.abc import Mapping
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution

from bench.core.config import Config
from bench.search.layouts import Layout, layout_of
from bench.search.space import Space


class Parameters:
    def __init__(self, space: Space) -> None:
        self._space, self._layouts = space, {_label(layout): layout for layout in space.layouts}
        axes = {"layout": tuple(self._layouts), **space.axes}
        self._axes = {name: values for name, values in axes.items() if values[1:]}
        self.choices = {self._name(name): values for name, values in self._axes.items()}
        self.distributions: dict[str, BaseDistribution] = {
            name: CategoricalDistribution(values) for name, values in self.choices.items()
        }

    def of(self, config: Config) -> dict[str, Any]:
        """Return a Config's parameters, without options that have no effect and values that lie outside the space."""
        values = {**config, "layout": _label(layout_of(config))}
        return {self._name(name): values[name] for name, axis in self._axes.items() if values.get(name) in axis}

    def all_of(self, config: Config) -> dict[str, Any]:
        return {name: values[0] for name, values in self.choices.items()} | self.of(config)

    def config(self, parameters: Mapping[str, Any]) -> Config:
        values = {name: parameters[self._name(name)] for name in self._axes}
        return self._space.point(self._layouts.get(values.get("layout", ""), self._space.layouts[0]), values)

    def _name(self, option: str) -> str:
        return option if "." in option else f"{self._space.provider.name}.{option}"


def _label(layout: Layout) -> str:
    return f"{layout.replicas}x{layout.intra_threads} affinity={layout.affinity} numa={layout.numa}"
