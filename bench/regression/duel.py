"""Race contenders now, on this machine."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from bench.core.comparison import Change, Comparison, Side
from bench.core.machine import Machine
from bench.core.objective import Objective
from bench.core.progress import Notices, Progress
from bench.core.result import Difference, Interval, Notice
from bench.measure import metrics
from bench.measure.outputs import OutputCheck
from bench.measure.pace import choose_pace
from bench.measure.process import WorkerFailure
from bench.measure.profile import Trace, take_traces, traced_runs
from bench.measure.sample import Entrant, Heat
from bench.measure.stats import classify, effort_to_settle
from bench.measure.track import Track
from bench.regression.blame import blame
from bench.regression.contender import Contender, output_change
from bench.search import sizing
from bench.search.cautions import warn_of_race
from bench.search.doubt import can_sway, is_disturbed

OLD, NEW = "old", "new"
ALWAYS_REPORTED = (Objective.LATENCY_P50, Objective.MEMORY, Objective.STARTUP)


@dataclass(frozen=True)
class Terms:
    name: str
    objective: Objective
    threshold: float
    budget_s: float
    comparisons: int = 1
    """How many verdicts share the 5% chance of a false one."""
    limited: tuple[Objective, ...] = ()
    """Figures that must be measured too."""

    @property
    def timed(self) -> Objective:
        """What the verdict is about. Memory and start-up are reported beside it."""
        return Objective.LATENCY_P50 if self.objective in ALWAYS_REPORTED else self.objective

    def change(self, ratio: Interval) -> Change:
        return Change(ratio=ratio, verdict=classify(ratio.inverse(), self.threshold))


class Race:
    def __init__(self, contenders: Mapping[str, Contender], terms: Terms, machine: Machine, scratch: Path) -> None:
        self._contenders, self._terms = contenders, terms
        pilots, first = [each.pilot for each in contenders.values()], next(iter(contenders.values()))
        slowest = [max(getattr(pilot, name) for pilot in pilots) for name in ("call_s", "load_s", "memory_mb")]
        self._call_s = slowest[0]
        self.track = Track(machine, scratch, OutputCheck(), choose_pace(terms.timed, first.workload, machine, *slowest))
        self.entrants = [Entrant(name, each.plan, each.workload) for name, each in contenders.items()]

    def run(self, progress: Progress, tails: bool, on_heat: Callable[[Heat], None] = lambda heat: None) -> list[Heat]:
        """Without `tails`, all the time goes to the figure that the verdict is about."""
        pace, terms, done = self.track.pace, self._terms, []
        efforts = [sizing.effort_from(each.pilot, each.workload, pace) for each in self._contenders.values()]
        calls = sizing.calls_needed([terms.timed, *terms.limited]) if tails or pace.long or terms.limited else None
        design = sizing.size_race(efforts, pace, calls, terms.budget_s, sizing.MOST_HEATS)
        labels = ", ".join(each.label for each in self._contenders.values())
        progress.stage(f"Racing {labels} in {design.heats} fresh processes each")

        def count(heat: Heat) -> None:
            on_heat(heat)
            done.append(heat)
            progress.advance(len(done), design.heats)

        return self.track.race(self.entrants, design, count)

    def trace(self) -> dict[str, Trace]:
        return take_traces(self.track, self.entrants, traced_runs(self._call_s))


def duel(
    old: Contender,
    new: Contender,
    terms: Terms,
    machine: Machine,
    scratch: Path,
    progress: Progress,
    explain: bool = True,
) -> Comparison:
    race, notices = Race({OLD: old, NEW: new}, terms, machine, scratch), Notices(progress)
    sides = {OLD: side_of(old), NEW: side_of(new)}
    try:
        heats = race.run(progress, tails=False)
    except WorkerFailure as failure:
        sides[failure.owner] = sides[failure.owner].model_copy(
            update={"error": f"It failed in the race: {failure.cause}."}
        )
        return unmeasured(terms, sides[OLD], sides[NEW])
    warn_of_race(heats, notices)
    for name in sides:
        samples = [heat.samples[name] for heat in heats]
        faults = [sample.rejection or (sample.overloaded and "it cannot hold the rate") for sample in samples]
        error = next((f"Its times do not count: {fault}." for fault in faults if fault), None)
        sides[name] = sides[name].model_copy(update={"metrics": metrics.summarize(samples), "error": error})
    if sides[OLD].error or sides[NEW].error:
        return unmeasured(terms, sides[OLD], sides[NEW])

    changes = {
        objective: terms.change(metrics.improvement(heats, NEW, OLD, objective, terms.comparisons).inverse())
        for objective in dict.fromkeys([terms.timed, *ALWAYS_REPORTED])
    }
    disturbed = is_disturbed(heats)
    for objective in (objective for objective in changes if disturbed and can_sway(objective, old.plan, new.plan)):
        changes[objective] = Change(ratio=changes[objective].ratio, verdict=Difference.INCONCLUSIVE)
    found = concluded(terms, "race", sides[OLD], sides[NEW], changes)
    more: dict[str, object] = {"pairs": len(heats), "outputs": output_change(old, new), "disturbed": disturbed}
    if found.verdict is Difference.INCONCLUSIVE:
        more["settling_budget_s"] = _settling_budget_s(changes[terms.timed].ratio, terms)
    if explain:
        progress.stage("Profiling")
        try:
            traces = race.trace()
            more |= blame(traces[OLD].nodes, traces[NEW].nodes)
        except WorkerFailure as failure:
            notices.add("no_profile", f"The {failure.owner} side could not be profiled: {failure.cause}.")
    return found.model_copy(update=more | {"warnings": tuple(notices.all)})


def side_of(contender: Contender) -> Side:
    return Side(label=contender.label, runtime=contender.plan.launch.runtime.label, config=contender.config)


def concluded(
    terms: Terms, basis: Literal["race", "stored"], old: Side, new: Side, changes: dict[Objective, Change]
) -> Comparison:
    main = changes.get(terms.timed)
    return Comparison(
        name=terms.name,
        verdict=main.verdict if main else Difference.INCONCLUSIVE,
        ratio=main.ratio if main else None,
        basis=basis,
        objective=terms.timed,
        threshold=terms.threshold,
        old=old,
        new=new,
        changes=changes,
    )


def unmeasured(terms: Terms, old: Side, new: Side) -> Comparison:
    failed = [side for side in (old, new) if side.error]
    warnings = tuple(Notice(code="side_failed", message=f"{side.label}: {side.error}") for side in failed)
    return concluded(terms, "race", old, new, {}).model_copy(update={"warnings": warnings})


def _settling_budget_s(ratio: Interval, terms: Terms) -> float:
    effort = effort_to_settle(ratio if ratio.value > 1 else ratio.inverse(), terms.threshold)
    return 10 * math.ceil(effort * terms.budget_s / 10)
