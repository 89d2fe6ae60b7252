"""What outputs are checked against: the graph with no optimization, since ORT's optimizers have bugs."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress

from bench.core.accuracy import Gate, Score
from bench.core.errors import BenchError
from bench.core.options import GRAPH_LEVELS
from bench.core.progress import Notices, Progress, filling_cache
from bench.core.text import counted
from bench.core.workload import Workload
from bench.execution.accuracy import of_model, score, score_lossy
from bench.execution.candidate import Candidate, Pilot
from bench.execution.outputs import OutputCheck, Outputs
from bench.execution.pilot import first_use
from bench.execution.process import WorkerFailure
from bench.execution.task_metrics import near_chance, predictions
from bench.prepare.job import JobSpec
from bench.prepare.planners import Planners
from bench.prepare.preparer import Preparer
from bench.race.executor import Executor

ENOUGH_HELD_OUT = 16
LONG_SCORING_S = 2.0
# A model that rounds its activations to 8 bits turns any reordered sum into whole steps, and is no less right for it.
QUANTIZERS, REQUANTIZED = {"QuantizeLinear", "DynamicQuantizeLinear"}, Gate(min_cosine=0.98)


def learn_reference(executor: Executor, planners: Planners, pilot: Pilot, notices: Notices) -> None:
    def learn(level: str) -> None:
        original = planners.original(level)
        workload = original.workload
        feeds = dict.fromkeys([*workload.checked_feeds, *workload.accuracy_feeds, *workload.held_out_feeds])
        with first_use(executor, original.alone(), "") as (replicas, _):
            executor.check.expected |= {feed: replicas.outputs(feed) for feed in feeds}

    executor.check.varying |= pilot.outputs.varying
    try:
        learn("disabled")
    except BenchError as error:
        message = "The graph does not run with no optimization, so outputs are checked against ORT's default level"
        notices.add("no_reference", f"{message}. {error.message.strip()}")
        learn("all")


def accept_baseline(
    executor: Executor, planners: Planners, preparer: Preparer, pilot: Pilot, searches: bool, notices: Notices
) -> None:
    """Warn where its outputs are not the reference's. In a search they pass too, as they are what is deployed today."""
    check, baseline = executor.check, planners.baseline()
    if not (feeds := baseline.checked_feeds(check.gated)):
        return
    known = {planners.original("all").plan.arithmetic: pilot.outputs.expected}
    known[planners.original("disabled").plan.arithmetic] = {f: check.expected[f] for f in pilot.outputs.expected}
    with suppress(WorkerFailure):  # Its trial gives the cause.
        preparer.build(baseline)
        own = known.get(baseline.plan.arithmetic) or executor.outputs(baseline, pilot.outputs.expected)
        if problem := check.mismatch({feed: own[feed] for feed in feeds}):
            level = _lowest_level_that_differs(executor, planners, pilot)
            if searches or (level and not pilot.outputs.mismatch(own) and _only_requantized(planners, check, own)):
                check.baseline = own
            cause = "No optimization level causes that on the CPU, so the cause is the provider or another option"
            if level:
                cause = (
                    f"The lowest optimization level that changes them is `{level}`. `bench layers` shows at which node"
                )
            notices.add(
                "optimizer_changes_outputs",
                f"The baseline's outputs differ from those of the unoptimized graph: {problem}. {cause}.",
            )


def _lowest_level_that_differs(executor: Executor, planners: Planners, pilot: Pilot) -> str | None:
    if not executor.check.mismatch(pilot.outputs.expected):
        return None
    *between, highest = list(GRAPH_LEVELS)[1:]
    outputs = ((level, executor.outputs(planners.original(level), pilot.outputs.expected)) for level in between)
    return next((level for level, own in outputs if executor.check.mismatch(own)), highest)


def _only_requantized(planners: Planners, check: OutputCheck, own: dict[str, Outputs]) -> bool:
    found = score(REQUANTIZED, [check.expected[feed] for feed in own], list(own.values()), list(own), check.varying)
    return bool(QUANTIZERS & planners.operators) and not REQUANTIZED.miss(found)


def warn_of_inputs(check: OutputCheck, job: JobSpec, workload: Workload) -> None:
    scenario, notices = job.source.scenario, job.notices
    scored = {name: own for name, own in workload.parts.items() if job.source.parts[name].scenario.is_scored}
    held_out = {name: len(own.held_out_feeds) for name, own in scored.items() if own.held_out_feeds}
    if check.varying:
        names = ", ".join(sorted({name.partition("[")[0] for name in check.varying}))
        notices.add("outputs_vary", f"These outputs differ between identical calls, so were not checked: {names}.")
    if blank := check.uninformative():
        notices.add(
            "unrealistic_inputs",
            f"These outputs are NaN or all near zero, so checking them proves little: {', '.join(blank)}. "
            "The inputs may be unrealistic: give real ones under `data`.",
        )
    if not all(job.source.parts[name].scenario.data for name in held_out):
        notices.add(
            "accuracy_unproven",
            "Accuracy is UNPROVEN: it was measured on generated inputs, which do not predict real ones. "
            "Give real samples under `data` before you deploy a lossy variant.",
        )
    elif (fewest := min(held_out.values(), default=ENOUGH_HELD_OUT)) < ENOUGH_HELD_OUT:
        notices.add(
            "few_samples", f"Accuracy is checked on only {counted(fewest, 'held-out sample')}. Give 64 or more in all."
        )
    for own in labelled(workload):
        _warn_near_chance(own, check, notices)
    if scenario.batch and not workload.load.rate:
        notices.add("no_effect", "`batch` applies only under `load.rate` or in `bench capacity`, and is ignored.")


def labelled(workload: Workload) -> list[Workload]:
    """Its parts whose samples have labels. The models of a generation share theirs."""
    return [own for own in workload.models.values() or [workload] if own.task]


def _warn_near_chance(workload: Workload, check: OutputCheck, notices: Notices) -> None:
    assert workload.task
    try:
        found = near_chance(workload.task, predictions(workload.task, of_model(check.expected, workload)))
    except BenchError as error:
        if workload.task.is_asked_for:
            raise
        notices.add("labels_not_used", f"There is no task metric. {error.message}")
        return
    if found:
        step = "The preprocessing or the labels' order is probably wrong: look at the samples in the report."
        notices.add("near_chance", f"{workload.model or 'The original model'} scores near chance, with {found}. {step}")


def scoring(feeds: Sequence[str], pilot: Pilot, progress: Progress) -> AbstractContextManager[None]:
    """Many samples come on top of the budget, or they would leave the search no time."""
    is_long = len(feeds) * pilot.call_s > LONG_SCORING_S
    return filling_cache(progress, "Running the samples") if is_long else nullcontext()


class AccuracyCheck:
    def __init__(self, executor: Executor, gate: Gate, pilot: Pilot, progress: Progress) -> None:
        self._executor, self.gate, self._pilot, self._progress = executor, gate, pilot, progress
        self._scores: dict[tuple[str, bool], Score] = {}

    def score(self, candidate: Candidate, held_out: bool) -> Score:
        if (key := (candidate.plan.arithmetic, held_out)) not in self._scores:
            executor = self._executor
            with scoring(candidate.workload.scored(held_out).feeds, self._pilot, self._progress):
                self._scores[key] = score_lossy(self.gate, candidate, held_out, executor.check, executor.outputs)
        return self._scores[key]
