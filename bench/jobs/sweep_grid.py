"""The points of a sweep, and the scenario that each stands for."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from itertools import product

from bench.core.config import Config, Value, show
from bench.core.progress import Notices, Progress
from bench.jobs.sweep_models import MODEL
from bench.scenario import units
from bench.scenario.document import KeyPath
from bench.scenario.loader import Origin, source_of
from bench.search.job_spec import JobSpec, require_abilities
from bench.search.requested import read_requested
from bench.targets.registry import plain_name

TARGET = "target"
LOAD = ("rate", "clients", "streams")
# A cell gives every figure, and judges none.
JUDGING = ("objective", "constraints", "search")
Axes = dict[str, list[Value]]


def read_axes(job: JobSpec, dim_names: Sequence[str]) -> Axes:
    """Parse `vary`, where each name must be a dimension, an option, `model`, `target`, `rate` or `clients`."""
    scenario, registry, error = job.source.scenario, job.requested.registry, job.source.origin.error
    readers: dict[str, list[Callable[[Value], Value]]] = {"provider": [lambda typed: registry.find(show(typed)).name]}
    for provider in registry.providers.values():
        for name, option in provider.options.items():
            readers.setdefault(name, []).append(option.parse)
    readers |= {"rate": [_rate], TARGET: [lambda typed: plain_name(show(typed))]}
    for name in ("clients", "streams", *dim_names):
        readers[name] = [partial(_count, least=1 if name in LOAD else 0)]
    axes = {}
    for name, values in scenario.vary.items():
        if name == MODEL:
            axes[name] = values
            continue
        if name not in readers:
            dims = ", ".join(dim_names) or "no named ones"
            close = get_close_matches(name, readers, n=1)
            step = f"Did you mean '{close[0]}'?" if close else "`bench schema` lists the options."
            others = "an option, `model`, `target`, `rate` or `clients`"
            problem = f"this is neither a dimension (the model has {dims}), nor {others}."
            raise error(("vary", name), f"{problem} {step}")
        if any(name in entry.dims for entry in scenario.workloads):
            raise error(("vary", name), "`workloads` sets this dimension too. Keep one.")
        try:
            axes[name] = list(dict.fromkeys(_read(readers[name], value) for value in values))
        except ValueError as cause:
            raise error(("vary", name), str(cause)) from None
    return axes


def points(axes: Axes) -> list[Config]:
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def options_of(point: Config, dim_names: Sequence[str]) -> Config:
    """Return the part of a point that leaves the requests and the model's file as they are."""
    return {name: value for name, value in point.items() if name not in (*LOAD, *dim_names, MODEL, TARGET)}


def job_at(
    point: Mapping[str, Value], job: JobSpec, dim_names: Sequence[str], without: Sequence[str] = JUDGING
) -> JobSpec:
    """Return the job at one point of the grid, without some keys. Raises BenchError where values do not go together."""
    sections = dict.fromkeys(LOAD, "load") | dict.fromkeys(dim_names, "dims")
    own = {name: value for name, value in point.items() if name not in (MODEL, TARGET)}
    overrides: dict[KeyPath, object] = {(sections.get(name, "baseline"), name): value for name, value in own.items()}
    written = {key: copy.deepcopy(value) for key, value in job.source.written.items() if key not in without}
    source = source_of(written, Origin(base=job.source.origin.folder), overrides)
    target = job.target.named(str(point.get(TARGET, job.target.name)))
    require_abilities(target, source.scenario, bool(job.flags.command))
    requested = read_requested(source, target.machine, Notices(Progress()), target.stack)
    flags = replace(job.flags, target=target.name) if TARGET in point else job.flags
    return replace(job, source=source, flags=flags, target=target, requested=requested)


def _read(readers: list[Callable[[Value], Value]], typed: Value) -> Value:
    """Return the first reading that succeeds, since providers can allow different values for one option."""
    problems = []
    for read in readers:
        try:
            return read(typed)
        except ValueError as error:
            problems.append(str(error))
    raise ValueError(max(problems, key=len))


def _rate(typed: Value) -> Value:
    rate = units.per_second(typed)
    return int(rate) if rate.is_integer() else rate


def _count(typed: Value, least: int) -> int:
    if not (word := show(typed).strip()).isdecimal() or len(word) > 18 or int(word) < least:
        raise ValueError(f"expected a whole number from {least} up, not '{word}'.")
    return int(word)
