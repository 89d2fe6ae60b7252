"""Compare several models with the first of them. They may have other tokenizers, or outputs of other sizes."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench.core.accuracy import Gate, Score
from bench.core.candidate import Candidate
from bench.core.outputs import Outputs, SavedArrays
from bench.core.quality import Doubt
from bench.core.task import TASK_METRICS
from bench.core.workload import Workload
from bench.quality.check import QualityCheck
from bench.quality.classes import picked_classes
from bench.quality.neighbors import NEIGHBORS, Neighbors, embedding_outputs, pooled
from bench.quality.scoring import CLASS_SCORES_NAME
from bench.quality.source import OutputSource
from bench.quality.task_metrics import compare, interval_doubt, predictions
from bench.scenario.values import Array
from bench.targets.launcher import Launcher

# Below this cosine, two embeddings of one size are taken to come from different models and not from variants of one.
RELATED = 0.8
# The measures of quality, by the field of a Score that holds each. The first that every model has stands for all.
MEASURES = {
    "detections": "detection F1",
    "top1": "top-1 agreement",
    "worst_cosine": "worst cosine",
    "neighbors": "neighbour overlap",
}


class Answers(NamedTuple):
    """How one model's answers compare with the first's."""

    score: Score
    problem: str | None = None
    """How they miss the gate."""
    unproven: Doubt | None = None
    are_the_same: bool = False
    """Whether they are within the tolerance."""


def compare_with_first(
    check: QualityCheck, launcher: Launcher, other: Candidate, gate: Gate | None, class_order: Sequence[int] | None
) -> Answers:
    """The reference of `check` is the first model. Raises WorkerFailure and BenchError.

    `class_order` puts the other's classes into the order of the first's, where they differ in that.
    """
    first, own = check.reference.candidate.workload, other.workload
    if first.sample_names != own.sample_names:
        return Answers(Score(samples=0, problem="it does not get the same samples as the first model"), "not compared")
    expected = check.original_outputs(first.scored_feeds)
    with check.running(own.scored_feeds), OutputSource(launcher, other, keeps=False) as source:
        known = {
            feed: _reordered(source.of(feed), class_order) for feed in dict.fromkeys([*own.scored_feeds, *own.feeds])
        }
    actual = [known[feed] for feed in own.scored_feeds]
    if class_order and first.task and own.task:
        own = own.replace(task=own.task.replace(labels=first.task.labels))
    summary, is_variant = _summary(first, own, expected, actual)
    doubt = check.doubt(other.plan) or (interval_doubt(summary, gate) if gate else None)
    if not is_variant and not _needs_elements(gate, summary):
        return Answers(summary, gate.miss(summary) if gate else None, doubt)
    own_feeds = first.paired_feeds(own)
    quality = check.check(other, known, own_feeds)
    score = quality.score if quality.score and not quality.score.problem else summary
    lacking = [name for name in ("top1", "neighbors", "task") if getattr(score, name) is None]
    score = score.replace(**{name: getattr(summary, name) for name in lacking})
    exact = check.check(other, known, own_feeds, by_tolerance=True)
    if exact.is_shown:
        return Answers(score, are_the_same=True)
    return Answers(score, quality.problem if gate else None, quality.unproven)


def of_the_first(check: QualityCheck) -> Answers:
    """The first model agrees with itself, and has its own score on any labels."""
    workload = check.reference.candidate.workload
    score = Score(samples=len(workload.scored_feeds)).replace(**dict.fromkeys(MEASURES, 1.0))
    if task := workload.task:
        predicted = predictions(task, check.original_outputs(workload.scored_feeds))
        score = score.replace(task=compare(task, predicted, predicted))
    return Answers(score, are_the_same=True)


def common_measure(scores: Sequence[Score], gate: Gate | None) -> tuple[str, list[float | None]]:
    """Choose the one measure in which a table gives all these models. Return its name, and each one's figure."""
    if tasks := [score.task for score in scores if score.task]:
        return TASK_METRICS[tasks[0].name].label, [own.task.recommended if own.task else None for own in scores]
    asked = [name for name in MEASURES if gate and getattr(gate, f"min_{name.removeprefix('worst_')}")]
    field = max([*asked, *MEASURES], key=lambda name: sum(getattr(score, name) is not None for score in scores))
    return MEASURES[field], [getattr(score, field) for score in scores]


