"""The kind of request under `models`: the calls of several models, in order."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import cycle, groupby
from pathlib import Path
from typing import Any, Self

import numpy as np

from bench.core.accuracy import Gate
from bench.core.errors import suggest
from bench.core.request import CallOptions, Request, SessionCall
from bench.core.workload import DeployNotes, Shape, Workload
from bench.requests.call import Calls, Models, Prepared
from bench.requests.feeds import TIMED_SHAPES, Feed, Feeds, Reading, options_of_sample
from bench.scenario.loader import Source
from bench.scenario.schema import CallEntry, RequestEntry, Scenario

EXAMPLE = """\
```python
from session import create_sessions{imports}

sessions = create_sessions()
outputs = {call}
```"""


class Pipeline(Calls):
    kind: str = "pipeline"
    models: dict[str, Workload]
    """Each model's own samples, in the order in which they are written."""
    requests: dict[str, Request]
    """The feeds of its shapes are keys of this dictionary, and not files."""

    is_one_call = False
    stage_noun = "model"

    @classmethod
    def is_asked_for(cls, scenario: Scenario) -> bool:
        return bool(scenario.models)

    @classmethod
    def prepare(cls, source: Source, models: Models, folder: Path, reading: Reading) -> Prepared:
        feeds, parts, guesses = {}, {}, {}
        for name, section in _with_sizes(source, models).items():
            own = replace(reading, files=replace(reading.files, source=section))
            feeds[name] = Feeds(section, models[name], folder, own, prefix=f"{name}.")
            parts[name] = feeds[name].workload().replace(model=name)
            for flag, guess in feeds[name].guesses.items():
                guesses[flag.replace(" ", f" {name}.", 1)] = f"{name}.{guess}"
        shapes, requests = _requests(source, feeds, parts, folder)
        first = next(iter(parts.values()))
        pipeline = cls(shapes=shapes, load=first.load, io=first.io, models=parts, requests=requests)
        return Prepared(pipeline.with_each_model(lambda part: part), guesses)

    @classmethod
    def sections(cls, source: Source, models: Models) -> dict[str | None, Source]:
        return {name: section for name, section in _with_sizes(source, models).items()}  # noqa: C416

    @classmethod
    def dim_names(cls, source: Source, models: Models) -> list[str]:
        return _top_level_names({name: model.dim_names for name, model in models.items()})

    @classmethod
    def gate_of(cls, source: Source) -> Gate | None:
        gates = {name: gate for name, section in source.parts.items() if (gate := Calls.gate_of(section))}
        return Gate(models=gates) if gates else None

    @property
    def parts(self) -> Mapping[str, Workload]:
        return self.models

    @property
    def separate_models(self) -> Sequence[Workload]:
        return [*self.models.values()]

    def with_each_model(self, change: Callable[[Any], Any]) -> Self:
        """Apply `change` to each model's Workload, and pool their samples for accuracy."""
        models = {name: change(part) for name, part in self.models.items()}
        return self.replace(
            models=models,
            accuracy_feeds=tuple(feed for part in models.values() for feed in part.accuracy_feeds),
            held_out_feeds=tuple(feed for part in models.values() for feed in part.held_out_feeds),
        )

    def part_of(self, feed: str) -> Workload:
        if call := self._call_with(feed):
            return self.models[call.session]
        return next(part for part in self.models.values() if feed in (*part.feeds, *part.scored_feeds))

    @property
    def checked_feeds(self) -> list[str]:
        """The feed of each model's first call in each request."""
        firsts = ({call.session: call.feed for call in reversed(each.calls)} for each in self.requests.values())
        return [*dict.fromkeys(feed for first in firsts for feed in first.values())]

    @property
    def files(self) -> set[str]:
        return super().files | {call.feed for request in self.requests.values() for call in request.calls}

    def relocated(self, move: Callable[[str], str]) -> Self:
        moved = super().relocated(move)._with_each_call(lambda call: call.replace(feed=move(call.feed)))
        moved = moved.replace(requests={move(key): request for key, request in moved.requests.items()})
        return moved.with_each_model(lambda part: part.relocated(move))

    def request(self, feed: str) -> Request:
        if feed in self.requests:
            return self.requests[feed]
        if call := self._call_with(feed):
            return Request(calls=(SessionCall(session=call.session, feed=feed, inputs=call.inputs),))
        return self.part_of(feed).request(feed)

    def called_plainly(self) -> Self:
        plain = self._with_each_call(lambda call: call.replace(options=CallOptions()))
        return plain.with_each_model(Workload.called_plainly)

    def describe(self) -> list[str]:
        lines = []
        for request in self.requests.values():
            runs = [(name, len([*own])) for name, own in groupby(call.session for call in request.calls)]
            lines.append(", ".join(f"{name} {count} times" if count > 1 else name for name, count in runs))
        return lines

    def deploy_notes(self, has_runner: bool) -> DeployNotes:
        first = next(iter(self.models))
        imports, call = "", f'sessions["{first}"].run(None, feed)'
        if has_runner:
            imports = ", runner"
            call = f'runner(sessions["{first}"], "{first}")(feed)  # the figures hold for this way of calling'
        return DeployNotes(example=EXAMPLE.format(imports=imports, call=call))

    def _work(self) -> dict[str, Any]:
        return {"calls": [[call.session for call in request.calls] for request in self.requests.values()]}

    def _call_with(self, feed: str) -> SessionCall | None:
        return next((call for request in self.requests.values() for call in request.calls if call.feed == feed), None)

    def _with_each_call(self, change: Callable[[SessionCall], SessionCall]) -> Self:
        requests = {key: Request(calls=tuple(map(change, request.calls))) for key, request in self.requests.items()}
        return self.replace(requests=requests)


