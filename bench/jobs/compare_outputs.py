"""Does the new side of a comparison give the old side's answers?"""

from dataclasses import dataclass, replace
from pathlib import PurePath

from bench.core.candidate import Candidate
from bench.core.failure import WorkerFailure
from bench.core.progress import Notices, Progress
from bench.core.quality import Quality
from bench.core.workload import Workload
from bench.quality.check import QualityCheck, Standard, nothing_compared
from bench.store.comparison import OutputChange
from bench.targets.launcher import Launcher

OTHER_INPUTS = "the two sides take different inputs, so their outputs cannot be compared"


@dataclass(frozen=True)
class Answers:
    """How two sides' outputs are to be compared."""

    standard: Standard
    samples: Workload | None = None
    """These are given to both sides. By default they are the old side's."""
    own_samples: Workload | None = None
    """These go to the new side instead, where it prepares the same samples in its own way."""


def answers_for(old: Standard, new: Standard, old_samples: Workload, new_samples: Workload) -> Answers:
    """Choose the new side's gate, or else the old side's, and the samples with the labels that it needs."""
    standard = replace(old, gate=new.gate or old.gate)
    if _prepare_alike_samples_differently(old_samples, new_samples):
        return Answers(standard, old_samples, new_samples)
    is_enough = old.gate and (old_samples.task or not new_samples.task)
    return Answers(standard, new_samples if new.gate and not is_enough else old_samples)


def _prepare_alike_samples_differently(old: Workload, new: Workload) -> bool:
    names = [[PurePath(name).name for name in own.sample_names] for own in (old, new)]
    if not (old.has_data and names[0] == names[1]) or old.scores:
        return False
    return old.data_sha256 != new.data_sha256 and old.preparation[1:] != new.preparation[1:]


def compare_outputs(
    launcher: Launcher, old: Candidate, new: Candidate, answers: Answers, progress: Progress
) -> tuple[OutputChange, Quality]:
    """Return whether the outputs are beyond the tolerance, and their quality, which a gate judges if there is one."""
    standard = replace(answers.standard, compares_two=True, against="the old side's")
    samples, own_feeds = answers.samples or old.workload, None
    if own := answers.own_samples:
        new, own_feeds = replace(new, workload=own), samples.paired_feeds(own)
    elif not _takes(old, samples, standard) or not _takes(new, samples, standard):
        return _not_compared(standard, OTHER_INPUTS)
    is_piloted = samples.checked_feeds == old.workload.checked_feeds
    reference = replace(old, workload=old.workload.on_samples_of(samples))
    try:
        check = QualityCheck(launcher, reference, standard, progress, is_piloted)
        check.look_for_doubts(Notices(Progress()))
    except WorkerFailure as failure:
        return _not_compared(standard, f"{old.name} fails on a sample: {failure.cause}")
    exact = check.check(new, new.pilot.outputs, own_feeds, by_tolerance=True)
    change = OutputChange(changed=bool(exact.problem) if exact.outputs else None, detail=str(exact))
    if not standard.gate:
        return change, exact
    gated = check.check(new, new.pilot.outputs, own_feeds)
    # Outputs within the tolerance need no proof by the gate, but a gate can be the stricter of the two.
    is_clear_miss = gated.problem and not gated.unproven
    return change, gated if is_clear_miss or exact.problem or not exact.outputs else exact


def _takes(side: Candidate, samples: Workload, standard: Standard) -> bool:
    """A gate must be judged if it can be, so there a side is also given sizes that are not its own."""
    own = side.workload
    if own.feeds == samples.feeds:
        return True
    return bool(standard.gate) and own.kind == samples.kind and own.input_names == samples.input_names


def _not_compared(standard: Standard, reason: str) -> tuple[OutputChange, Quality]:
    """A gate that cannot be judged has not passed."""
    quality = nothing_compared(standard).replace(problem=reason if standard.gate else None)
    return OutputChange(detail=f"{reason[0].upper()}{reason[1:]}."), quality
