"""Judge the pairs of outputs that `worker.shadow` leaves while the user's program runs."""

from pathlib import Path

import numpy as np

from bench.core.accuracy import Gate
from bench.core.plan import Plan
from bench.core.quality import Doubt, Quality
from bench.core.request import MAIN_SESSION
from bench.core.text import counted
from bench.core.workload import Samples, Workload
from bench.quality.check import QualityCheck
from bench.quality.model_check import ModelCheck
from bench.quality.scoring import Scorer
from bench.quality.structure import Structure
from bench.quality.tensors import Tensors
from bench.quality.tolerance import largest_difference

# In the hook's folder, as `worker.shadow` has them.
PAIRS, EQUAL, FAILED, UNREAD = "pairs", "equal", "failed", "unread"
KEYS_WITHOUT_LABELS = {"min_cosine", "max_error", "min_top1", "min_detections"}


class ProgramCalls:
    def __init__(self, check: QualityCheck, plan: Plan, folder: Path) -> None:
        self._check, self._plan, self._folder = check, plan, folder
        self._models: dict[str, _ModelCalls] = {}
        self._pairs, self._equal = 0, 0
        (folder / PAIRS).mkdir()
        (folder / EQUAL).touch()

    def compare_waiting(self) -> bool:
        """Compare and delete the waiting pairs, which lets the program go on. Return whether it has made new calls."""
        before = self._pairs + self._equal
        for file in sorted((self._folder / PAIRS).glob("*.npz")):
            name = file.name.partition(".")[0]
            # Each call of a model with random operators gets other noise. Its replay was compared with them seeded.
            if name not in self._check.reference.seeded_models:
                self._add(name, *_read_pair(file))
            file.unlink()
            self._pairs += 1
        self._equal = (self._folder / EQUAL).stat().st_size
        return self._pairs + self._equal > before

    def _add(self, name: str, expected: Tensors, actual: Tensors) -> None:
        if name not in self._models:
            models = self._check.models
            model = next((own for own in models if (own.workload.model or MAIN_SESSION) == name), models[0])
            with self._check.reference:
                self._models[name] = _ModelCalls(model, self._plan, model in self._check.gated(self._plan), expected)
        self._models[name].add(expected, actual)

    def added_to(self, replayed: Quality) -> Quality:
        self.compare_waiting()
        for name, model in self._models.items():
            if problem := model.problem:
                which = f" for {name}" if self._plan.has_names else ""
                return replayed.replace(problem=f"in the command, {problem}{which}")
        if (self._folder / FAILED).exists():
            return replayed.replace(problem="in the command, a call fails that the program's own session answers")
        calls = self._pairs + self._equal
        if (self._folder / UNREAD).exists() or not calls:
            reason = "the inputs of the command's calls could not all be read, so their outputs were not compared"
            step = "Give the model its inputs as arrays or OrtValues"
            return replayed.replace(unproven=Doubt(code="not_recorded", reason=reason, next_step=step))
        worst = "; ".join(own.worst for own in self._models.values()) or "they are equal"
        if self._check.reference.seeded_models and not self._models:
            return replayed
        return replayed.replace(on_the_command=f"In {counted(calls, 'call')} of the command: {worst}.")


class _ModelCalls:
    """A program's calls have no labels, so the gate's keys that need none apply, and its guards."""

    def __init__(self, model: ModelCheck, plan: Plan, is_gated: bool, first: Tensors) -> None:
        workload = model.workload
        self._tolerance, self._largest, self._difference = model.tolerance.of(model.part_of(plan)), 0.0, ""
        if workload.is_one_call:
            self._structure, self._gate = model.structure, model.gate or Gate()
        else:
            # The gate is for whole requests, and these are single steps.
            self._structure, self._gate = Structure([first], Workload.like(workload), model.varying), Gate()
        without_labels = Gate(**self._gate.model_dump(include=KEYS_WITHOUT_LABELS))
        self._scorer = Scorer(without_labels, self._structure, Samples((), ())) if is_gated else None

    def add(self, expected: Tensors, actual: Tensors) -> None:
        if self._scorer:
            self._scorer.add(expected, actual)
        elif not self._difference:
            want, got = self._structure.pair(expected, actual)
            self._difference = self._tolerance.difference(want, got, self._structure.parts) or ""
            if not self._difference:
                self._largest = max(self._largest, largest_difference(want, got))

    @property
    def problem(self) -> str | None:
        return self._gate.miss(self._scorer.score()) if self._scorer else self._difference

    @property
    def worst(self) -> str:
        if self._scorer:
            return str(self._scorer.score())
        return f"the largest difference is {self._largest:.2g}, within the tolerance"


def _read_pair(file: Path) -> tuple[Tensors, Tensors]:
    with np.load(file) as archive:
        expected_names, actual_names, *arrays = archive.values()
    count = len(expected_names)
    expected = dict(zip(expected_names.tolist(), arrays[:count], strict=True))
    return expected, dict(zip(actual_names.tolist(), arrays[count:], strict=True))
