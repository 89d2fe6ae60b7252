"""`bench bisect`: the first ORT release that is slower."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from bench.core.comparison import Bisection, Comparison, Side, Step
from bench.core.errors import BenchError
from bench.core.progress import Progress
from bench.core.result import Difference
from bench.jobs.brief import read_brief
from bench.jobs.flags import Flags
from bench.jobs.recording import model_facts
from bench.jobs.releases import open_releases
from bench.regression.bisection import narrow, settled
from bench.regression.duel import Terms, duel, side_of, unmeasured
from bench.report.markdown import bug_report
from bench.runtimes.environments import requirements_for
from bench.runtimes.releases import DISTRIBUTION, parse_release, published

STEP_BUDGET_S = 15.0


def bisect(scenario: str | Path, *, good: str, bad: str, progress: Progress | None = None, **flags: Any) -> Bisection:
    """`good` and `bad` are versions, or DIST==VERSION. `flags` are `compare`'s, and `budget` is for one step."""
    distribution, first = parse_release(good, parse_release(bad, DISTRIBUTION)[0])
    other, last = parse_release(bad, distribution)
    if other != distribution or first >= last:
        raise BenchError("usage", "--good must be an earlier release than --bad, of the same wheel.")
    requirements_for(f"{distribution}=={first}")
    brief = read_brief(scenario, Flags(**flags), progress)
    written, notices = brief.source.scenario, brief.notices
    terms = Terms(
        brief.source.name, written.objective, written.threshold, written.budget if brief.flags.budget else STEP_BUDGET_S
    )

    with open_releases(brief) as releases:

        def compare(old: str, new: str, share: float) -> Comparison:
            before, after = (releases.enter(f"{distribution}=={version}") for version in (old, new))
            if isinstance(before, BenchError):
                raise before
            if isinstance(after, BenchError):
                return unmeasured(terms, side_of(before), Side(label=f"{distribution}=={new}", error=after.message))
            step_terms = replace(terms, budget_s=share * terms.budget_s)
            return duel(before, after, step_terms, brief.machine, releases.stable.scratch, brief.progress, share >= 1)

        if isinstance(worst := releases.enter(f"{distribution}=={last}"), BenchError):
            raise worst
        comparison = settled(compare, str(first), str(last))
        steps: list[Step] = []
        span: list[str] = []
        if comparison.verdict is Difference.SLOWER and comparison.ratio:
            brief.progress.stage("Listing the releases")
            versions = sorted({first, last, *published(distribution, first, last, brief.flags.offline)})
            steps.append(Step(version=str(last), outcome="bad", ratio=comparison.ratio))

            def on_step(step: Step) -> None:
                steps.append(step)
                brief.progress.stage(f"{step.version} is {step.outcome}")

            span = narrow([str(version) for version in versions], comparison.ratio.value, compare, on_step)
            if (span[0], span[-1]) != (str(first), str(last)):
                comparison = settled(compare, span[0], span[-1])
            if comparison.verdict is not Difference.SLOWER:
                notices.add("gradual", f"{span[-1]} is not clearly slower than {span[0]}: the slowdown came in parts.")
        found = Bisection(
            distribution=distribution,
            last_good=span[0] if span else None,
            first_bad=span[-1] if span else None,
            skipped=tuple(span[1:-1]),
            steps=tuple(sorted(steps, key=lambda step: parse_release(step.version)[1])),
            comparison=comparison,
            warnings=(*notices.all, *comparison.warnings),
        )
        report = bug_report(
            found, str(first), brief.machine, model_facts(brief, releases.subject), releases.subject.workload
        )
    return found.model_copy(update={"report": report})
