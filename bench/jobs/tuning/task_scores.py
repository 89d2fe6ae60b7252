"""The task metric of the original and of the recommendation."""

from bench.core.candidate import Candidate
from bench.core.errors import BenchError
from bench.core.failure import WorkerFailure
from bench.core.result import Result
from bench.core.task import TaskMetric
from bench.core.workload import Workload
from bench.jobs.tuning.tuner import Setup
from bench.quality.check import QualityCheck
from bench.quality.task_metrics import compare, predictions


def with_task_metrics(setup: Setup, result: Result) -> Result:
    """On all samples, so that anyone can check it. A gate's own figure is that of the held-out ones."""
    shown, found = result.best or result.baseline, []
    candidate = Candidate(shown.name, shown.plan, setup.prepared.workload)
    judged = shown.quality.score if shown.quality else None
    for workload in (model.workload for model in setup.check.models if model.workload.task):
        if judged and judged.task and judged.model == workload.model:
            found.append(judged.task.replace(model=workload.model))
            continue
        try:
            found.append(_measured(setup.check, candidate, workload))
        except WorkerFailure as failure:
            setup.job.notices.add("no_task_metric", f"The task metric could not be measured: {failure.cause}.")
        except BenchError:  # Setting up has said that these labels do not fit.
            continue
    return result.replace(task_metrics=tuple(found))


def _measured(check: QualityCheck, candidate: Candidate, workload: Workload) -> TaskMetric:
    assert workload.task
    original = predictions(workload.task, check.original_outputs(workload.scored_feeds))
    own = predictions(workload.task, check.outputs_of(candidate, workload.scored_feeds))
    return compare(workload.task, original, own).replace(model=workload.model)
