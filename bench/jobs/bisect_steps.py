"""Find the first bad release, given a way to judge each."""

from collections.abc import Callable, Sequence
from functools import partial

from bench.core.candidate import Candidate
from bench.core.failure import WorkerFailure
from bench.jobs.compare_outputs import Answers, compare_outputs
from bench.jobs.compare_sides import Sides
from bench.race.criteria import Criteria
from bench.race.questions import HasItMostOfTheSlowdown
from bench.store.comparison import Outcome, Step


def narrow(releases: Sequence[str], try_release: Callable[[str], Step]) -> list[str]:
    """`releases` run from good to bad. Returns the last good, any that were skipped, and the first bad."""
    low, high, skipped = 0, len(releases) - 1, set()
    while left := [index for index in range(low + 1, high) if index not in skipped]:
        middle = min(left, key=lambda index: abs(2 * index - low - high))
        outcome = try_release(releases[middle]).outcome
        if outcome == "skipped":
            skipped.add(middle)
        else:
            low, high = (middle, high) if outcome == "good" else (low, middle)
    return list(releases[low : high + 1])


def raced_step(
    sides: Sides, good: Candidate, release: Candidate, slowdown: float, criteria: Criteria, seconds: float
) -> Step:
    """A release is bad where it has most of the slowdown, so that a small change on the way does not mislead."""
    question = HasItMostOfTheSlowdown(criteria, slowdown)
    step = partial(Step, version=release.plan.launch.runtime.version)
    try:
        evidence = sides.race([good, release], criteria, seconds, question)
    except WorkerFailure as failure:
        return step(outcome="skipped", note=f"{failure.owner} failed while it was timed: {failure.cause}.")
    gain = evidence.shared_by(criteria.comparisons).gain(release.name, good.name, criteria.objective)
    if gain is None:
        return step(outcome="skipped", note="It gave no measurement, or could not keep up with the rate.")
    is_bad, ratio = question.answer(evidence), gain.measured.inverse()
    if is_bad is None:
        return step(outcome="skipped", ratio=ratio, note="It was neither clearly good nor clearly bad.")
    return step(outcome="bad" if is_bad else "good", ratio=ratio)


def outputs_step(sides: Sides, good: Candidate, release: Candidate, answers: Answers) -> Step:
    change, _ = compare_outputs(sides.launcher_of([good, release]), good, release, answers, sides.progress)
    version = release.plan.launch.runtime.version
    outcome: Outcome = "skipped" if change.changed is None else "bad" if change.changed else "good"
    return Step(version=version, outcome=outcome, note=None if outcome == "good" else change.detail)
