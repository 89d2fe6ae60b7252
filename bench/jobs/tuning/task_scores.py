"""The task metric of the original and of the recommendation."""

from bench.core.candidate import Candidate
from bench.core.errors import BenchError
from bench.core.failure import WorkerFailure
from bench.core.result import Result
from bench.jobs.tuning.tuner import Setup
from bench.quality.task_metrics import compare, predictions


def with_task_metrics(setup: Setup, result: Result) -> Result:
    """Add the task metric on all samples, so that anyone can check it. A gate's figure is of the held-out ones."""
    shown, found = result.best or result.baseline, []
    candidate = Candidate(shown.name, shown.plan, setup.prepared.workload)
    judged = shown.quality.score if shown.quality else None
    for workload in (model.workload for model in setup.check.models):
        if not (task := workload.task):
            continue
        if judged and judged.task and judged.model == workload.model:
            found.append(judged.task.replace(model=workload.model))
            continue
        try:
            original = predictions(task, setup.check.original_outputs(workload.scored_feeds))
            own = predictions(task, setup.check.outputs_of(candidate, workload.scored_feeds))
            found.append(compare(task, original, own).replace(model=workload.model))
        except WorkerFailure as failure:
            setup.job.notices.add("no_task_metric", f"The task metric could not be measured: {failure.cause}.")
        except BenchError:  # Setting up has said that these labels do not fit.
            continue
    return result.replace(task_metrics=tuple(found))
