"""The task metric of the original and of the recommendation, and whether the samples were enough to tell."""

import math

from bench.core.accuracy import Gate
from bench.core.errors import BenchError
from bench.core.progress import Notices
from bench.core.result import Result
from bench.core.task import TASK_METRICS, TaskMetric
from bench.execution.accuracy import of_model
from bench.execution.candidate import Candidate
from bench.execution.process import WorkerFailure
from bench.execution.task_metrics import compare, predictions
from bench.tuning.outputs import labelled, scoring
from bench.tuning.tuner import Setup

# Where two models agree on every sample, the interval of their difference is about this many samples wide each way.
WIDTH_IN_SAMPLES = 3


def with_task_metrics(setup: Setup, result: Result) -> Result:
    """On all samples, so that anyone can check it. A gate's own figure is that of the held-out ones."""
    shown, gate, found = result.best or result.baseline, setup.prepared.gate or Gate(), []
    whole = Candidate(shown.name, shown.plan, setup.prepared.workload)
    for workload in labelled(whole.workload):
        part = whole.parts[workload.model] if workload.model else whole
        try:
            found.append(_measured(setup, part))
        except WorkerFailure as failure:
            setup.job.notices.add("no_task_metric", f"The task metric could not be measured: {failure.cause}.")
        except BenchError:  # Setting up has said that these labels do not fit.
            continue
        else:
            judged = shown.accuracy.task if shown.accuracy and shown.accuracy.model == workload.model else None
            _warn_of_few(judged or found[-1], gate.of(workload.model), setup.job.notices)
    return result.replace(task_metrics=tuple(found))


def _measured(setup: Setup, part: Candidate) -> TaskMetric:
    tuner, workload = setup.tuner, part.workload
    assert workload.task
    original = predictions(workload.task, of_model(tuner.executor.check.expected, workload))
    with scoring(workload.scored_feeds, tuner.pilot, tuner.progress):
        outputs = tuner.executor.outputs(part, workload.scored_feeds)
    own = predictions(workload.task, of_model(outputs, workload))
    return compare(workload.task, original, own).replace(model=workload.model)


def _warn_of_few(found: TaskMetric, gate: Gate, notices: Notices) -> None:
    drop, asked = found.drop, gate.max_drop
    if not gate.task_metric or drop.high <= asked:
        return
    problem = (
        f"Too few samples ({found.samples:,}) to show that {TASK_METRICS[found.name].label} is worse by no more than "
        f"{found.show(asked)}: it could be worse by {found.show(drop.high)}."
    )
    step = "The drop is so near `max_drop` that no number of samples may settle it."
    if max(0.0, drop.value) < asked:
        # An interval narrows with the square root of the samples, and never beyond that of full agreement.
        needed = found.samples * ((drop.high - drop.value) / (asked - max(0.0, drop.value))) ** 2
        needed = needed if drop.value or found.name == "mae" else min(needed, 2 * WIDTH_IN_SAMPLES / asked)
        step = f"About {float(f'{math.ceil(needed):.2g}'):,.0f} held-out samples are needed; see `max_samples`."
    notices.add("too_few_samples", f"{problem} {step}")
