"""`bench compare`: is the new side slower, by how much, and where."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bench.core.comparison import Comparison, Fault, Side
from bench.core.errors import BenchError
from bench.core.progress import Progress
from bench.core.result import Notice
from bench.core.secrets import public_name
from bench.core.workload import Workload
from bench.jobs.brief import read_brief
from bench.jobs.flags import Flags
from bench.jobs.sides import CANNOT_RUN, Stable, open_stable
from bench.jobs.subject import open_subject
from bench.machine.detect import detect
from bench.regression import identity, stored
from bench.regression.contender import Contender
from bench.regression.duel import Terms, duel, side_of, unmeasured
from bench.regression.gate import verdicts_in
from bench.scenario import units
from bench.scenario.loader import Source, scenarios_in
from bench.store.record import RUN
from bench.store.run import Run, load

# Enough for a dozen pairs of processes, and short enough for every pull request.
USUAL_BUDGET_S = 30.0

Pair = tuple[tuple[str | Source, list[str]], tuple[str | Source, list[str]]]
"""Each side's target and runtimes."""


@dataclass(frozen=True)
class Entry:
    """A side before anything of it has run."""

    label: str
    terms: Terms
    workload: Workload
    enter: Callable[[Workload], Contender]
    warnings: Sequence[Notice] = ()
    run: Run | None = None


def compare(
    *targets: str | Path, progress: Progress | None = None, stored_only: bool = False, **flags: Any
) -> Comparison:
    """Two models, scenarios or run folders, or one of them under two `runtimes`.

    `flags` are those of `run`, and `settings` and `threshold`.
    """
    found = compare_all(targets, Flags(**flags), (), stored_only, progress or Progress())
    if len(found) > 1:
        raise BenchError("usage", "compare() takes one pair. Call it once for each.")
    return found[0]


def compare_all(
    targets: Sequence[str | Path], flags: Flags, faults: Collection[Fault], stored_only: bool, progress: Progress
) -> list[Comparison]:
    pairs = pair_up([str(target) for target in targets], list(flags.runtimes))
    return compare_pairs(pairs, flags, len(pairs) * verdicts_in(faults), stored_only, progress)


def compare_pairs(
    pairs: Sequence[Pair], flags: Flags, comparisons: int, stored_only: bool, progress: Progress
) -> list[Comparison]:
    """Every pair is read before any is raced, so that a mistake in the last does not cost the others."""
    with open_stable(detect(), "a comparison", progress) as stable:
        entries = []
        for number, pair in enumerate(pairs):
            sides = [
                _entry(target, replace(flags, runtimes=runtimes), stable, stable.scratch / f"{number}-{side}")
                for side, (target, runtimes) in enumerate(pair)
            ]
            labels = _labels(sides, pair)
            entries.append([replace(side, label=label) for side, label in zip(sides, labels, strict=True)])
        return [
            _compare(old, new, replace(new.terms, comparisons=comparisons), stable, stored_only) for old, new in entries
        ]


def pair_up(targets: list[str], runtimes: list[str]) -> list[Pair]:
    if len(runtimes) == 2 and targets:
        files = [file for target in targets for file in _scenarios(target).values()]
        return [((file, runtimes[:1]), (file, runtimes[1:])) for file in files]
    if len(runtimes) > 2 or len(targets) % 2 or not targets:
        raise BenchError("usage", "Give OLD and NEW, or a scenario with two --runtime options.")
    pairs: list[Pair] = []
    for old, new in zip(map(_scenarios, targets[::2]), map(_scenarios, targets[1::2]), strict=True):
        if old.keys() != new.keys():
            odd = next(iter({**old, **new}[name] for name in old.keys() ^ new.keys()))
            raise BenchError("usage", f"{odd} has no counterpart on the other side. Name the pairs one by one.")
        pairs += [((old[name], runtimes), (new[name], runtimes)) for name in old]
    return pairs


def _scenarios(target: str) -> dict[str, str]:
    """A folder of scenarios by their file names. Anything else stands for itself."""
    path = Path(target)
    if not path.is_dir() or (path / RUN).is_file():
        return {"": target}
    files = scenarios_in(path)
    if not files:
        raise BenchError("usage", f"{target} is neither a run folder nor a folder of scenarios. Check the path.")
    return {file.name: str(file) for file in files}


