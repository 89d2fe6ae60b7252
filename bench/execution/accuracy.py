"""Score a model's outputs against the original's, over many samples."""

import math
import runpy
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from bench.core.accuracy import Gate, Score
from bench.core.errors import BenchError
from bench.core.request import TOKEN_LOSS, TOP_TOKEN
from bench.core.task import Task, TaskMetric
from bench.core.workload import Workload
from bench.execution.candidate import Candidate
from bench.execution.outputs import SCORED, OutputCheck, Outputs, as_tensors, output_prefix, without_prefix
from bench.execution.task_metrics import compare, predictions

Feeds = Sequence[str]
ByFeed = Mapping[str, Outputs]
# Beyond this its exponential is no float.
MOST_LOSS = 700


def score(
    gate: Gate,
    expected: Sequence[Outputs],
    actual: Sequence[Outputs],
    samples: Sequence[str],
    varying: Collection[str],
    task: Task | None = None,
) -> Score:
    """`samples` are their names, for the user's metric. Outputs in `varying` differ by themselves, and are left out."""
    cosines, errors, agreeing, positions, others_differ = [], [], 0, 0, False
    for original, own in zip(expected, actual, strict=True):
        want, got = as_tensors(original, own), as_tensors(own, original)
        names = [name for name in want if name not in varying and name not in SCORED]
        if problem := _incomparable(want, got, names):
            return Score(samples=len(expected), problem=problem)
        for name in names:
            if want[name].dtype.kind != "f":
                others_differ |= not np.array_equal(want[name], got[name])
                continue
            finite = np.isfinite(want[name])
            a, b = want[name][finite].astype(np.float64), got[name][finite].astype(np.float64)
            # Not numpy's dot or norm, whose BLAS threads would go on spinning into the next measurement.
            lengths = math.sqrt(np.sum(a * a) * np.sum(b * b))
            cosines.append(float(np.sum(a * b) / lengths) if lengths else float(np.array_equal(a, b)))
            errors.append(float(np.abs(a - b).max(initial=0.0)))
        if TOP_TOKEN in want or gate.min_top1 is not None:
            first = TOP_TOKEN if TOP_TOKEN in want else names[0]
            same = _classes(want[first]) == _classes(got[first])
            agreeing, positions = agreeing + int(np.sum(same)), positions + np.size(same)
    scores = _task_metric(task, expected, actual)
    drop = scores.drop.value if scores and gate.task_metric else None
    if gate.metric:
        drop = _metric(gate.metric, expected, samples) - _metric(gate.metric, actual, samples)
    return Score(
        samples=len(expected),
        task=scores,
        worst_cosine=min(cosines, default=None),
        max_error=max(errors, default=None),
        top1=agreeing / positions if positions else None,
        metric_drop=drop,
        others_differ=others_differ,
        **(_perplexities(expected, actual) if expected and TOKEN_LOSS in expected[0] else {}),
    )


def _task_metric(task: Task | None, expected: Sequence[Outputs], actual: Sequence[Outputs]) -> TaskMetric | None:
    try:
        return compare(task, predictions(task, expected), predictions(task, actual)) if task else None
    except BenchError:
        if task and task.is_asked_for:
            raise
        return None


def of_model(outputs: ByFeed, workload: Workload, feeds: Feeds | None = None) -> list[Outputs]:
    """For these feeds, or for all that are scored, and by the names that the model itself gives them."""
    prefix = output_prefix(workload.model)
    return [without_prefix(outputs[feed], prefix) for feed in feeds or workload.scored_feeds]


def _perplexities(expected: Sequence[Outputs], actual: Sequence[Outputs]) -> dict[str, Any]:
    """Over all tokens of all samples."""
    before, after = (np.concatenate([each[TOKEN_LOSS].ravel() for each in side]).mean() for side in (expected, actual))
    if not max(after, before) < MOST_LOSS:
        return {"problem": "its perplexity is not finite"}
    return {"perplexity": math.exp(after), "perplexity_rise": math.expm1(after - before)}


def score_lossy(
    gate: Gate, candidate: Candidate, held_out: bool, check: OutputCheck, outputs: Callable[[Candidate, Feeds], ByFeed]
) -> Score:
    """Of its lossy model that uses most of its allowance. `outputs` gives what one model returns for some feeds."""

    def of(part: Candidate) -> Score:
        workload, prefix = part.workload, output_prefix(part.workload.model)
        samples = workload.scored(held_out)
        want, got = (of_model(side, workload, samples.feeds) for side in (check.expected, outputs(part, samples.feeds)))
        varying = {name.removeprefix(prefix) for name in check.varying if name.startswith(prefix)}
        found = score(gate.of(workload.model), want, got, samples.names, varying, samples.task)
        return found.replace(model=workload.model)

    lossy = [part for part in candidate.separable if part.plan.lossy and part.workload.held_out_feeds]
    return max(map(of, lossy), key=gate.used, default=Score(samples=0))


def _incomparable(want: Outputs, got: Outputs, names: list[str]) -> str | None:
    if not names:
        return "every output differs between identical calls, so accuracy cannot be checked"
    for name in names:
        if name not in got or got[name].shape != want[name].shape:
            return f"output '{name}' is missing, or has another shape"
        if want[name].dtype.kind == "f" and not np.array_equal(np.isfinite(want[name]), np.isfinite(got[name])):
            return f"output '{name}' has NaN or infinity in other places than the original"
    return None


def _classes(output: np.ndarray) -> np.ndarray:
    if output.dtype.kind != "f":
        return output
    scores = output.reshape([size for size in output.shape if size != 1] or [1])
    if scores.size == 1:
        raise BenchError("bad_scenario", "`min_top1` needs a first output with several classes. Use `max_error`.")
    return np.asarray(scores.argmax(-1))


@cache
def user_function(location: str) -> Callable[..., object]:
    """FILE:FUNCTION. The file runs, so the caller must have the user's permission."""
    file, _, name = location.rpartition(":")
    try:
        found = runpy.run_path(file).get(name)
    except Exception as error:  # The user's code.
        raise BenchError("bad_code", f"{file} does not run: {error!r}. Fix that error.") from None
    if not callable(found):
        raise BenchError("bad_code", f"{file} has no function '{name}'. Check the name.")
    return found  # type: ignore[no-any-return]


def _metric(location: str, outputs: Sequence[Outputs], samples: Sequence[str]) -> float:
    function = user_function(location)
    try:
        value = float(function([*map(dict, outputs)], list(samples)))  # type: ignore[arg-type]
    except Exception as error:  # The user's code.
        message = f"{location} failed: {error!r}. It takes (outputs, samples), and returns a number."
        raise BenchError("bad_code", message) from None
    if not math.isfinite(value):
        raise BenchError("bad_code", f"{location} returned {value}. It must return a finite number.")
    return value
