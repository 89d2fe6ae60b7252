"""`bench measure`: the figures of one Config."""

from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from bench.core.errors import BenchError, Exit
from bench.core.progress import Progress
from bench.core.result import Measured, Notice, Result, Trial, TrialState
from bench.jobs.brief import read_brief, unavailable
from bench.jobs.flags import Flags
from bench.jobs.recording import record_job
from bench.jobs.subject import open_subject
from bench.jobs.workshop import Workshop, open_workshop
from bench.measure.nodes import idle_provider
from bench.search.confirm import Confirmation
from bench.search.screen import Screening
from bench.search.sizing import USUAL_HEATS

# One Config has no rival to be told from, so beyond this it takes only the share of a budget that confirmation would.
ENOUGH_S = 20.0


class Measurement(NamedTuple):
    measured: Measured
    warnings: Sequence[Notice]
    run_dir: Path | None


def measure(scenario: str | Path, flags: Flags, out: Path | None, progress: Progress | None = None) -> Measurement:
    """The scenario's baseline, with `flags.settings` laid over it. With `out`, a run folder is kept."""
    brief = read_brief(scenario, flags, progress)
    provider = brief.wishes.baseline_provider
    if reason := provider.ruled_out(brief.machine):
        raise unavailable({provider.name: reason})
    if out:
        run = record_job("measure", brief, out, lambda workshop, writer: _baseline(workshop, writer.add_trial))
        assert run.baseline
        return Measurement(run.baseline, run.record.warnings, run.run_dir)
    with TemporaryDirectory(prefix="bench-") as inputs:
        subject = open_subject(brief.source, Path(inputs), flags.offline, brief.notices, brief.progress)
        with open_workshop(brief, subject, lambda race, heat: None) as workshop:
            result = _baseline(workshop, lambda trial: None)
    return Measurement(result.baseline, [*brief.notices.all, *result.cautions], None)


def _baseline(workshop: Workshop, on_trial: Callable[[Trial], None]) -> Result:
    rig, baseline = workshop.rig, workshop.baseline()
    workshop.require_time_for_tails(entrants=1)
    screening = Screening(rig, on_trial)
    trial = screening.screen(baseline)
    if trial.placement and (idle := idle_provider(trial.placement, baseline.plan.provider)):
        raise BenchError("provider_failed", f"{idle}, so no time would be its own.", Exit.COULD_NOT_RUN)
    if trial.state is TrialState.REJECTED and str(trial.cause).startswith(("output", "accuracy")):
        message = (
            f"This configuration is wrong: {trial.cause}. If that is acceptable, loosen `tolerance` or `accuracy`."
        )
        raise BenchError("outputs_differ", message, Exit.CHECK_FAILED)
    seconds = min(rig.budget.left_s, max(ENOUGH_S, rig.budget.seconds / 3))
    return Confirmation(rig, screening, []).run(seconds, USUAL_HEATS)
