"""A replay is only a model of a program. So the program's own command is raced with and without a recommendation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bench.core.errors import BenchError
from bench.core.machine import Machine
from bench.core.metric import Metric
from bench.core.progress import Notices, Progress
from bench.core.result import Application, Measured, Result, Verdict
from bench.execution.candidate import Candidate
from bench.execution.command import hooked
from bench.execution.process import WorkerFailure
from bench.files.secrets import output_of
from bench.race.commands import UNCHANGED, WORKLOAD, CommandExecutor
from bench.race.constants import LEAST_HEATS
from bench.race.criteria import Criteria
from bench.race.engine import Race
from bench.race.evidence import Evidence
from bench.race.heat import Heat, HeatSize
from bench.race.sizing import RaceSize
from bench.race.verdict import NO_CHANGE, on_the_command
from bench.race.warnings import race_warnings
from bench.store.record import ModelFacts
from bench.tuning.program_outputs import (
    PRINTS_OTHERWISE,
    TUNED,
    ProgramCheck,
    fails_unchanged,
    hook_folder,
    show_output,
)
from bench.tuning.trials import Trials
from bench.tuning.tuner import Setup

# The most of a budget that is kept back for this race, and the heats that it is kept for.
RESERVED_SHARE, RESERVED_HEATS = 0.42, 10
WITHOUT, WITH = UNCHANGED, TUNED
RUN_OFTEN = f"To confirm a gain, the command will be run {2 * LEAST_HEATS} times or more. It must be safe to repeat."


def reserve_s(command_s: float | None, budget_s: float) -> float:
    return min(RESERVED_SHARE * budget_s, 2 * RESERVED_HEATS * (command_s or math.inf))


@dataclass(frozen=True)
class CommandRace:
    command: Sequence[str]
    machine: Machine
    scratch: Path
    notices: Notices
    progress: Progress
    budget_s: float
    command_s: float | None = None
    """What one run took, if there has been one. If not, one that is not timed comes first."""
    on_heat: Callable[[Heat], None] = lambda heat: None

    def run(self, old: Candidate, new: Candidate, model: ModelFacts, criteria: Criteria, seconds: float) -> Application:
        """Raises BenchError where the command fails as it is."""
        folder, objective = hook_folder(self.scratch, new, self.machine, model), criteria.objective
        environments = {WITHOUT: hooked("none", folder), WITH: hooked("apply", folder) | new.plan.launch.environment}
        metric = objective if objective in (Metric.CPU_TIME, Metric.MEMORY) else Metric.LATENCY_P50
        executor = CommandExecutor(
            self.command, environments, self.machine, folder, metric is Metric.MEMORY, self.budget_s
        )
        sides = [replace(old, name=WITHOUT, workload=WORKLOAD), replace(new, name=WITH, workload=WORKLOAD)]
        criteria, executor.longest_s = Criteria(metric, criteria.threshold), self.command_s or 0.0

        def is_settled(evidence: Evidence) -> bool:
            return on_the_command(evidence, criteria).holds is not None

        def on_heat(heat: Heat) -> None:
            if not any((folder / f"applied-{name}").exists() for name in model.parts):
                raise WorkerFailure("it created no session for a tuned model", WITH)
            self.on_heat(heat)

        try:
            if not self.command_s:
                self.progress.stage("Running the command once")
                seconds -= executor.run(sides[0]).blocks[0].wall_s
            planned = max(LEAST_HEATS, int(seconds / 2 / executor.longest_s))
            size = RaceSize(HeatSize(1), planned=planned, seconds=max(0.0, seconds))
            evidence = Race(executor, sides, size, is_settled, on_heat).run(self.progress)
        except WorkerFailure as failure:
            if failure.owner == WITHOUT:
                raise fails_unchanged(failure) from None
            show_output(failure, self.progress)
            return Application(problem=failure.cause)
        if lone := executor.lone_failure:
            show_output(lone, self.progress)
            message = f"The command failed once, with the options: {lone.cause}. It did not fail again, with or without"
            self.notices.add("command_failed_once", f"{message} them, so its cause is unknown.")
        self.notices.extend(race_warnings(evidence))
        prints_otherwise = len(executor.printed[WITHOUT]) == 1 and executor.printed[WITH] != executor.printed[WITHOUT]
        if prints_otherwise:
            message = "The command's output is the same in every run without the tuned options, and differs with them."
            self.notices.add("command_output_differs", f"{message} Float rounding can cause that. Compare the outputs.")
        return on_the_command(evidence, criteria).replace(prints_otherwise=prints_otherwise)


def check_on_command(setup: Setup) -> None:
    """From now on the full check compares a changed model's outputs in the user's command too, if one is given."""
    job, facts = setup.job, setup.prepared.facts(setup.job.source)
    if job.flags.command:
        scratch = setup.tuner.executor.scratch
        setup.check.on_the_command = ProgramCheck(
            job.flags.command,
            job.command_s,
            setup.check,
            facts,
            job.machine,
            scratch,
            job.progress,
            job.source.scenario.budget,
        )


def confirmed_on_command(setup: Setup, trials: Trials, result: Result) -> Result:
    """The baseline stays unless the gain holds there. Without a command that ends, the result is the replay's."""
    job, tuner, best = setup.job, setup.tuner, _to_confirm(result, setup.tuner.criteria.threshold)
    if not job.flags.command:
        return result
    tuner.budget.finishing_s -= reserve_s(job.command_s, tuner.budget.seconds)
    if best is None:
        return result.replace(application=Application(improvement=result.best and NO_CHANGE))
    tuner.executor.close()
    number = next(tuner.race_numbers)

    def keep(heat: Heat) -> None:
        tuner.save_heat(number, heat)
        tuner.show_status()

    race = CommandRace(
        job.flags.command,
        job.machine,
        tuner.executor.scratch,
        job.notices,
        job.progress,
        tuner.budget.seconds,
        job.command_s,
        keep,
    )
    old, new = (trials.candidate(trials.named(each.name)) for each in (result.baseline, best))
    try:
        found = race.run(old, new, setup.prepared.facts(job.source), tuner.criteria, tuner.budget.left_s)
    except BenchError as error:
        job.notices.add("not_confirmed", f"The gain was measured only on the replayed calls. {error.message}")
        for note in output_of(error):
            job.progress.note(note)
        found = Application()
    found = found.replace(replay=best.improvement, changes=best.changes)
    result = result.replace(application=found)
    if found.prints_otherwise and setup.check.changed(new.plan):
        setup.check.withhold(new, PRINTS_OTHERWISE)
        problem = "it prints something else with them"
        return _kept(result, Verdict.KEEP_BASELINE).replace(application=found.replace(problem=problem))
    if found.holds and result.verdict is Verdict.INCONCLUSIVE:
        return result.replace(
            verdict=Verdict.IMPROVED, best=best, improvement=found.improvement, settling_budget_s=None, headroom=None
        )
    if found.holds or not (found.improvement or found.problem):
        return result
    return _kept(result, Verdict.INCONCLUSIVE if found.holds is None else Verdict.KEEP_BASELINE)


def _kept(result: Result, verdict: Verdict) -> Result:
    """With the baseline in the winner's place."""
    return result.replace(
        verdict=verdict,
        best=result.baseline,
        improvement=NO_CHANGE,
        over_provider_defaults=None,
        worth=(),
        headroom=None,
    )


def _to_confirm(result: Result, threshold: float) -> Measured | None:
    """The winner, or else the finalist whose gain the replay left unproven. The command's runs are new evidence."""
    if result.best and result.best.changes:
        return result.best
    gains = [(each.improvement.value, each) for each in result.finalists if each.improvement and each.meets_constraints]
    gain, leader = max(gains, key=lambda pair: pair[0], default=(0.0, None))
    return leader if result.verdict is Verdict.INCONCLUSIVE and gain > 1 + threshold else None
