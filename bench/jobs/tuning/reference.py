"""What outputs are checked against: the graph with no optimization, since ORT's optimizers have bugs."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from bench.core.accuracy import Gate
from bench.core.candidate import Candidate, Pilot
from bench.core.failure import WorkerFailure
from bench.core.options import GRAPH_LEVELS
from bench.core.progress import Notices
from bench.model.prepared import PreparedModel
from bench.quality import doubts
from bench.quality.check import QualityCheck, Standard
from bench.search.job_spec import JobSpec
from bench.search.planners import Planners
from bench.search.preparer import Preparer
from bench.targets.launcher import Launcher
from bench.targets.pilot import cannot_call

# A model that rounds its activations to 8 bits turns any reordered sum into whole steps, and is no less right for it.
QUANTIZERS, REQUANTIZED = {"QuantizeLinear", "DynamicQuantizeLinear"}, Gate(min_cosine=0.98)


def open_check(
    launcher: Launcher, planners: Planners, job: JobSpec, prepared: PreparedModel, pilot: Pilot
) -> QualityCheck:
    """Open the quality check, and warn where it proves too little. The original at ORT's default level is trusted."""
    standard = Standard(job.tolerance, prepared.gate)

    def against(level: str) -> QualityCheck:
        check = QualityCheck(launcher, replace(planners.original(level), pilot=pilot), standard, job.progress)
        check.look_for_doubts(job.notices)
        return check

    try:
        check = against("disabled")
    except WorkerFailure as first:
        try:
            check = against("all")
        except WorkerFailure as second:
            raise cannot_call(second, prepared.input_hint) from None
        message = "The graph does not run with no optimization, so outputs are checked against ORT's default level"
        job.notices.add("no_reference", f"{message}: {first.cause.rstrip('.')}.")
    check.trusted = planners.original("all").plan
    for reservation in check.reservations:
        job.notices.add(reservation.doubt.code, reservation.doubt.message)
    models, workload = prepared.models, prepared.workload
    check.reservations += doubts.of_the_scenario(job.source, models, workload, job.notices, bool(job.flags.command))
    return check


def accept_baseline(
    check: QualityCheck, planners: Planners, preparer: Preparer, pilot: Pilot, searches: bool, notices: Notices
) -> None:
    """Warn where its outputs are not the reference's. In a search they pass too, as they are what is deployed today."""
    baseline, default = planners.baseline(), planners.original("all")
    known = pilot.outputs if baseline.plan.arithmetic == default.plan.arithmetic else None
    if searches:
        check.trusted, check.stops_early = baseline.plan, True
    with suppress(WorkerFailure):  # Its trial gives the cause.
        preparer.build(baseline)
        level = None
        if problem := check.spot_alone(baseline, known):
            level = _lowest_level_that_differs(check, map(planners.original, GRAPH_LEVELS), pilot)
            cause = "No optimization level causes that on the CPU, so the cause is the provider or another option"
            if baseline.plan.call.batcher and not level:
                cause = "This model's answers depend on the other requests in a batch. Leave out `max_batch`"
            if level:
                cause = f"The lowest optimization level that changes them is `{level}`"
                cause += ". `bench layers` shows at which node"
            message = f"The baseline's outputs differ from those of the unoptimized graph: {problem}. {cause}."
            notices.add("optimizer_changes_outputs", message)
        if searches:
            check.accept(baseline, known)
        elif level and QUANTIZERS & planners.operators and not REQUANTIZED.miss(check.glance(default, pilot.outputs)):
            check.accept(default, pilot.outputs)


def _lowest_level_that_differs(check: QualityCheck, originals: Iterable[Candidate], pilot: Pilot) -> str | None:
    """Return the lowest level that changes the outputs. `originals` are at each level, from none to the default."""
    _, *between, default = originals
    if not check.spot_alone(default, pilot.outputs):
        return None
    return str(next(filter(check.spot_alone, between), default).config["graph_optimization"])
