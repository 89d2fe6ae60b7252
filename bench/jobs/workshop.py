"""Set up what a job measures with: the pilot, the rig, and a space for each provider that works."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.core.errors import BenchError
from bench.core.objective import Objective
from bench.core.stacks import Stack
from bench.jobs.brief import Brief, unavailable
from bench.jobs.planners import Planners
from bench.jobs.subject import Subject
from bench.machine.detect import room_for_workers_mb
from bench.machine.layouts import suggested
from bench.machine.turns import Turn
from bench.measure.outputs import OutputCheck
from bench.measure.pace import choose_pace, pilot_pace
from bench.measure.pilot import Pilot, run_pilot
from bench.measure.sample import Entrant, Heat
from bench.measure.track import Track
from bench.search import sizing
from bench.search.budget import Budget
from bench.search.examiner import Examiner
from bench.search.prepare import Preparer
from bench.search.rig import Rig
from bench.search.space import MOST_LISTED, Candidate, Space
from bench.search.wishes import complete

# A tail that would take this many budgets to measure, and this long, is more likely an oversight than a wish.
TOO_MANY_BUDGETS, TOO_LONG_S = 3, 180.0
ENOUGH_HELD_OUT = 16


class Workshop:
    def __init__(
        self,
        brief: Brief,
        subject: Subject,
        scratch: Path,
        save_heat: Callable[[int, Heat], None],
        turn: Turn | None = None,
    ) -> None:
        self._brief, self._subject, self._turn = brief, subject, turn
        scenario, machine, progress = brief.source.scenario, brief.machine, brief.progress
        self.planners = Planners(brief, subject, scratch)
        check = OutputCheck(scenario.tolerance.rtol, scenario.tolerance.atol, gated=subject.gate is not None)
        track, original = Track(machine, scratch, check, pilot_pace(scenario.budget)), self._original()
        budget = Budget(scenario.budget)
        progress.stage("Trying the model")
        pilot = run_pilot(track, original, subject.input_hint)
        track.pace = choose_pace(
            scenario.objective, subject.workload, machine, pilot.call_s, pilot.load_s, pilot.memory_mb
        )
        self.rig = Rig(
            objective=scenario.objective,
            limits=scenario.constraints.limits,
            threshold=scenario.threshold,
            workload=subject.workload,
            track=track,
            pilot=pilot,
            preparer=Preparer(track, subject.model, subject.gate, budget, progress),
            examiner=Examiner(track, subject.gate) if subject.gate else None,
            budget=budget,
            notices=brief.notices,
            progress=progress,
            save_heat=save_heat,
        )
        self._warn_of_outputs(check)

    def baseline(self) -> Candidate:
        with self.rig.budget.paused():
            baseline = self.planners.baseline()
        self._wait_for([baseline])
        return baseline

    def spaces(self) -> list[Space]:
        """Of the providers to search that work here."""
        wishes, lossy = self._brief.wishes, self._brief.source.scenario.accuracy is not None
        with self.rig.budget.paused():
            usable = [provider for provider in wishes.providers if self.planners.availability(provider).runtime]
        if not usable:
            raise unavailable(
                {provider.name: self.planners.availability(provider).reason for provider in wishes.providers}
            )
        most, stack = self._most_replicas(self.rig.pilot), Stack(self._brief.flags.stack or Stack.PYTHON)
        spaces = [
            Space(replace(self.planners.of(p), stack=stack), wishes.limits[p.name], wishes.baseline, most, lossy)
            for p in usable
        ]
        if not any(space.candidate(config) for space in spaces for config in islice(space, MOST_LISTED)):
            raise self._brief.source.origin.error(
                ("search",), f"nothing in it can run: {spaces[0].conflict}. Widen it."
            )
        moves = [
            space.candidate(space.moved(start, name, value))
            for space in spaces
            for start in space.starts()[:1]
            for name in (option.name for option in space.provider.own_options)
            for value in space.axes.get(name, ())
        ]
        self._wait_for(filter(None, [*moves, *(space.candidate(c) for space in spaces for c in space.starts())]))
        return spaces

    def _wait_for(self, candidates: Iterable[Candidate]) -> None:
        if self._turn:
            with self.rig.budget.paused():
                self._turn.take(candidate.plan.launch.device for candidate in candidates)

    def require_time_for_tails(self, entrants: int) -> None:
        rig, effort = self.rig, sizing.effort_of(self.rig)
        calls = sizing.calls_needed(rig.wanted)
        needed_s = sizing.least_cost_s([effort] * entrants, rig.track.pace, calls)
        if calls and needed_s > max(TOO_MANY_BUDGETS * rig.budget.seconds, TOO_LONG_S):
            minutes = round(1.3 * needed_s / 60)
            message = (
                f"This tail needs {calls:,} calls of each configuration, and there are {effort.per_s:.3g} a second. "
                f"Pass --budget {minutes}min, or use a lower percentile."
            )
            raise BenchError("budget_too_small", message)

    def _original(self) -> Entrant:
        """The model as it is, on the CPU, within the allowed CPUs."""
        provider = self._brief.wishes.registry.default
        config = complete(provider, suggested(self._brief.machine, 1)[0]._asdict())
        return Entrant("pilot", self.planners.of(provider).plan(config), self._subject.workload)

    def _most_replicas(self, pilot: Pilot) -> int:
        """One caller has no use for a second replica."""
        machine, load = self._brief.machine, self._subject.workload.load
        shared = load.rate or Objective.THROUGHPUT in self.rig.wanted
        fitting = int(room_for_workers_mb(machine) / max(1.0, pilot.memory_mb))
        return max(1, min(load.clients or (len(machine.allowed) if shared else 1), len(machine.allowed), fitting))

    def _warn_of_outputs(self, check: OutputCheck) -> None:
        scenario, notices = self._brief.source.scenario, self._brief.notices
        if check.varying:
            names = ", ".join(sorted({name.partition("[")[0] for name in check.varying}))
            notices.add("outputs_vary", f"These outputs differ between two equal calls, so were not checked: {names}.")
        if blank := check.uninformative():
            notices.add(
                "unrealistic_inputs",
                f"These outputs are NaN or all near zero, so checking them proves little: {', '.join(blank)}. "
                "The inputs may be unrealistic: give real ones under `data`.",
            )
        held_out = len(self._subject.workload.held_out_feeds)
        if held_out and not scenario.data:
            notices.add(
                "accuracy_unproven",
                "Accuracy is UNPROVEN: it was judged on generated inputs, which say little of real ones. "
                "Give real samples under `data` before you deploy a lossy variant.",
            )
        elif 0 < held_out < ENOUGH_HELD_OUT:
            notices.add(
                "few_samples", f"Only {held_out} samples are held out to judge accuracy on. Give 64 or more in all."
            )
        if scenario.batch and not self._subject.workload.load.rate:
            notices.add("no_effect", "`batch` applies only under `load.rate` or in `bench capacity`, and is left out.")


@contextmanager
def open_workshop(brief: Brief, subject: Subject, save_heat: Callable[[int, Heat], None]) -> Iterator[Workshop]:
    with TemporaryDirectory(prefix="bench-") as scratch, Turn(brief.machine, brief.source.name, brief.progress) as turn:
        turn.take()
        workshop = Workshop(brief, subject, Path(scratch), save_heat, turn)
        with closing(workshop.rig.track):
            yield workshop
