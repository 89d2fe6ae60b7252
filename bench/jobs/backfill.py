"""Fill a history: one scenario under a list of ORT releases, raced side by side, with a run folder for each."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bench.core.errors import BenchError, Exit
from bench.core.progress import Notices, Progress
from bench.core.result import Notice, Result, Verdict
from bench.jobs.brief import Brief, read_brief
from bench.jobs.flags import Flags
from bench.jobs.recording import close, first_record, hand_over, model_facts
from bench.jobs.releases import Releases, open_releases
from bench.measure.process import WorkerFailure
from bench.measure.sample import Heat
from bench.regression.contender import Contender
from bench.regression.duel import Race, Terms
from bench.runtimes.releases import parse_release, published
from bench.search.cautions import warn_of_race
from bench.search.judge import assess
from bench.search.screen import BASELINE
from bench.search.space import Candidate
from bench.search.verdict import NO_CHANGE
from bench.store.record import INPUTS, Status
from bench.store.writer import RunWriter

SECONDS_PER_RELEASE = 10.0


def backfill(scenario: str, releases: Sequence[str], flags: Flags, out: Path, progress: Progress) -> list[Notice]:
    """`releases` are versions, DIST==VERSION, or FIRST..LAST. `flags.runtimes` are measured too."""
    brief = read_brief(scenario, flags, progress)
    written = brief.source.scenario
    runtimes = [*(runtime for typed in releases for runtime in _expand(typed, flags.offline)), *flags.runtimes]
    with open_releases(brief) as opened:
        contenders = {}
        for runtime in runtimes:
            if isinstance(entered := opened.enter(runtime), BenchError):
                brief.notices.add("release_skipped", f"{runtime} was left out. {entered.message}")
            else:
                contenders[runtime] = entered
        budget_s = written.budget if flags.budget else SECONDS_PER_RELEASE * len(contenders)
        terms = Terms(brief.source.name, written.objective, written.threshold, budget_s)
        while True:
            if not contenders:
                reasons = "\n".join(notice.message for notice in brief.notices.all)
                raise BenchError("no_releases", f"No release could be measured. {reasons}".strip(), Exit.COULD_NOT_RUN)
            race = Race(contenders, terms, brief.machine, opened.stable.scratch)
            try:
                heats, traces = race.run(progress, tails=True), race.trace()
                break
            except WorkerFailure as failure:
                brief.notices.add("release_skipped", f"{failure.owner} was left out: {failure.cause}.")
                del contenders[failure.owner]
        for runtime, contender in contenders.items():
            own = [replace(heat, samples={BASELINE: heat.samples[runtime]}) for heat in heats]
            writer = _record(brief, opened, contender, own, out)
            writer.add_traces({BASELINE: traces[runtime]})
            cautions = Notices(Progress())
            warn_of_race(own, cautions)
            close(writer, cautions.all, Status.FINISHED)
        warn_of_race(heats, brief.notices)
    return brief.notices.all


def _expand(typed: str, offline: bool) -> list[str]:
    start, dots, end = typed.partition("..")
    distribution, first = parse_release(start)
    versions = published(distribution, first, parse_release(end)[1], offline) if dots else [first]
    return [f"{distribution}=={version}" for version in versions]


def _record(brief: Brief, opened: Releases, contender: Contender, heats: list[Heat], out: Path) -> RunWriter:
    record = first_record("measure", brief).model_copy(update={"label": contender.plan.launch.runtime.version})
    writer = RunWriter(out, record)
    shutil.copytree(Path(contender.workload.feeds[0]).parent, writer.folder / INPUTS)
    for heat in heats:
        writer.add_heat(1, heat)
    samples = [heat.samples[BASELINE] for heat in heats]
    measured = assess(BASELINE, Candidate(contender.config, {}, contender.plan), samples, {})
    writer.describe(model_facts(brief, opened.subject), contender.workload)
    hand_over(writer, Result(verdict=Verdict.KEEP_BASELINE, improvement=NO_CHANGE, baseline=measured, best=measured))
    return writer