def _reordered(outputs: Outputs, class_order: Sequence[int] | None) -> Outputs:
    if class_order is None:
        return outputs
    has_classes = {
        name: own.dtype.kind == "f" and own.shape[-1:] == (len(class_order),) for name, own in outputs.items()
    }
    return {name: own[..., class_order] if has_classes[name] else own for name, own in outputs.items()}


def _needs_elements(gate: Gate | None, summary: Score) -> bool:
    """Whether the gate has a limit that only a comparison element by element can judge."""
    if gate is None:
        return False
    judged = {"min_top1": summary.top1, "min_neighbors": summary.neighbors, "task_metric": summary.task, "max_drop": 0}
    return any(judged.get(name) is None for name in gate.model_dump(exclude_defaults=True))


def _summary(
    first: Workload, own: Workload, expected: Sequence[Outputs], actual: Sequence[Outputs]
) -> tuple[Score, bool]:
    """Score by what needs no equal shapes, and say whether the other model seems to be a variant of the first."""
    score = Score(samples=len(actual))
    if first.task and own.task:
        predicted = predictions(own.task, actual)
        if has_other_classes := first.task.labels != own.task.labels:
            # Each model's own names have numbered the labels. A class that no label has is wrong for every sample.
            same_class = dict(zip(own.task.labels, first.task.labels, strict=True))
            predicted = [same_class.get(each, str(first.task.classes)) for each in predicted]
        task = compare(first.task, predictions(first.task, expected), predicted)
        score = score.replace(task=task, metric_drop=task.drop.value)
        if has_other_classes:
            return score, False
    if first.scores or first.has_chunks or not all(map(_holds_floats, (expected[0], actual[0]))):
        return score, not (first.scores and first.data_sha256 != own.data_sha256)
    names = [embedding_outputs(dict(outputs[0]))[0] for outputs in (expected, actual)]
    has_same_inputs = first.data_sha256 == own.data_sha256
    if re.search(CLASS_SCORES_NAME, names[0], re.IGNORECASE):
        pairs = [(want[names[0]], got[names[1]]) for want, got in zip(expected, actual, strict=True)]
        has_same_shapes = all(want.shape == got.shape for want, got in pairs)
        if has_same_shapes and pairs[0][0].ndim <= 2:
            score = score.replace(top1=_agreement(pairs))
        return score, pairs[0][0].shape[-1] == pairs[0][1].shape[-1] and (has_same_inputs or pairs[0][0].ndim > 2)
    before, after = _embeddings(first, names[0], expected), _embeddings(own, names[1], actual)
    if len(actual) > NEIGHBORS + 1 and all(len({row.shape for row in side}) == 1 for side in (before, after)):
        neighbors = Neighbors()
        for want, got in zip(before, after, strict=True):
            neighbors.add(want, got, None)
        score = score.replace(neighbors=neighbors.overlap())
    return score, score.neighbors is None or (has_same_inputs and _cosine(before, after) >= RELATED)


def _holds_floats(outputs: Outputs) -> bool:
    return any(array.dtype.kind == "f" and array.size > 1 for array in outputs.values())


def _agreement(pairs: Sequence[tuple[Array, Array]]) -> float | None:
    picks = [(picked_classes(want[None], False), picked_classes(got[None], False)) for want, got in pairs]
    same = [np.mean(want == got) for want, got in picks if want is not None and got is not None]
    return float(np.mean(same)) if same else None


def _embeddings(workload: Workload, name: str, outputs: Sequence[Outputs]) -> list[Array]:
    """Pool each sample's output, over the tokens that its own tokenizer gave."""
    masks = (SavedArrays(Path(feed), workload.input_names).get("attention_mask") for feed in workload.scored_feeds)
    return [pooled(own[name], mask) for own, mask in zip(outputs, masks, strict=True)]


def _cosine(before: Sequence[Array], after: Sequence[Array]) -> float:
    if before[0].shape != after[0].shape:
        return 0.0
    want, got = np.concatenate(before).astype(float), np.concatenate(after).astype(float)
    return float(np.sum(want * got) / max(1e-300, np.sqrt(np.sum(want**2) * np.sum(got**2))))
