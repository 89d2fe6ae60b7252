"""The quality of each model of a sweep, against the first model on the same requests."""

from collections.abc import Mapping, Sequence

from bench.core.accuracy import Gate, Score
from bench.core.config import describe
from bench.core.errors import BenchError
from bench.core.failure import WorkerFailure
from bench.core.task import TASK_METRICS
from bench.jobs.sweep_cells import Cell, Cells, Tried
from bench.jobs.sweep_choice import Standard, choose
from bench.jobs.sweep_grid import LOAD
from bench.quality import doubts
from bench.quality.check import QualityCheck
from bench.quality.check import Standard as QualityStandard
from bench.quality.other_models import Answers, common_measure, compare_with_first, of_the_first
from bench.race.criteria import Criteria
from bench.race.evidence import Evidence
from bench.requests.samples.model_files import ModelFiles
from bench.requests.samples.task import class_order
from bench.store.sweep import Sweep, SweepRow
from bench.targets.launcher import Launcher

NO_MEASURE = "its outputs are not like the first model's. Give labels, or at least 32 samples under `data`"


class ModelComparison:
    def __init__(self, cells: Sequence[Cell], measured: Cells, dims: Sequence[str]) -> None:
        """Run every sample through every model. Raises BenchError where the first one fails."""
        self._tried, self._answers = measured.tried, dict[str, Answers]()
        self._groups: dict[str, list[Cell]] = {}
        for cell in cells:
            work = {name: value for name, value in cell.point.items() if name in (*dims, *LOAD)}
            self._groups.setdefault(describe(work), []).append(cell)
        self._gate = next(iter(self._tried.values())).prepared.gate
        for first, *others in self._groups.values():
            if first.name not in self._tried:
                problem = f"The others are compared with the first, {first.name}, which does not run"
                raise BenchError("no_cells", f"{problem}: {first.error}")
            self._compare(self._tried[first.name], others, measured.executor)

    def _compare(self, first: Tried, others: Sequence[Cell], launcher: Launcher) -> None:
        job, name = first.job, first.candidate.name
        job.progress.stage("Comparing the models' answers")
        standard = QualityStandard(job.tolerance, self._gate or Gate(), compares_two=True, against="the first model's")
        try:
            check = QualityCheck(launcher, first.candidate, standard, job.progress)
            check.look_for_doubts(job.notices)
        except WorkerFailure as failure:
            problem = f"The first model, {name}, fails on a sample: {failure.cause}."
            raise BenchError("no_cells", f"{problem} Check the data, or put another model first.") from None
        models, workload = first.prepared.models, first.prepared.workload
        check.reservations += doubts.of_the_scenario(job.source, models, workload, job.notices, False)
        self._answers[name] = of_the_first(check)
        for tried in (self._tried[cell.name] for cell in others if cell.name in self._tried):
            other = tried.candidate
            try:
                order = class_order(
                    *(ModelFiles(own.job.source, job.flags.offline, job.progress) for own in (first, tried))
                )
                self._answers[other.name] = compare_with_first(check, launcher, other, self._gate, order)
            except (WorkerFailure, BenchError) as error:
                self._answers[other.name] = Answers(Score(samples=0, problem=str(error).rstrip(".")), "not compared")

    def added_to(self, sweep: Sweep, evidence: Evidence, criteria: Criteria) -> Sweep:
        """Return the sweep with each row's size and quality, and the best rows marked."""
        scores = [answers.score for answers in self._answers.values()]
        measure, figures = common_measure(scores, self._gate)
        quality = dict(zip(self._answers, figures, strict=True))
        rows = {describe(row.point): row for row in sweep.rows}
        rows |= {name: self._with_quality(rows[name], name, quality) for name in self._answers}
        is_error = any(score.task and not TASK_METRICS[score.task.name].higher_is_better for score in scores)
        standard = Standard(criteria, bool(self._gate), more_is_better=not is_error)
        for group in self._groups.values():
            rows |= choose({cell.name: rows[cell.name] for cell in group}, evidence, standard)
        chosen = {"objective": criteria.objective, "quality_measure": measure, "is_gated": standard.is_gated}
        return sweep.replace(rows=tuple(rows.values()), **chosen)

    def _with_quality(self, row: SweepRow, name: str, quality: Mapping[str, float | None]) -> SweepRow:
        answers, models = self._answers[name], self._tried[name].prepared.models
        unmet = []
        if quality[name] is None and not answers.are_the_same:
            unmet.append(f"its answers could not be compared: {answers.score.problem or answers.problem or NO_MEASURE}")
        elif answers.problem:
            unmet.append(f"it misses `accuracy`: {answers.problem}")
        elif answers.unproven:
            unmet.append(f"its quality is unproven, since {answers.unproven.reason}. {answers.unproven.next_step}")
        is_first = any(group[0].name == name for group in self._groups.values())
        return row.replace(
            file_mb=sum(model.size_mb for model in models.values()),
            quality=quality[name],
            quality_detail=None if is_first else str(answers.score),
            unmet=tuple(unmet),
        )