def _labels(sides: Sequence[Entry], pair: Pair) -> list[str]:
    """The first of these that tells the sides apart."""
    choices = [
        [" ".join(runtimes) for _, runtimes in pair],
        [side.label for side in sides],
        [_shown(t) for t, _ in pair],
    ]
    return next((labels for labels in choices if labels[0] != labels[1]), ["old", "new"])


def _shown(target: str | Source) -> str:
    return public_name(target if isinstance(target, str) else str(target.origin.file))


def _entry(target: str | Source, flags: Flags, stable: Stable, folder: Path) -> Entry:
    if isinstance(target, str) and Path(target).is_dir():
        run = load(target)
        record, label = run.record, stored.run_label(run)
        run.require_result()
        if flags.dims or flags.shapes or flags.values or flags.settings:
            raise BenchError("usage", "A run folder has its own inputs and options. Compare scenarios to change them.")
        try:
            threshold = units.share(flags.threshold) if flags.threshold else record.threshold
        except ValueError as error:
            raise BenchError("usage", str(error)) from None
        terms = Terms(record.name, record.objective, threshold, flags.budget_s(USUAL_BUDGET_S))
        return Entry(label, terms, run.workload, lambda workload: stable.from_run(run, workload, flags), run=run)

    brief = read_brief(target, flags, stable.progress)
    source, scenario = brief.source, brief.source.scenario
    subject = open_subject(source, folder, flags.offline, brief.notices, stable.progress)
    budget_s = scenario.budget if "budget" in source.written else USUAL_BUDGET_S
    label = Path(_shown(target)).name

    def enter(workload: Workload) -> Contender:
        return stable.from_scenario(label, brief, replace(subject, workload=workload))

    terms = Terms(source.name, scenario.objective, scenario.threshold, budget_s)
    return Entry(label, terms, subject.workload, enter, brief.notices.all)


def _compare(old: Entry, new: Entry, terms: Terms, stable: Stable, stored_only: bool) -> Comparison:
    if old.run and new.run:
        stored.require_same_workload(old.run, new.run)
        if stored_only:
            return stored.compare_stored(old.run, new.run, terms, "--stored was given.")
    elif stored_only:
        raise BenchError("usage", "--stored compares two run folders.")
    warnings = [*old.warnings, *new.warnings]
    workloads = [identity.workload_identity(entry.workload.model_dump(mode="json")) for entry in (old, new)]
    if difference := identity.first_difference("workload", *workloads):
        if old.workload.load != new.workload.load:
            raise BenchError("different_workload", f"These cannot be raced: {difference}. Give both one `load`.")
        warnings.append(Notice(code="different_workload", message=f"The sides do different work: {difference}."))
    # Where they can, both sides get the very same requests.
    shared = [shape.inputs for shape in old.workload.shapes] == [shape.inputs for shape in new.workload.shapes]

    entered: list[Contender | BenchError] = []
    for entry in (old, new):
        try:
            entered.append(replace(entry.enter(old.workload if shared else entry.workload), label=entry.label))
        except BenchError as error:
            if old.run and new.run and error.code != "bad_runtime":
                return stored.compare_stored(old.run, new.run, terms, error.message)
            if error.code not in CANNOT_RUN:
                raise
            entered.append(error)
    found = _race(entered, [old.label, new.label], terms, stable)
    return found.model_copy(update={"warnings": tuple(dict.fromkeys([*warnings, *found.warnings]))})


def _race(entered: Sequence[Contender | BenchError], labels: Sequence[str], terms: Terms, stable: Stable) -> Comparison:
    old, new = entered
    if isinstance(old, Contender) and isinstance(new, Contender):
        return duel(old, new, terms, stable.machine, stable.scratch, stable.progress)
    if isinstance(old, BenchError) and isinstance(new, BenchError):
        raise new
    sides = [
        Side(label=label, error=each.message) if isinstance(each, BenchError) else side_of(each)
        for label, each in zip(labels, entered, strict=True)
    ]
    return unmeasured(terms, *sides)
