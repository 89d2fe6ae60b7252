"""The built-in task metrics: from outputs to predictions, and from those to scores with an interval."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

from bench.core.accuracy import Gate, Score
from bench.core.column_names import folded
from bench.core.errors import BenchError
from bench.core.interval import Interval
from bench.core.outputs import Outputs
from bench.core.quality import Doubt
from bench.core.task import TASK_METRICS, Task, TaskMetric
from bench.core.text import counted
from bench.scenario.tokenizer import open_tokenizer
from bench.scenario.values import Array

RESAMPLES = 2000
# With no model at all, a word error rate is 1.
HOPELESS_WER = 0.8
# Where two models agree on every sample, the interval of their difference is about this many samples wide each way.
WIDTH_IN_SAMPLES = 3
Statistic = Callable[[Array, Array], float]
"""A metric as a function of a number for each label and one for each prediction."""
_tokenizer = cache(open_tokenizer)


def predictions(task: Task, outputs: Iterable[Outputs]) -> list[str]:
    return [prediction(task, own) for own in outputs]


def prediction(task: Task, outputs: Outputs) -> str:
    """Read a prediction in the form of the Task's labels. Of a batch of copies of a sample, the first row counts."""
    if (keys := f"{task.output}[0].keys") in outputs:
        return str(outputs[keys][outputs[f"{task.output}[0].values"].argmax()])
    output = outputs.get(task.output, np.empty(0))
    row = np.atleast_1d(np.squeeze(output[0] if output.ndim > 1 and output.size else output))
    if task.tokenizer:
        ends = np.flatnonzero(np.isin(row, task.end_tokens))
        return str(_tokenizer(Path(task.tokenizer)).decode(row[: min(ends, default=len(row))].tolist()))
    if task.vocabulary:
        tokens = np.atleast_1d(row.argmax(-1))
        kept = tokens[np.r_[True, tokens[1:] != tokens[:-1]]]
        return "".join(task.vocabulary[token] for token in kept if token < len(task.vocabulary))
    if row.ndim > 1 or not row.size:
        problem = f"output '{task.output}' has the shape {list(output.shape)}, and not one class or number per sample"
        step = "Score it with `accuracy.metric: FILE.py:FUNCTION`."
        raise BenchError("bad_labels", f"The labels do not fit the model: {problem}. {step}")
    if row.dtype.kind != "f" or task.metric == "mae":
        return str(int(row[0]) if row.dtype.kind == "b" else row[0].item())
    is_single = row.size == 1 or bool(task.classes and output.ndim == 1 and row.size != task.classes)
    threshold = 0.5 if task.is_probability else 0.0
    return str(int(row[0] > threshold) if is_single else row.argmax())


def compare(task: Task, original: Sequence[str], other: Sequence[str]) -> TaskMetric:
    """The interval is a paired bootstrap's.

    One sample that only the original gets right is added, and one that only the other does. Without them, a few
    samples on which the two agree would seem to prove that they always do (Bonett and Price, 2012).
    """
    statistic, truth, (first, second) = _as_numbers(task, original, other)
    before, after = statistic(truth, first), statistic(truth, second)
    if task.metric != "mae":
        usual = 1 if task.classes == 2 else int(np.bincount(truth).argmax())
        other_class = 0 if task.classes == 2 else max(*truth, *first, *second) + 1
        right, wrong = (0, 1) if task.metric == "wer" else (usual, other_class)
        truth, first, second = np.r_[truth, usual, usual], np.r_[first, right, wrong], np.r_[second, wrong, right]
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(truth), size=len(truth)) for _ in range(RESAMPLES))
    changes = [statistic(truth[own], second[own]) - statistic(truth[own], first[own]) for own in draws]
    low, high = np.quantile(changes, [0.025, 0.975])
    change = after - before
    interval = Interval(value=change, low=min(low, change), high=max(high, change))
    return TaskMetric(name=task.metric, original=before, recommended=after, difference=interval, samples=len(original))


def interval_doubt(score: Score, gate: Gate) -> Doubt | None:
    """A task metric that passes can still have an interval that reaches beyond `max_drop`."""
    found, asked = score.task, gate.max_drop
    if not (found and gate.task_metric) or found.drop.high <= asked:
        return None
    drop = found.drop
    reason = (
        f"{counted(found.samples, 'sample')} are too few to show that {TASK_METRICS[found.name].label} is worse by no "
        f"more than {found.show(asked)}: it could be worse by {found.show(drop.high)}"
    )
    step = "Raise `max_drop`, which the drop is so near that no number of samples may settle it"
    if max(0.0, drop.value) < asked:
        # An interval narrows with the square root of the samples, and never beyond that of full agreement.
        needed = found.samples * ((drop.high - drop.value) / (asked - max(0.0, drop.value))) ** 2
        if not drop.value and found.name != "mae":
            needed = min(needed, 2 * WIDTH_IN_SAMPLES / asked)
        step = f"About {float(f'{math.ceil(needed):.2g}'):,.0f} held-out samples are needed; see `max_samples`"
    return Doubt(code="too_few_samples", reason=reason, next_step=step)


class NearChance(NamedTuple):
    score: str
    """The model's score and what guessing would get, in words."""
    shift: str | None = None
    """What to do, where the labels are off by one."""


