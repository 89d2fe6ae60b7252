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


class ProgramCalls:
    def __init__(self, check: QualityCheck, plan: Plan, folder: Path) -> None:
        self._check, self._plan, self._folder = check, plan, folder
        self._models: dict[str, _ModelCalls] = {}
        self._pairs, self._equal = 0, 0
        (folder / PAIRS).mkdir()
        (folder / EQUAL).touch()

    def compare_waiting(self) -> bool:
        """Each is deleted, which lets the program go on. Returns whether it has made a call since the last time."""
        before = self._pairs + self._equal
        for file in sorted((self._folder / PAIRS).glob("*.npz")):
            name = file.name.partition(".")[0]
            # Each call of a model with random operators gets other noise. Its replay was compared with them seeded.
            if name not in self._check.seeded_models:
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
        calls, named = counted(self._pairs + self._equal, "call"), self._plan.has_names
        problems = [
            own.problem + (f" for {name}" if named else "") for name, own in self._models.items() if own.problem
        ]
        if (self._folder / FAILED).exists():
            problems.append("a call fails that the program's own session answers")
        if problems:
            return replayed.replace(problem=f"in the command, {problems[0]}")
        if (self._folder / UNREAD).exists() or not self._pairs + self._equal:
            reason = "the inputs of the command's calls could not all be read, so their outputs were not compared"
            step = "Give the model its inputs as arrays or OrtValues"
            return replayed.replace(unproven=Doubt(code="not_recorded", reason=reason, next_step=step))
        worst = "; ".join(own.worst for own in self._models.values()) or "they are equal"
        if self._check.seeded_models and not self._models:
            return replayed
        return replayed.replace(on_the_command=f"In {calls} of the command: {worst}.")


class _ModelCalls:
    """A program's calls have no labels, so the gate's keys that need none apply, and its guards."""

    def __init__(self, model: ModelCheck, plan: Plan, is_gated: bool, first: Tensors) -> None:
        workload, gate = model.workload, model.gate or Gate()
        self._tolerance, self._largest, self._difference = model.tolerance.of(model.part_of(plan)), 0.0, ""
        if not workload.is_one_call:
            # The gate is for whole requests, and these are single steps.
            self._structure = Structure([first], Workload.like(workload), model.varying)
            gate = Gate()
        else:
            self._structure = model.structure
        without_labels = Gate(**gate.model_dump(include={"min_cosine", "max_error", "min_top1", "min_detections"}))
        self._gate = gate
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
