"""Keep in float the nodes that cause the most error, and no more of them than the gate needs."""

from bisect import bisect_left
from collections.abc import Collection

import numpy as np
import onnx

from bench.builder.models import Made, read_feeds, run
from bench.builder.precision import Reducer
from bench.core.accuracy import SAFE_SHARE, Gate, Score
from bench.core.variant import STATIC
from bench.execution.accuracy import score
from bench.execution.outputs import OutputCheck
from bench.variants.recipe import Job

# A model is built and run for each group, so neighbours are ranked together where there are many.
MOST_GROUPS = 40
RANKING_SAMPLES = 4


def reduce_precision(model: onnx.ModelProto, job: Job) -> Made:
    reducer = Reducer(model, job)
    nodes, precision = reducer.candidates(), job.settings["precision"]
    if not nodes:
        return Made(useless=f"no node can be {precision}")
    made = Made(details={"kept_in_float": []})
    if job.settings["selective"] and job.gate:
        kept = _select(reducer, _Scorer(model, job, job.gate))
        if kept is None:
            return Made(useless="it misses `accuracy` until every node is back in float")
        made.details["kept_in_float"] = kept
    kept = made.details["kept_in_float"]
    made.model = reducer.make(kept)
    rest = f", and the {len(kept)} that cause the most error stay in float" if kept else ""
    made.notes.append(f"{len(nodes) - len(kept)} of {len(nodes)} nodes are {precision}{rest}.")
    if precision in STATIC:
        made.notes.append(f"It was calibrated on {len(job.workload.accuracy_feeds)} samples.")
    if job.settings.get("reduce_range") is False:
        made.notes.append("On x86 without VNNI its sums can saturate, so its accuracy is tied to this kind of CPU.")
    return made


class _Scorer:
    def __init__(self, original: onnx.ModelProto, job: Job, gate: Gate) -> None:
        self.gate, self._large = gate, job.large
        self._feeds, self._names = read_feeds(job.workload), job.workload.sample_names[::2]
        again, *self._expected = run(original, [self._feeds[0], *self._feeds], job.large)
        check = OutputCheck()
        check.learn("", self._expected[0], again)
        self._varying = check.varying

    def score(self, model: onnx.ModelProto, samples: int | None = None, gate: Gate | None = None) -> Score:
        actual = run(model, self._feeds[:samples], self._large)
        return score(gate or self.gate, self._expected[:samples], actual, self._names[:samples], self._varying)


def _select(reducer: Reducer, scorer: _Scorer) -> list[str] | None:
    nodes = reducer.candidates()
    groups: list[list[str]] = [part.tolist() for part in np.array_split(nodes, min(len(nodes), MOST_GROUPS))]

    def passes(kept: Collection[str]) -> bool:
        return scorer.gate.used(scorer.score(reducer.make(kept))) <= SAFE_SHARE

    def harm(group: list[str]) -> tuple[bool, float]:
        """The error when only this group is reduced. A cosine ranks finely where a top-1 or a metric would tie."""
        found = scorer.score(reducer.make(set(nodes) - set(group)), RANKING_SAMPLES, Gate())
        by_error = scorer.gate.max_error is not None and scorer.gate.min_cosine is None
        error = found.max_error if by_error else 1 - (found.worst_cosine or 0.0)
        return bool(found.problem or found.others_differ), error or 0.0

    if passes([]):
        return []
    groups.sort(key=harm, reverse=True)

    def worst(count: int) -> list[str]:
        return [node for group in groups[:count] for node in group]

    count = bisect_left(range(len(groups)), True, lo=1, key=lambda count: passes(worst(count)))
    return worst(count) if count < len(groups) else None
