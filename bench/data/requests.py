"""The requests of a scenario with `models`: the calls of its models, in order."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import cycle
from pathlib import Path

import numpy as np

from bench.core.errors import suggest
from bench.core.request import CallOptions, Request, SessionCall
from bench.core.workload import Shape, Workload
from bench.data.call_options import options_of_sample
from bench.data.feeds import TIMED_SHAPES, Feed, Feeds
from bench.scenario.loader import Source
from bench.scenario.schema import CallEntry, RequestEntry


def joint_workload(source: Source, feeds: Mapping[str, Feeds], folder: Path) -> Workload:
    models = {name: own.workload().replace(model=name) for name, own in feeds.items()}
    entries = source.scenario.requests or _in_order(source, models)
    unnamed = Counter(call.model for entry in entries for call in entry.calls if not call.sample)
    turns = {name: _spanning(models[name], count) for name, count in unnamed.items()}

    by_file = {name: {Path(feed.name).name: feed for feed in own.saved} for name, own in feeds.items()}

    def feed_of(number: int, index: int, call: CallEntry) -> Feed:
        samples = by_file[call.model]
        if call.sample and call.sample not in samples:
            problem = f"the `data` of {call.model} has no such file. {suggest(call.sample, [*samples][:8])}"
            raise source.origin.error(("requests", number, "calls", index, "sample"), problem)
        return samples[call.sample] if call.sample else next(turns[call.model])

    scenarios = {name: own.scenario for name, own in source.parts.items()}

    def options_of(call: CallEntry, feed: Feed) -> CallOptions:
        if call.sample:
            return options_of_sample(scenarios[call.model], call.sample)
        return models[call.model].options_of(feed.file)

    shapes, requests = [], {}
    for number, entry in enumerate(entries):
        calls = [(call, feed_of(number, index, call)) for index, call in enumerate(entry.calls)]
        key, firsts = str(folder / f"request-{number}"), {call.model: own for call, own in reversed(calls)}
        notes = [n.replace(name=f"{name}/{n.name}") for name in models if name in firsts for n in firsts[name].notes]
        shapes.append(Shape(label=f"request {number + 1}", weight=entry.weight, inputs=tuple(notes), feeds=(key,)))
        requests[key] = Request(calls=tuple(_call(call, own, options_of(call, own)) for call, own in calls))
    first = next(iter(models.values()))
    return Workload(shapes=tuple(shapes), load=first.load, io=first.io, requests=requests).with_models(models)


def _in_order(source: Source, models: Mapping[str, Workload]) -> list[RequestEntry]:
    """As many requests as it takes to call every shape, up to a few."""
    entries = source.scenario.models
    calls = [CallEntry(model=name) for name, entry in entries.items() for _ in range(entry.calls)]
    needed = max(math.ceil((1 / min(models[name].weights) - 1e-9) / entry.calls) for name, entry in entries.items())
    return [RequestEntry.model_construct(calls=calls)] * min(needed, TIMED_SHAPES)


def _spanning(workload: Workload, count: int) -> Iterator[Feed]:
    """This many of one model's feeds, with each shape as often as its weight says."""
    files = [cycle(shape.feeds) for shape in workload.shapes]
    chosen = np.searchsorted(np.cumsum(workload.weights), (np.arange(count) + 0.5) / count)
    for index in np.random.default_rng(0).permutation(chosen):
        yield Feed(next(files[index]), workload.shapes[index].inputs, {})


def _call(entry: CallEntry, feed: Feed, options: CallOptions) -> SessionCall:
    inputs = tuple(note.name for note in feed.notes)
    return SessionCall(
        session=entry.model,
        feed=feed.file,
        inputs=inputs,
        options=options,
        work_ms=entry.work or 0.0,
        wait_ms=entry.wait or 0.0,
    )
