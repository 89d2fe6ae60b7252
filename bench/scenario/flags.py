"""What may be said beside a scenario, and the scenario with that applied."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from bench.core.config import Value
from bench.core.errors import BenchError
from bench.scenario import units
from bench.scenario.document import KeyPath
from bench.scenario.loader import Source, load_scenario


@dataclass(frozen=True)
class Flags:
    dims: Mapping[str, int | str] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[int] | str] = field(default_factory=dict)
    values: Mapping[str, Value | Sequence[Value]] = field(default_factory=dict)
    revision: str | None = None
    budget: str | float | None = None
    """A time with a unit, or a number of seconds."""
    objective: str | None = None
    threshold: str | None = None
    providers: Sequence[str] = ()
    settings: Mapping[str, Value] = field(default_factory=dict)
    """Options laid over the scenario's baseline."""
    runtimes: Sequence[str] = ()
    offline: bool = False
    target: str | None = None
    """Where the Plans run. By default that is this machine."""
    label: str | None = None
    allow_code: bool = False
    stack: str | None = None
    """Search only what can be exported to this."""
    rate: str | float | None = None
    clients: str | int | None = None
    sampler: str | None = None
    command: Sequence[str] = ()
    """The user's program, on which a recommendation is confirmed."""
    vary: Mapping[str, Value | Sequence[Value]] = field(default_factory=dict)
    constraints: Mapping[str, str] = field(default_factory=dict)
    url: str | None = None
    """With it the command is a server. This and the next four are the keys of a scenario's `server`."""
    body: str | Path | None = None
    method: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    form_field: str | None = None
    workers: str | int | None = None
    """The number of workers that the server has today."""

    def as_json(self) -> dict[str, Any]:
        return dict(json.loads(json.dumps(asdict(self), default=str)))

    def budget_s(self, usual: float) -> float:
        """The budget of a job that has no scenario to lay it over."""
        try:
            return units.seconds(self.overrides()["budget",]) if self.budget else usual
        except ValueError as error:
            raise BenchError("usage", f"--budget: {error}") from None

    def overrides(self) -> dict[KeyPath, object]:
        providers = [name for typed in _listed(self.providers) for name in str(typed).split(",")]
        simple: dict[KeyPath, object] = {
            ("revision",): self.revision,
            ("budget",): f"{self.budget}s" if isinstance(self.budget, int | float) else self.budget,
            ("threshold",): self.threshold,
            ("objective",): self.objective,
            ("load", "rate"): self.rate,
            ("load", "clients"): self.clients,
            ("sampler",): self.sampler,
            ("search", "provider"): providers or None,
            ("server", "url"): self.url,
            ("server", "body"): str(Path(self.body).expanduser().absolute()) if self.body else None,
            ("server", "method"): self.method,
            ("server", "form_field"): self.form_field,
            ("baseline", "replicas"): self.workers,
        }
        return {
            **{path: value for path, value in simple.items() if value is not None},
            **{("dims", name): size for name, size in self.dims.items()},
            **{("inputs", name, "shape"): shape for name, shape in self.shapes.items()},
            **{("inputs", name, "value"): _listed(value) for name, value in self.values.items()},
            **{("constraints", name): limit for name, limit in self.constraints.items()},
            **{("server", "headers", name): value for name, value in self.headers.items()},
            **{("vary", name): _listed(values) for name, values in self.vary.items()},
            **{("baseline", name): value for name, value in self.settings.items()},
        }


def read_source(target: str | Path, flags: Flags) -> Source:
    return permitted(load_scenario(target, flags.overrides()), flags)


def needs_permission(source: Source) -> bool:
    """Whether a file names code. A module that is typed on the command line needs no further permission."""
    return bool(source.scenario.code and source.origin.file)


def permitted(source: Source, flags: Flags) -> Source:
    if needs_permission(source) and not flags.allow_code:
        problem = "this names code, which would run with your permissions. If you trust it, pass --allow-code."
        raise source.origin.error(source.scenario.code[0], problem)
    return source


def _listed(value: Value | Sequence[Value]) -> list[Value]:
    return [value] if isinstance(value, bool | int | float | str) else list(value)
