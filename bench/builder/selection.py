"""Keep in float the nodes that cause the most error, and no more of them than the gate needs."""

from bisect import bisect_left

import numpy as np
import onnx

from bench.builder.models import Made, read_feeds, run
from bench.builder.precision import Reducer
from bench.builder.switches import switch_name, with_switches
from bench.core.accuracy import SAFE_SHARE, Gate, Score
from bench.core.text import counted
from bench.core.variant import STATIC
from bench.execution.accuracy import score
from bench.execution.outputs import OutputCheck
from bench.variants.recipe import Job

# The model is run for each group, so neighbours are ranked together where there are many.
MOST_GROUPS = 40
RANKING_SAMPLES = 4


def reduce_precision(model: onnx.ModelProto, job: Job) -> Made:
    reducer = Reducer(model, job)
    nodes, precision = reducer.candidates(), job.settings["precision"]
    if not nodes:
        return Made(useless=f"no node can be {precision}")
    found = _select(model, reducer, job, job.gate) if job.settings["selective"] and job.gate else ([], reducer.make([]))
    if found is None:
        return Made(useless="it meets `accuracy` only with every node in float")
    kept, made = found[0], Made(found[1], details={"kept_in_float": found[0]})
    rest = f", and the {len(kept)} with the largest error kept in float" if kept else ""
    made.notes.append(f"{len(nodes) - len(kept)} of {counted(len(nodes), 'node')} converted to {precision}{rest}.")
    if precision in STATIC:
        made.notes.append(f"It was calibrated on {counted(len(job.workload.accuracy_feeds), 'sample')}.")
    if job.settings.get("reduce_range") is False:
        made.notes.append("On x86 without VNNI int8 sums can saturate, so its accuracy depends on the kind of CPU.")
    return made


class _Scorer:
    def __init__(self, original: onnx.ModelProto, job: Job) -> None:
        self._feeds, self._samples = read_feeds(job.workload), job.workload.scored(held_out=False)
        again, *self._expected = run(original, [self._feeds[0], *self._feeds], job, job.large)
        check = OutputCheck()
        check.learn("", self._expected[0], again)
        self._varying, self._job = check.varying, job

    def score(self, model: onnx.ModelProto, gate: Gate) -> Score:
        actual = run(model, self._feeds, self._job, self._job.large)
        return score(gate, self._expected, actual, self._samples.names, self._varying, self._samples.task)

    def each_switch(self, model: onnx.ModelProto, large: bool, count: int) -> list[Score]:
        """With only that group reduced, on a few samples."""
        feeds, off = self._feeds[:RANKING_SAMPLES], {switch_name(group): np.array(False) for group in range(count)}
        actual = run(model, ({**feed, **off, name: np.array(True)} for name in off for feed in feeds), self._job, large)
        parts = (actual[start : start + len(feeds)] for start in range(0, len(actual), len(feeds)))
        return [score(Gate(), self._expected[: len(feeds)], part, (), self._varying) for part in parts]


def _select(
    original: onnx.ModelProto, reducer: Reducer, job: Job, gate: Gate
) -> tuple[list[str], onnx.ModelProto] | None:
    """The nodes to keep in float, and the model that keeps them."""
    nodes, scorer, passed = reducer.candidates(), _Scorer(original, job), None
    groups: list[list[str]] = [part.tolist() for part in np.array_split(nodes, min(len(nodes), MOST_GROUPS))]

    def passes(count: int) -> bool:
        """With the first groups kept. Of those that pass, a bisection asks for the least last."""
        nonlocal passed
        model = reducer.make(kept := [node for group in groups[:count] for node in group])
        if is_safe := gate.used(scorer.score(model, gate)) <= SAFE_SHARE:
            passed = kept, model
        return is_safe

    def error_of(found: Score) -> tuple[bool, float]:
        """A cosine ranks finely where a top-1 or a metric would tie."""
        by_error = gate.max_error is not None and gate.min_cosine is None
        error = found.max_error if by_error else 1 - (found.worst_cosine or 0.0)
        return bool(found.problem or found.others_differ), error or 0.0

    if not passes(0):
        errors = map(error_of, scorer.each_switch(*with_switches(reducer, groups, job), len(groups)))
        groups = [
            group for _, group in sorted(zip(errors, groups, strict=True), key=lambda pair: pair[0], reverse=True)
        ]
        bisect_left(range(len(groups)), True, lo=1, key=passes)
    return passed
