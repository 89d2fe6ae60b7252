"""`bench bisect`: the first ORT release that is worse, or that changes the outputs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from packaging.version import Version

from bench.core import clock
from bench.core.candidate import Candidate
from bench.core.errors import BenchError, suggest
from bench.core.failure import WorkerFailure
from bench.core.metric import Metric
from bench.core.progress import Progress
from bench.core.result import Difference
from bench.jobs.compare_outputs import Answers, compare_outputs
from bench.jobs.compare_race import ComparisonSpec, race_sides
from bench.jobs.compare_sides import Sides, open_sides
from bench.quality.check import Standard
from bench.race.criteria import Criteria
from bench.race.questions import HasItMostOfTheSlowdown
from bench.report.markdown import bug_report
from bench.scenario.flags import Flags
from bench.search.job_spec import read_job
from bench.store.comparison import OUTPUTS, Bisection, Comparison, Step
from bench.targets.environments import requirements_for
from bench.targets.releases import DISTRIBUTION, parse_release, published

# A step ends as soon as it is settled, which a large regression is after a few seconds.
STEP_BUDGET_S = 30.0


def bisect(
    scenario: str | Path,
    *,
    good: str,
    bad: str,
    metric: str | None = None,
    progress: Progress | None = None,
    **flags: Any,
) -> Bisection:
    """Find the first bad release between `good` and `bad`, which are versions or DIST==VERSION.

    `metric` is the name of any metric, or `outputs`. By default it is the scenario's objective.
    `flags` are those of `compare`, and `budget` is for one step.
    """
    distribution, first, last = _parse_range(good, bad)
    job = read_job(scenario, Flags(**flags), progress)
    followed = job.criteria.objective if metric is None else _parse_metric(metric)
    if followed == OUTPUTS:
        # Outputs need no timing. The shortest race still shows which operators the two releases run.
        criteria, budget_s = Criteria(Metric.LATENCY_P50, job.criteria.threshold), 0.0
    else:
        criteria = Criteria(Metric(followed), job.criteria.threshold)
        budget_s = job.source.scenario.budget if job.flags.budget else STEP_BUDGET_S
    answers, steps, span = Answers(Standard(job.tolerance, None)), list[Step](), list[str]()
    spec = ComparisonSpec(job.source.name, criteria, budget_s, answers=answers)

    with open_sides(job.target, job.source.name, job.progress, job.began) as sides:
        prepared = job.prepare_model(sides.scratch / "inputs")
        release = cache(lambda version: sides.from_release(f"{distribution}=={version}", job, prepared))

        def required(version: str) -> Candidate:
            if isinstance(found := release(version), BenchError):
                raise found
            return found

        def try_release(version: str) -> Step:
            if isinstance(found := release(version), BenchError):
                step = Step(version=version, outcome="skipped", note=found.message)
            elif followed == OUTPUTS or whole.ratio is None:
                step = _outputs_step(sides, oldest, found, answers)
            else:
                step = _raced_step(sides, oldest, found, whole.ratio.value, criteria.for_race(len(steps) + 1), budget_s)
            steps.append(step.replace(version=version))
            job.progress.stage(f"{version} is {step.outcome}")
            return step

        newest, oldest = required(str(last)), required(str(first))
        whole = comparison = race_sides(sides, oldest, newest, replace(spec, criteria=criteria.for_race(1)))
        if _is_worse(whole, followed):
            job.progress.stage("Listing the releases")
            with clock.stopped():
                versions = sorted({first, last, *published(distribution, first, last, job.flags.offline)})
            steps.append(Step(version=str(last), outcome="bad", ratio=None if followed == OUTPUTS else whole.ratio))
            span = narrow([*map(str, versions)], try_release)
            if (span[0], span[-1]) != (str(first), str(last)):
                comparison = race_sides(sides, required(span[0]), required(span[-1]), spec)
            if not _is_worse(comparison, followed):
                message = f"{span[-1]} is not clearly worse than {span[0]}: the change is spread over several releases."
                job.notices.add("gradual", message)
    found = Bisection(
        distribution=distribution,
        metric=followed,
        last_good=span[0] if span else None,
        first_bad=span[-1] if span else None,
        skipped=tuple(span[1:-1]),
        steps=tuple(sorted(steps, key=lambda step: Version(step.version))),
        comparison=comparison,
        warnings=(*job.notices.all, *comparison.warnings),
    )
    report = bug_report(found, str(first), job.machine, prepared.facts(job.source), prepared.workload)
    return found.replace(report=report)


def _parse_range(good: str, bad: str) -> tuple[str, Version, Version]:
    distribution, first = parse_release(good, parse_release(bad, DISTRIBUTION)[0])
    other, last = parse_release(bad, distribution)
    if other != distribution or first >= last:
        raise BenchError("usage", "--good must be an earlier release than --bad, of the same wheel.")
    requirements_for(f"{distribution}=={first}")
    return distribution, first, last


def _parse_metric(typed: str) -> str:
    """Accept a metric's name, or its key in `metrics`."""
    names = {word: metric.value for metric in Metric for word in (metric.value, metric.key)} | {OUTPUTS: OUTPUTS}
    if typed.strip().lower() not in names:
        raise BenchError("usage", f"--metric: '{typed}' is unknown. {suggest(typed, dict.fromkeys(names.values()))}")
    return names[typed.strip().lower()]


def _is_worse(comparison: Comparison, metric: str) -> bool:
    return bool(comparison.outputs.changed) if metric == OUTPUTS else comparison.verdict is Difference.SLOWER


def narrow(releases: Sequence[str], try_release: Callable[[str], Step]) -> list[str]:
    """Bisect releases that run from good to bad. Return the last good, any that were skipped, and the first bad."""
    low, high, skipped = 0, len(releases) - 1, set()
    while left := [index for index in range(low + 1, high) if index not in skipped]:
        middle = min(left, key=lambda index: abs(2 * index - low - high))
        outcome = try_release(releases[middle]).outcome
        if outcome == "skipped":
            skipped.add(middle)
        elif outcome == "good":
            low = middle
        else:
            high = middle
    return list(releases[low : high + 1])


def _raced_step(
    sides: Sides, good: Candidate, release: Candidate, slowdown: float, criteria: Criteria, seconds: float
) -> Step:
    """A release is bad where it has most of the slowdown, so that a small change on the way does not mislead."""
    question = HasItMostOfTheSlowdown(criteria, slowdown)
    skipped = Step(version=release.name, outcome="skipped")
    try:
        evidence = sides.race([good, release], criteria, seconds, question)
    except WorkerFailure as failure:
        return skipped.replace(note=f"{failure.owner} failed while it was timed: {failure.cause}.")
    gain = evidence.shared_by(criteria.comparisons).gain(release.name, good.name, criteria.objective)
    if gain is None:
        return skipped.replace(note="It gave no measurement, or could not keep up with the rate.")
    is_bad, ratio = question.answer(evidence), gain.measured.inverse()
    if is_bad is None:
        return skipped.replace(ratio=ratio, note="It was neither clearly good nor clearly bad.")
    return Step(version=release.name, outcome="bad" if is_bad else "good", ratio=ratio)


def _outputs_step(sides: Sides, good: Candidate, release: Candidate, answers: Answers) -> Step:
    change, _ = compare_outputs(sides.launcher_of([good, release]), good, release, answers, sides.progress)
    if change.changed is False:
        return Step(version=release.name, outcome="good")
    return Step(version=release.name, outcome="bad" if change.changed else "skipped", note=change.detail)