def _top_level_names(own: Mapping[str, list[str]]) -> list[str]:
    """Each name of each model, on its own and after that of its model."""
    qualified = [f"{model}.{name}" for model, names in own.items() for name in names]
    return [*dict.fromkeys(name for names in own.values() for name in names), *qualified]


def _with_sizes(source: Source, models: Models) -> dict[str, Source]:
    """The scenario of each model, with the top-level `dims` and `inputs` that it has or that carry its name."""
    parts = source.parts
    dims = {name: model.dim_names for name, model in models.items()}
    inputs = {name: [entry.name for entry in model.inputs] for name, model in models.items()}
    for key, known in {"dims": dims, "inputs": inputs}.items():
        given = getattr(source.scenario, key)
        source.origin.require_known((key,), given, _top_level_names(known), "none of the models has this name.")
        for model, part in parts.items():
            own = {name: given[at] for name in known[model] for at in (name, f"{model}.{name}") if at in given}
            scenario = part.scenario.model_copy(update={key: getattr(part.scenario, key) | own})
            parts[model] = replace(part, scenario=scenario)
    return parts


def _requests(
    source: Source, feeds: Mapping[str, Feeds], models: Mapping[str, Workload], folder: Path
) -> tuple[tuple[Shape, ...], dict[str, Request]]:
    entries = source.scenario.requests or _in_order(source, models)
    unnamed = Counter(call.model for entry in entries for call in entry.calls if not call.sample)
    turns = {name: _spanning(models[name], count) for name, count in unnamed.items()}
    by_file = {name: {Path(feed.name).name: feed for feed in own.saved} for name, own in feeds.items()}
    scenarios = {name: own.scenario for name, own in source.parts.items()}

    shapes, requests = [], {}
    for number, entry in enumerate(entries):
        calls, first_feeds = [], dict[str, Feed]()
        for index, call in enumerate(entry.calls):
            samples = by_file[call.model]
            if not call.sample:
                feed = next(turns[call.model])
                options = models[call.model].options_of(feed.file)
            elif call.sample in samples:
                feed, options = samples[call.sample], options_of_sample(scenarios[call.model], call.sample)
            else:
                problem = f"the `data` of {call.model} has no such file. {suggest(call.sample, [*samples][:8])}"
                raise source.origin.error(("requests", number, "calls", index, "sample"), problem)
            first_feeds.setdefault(call.model, feed)
            inputs = tuple(note.name for note in feed.notes)
            made = SessionCall(session=call.model, feed=feed.file, inputs=inputs, options=options)
            calls.append(made.replace(work_ms=call.work or 0.0, wait_ms=call.wait or 0.0))
        key, called = str(folder / f"request-{number}"), [name for name in models if name in first_feeds]
        notes = [note.replace(name=f"{name}/{note.name}") for name in called for note in first_feeds[name].notes]
        shapes.append(Shape(label=f"request {number + 1}", weight=entry.weight, inputs=tuple(notes), feeds=(key,)))
        requests[key] = Request(calls=tuple(calls))
    return tuple(shapes), requests


def _in_order(source: Source, models: Mapping[str, Workload]) -> list[RequestEntry]:
    """Requests that call the models in order: as many as it takes to call every shape, up to a few."""
    entries = source.scenario.models
    calls = [CallEntry(model=name) for name, entry in entries.items() for _ in range(entry.calls)]
    needed = max(math.ceil((1 / min(models[name].weights) - 1e-9) / entry.calls) for name, entry in entries.items())
    return [RequestEntry.model_construct(calls=calls)] * min(needed, TIMED_SHAPES)


def _spanning(workload: Workload, count: int) -> Iterator[Feed]:
    """Yield `count` of one model's feeds, with each shape as often as its weight says."""
    files = [cycle(shape.feeds) for shape in workload.shapes]
    chosen = np.searchsorted(np.cumsum(workload.weights), (np.arange(count) + 0.5) / count)
    for index in np.random.default_rng(0).permutation(chosen):
        yield Feed(next(files[index]), workload.shapes[index].inputs, {})
