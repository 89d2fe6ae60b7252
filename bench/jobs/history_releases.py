"""`bench history --release`: races several ORT releases, and keeps a run folder for each."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bench.core import clock
from bench.core.candidate import Candidate
from bench.core.errors import BenchError, could_not_run
from bench.core.failure import WorkerFailure
from bench.core.progress import Progress
from bench.core.result import Notice
from bench.explain.profile import profiling_cost_s
from bench.jobs.compare_sides import Sides, open_sides
from bench.jobs.tuning.run_folder import WRITING_S, close, first_record, write_result
from bench.model.prepared import PreparedModel
from bench.race.criteria import Criteria
from bench.race.evidence import Evidence
from bench.race.questions import Question
from bench.race.verdict import recommend
from bench.race.warnings import race_warnings
from bench.scenario.flags import Flags
from bench.search.job_spec import JobSpec, read_job
from bench.search.planners import BASELINE
from bench.store.layout import INPUTS, Status
from bench.store.writer import RunWriter
from bench.targets.releases import parse_release, published

SECONDS_PER_RELEASE = 10.0


def measure_releases(
    scenario: str | Path, releases: Sequence[str], flags: Flags, out: Path, progress: Progress
) -> list[Notice]:
    """Race `releases`, which are versions, DIST==VERSION or FIRST..LAST, together with `flags.runtimes`."""
    job = read_job(scenario, flags, progress)
    with clock.stopped():
        runtimes = [*(runtime for typed in releases for runtime in _expand(typed, flags.offline)), *flags.runtimes]
    criteria, usable = replace(job.criteria, limits={}), dict[str, Candidate]()

    def leave_out(runtime: str, why: str) -> None:
        job.notices.add("release_skipped", f"{runtime} was left out. {why}")

    def none_is_left() -> BenchError:
        reasons = "\n".join(notice.message for notice in job.notices.all)
        return could_not_run("no_releases", f"No release could be measured. {reasons}".strip())

    with open_sides(job.target, job.source.name, progress, job.began) as sides:
        prepared = job.prepare_model(sides.scratch / "inputs")
        for runtime in runtimes:
            if isinstance(found := sides.from_release(runtime, job, prepared), BenchError):
                leave_out(runtime, found.message)
            else:
                usable[runtime] = found
        if not usable:
            raise none_is_left()
        budget_s = job.source.scenario.budget if flags.budget else SECONDS_PER_RELEASE * len(usable)
        candidates = list(usable.values())
        finishing_s = profiling_cost_s(candidates) + WRITING_S * len(candidates)
        try:
            evidence = sides.race(candidates, criteria, budget_s, Question(criteria.objective), candidates, finishing_s)
        except WorkerFailure as failure:
            leave_out(failure.owner, f"It failed while it was measured: {failure.cause}.")
            raise none_is_left() from None
        for name, cause in evidence.failures.items():
            leave_out(name, f"It failed while it was measured: {cause}.")
        for name in evidence.names:
            own = replace(evidence, all_heats=[heat.of({name: BASELINE}) for heat in evidence.all_heats])
            _store(own, criteria, job, prepared, sides, out)
    job.notices.extend([*race_warnings(evidence), *sides.notices.all])
    return job.notices.all


def _expand(typed: str, offline: bool) -> list[str]:
    start, dots, end = typed.partition("..")
    distribution, first = parse_release(start)
    versions = published(distribution, first, parse_release(end)[1], offline) if dots else [first]
    return [f"{distribution}=={version}" for version in versions]


def _store(
    evidence: Evidence, criteria: Criteria, job: JobSpec, prepared: PreparedModel, sides: Sides, out: Path
) -> None:
    """Write one release's part of the race into a run folder, as `bench measure` would have."""
    candidate, result = evidence.candidate(BASELINE), recommend(evidence, criteria)
    writer = RunWriter(out, first_record("measure", job).replace(label=candidate.plan.launch.runtime.version))
    shutil.copytree(Path(prepared.workload.feeds[0]).parent, writer.folder / INPUTS)
    for heat in evidence.all_heats:
        writer.add_heat(result.race, heat)
    writer.describe(prepared.facts(job.source), prepared.workload)
    write_result(writer, result)
    try:
        writer.add_traces(sides.trace([replace(candidate, name=BASELINE)], criteria))
    except WorkerFailure as failure:
        job.notices.add("no_profile", f"{candidate.name} could not be profiled: {failure.cause}. Its times are valid.")
    close(writer, result.cautions, Status.FINISHED)
