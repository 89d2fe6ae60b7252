"""`bench compare`: is the new side slower, by how much, and where."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from bench.core.candidate import Candidate
from bench.core.errors import BenchError
from bench.core.progress import Progress
from bench.core.result import Notice
from bench.core.secrets import public_name
from bench.core.workload import Workload
from bench.jobs import compare_gate
from bench.jobs.compare_outputs import answers_for
from bench.jobs.compare_pairs import Pair, pair_up, places_of
from bench.jobs.compare_race import NO_SIDE, ComparisonSpec, concluded, criteria_for, measure_alone, race_sides, side_of
from bench.jobs.compare_sides import CANNOT_RUN, Sides, open_sides, recommended, stored_standard
from bench.jobs.compare_traces import compare_within_calls
from bench.quality.check import Standard
from bench.race.constants import DAILY_DRIFT
from bench.race.verdict import stored_gain
from bench.requests.call import Calls
from bench.scenario import units
from bench.scenario.flags import Flags
from bench.scenario.folders import is_model_folder
from bench.scenario.loader import Source, read_written
from bench.search.job_spec import read_job
from bench.store import identity
from bench.store.comparison import Comparison, Fault, Side
from bench.store.run import RunFolder, read_run
from bench.targets.registry import open_targets, plain_name
from bench.targets.runtimes import usual_target

# Enough for a dozen pairs of processes, and short enough for every pull request.
USUAL_BUDGET_S = 30.0


class _RunSide:
    """A run folder that has been read, whose recommended Plan is one side of a comparison."""

    def __init__(self, folder: str, flags: Flags) -> None:
        run = read_run(folder)
        run.require_result()
        if flags.dims or flags.shapes or flags.values or flags.settings:
            raise BenchError("usage", "A run folder has its own inputs and options. Compare scenarios to change them.")
        try:
            threshold = units.share(flags.threshold) if flags.threshold else run.record.threshold
        except ValueError as error:
            raise BenchError("usage", str(error)) from None
        criteria = criteria_for(run.record.objective, threshold)
        self.spec = ComparisonSpec(run.record.name, criteria, flags.budget_s(USUAL_BUDGET_S))
        self.run, self._flags = run, flags
        self.label, self.workload, self.warnings = _run_label(run), run.workload, ()

    def try_once(self, sides: Sides, workload: Workload) -> Candidate:
        return sides.from_run(self.label, self.run, workload, self._flags)

    def standard(self) -> Standard:
        return stored_standard(self.run, self._flags, uses_gate=True)


class _ScenarioSide:
    """A scenario or a model that has been read, whose baseline is one side of a comparison."""

    def __init__(self, target: str | Source, flags: Flags, sides: Sides) -> None:
        self._job = read_job(target, flags, sides.progress, target=sides.target.named(plain_name(flags.target)))
        self._prepared = self._job.prepare_model(Path(mkdtemp(dir=sides.scratch)))
        source, scenario = self._job.source, self._job.source.scenario
        budget_s = scenario.budget if "budget" in source.written else USUAL_BUDGET_S
        self.spec = ComparisonSpec(source.name, criteria_for(scenario.objective, scenario.threshold), budget_s)
        self.label = Path(_public_name(target)).name
        self.run, self.workload, self.warnings = None, self._prepared.workload, self._job.notices.all

    def try_once(self, sides: Sides, workload: Workload) -> Candidate:
        assert isinstance(workload, Calls)
        return sides.from_scenario(self.label, self._job, replace(self._prepared, workload=workload))

    def standard(self) -> Standard:
        return Standard(self._job.tolerance, self._prepared.gate)


Contender = _RunSide | _ScenarioSide


def compare(
    *targets: str | Path, progress: Progress | None = None, stored_only: bool = False, **flags: Any
) -> Comparison:
    """Compare two models, scenarios or run folders, or one of them under two `runtimes` or `target="A,B"`.

    `flags` are those of `run`, and `settings` and `threshold`.
    """
    found = compare_all(targets, Flags(**flags), (), stored_only, progress or Progress())
    if len(found) > 1:
        raise BenchError("usage", "compare() takes one pair. Call it once for each.")
    return found[0]


def compare_all(
    targets: Sequence[str | Path], flags: Flags, faults: Collection[Fault], stored_only: bool, progress: Progress
) -> list[Comparison]:
    pairs, warnings = pair_up([str(target) for target in targets], list(flags.runtimes), places_of(flags))
    first, *others = compare_pairs(pairs, flags, faults, len(pairs), stored_only, progress)
    return [first.replace(warnings=(*first.warnings, *warnings)), *others]


def compare_pairs(
    pairs: Sequence[Pair],
    flags: Flags,
    faults: Collection[Fault],
    pairs_in_all: int,
    stored_only: bool,
    progress: Progress,
) -> list[Comparison]:
    """Every pair is read before any is raced, so that a mistake in the last does not cost the others."""
    asked = [[_flags_of(side, number, flags) for number, side in enumerate(pair)] for pair in pairs]
    place = open_targets([own.target for both in asked for own in both], progress)
    with open_sides(place, "a comparison", progress) as sides:
        read = [
            [_read(target, own, sides) for (target, _), own in zip(pair, both, strict=True)]
            for pair, both in zip(pairs, asked, strict=True)
        ]
        found = []
        for pair, both, own in zip(pairs, read, asked, strict=True):
            gated, spec = compare_gate.gated_metrics(faults), both[-1].spec
            # The objective and each gated metric is a verdict that can fail the gate by chance.
            comparisons, also = pairs_in_all * (1 + len(gated)), (*spec.criteria.also_reported, *gated)
            criteria = replace(spec.criteria, comparisons=comparisons, also_reported=also)
            spec = replace(spec, criteria=criteria, also_decides=gated)
            if len(both) == 1:
                comparison = _measure_new(both[0], spec, sides)
            else:
                old, new = both
                old.label, new.label = _labels(both, pair, own)
                comparison = _compare(old, new, spec, sides, stored_only)
            found.append(compare_gate.apply_gate(comparison, faults))
        return found


def _flags_of(side: tuple[str | Source, list[str]], number: int, flags: Flags) -> Flags:
    """Give a side its runtimes and its Target: the one that is named, or else its scenario's, or one like its run's."""
    (subject, runtimes), places = side, places_of(flags)
    if places:
        place: object = places[min(number, len(places) - 1)]
    elif isinstance(subject, Source):
        place = subject.scenario.target
    elif _is_a_run(subject):
        place = usual_target(recommended(read_run(subject)).plan.launch.runtime)
    else:
        written, _ = read_written(subject)
        place = written.get("target") if isinstance(written, dict) else None
    return replace(flags, runtimes=runtimes, target=str(place or "local"))


def _is_a_run(subject: str) -> bool:
    return Path(subject).is_dir() and not is_model_folder(Path(subject))


def _labels(sides: Sequence[Contender], pair: Pair, asked: Sequence[Flags]) -> list[str]:
    """Label the sides by their runtimes, Targets, names or paths, whichever first tells them apart."""
    runtimes, places = [" ".join(own.runtimes) for own in asked], [str(own.target) for own in asked]
    choices = runtimes, places, [side.label for side in sides], [_public_name(target) for target, _ in pair]
    return next((labels for labels in choices if labels[0] != labels[1]), ["old", "new"])


def _public_name(target: str | Source) -> str:
    return public_name(target if isinstance(target, str) else str(target.origin.file))


def _read(target: str | Source, flags: Flags, sides: Sides) -> Contender:
    if isinstance(target, str) and _is_a_run(target):
        return _RunSide(target, flags)
    return _ScenarioSide(target, flags, sides)


def _compare(old: Contender, new: Contender, spec: ComparisonSpec, sides: Sides, stored_only: bool) -> Comparison:
    if old.run and new.run:
        stored = [run.record.model_dump(mode="json")["workload"] for run in (old.run, new.run)]
        identity.require_equal("workload", [*map(identity.workload_identity, stored)], "Run one scenario for both.")
        if stored_only:
            return _compare_stored(old.run, new.run, spec, "--stored was given.")
    elif stored_only:
        raise BenchError("usage", "--stored compares two run folders. Name two, or leave it out to measure now.")
    warnings = [*old.warnings, *new.warnings]
    workloads = [identity.workload_identity(each.workload.model_dump(mode="json")) for each in (old, new)]
    if difference := identity.first_difference("workload", *workloads):
        if old.workload.load != new.workload.load:
            raise BenchError("different_workload", f"Their loads differ: {difference}. Give both the same `load`.")
        message = f"The sides do different work: {difference}. If that is not intended, give both the same inputs."
        warnings.append(Notice(code="different_workload", message=message))
    # Where they can, both sides get the very same requests.
    shared = [shape.inputs for shape in old.workload.shapes] == [shape.inputs for shape in new.workload.shapes]
    shared = shared and old.workload.work == new.workload.work
    tried: list[Candidate | Side] = []
    for each in (old, new):
        workload = each.workload.on_samples_of(old.workload) if shared else each.workload
        try:
            tried.append(each.try_once(sides, workload))
        except BenchError as error:
            if old.run and new.run and error.code != "bad_runtime":
                return _compare_stored(old.run, new.run, spec, error.message)
            if error.code not in CANNOT_RUN or (tried and isinstance(tried[0], Side)):
                raise
            tried.append(Side(label=each.label, error=error.message))
    if isinstance(tried[0], Candidate) and isinstance(tried[1], Candidate):
        answers = answers_for(old.standard(), new.standard(), old.workload, new.workload)
        found = race_sides(sides, tried[0], tried[1], replace(spec, answers=answers))
    else:
        before, after = (side_of(each) if isinstance(each, Candidate) else each for each in tried)
        found = concluded(spec, before, after)
    return found.replace(warnings=tuple(dict.fromkeys([*warnings, *found.warnings])))


def _measure_new(new: Contender, spec: ComparisonSpec, sides: Sides) -> Comparison:
    """A scenario that the old side lacks passes if it runs."""
    try:
        found = measure_alone(sides, new.try_once(sides, new.workload), spec)
    except BenchError as error:
        if error.code not in CANNOT_RUN:
            raise
        found = concluded(spec, NO_SIDE, Side(label=new.label, error=error.message))
    return found.replace(warnings=tuple(dict.fromkeys([*new.warnings, *found.warnings])))


def _run_label(run: RunFolder) -> str:
    return run.record.label or run.run_dir.name


def _compare_stored(old: RunFolder, new: RunFolder, spec: ComparisonSpec, why: str) -> Comparison:
    """Compare the figures that two run folders hold, where their Plans cannot be raced."""
    machines = [identity.machine_identity(run.record.machine.model_dump(mode="json")) for run in (old, new)]
    step = f"They cannot be measured again here either: {why} Measure both on one machine."
    identity.require_equal("machine", machines, step)
    before, after = recommended(old), recommended(new)
    figures = {metric: (before.metrics.of(metric), after.metrics.of(metric)) for metric in spec.reported}
    gains = {metric: stored_gain(one, other, metric) for metric, (one, other) in figures.items() if one and other}
    sides = [
        Side(label=_run_label(run), runtime=each.plan.launch.runtime.label, config=each.config, metrics=each.metrics)
        for run, each in ((old, before), (new, after))
    ]
    message = f"These are stored figures, and were not measured side by side: {why} "
    message += f"Times can drift by {DAILY_DRIFT:.0%} between days, so only a larger change counts."
    nodes = [run.profile[run.profile["name"] == each.name] for run, each in ((old, before), (new, after))]
    warnings = [Notice(code="stored", message=message)]
    operators = compare_within_calls([*nodes], sides)
    return concluded(spec, sides[0], sides[1], gains, basis="stored", warnings=warnings, **operators)
