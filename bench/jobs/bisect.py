"""`bench bisect`: the first ORT release that is worse, or that changes the outputs."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from packaging.version import Version

from bench.core import clock
from bench.core.candidate import Candidate
from bench.core.errors import BenchError, suggest
from bench.core.metric import Metric
from bench.core.progress import Progress
from bench.core.result import Difference
from bench.jobs.bisect_steps import narrow, outputs_step, raced_step
from bench.jobs.compare_outputs import Answers
from bench.jobs.compare_race import ComparisonSpec, race_sides
from bench.jobs.compare_sides import open_sides, standard_of
from bench.race.criteria import Criteria
from bench.report.markdown import bug_report
from bench.scenario.flags import Flags
from bench.search.job_spec import read_job
from bench.store.comparison import OUTPUTS, Bisection, Step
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
    """`good` and `bad` are versions, or DIST==VERSION. `flags` are `compare`'s, and `budget` is for one step.

    `metric` is the name of any metric, or `outputs`. By default it is the scenario's objective.
    """
    distribution, first, last = _ends(good, bad)
    job = read_job(scenario, Flags(**flags), progress)
    followed = _metric(metric) or job.criteria.objective
    criteria = Criteria(Metric.LATENCY_P50 if followed == OUTPUTS else Metric(followed), job.criteria.threshold)
    # Outputs need no timing. The shortest race still shows which operators the two releases run.
    budget_s = 0.0 if followed == OUTPUTS else job.source.scenario.budget if job.flags.budget else STEP_BUDGET_S
    answers, steps, span = Answers(standard_of(job, None)), list[Step](), list[str]()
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
                step = outputs_step(sides, oldest, found, answers)
            else:
                step = raced_step(sides, oldest, found, whole.ratio.value, criteria.for_race(len(steps) + 1), budget_s)
            steps.append(step.replace(version=version))
            job.progress.stage(f"{version} is {step.outcome}")
            return step

        newest, oldest = required(str(last)), required(str(first))
        whole = comparison = race_sides(sides, oldest, newest, replace(spec, criteria=criteria.for_race(1)))
        if whole.outputs.changed if followed == OUTPUTS else whole.verdict is Difference.SLOWER:
            job.progress.stage("Listing the releases")
            with clock.stopped():
                versions = sorted({first, last, *published(distribution, first, last, job.flags.offline)})
            steps.append(Step(version=str(last), outcome="bad", ratio=None if followed == OUTPUTS else whole.ratio))
            span = narrow([*map(str, versions)], try_release)
            if (span[0], span[-1]) != (str(first), str(last)):
                comparison = race_sides(sides, required(span[0]), required(span[-1]), spec)
            if not (comparison.outputs.changed if followed == OUTPUTS else comparison.verdict is Difference.SLOWER):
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


def _ends(good: str, bad: str) -> tuple[str, Version, Version]:
    distribution, first = parse_release(good, parse_release(bad, DISTRIBUTION)[0])
    other, last = parse_release(bad, distribution)
    if other != distribution or first >= last:
        raise BenchError("usage", "--good must be an earlier release than --bad, of the same wheel.")
    requirements_for(f"{distribution}=={first}")
    return distribution, first, last


def _metric(typed: str | None) -> str | None:
    """By its name, or by its key in `metrics`."""
    names = {word: metric.value for metric in Metric for word in (metric.value, metric.key)} | {OUTPUTS: OUTPUTS}
    if typed is not None and typed.strip().lower() not in names:
        raise BenchError("usage", f"--metric: '{typed}' is unknown. {suggest(typed, dict.fromkeys(names.values()))}")
    return typed and names[typed.strip().lower()]
