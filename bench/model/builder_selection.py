"""Keep in float the nodes that cause the most error, and no more of them than the gate needs."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import closing

import numpy as np
import onnx

from bench.core.accuracy import SAFE_SHARE, Gate, Score
from bench.core.text import counted
from bench.core.variant import MAY_SATURATE, STATIC
from bench.core.workload import Samples
from bench.model.builder_models import Made, read_feeds, run, spooled
from bench.model.builder_precision import Reducer, prepare_reducer
from bench.model.builder_switches import with_switches
from bench.model.variant_recipe import Job
from bench.quality.scoring import Scorer
from bench.quality.structure import Structure, spread
from bench.quality.tolerance import Tolerance

# The model is run for each group, so neighbours are ranked together where there are many.
MOST_GROUPS = 40
RANKING_SAMPLES = 4


def reduce_precision(model: onnx.ModelProto, job: Job) -> Made:
    reducer = prepare_reducer(model, job)
    nodes, precision = reducer.candidates, job.settings["precision"]
    if not nodes:
        return Made(useless=f"no layer has constant float weights of a kind that {precision} converts")
    found = _select(model, reducer, job.gate) if job.settings["selective"] and job.gate else ([], reducer.make([]))
    if found is None:
        return Made(useless="it meets `accuracy` only with every node in float")
    kept, reduced = found
    made = Made(reduced, details={"kept_in_float": kept})
    rest = f", and the {len(kept)} with the largest error kept in float" if kept else ""
    made.notes.append(f"{len(nodes) - len(kept)} of {counted(len(nodes), 'node')} converted to {precision}{rest}.")
    if precision in STATIC:
        made.notes.append(f"It was calibrated on {counted(len(job.workload.accuracy_feeds), 'sample')}.")
    if job.settings.get("reduce_range") is False:
        made.notes.append(MAY_SATURATE)
    return made


class _Evaluator:
    """Scores models against the original on the tuning samples. Random operators are seeded on both sides."""

    def __init__(self, original: onnx.ModelProto, job: Job) -> None:
        self._feeds, self._samples, self._job = read_feeds(job.workload), job.workload.scored(held_out=False), job
        again, *self._expected = map(spooled, run(original, [self._feeds[0], *self._feeds], job))
        varying = Tolerance().varying(self._expected[0], again)
        self._structure = Structure(spread(self._expected), job.workload, varying)

    def score(self, model: onnx.ModelProto, gate: Gate) -> Score:
        scorer = Scorer(gate, self._structure, self._samples)
        with closing(run(model, self._feeds, self._job)) as outputs:
            for expected, actual in zip(self._expected, outputs, strict=True):
                scorer.add(expected, spooled(actual) if gate.metric else actual)
                if scorer.has_failed:
                    break
        return scorer.score()

    def each_switch(self, model: onnx.ModelProto, job: Job, switches: list[str]) -> Iterator[Score]:
        """Yield a score for each group, on a few samples, with only that group reduced."""
        feeds, off = self._feeds[:RANKING_SAMPLES], dict.fromkeys(switches, np.array(False))
        switched = ({**feed, **off, name: np.array(True)} for name in off for feed in feeds)
        with closing(run(model, switched, job)) as outputs:
            for _ in switches:
                scorer = Scorer(Gate(), self._structure, Samples((), ()))
                for expected in self._expected[: len(feeds)]:
                    scorer.add(expected, next(outputs))
                yield scorer.score()


def _select(original: onnx.ModelProto, reducer: Reducer, gate: Gate) -> tuple[list[str], onnx.ModelProto] | None:
    """The nodes to keep in float, and the model that keeps them."""
    nodes, evaluator, passed = reducer.candidates, _Evaluator(original, reducer.job), None

    def passes(kept: list[str]) -> bool:
        nonlocal passed
        model = reducer.make(kept)
        if is_safe := gate.used(evaluator.score(model, gate)) <= SAFE_SHARE:
            passed = kept, model
        return is_safe

    def error_of(found: Score) -> tuple[bool, float]:
        if gate.max_error is not None and gate.min_cosine is None:
            return bool(found.problem), found.max_error or 0.0
        return bool(found.problem or found.others_differ), found.distortion

    # No later layer evens out what the head rounds, and it is a small part of the time.
    head = [name for name in nodes if not reducer.next_layers[name]]
    if passes([]) or (0 < len(head) < len(nodes) and passes(head)):
        return passed
    groups: list[list[str]] = [part.tolist() for part in np.array_split(nodes, min(len(nodes), MOST_GROUPS))]
    errors = [*map(error_of, evaluator.each_switch(*with_switches(reducer, groups)))]
    groups = [group for _, group in sorted(zip(errors, groups, strict=True), key=lambda pair: pair[0], reverse=True)]
    # Of the counts that pass, a bisection asks for the least last.
    choices = [[name for group in groups[:count] for name in group] for count in range(len(groups))]
    bisect_left(choices, True, lo=1, key=passes)
    return passed
