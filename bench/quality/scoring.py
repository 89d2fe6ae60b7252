"""Score a lossy model's outputs against the original's, one sample at a time."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bench.core.accuracy import Gate, Guard, Score
from bench.core.errors import BenchError
from bench.core.outputs import Outputs, SavedArrays
from bench.core.workload import RequestScores, Samples
from bench.quality.box_layouts import Layout
from bench.quality.classes import Agreement, picked_classes
from bench.quality.closeness import Closeness, Role
from bench.quality.detections import Detections, detect
from bench.quality.neighbors import Neighbors, embedding_outputs
from bench.quality.own_metric import own_metric
from bench.quality.rows import AS_SPECTRA, RowMatcher
from bench.quality.structure import Structure
from bench.quality.task_metrics import compare, prediction
from bench.quality.tensors import Tensors, base_name, has_other_nans
from bench.scenario.values import Array

# Of an output that is not float, where the gate lets it differ but names no `min_top1`.
LEAST_AGREEMENT = 0.9
# An average has clearly failed once this many samples have used this many times the allowance of all.
FIRST_LOOK, CLEAR_FAILURE = 8, 2.0
# The name of the output that says how many of a detector's rows are filled.
COUNT_NAME = r"num|count|valid"
CLASS_SCORES_NAME = r"logit|prob|score|class|cls"


class Scorer:
    """Its memory does not grow with the samples, but for a prediction or a pooled embedding of each."""

    def __init__(self, gate: Gate, structure: Structure, samples: Samples) -> None:
        """`samples` are those that it will be given, in order."""
        self._gate, self._structure, self._samples, self._workload = gate, structure, samples, structure.workload
        self.seen = 0
        self._problem: str | None = None
        example = next(structure.examples())
        self._first = next(iter(example), None)
        self._shapes = {name: array.shape for name, array in example.items()}
        self._closeness: dict[str, Closeness] = {}
        self._agreements: dict[str, Agreement] = {}
        self._rows, self._own_scores = RowMatcher(structure.varying_axes), (self._workload.scores or RequestScores)()
        self._layout = self._layout_to_use()
        self._box_outputs = [source.name for source in self._layout.sources] if self._layout else []
        self._detections = Detections(self._layout, structure.threshold) if self._layout else None
        self._neighbors = {name: Neighbors() for name in embedding_outputs(example)} if gate.min_neighbors else {}
        self._others_differ = False
        self._predictions: list[tuple[str, str]] = []
        self._for_own_metric: list[tuple[Outputs, Outputs]] = []

    def _layout_to_use(self) -> Layout | None:
        layout = self._structure.layout
        if self._gate.min_detections is None:
            return layout if layout and layout.is_certain else None
        examples = self._structure.examples
        if layout is None and all(array.size for example in examples() for array in example.values()):
            shapes = ", ".join(f"'{name}' {list(array.shape)}" for name, array in next(examples()).items())
            problem = f"`min_detections` needs decoded boxes with scores, and bench finds none in {shapes}."
            raise BenchError("bad_scenario", f"{problem} Score them with `accuracy.metric: FILE.py:FUNCTION`.")
        return layout

    def finds_no_object(self, samples: Iterable[Outputs]) -> bool:
        """Whether the model is judged as a detector, and none of these outputs holds a detection."""
        if self._layout is None:
            return self._gate.min_detections is not None
        return not any(len(detect(self._layout, self._structure.tensors(outputs)).rows) for outputs in samples)

    def add(self, expected: Outputs, actual: Outputs) -> None:
        self.seen += 1
        want, got = self._structure.pair(expected, actual)
        self._problem = self._problem or _missing(want, got) or self._add_tensors(want, got)
        if self._problem:
            return
        self._own_scores.add(expected, actual)
        if self._gate.metric:
            self._for_own_metric.append((expected, actual))
        if task := self._samples.task:
            try:
                self._predictions.append((prediction(task, expected), prediction(task, actual)))
            except BenchError:
                if task.is_asked_for:
                    raise
                self._samples = self._samples._replace(task=None)

    def _add_tensors(self, want: Tensors, got: Tensors) -> str | None:
        """Add the tensors of one sample, and return any fault that fails every gate."""
        want = {name: array for name, array in want.items() if name not in self._workload.exact_outputs}
        for name in want:
            if want[name].dtype.kind == "f" and _has_new_nans(want[name], got[name]):
                return f"output '{name}' has NaN or infinity in other places than the original"
        for name, neighbors in self._neighbors.items():
            neighbors.add(want[name], got[name], self._attention_mask())
        if self._layout and self._detections:
            if problem := _other_columns(self._layout, want, got):
                return problem
            want = self._add_detections(self._layout, self._detections, want, got)
        matched_want, matched_got = ({}, {}) if self._workload.has_chunks else self._rows.aligned(want, got)
        for name, rows in matched_want.items():
            self._add_tensor(name, rows[None], matched_got[name][None], is_of_matches=True)
        for name in want:
            if name in matched_want or name + AS_SPECTRA in matched_want:
                continue
            if want[name].shape != got[name].shape and want[name].dtype.kind == "f":
                return f"output '{name}' has the shape {list(got[name].shape)}, and not {list(want[name].shape)}"
            chunks = (want[name], got[name]) if self._workload.has_chunks else (want[name][None], got[name][None])
            self._add_tensor(name, *chunks, is_of_matches=False)
        return None

    def _add_detections(self, layout: Layout, detections: Detections, want: Tensors, got: Tensors) -> Tensors:
        """Returns the outputs that are still to be compared element by element."""
        rows_wanted, rows_got = detections.add(want, got)
        has_fixed_rows = not layout.is_final and all(want[name].shape == got[name].shape for name in rows_wanted)
        asks_for_elements = self._gate.min_cosine is not None or self._gate.max_error is not None
        if has_fixed_rows and (asks_for_elements or self._gate.min_detections is None):
            return want
        for name, rows in rows_wanted.items():
            self._add_tensor(name, rows[None], rows_got[name][None], is_of_matches=True)
        others = [name for name in want if name not in rows_wanted]
        return {name: want[name] for name in others if not re.search(COUNT_NAME, name, re.IGNORECASE)}

    def _add_tensor(self, name: str, want: Array, got: Array, is_of_matches: bool) -> None:
        is_float, parts = want.dtype.kind == "f", self._structure.parts.get(name, [])
        if is_float:
            key = f"rows of {name}" if is_of_matches else name
            if is_of_matches and name in self._box_outputs:
                parts = self._structure.detection_parts.get(name, [])
            if key not in self._closeness:
                self._closeness[key] = Closeness(name, parts, self._gate, self._role(name), is_of_matches)
            self._closeness[key].add(want, got)
        else:
            self._others_differ |= not np.array_equal(want, got)
        if not is_float or (self._picks_classes(name) and want.size):
            self._add_picks(name, want, got, are_scores=bool(parts) and all(part.is_scores for part in parts))

    def _add_picks(self, name: str, want: Array, got: Array, are_scores: bool) -> None:
        wanted, picked = picked_classes(want, are_scores), picked_classes(got, are_scores)
        if wanted is None or picked is None:
            if name != self._first:
                return
            problem = "`min_top1` needs a first output with several classes, or one probability."
            raise BenchError("bad_scenario", f"{problem} Use `max_error`.")
        # Padding would count as tokens on which the two agree.
        mask = self._attention_mask()
        if mask is not None and mask.shape == wanted.shape[1:] == picked.shape[1:]:
            wanted, picked = wanted[:, mask != 0], picked[:, mask != 0]
        self._agreements.setdefault(name, Agreement(name)).add(wanted, picked)

    def _picks_classes(self, name: str) -> bool:
        """Whether an output picks classes. The first does, and so do further heads, such as the end of an answer."""
        if self._gate.min_top1 is None or self._workload.scores or not self._first:
            return False
        if name != self._first and (name in self._box_outputs or name in self._workload.state.values()):
            return False
        is_like_the_first = self._shapes.get(name) == self._shapes[self._first]
        return is_like_the_first or bool(re.search(CLASS_SCORES_NAME, name, re.IGNORECASE))

    def _role(self, name: str) -> Role:
        gate, task, workload = self._gate, self._samples.task, self._workload
        if gate.task_metric and task and task.output in (name, name.removesuffix(".values")):
            return Role.LABELLED
        is_read = (
            gate.is_empty
            or gate.metric
            or (workload.scores and not workload.doubt_about(gate))
            or name in workload.state.values()
            or (name == self._first and self._picks_classes(name))
            or name in self._neighbors
            or (gate.min_detections is not None and name in self._box_outputs)
        )
        return Role.READ if is_read else Role.UNREAD

    def _attention_mask(self) -> Array | None:
        names = self._workload.input_names
        if "attention_mask" not in names or self.seen > len(self._samples.feeds):
            return None
        return SavedArrays(Path(self._samples.feeds[self.seen - 1]), names)["attention_mask"]

    @property
    def has_failed(self) -> bool:
        """Whether the samples so far show that it will miss the gate."""
        if self._problem or self._gate.used(self._worst_sample()) > 1:
            return True
        # Averages take longer to work out, so they are looked at whenever the samples have doubled.
        if self.seen < FIRST_LOOK or self.seen.bit_count() > 1:
            return False
        share_seen = self.seen / max(self.seen, len(self._samples.feeds))
        return bool(self._samples.feeds) and self._gate.used(self._so_far()) * share_seen > CLEAR_FAILURE

    def _worst_sample(self) -> Score:
        """A Score with only the figures that later samples cannot improve."""
        each = [own for own in self._closeness.values() if not own.is_of_matches]
        guards = [guard for own in each for guard in own.guards_of_each_sample()]
        return Score(
            samples=self.seen,
            worst_cosine=min((own.worst_cosine for own in each), default=None),
            max_error=max((own.max_error for own in self._closeness.values()), default=None),
            guard=max(guards, key=lambda guard: guard.used, default=None),
            others_differ=self._others_differ,
        )

    def _so_far(self) -> Score:
        if self._problem:
            return Score(samples=self.seen, problem=self._problem)
        figures: dict[str, Any] = {
            "worst_cosine": min((own.worst_cosine for own in self._closeness.values()), default=None),
            "distortion": max((own.distortion for own in self._closeness.values()), default=0.0),
            "guard": max(self._guards(), key=lambda guard: guard.used, default=None),
            "detections": self._detections.f1 if self._detections else None,
        }
        stages = {}
        if any(own.is_of_matches for own in self._closeness.values()):
            stages["max_error"] = "the matched rows"
        misses = {name: mean for name, own in self._agreements.items() if (mean := own.misses.worst())}
        if self._gate.min_top1 is not None and misses:
            name = max(misses, key=lambda own: misses[own].loss)
            figures["top1"] = 1 - misses[name].loss
            if misses[name].stage or name != self._first:
                stages["top1"] = misses[name].stage or f"'{name}'"
        return self._worst_sample().replace(**figures | {"stages": stages} | self._own_scores.figures())

    def _guards(self) -> Iterator[Guard]:
        gate = self._gate
        for closeness in self._closeness.values():
            yield from closeness.guards_of_each_sample()
            yield from closeness.guards_of_all_samples()
        for name, agreement in self._agreements.items():
            if gate.min_top1 is not None:
                yield from agreement.guards(gate.min_top1)
            elif self._role(name) is not Role.LABELLED and (misses := agreement.misses.worst()):
                yield Guard(what=f"the agreement of '{name}'", value=1 - misses.loss, least=LEAST_AGREEMENT)
        yield from self._rows.guards()
        if self._detections:
            yield from self._detections.guards(gate.min_detections)

    def score(self) -> Score:
        """Return the Score. Where it was stopped early, the figures that need all samples are left out."""
        found, gate = self._so_far(), self._gate
        if found.problem or self.seen < len(self._samples.feeds):
            return found
        overlaps = [overlap for own in self._neighbors.values() if (overlap := own.overlap()) is not None]
        found = found.replace(neighbors=min(overlaps, default=None))
        if task := self._samples.task:
            found = found.replace(task=compare(task, *zip(*self._predictions, strict=True)))
        if found.task and gate.task_metric:
            found = found.replace(metric_drop=found.task.drop.value)
        if gate.metric:
            sides = zip(*self._for_own_metric, strict=True)
            before, after = (own_metric(gate.metric, side, self._samples.names) for side in sides)
            found = found.replace(metric_drop=before - after)
        return found


def _missing(want: Tensors, got: Tensors) -> str | None:
    for name in want:
        if name not in got:
            return f"output '{base_name(name)}' is missing"
        if (want[name].dtype.kind == "f") != (got[name].dtype.kind == "f"):
            return f"output '{name}' holds {got[name].dtype}, and not {want[name].dtype}"
    return None


def _has_new_nans(want: Array, got: Array) -> bool:
    if want.shape == got.shape:
        return has_other_nans(want, got)
    return bool(np.isfinite(want).all() and not np.isfinite(got).all())


def _other_columns(layout: Layout, want: Tensors, got: Tensors) -> str | None:
    """A detector may return more or fewer rows, but each must hold what it did."""
    rows = got[layout.sources[0].name].size / layout.sources[0].width
    for source in layout.sources:
        before, after = want[source.name], got[source.name]
        differing = sum(a != b for a, b in zip(before.shape, after.shape, strict=False))
        if before.ndim != after.ndim or differing > 1 or after.size != rows * source.width or rows % 1:
            return f"output '{source.name}' has the shape {list(after.shape)}, and not {list(before.shape)}"
    return None