def near_chance(task: Task, predicted: Sequence[str]) -> NearChance | None:
    """Describe a score that is near chance, or return None where the model is clearly better than guessing."""
    statistic, truth, (own,) = _as_numbers(task, predicted)
    if task.metric == "wer":
        rate = statistic(truth, own)
        return NearChance(f"a word error rate of {rate:.0%}") if rate > HOPELESS_WER else None
    if task.metric == "mae":
        error, guessed = statistic(truth, own), statistic(truth, np.full(len(truth), np.median(truth)))
        words = f"a {TASK_METRICS['mae'].label} of {error:.3g}, and always giving the median has {guessed:.3g}"
        return NearChance(words) if error >= guessed > 0 else None
    # Guesses that pick each class as often as the model does, and at least evenly among the labels.
    size = max(*truth, *own) + 1
    labels, picks = (np.bincount(each, minlength=size) / len(truth) for each in (truth, own))
    chance, right = max(float(np.sum(labels * picks)), 1 / max(size, task.classes or 0)), _accuracy(truth, own)
    margin = max(min(0.1, (1 - chance) / 5), 2 * math.sqrt(chance * (1 - chance) / len(truth)))
    words = f"an accuracy of {right:.1%}, and guessing has {chance:.1%}"
    if shift := _shift(task, predicted, max(right, chance) + margin):
        return NearChance(words, shift)
    return NearChance(words) if right < min(0.95, chance + margin) else None


def _shift(task: Task, predicted: Sequence[str], least: float) -> str | None:
    """Say what to do where the labels are off by one, as they are if the model's class 0 is a background."""
    if task.label_offset is None or not all(map(_is_whole, (*task.labels, *predicted))):
        return None
    gaps = Counter(int(own) - int(label) for own, label in zip(predicted, task.labels, strict=True))
    step = max((1, -1), key=lambda own: gaps[own])
    share = gaps[step] / len(predicted)
    # Of two classes, a model that gives the other one is turned round, and not shifted.
    if share < max(least, 2 * gaps[0] / len(predicted), 2 * gaps[-step] / len(predicted)) or task.classes == 2:
        return None
    change = "added to" if step == 1 else "taken from"
    return (
        f"With 1 {change} each label it has {share:.1%}, so the labels seem to be off by one. "
        f"If so, give `label_offset: {task.label_offset + step}`"
    )


def _is_whole(text: str) -> bool:
    return bool(re.fullmatch(r"-?[0-9]{1,19}", text))


def _folded_as_stored(task: Task, sides: Sequence[Sequence[str]]) -> Sequence[Sequence[str]]:
    """The predictions in the form in which an earlier release stored its labels."""
    names = {name for side in sides for name in side}
    if all(map(_is_whole, names)):
        return sides
    seen: dict[str, str] = {}
    for name in sorted(names):
        if (other := seen.setdefault(folded(name), name)) != name:
            problem = f"An earlier release stored the labels of '{task.output}' without case and punctuation"
            raise BenchError("bad_labels", f"{problem}, so '{other}' and '{name}' look alike. Run the scenario again.")
    return [[*map(folded, side)] for side in sides]


def _as_numbers(task: Task, *sides: Sequence[str]) -> tuple[Statistic, Array, list[Array]]:
    if task.metric == "mae":
        values = [np.array(side, float) for side in sides]
        if not np.isfinite(values).all():
            raise BenchError("bad_labels", f"Output '{task.output}' is NaN for a sample. Check the empty cells.")
        return _mean_error, np.array(task.labels, float), values
    if task.metric == "wer":
        truth = [*map(_words, task.labels)]
        errors = [np.array([*map(Levenshtein.distance, truth, map(_words, side))]) for side in sides]
        return _error_rate, np.array([*map(len, truth)]), errors
    if task.are_names_folded:
        sides = tuple(_folded_as_stored(task, sides))
    names = {"0", "1"} if task.classes == 2 else {*task.labels, *(name for side in sides for name in side)}
    # Of two classes the second is the positive one, unless one is named 1.
    numbers = {name: number for number, name in enumerate(sorted(names, key=lambda name: (name == "1", name)))}
    is_binary = len(names) == 2 and task.classes in (None, 2)
    labels, *picks = (np.array([numbers[name] for name in side]) for side in (task.labels, *sides))
    return _accuracy if task.metric == "accuracy" else partial(_f1, is_binary), labels, picks


def _words(text: str) -> list[str]:
    """Case and punctuation are no errors."""
    return re.findall(r"\w+(?:'\w+)*", unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'"))


def _accuracy(truth: Array, picks: Array) -> float:
    return float(np.mean(truth == picks))


def _f1(is_binary: bool, truth: Array, picks: Array) -> float:
    """The F1 of class 1 where there are two classes, and else the mean over the classes that occur."""
    size = max(truth.max(), picks.max(), 1) + 1
    hits, seen = np.bincount(truth[truth == picks], minlength=size), np.bincount(np.r_[truth, picks], minlength=size)
    scores = 2 * hits / np.maximum(1, seen)
    return float(scores[1] if is_binary else scores[seen > 0].mean())


def _mean_error(truth: Array, values: Array) -> float:
    return float(np.abs(truth - values).mean())


def _error_rate(words: Array, errors: Array) -> float:
    return float(errors.sum() / max(1, words.sum()))
