"""The check on made-up outputs, with no model."""

from bench.core.accuracy import Gate
from bench.core.workload import Samples, Shape, Workload
from bench.quality.scoring import Scorer
from bench.quality.structure import Structure, spread
from bench.requests.stream import Stream

CALLS = Workload(shapes=(Shape(label="", inputs=(), feeds=("",)),))
STREAMS = Stream.like(CALLS, stream={"state": {"state": "next_state"}})


def structure_of(expected, workload=CALLS, varying=()):
    return Structure(spread(expected), workload, varying)


def scorer_of(expected, gate, workload=CALLS):
    names = [str(number) for number in range(len(expected))]
    return Scorer(gate, structure_of(expected, workload), Samples(names, names))


def score(expected, actual, workload=CALLS, **limits):
    scorer = scorer_of(expected, Gate(**limits), workload)
    for want, got in zip(expected, actual, strict=True):
        scorer.add(want, got)
    return scorer.score()


def miss(expected, actual, workload=CALLS, **limits):
    return Gate(**limits).miss(score(expected, actual, workload, **limits))


def changed(samples, change, name="y"):
    """With `change` applied to a copy of that output of each sample. It may change the copy, or return another."""

    def of(sample):
        copy = sample[name].copy()
        returned = change(copy)
        return sample | {name: copy if returned is None else returned}

    return [*map(of, samples)]


def noisy(samples, rng, share=0.01):
    """With each float moved by about this share of itself."""
    return [
        {name: a * rng.normal(1, share, a.shape) if a.dtype.kind == "f" else a for name, a in sample.items()}
        for sample in samples
    ]
