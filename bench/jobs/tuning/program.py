"""A replay is only a model of a program. So the program's own command is raced with and without a recommendation."""

import math
from dataclasses import replace

from bench.core.candidate import Candidate
from bench.core.errors import BenchError
from bench.core.failure import WorkerFailure
from bench.core.metric import Metric
from bench.core.progress import Notices, Progress
from bench.core.result import Application, Measured, Result, Verdict
from bench.core.secrets import output_of
from bench.jobs.tuning.program_outputs import PRINTS_OTHERWISE, ProgramCheck, UserCommand, fails_unchanged, show_output
from bench.jobs.tuning.trials import Trials
from bench.jobs.tuning.tuner import Setup
from bench.quality.check import QualityCheck
from bench.race.budget import COMMAND_HEATS, COMMAND_SHARE, REPLAY_SHARE, Budget
from bench.race.constants import LEAST_HEATS
from bench.race.criteria import Criteria
from bench.race.engine import run_race
from bench.race.heat import HeatSize
from bench.race.log import HeatLog
from bench.race.questions import DoesTheCommandGain
from bench.race.sizing import RaceSize
from bench.race.verdict import NO_CHANGE, on_the_command
from bench.race.warnings import race_warnings
from bench.requests.command import TUNED, UNCHANGED, Command
from bench.targets.target import Ability, Target

RUN_OFTEN = f"To confirm a gain, the command will be run {2 * LEAST_HEATS} times or more. It must be safe to repeat."


class NoProgram:
    """Stands in for the program of a job that was given no command, whose result is that of the replayed calls."""

    replay_share = 1.0

    def reserve_time(self, budget: Budget, least_s: float) -> None:
        """Keep time back for the command's race. The rest of the job needs `least_s`."""

    def join(self, check: QualityCheck, needs_command: bool = False) -> None:
        """From now on the full check compares a changed model's outputs in the command too."""

    def race(self, old: Candidate, new: Candidate, criteria: Criteria, log: HeatLog) -> Application | None:
        """Race the command without and with the options of `new`. Raises BenchError where it fails as it is."""
        return None

    def confirm(self, setup: Setup, trials: Trials, result: Result) -> Result:
        """The baseline stays unless the gain holds in the command."""
        return result


class Program(NoProgram):
    replay_share = REPLAY_SHARE

    def __init__(self, command: UserCommand, notices: Notices, progress: Progress) -> None:
        self._command, self._notices, self._progress = command, notices, progress
        needed_s = 2 * COMMAND_HEATS * (command.seconds or math.inf)
        self._reserved_s = min(COMMAND_SHARE * command.budget_s, needed_s)

    def reserve_time(self, budget: Budget, least_s: float) -> None:
        budget.finishing_s += self._reserved_s
        beyond_s = 2 * LEAST_HEATS * (self._command.seconds or 0) - self._reserved_s
        budget.warn_unless_fits(least_s + max(0.0, beyond_s), self._notices)

    def join(self, check: QualityCheck, needs_command: bool = False) -> None:
        check.on_the_command = ProgramCheck(self._command, check, self._progress, needs_command)

    def race(self, old: Candidate, new: Candidate, criteria: Criteria, log: HeatLog) -> Application:
        metric = criteria.objective if criteria.objective in (Metric.CPU_TIME, Metric.MEMORY) else Metric.LATENCY_P50
        executor, seconds = self._command.executor(new, watches_memory=metric is Metric.MEMORY), log.budget.left_s
        sides = [replace(old, name=UNCHANGED, workload=Command()), replace(new, name=TUNED, workload=Command())]
        criteria = Criteria(metric, criteria.threshold)
        try:
            if not self._command.seconds:
                self._progress.stage("Running the command once")
                seconds -= executor.run(sides[0]).blocks[0].wall_s
            planned = max(LEAST_HEATS, int(seconds / 2 / executor.longest_s))
            size = RaceSize(HeatSize(1), planned=planned, seconds=max(0.0, seconds))
            evidence = run_race(executor, log, sides, size, DoesTheCommandGain(criteria))
        except WorkerFailure as failure:
            if failure.owner == UNCHANGED:
                raise fails_unchanged(failure) from None
            show_output(failure, self._progress)
            return Application(problem=failure.cause)
        if lone := executor.lone_failure:
            show_output(lone, self._progress)
            message = f"The command failed once, with the options: {lone.cause}. It did not fail again, with or without"
            self._notices.add("command_failed_once", f"{message} them, so its cause is unknown.")
        self._notices.extend(race_warnings(evidence))
        printed = executor.printed
        prints_otherwise = len(printed[UNCHANGED]) == 1 and printed[TUNED] != printed[UNCHANGED]
        if prints_otherwise:
            message = "The command's output is the same in every run without the tuned options, and differs with them."
            step = "Float rounding can cause that. Compare the outputs."
            self._notices.add("command_output_differs", f"{message} {step}")
        return on_the_command(evidence, criteria).replace(prints_otherwise=prints_otherwise)

    def confirm(self, setup: Setup, trials: Trials, result: Result) -> Result:
        tuner, best = setup.tuner, _to_confirm(result, setup.tuner.criteria.threshold)
        tuner.budget.finishing_s -= self._reserved_s
        if best is None:
            return result.replace(application=Application(improvement=NO_CHANGE if result.best else None))
        tuner.executor.close()
        old, new = (trials.candidate(trials.named(each.name)) for each in (result.baseline, best))
        try:
            found = self.race(old, new, tuner.criteria, tuner.log)
        except BenchError as error:
            self._notices.add("not_confirmed", f"The gain was measured only on the replayed calls. {error.message}")
            for note in output_of(error):
                self._progress.note(note)
            found = Application()
        found = found.replace(replay=best.improvement, changes=best.changes)
        result = result.replace(application=found)
        if found.prints_otherwise and setup.check.changed(new.plan):
            setup.check.withhold(new, PRINTS_OTHERWISE)
            problem = "it prints something else with them"
            return _keep_baseline(result, Verdict.KEEP_BASELINE).replace(application=found.replace(problem=problem))
        if found.holds and result.verdict is Verdict.INCONCLUSIVE:
            settled = result.replace(settling_budget_s=None, headroom=None)
            return settled.replace(verdict=Verdict.IMPROVED, best=best, improvement=found.improvement)
        if found.holds or not (found.improvement or found.problem):
            return result
        return _keep_baseline(result, Verdict.INCONCLUSIVE if found.holds is None else Verdict.KEEP_BASELINE)


def open_program(command: UserCommand, target: Target, notices: Notices, progress: Progress) -> NoProgram:
    if not command.words:
        return NoProgram()
    target.require(Ability.COMMANDS, "Leave out `-- COMMAND`.")
    if not command.seconds:  # A recording has said so already.
        progress.note(RUN_OFTEN)
    return Program(command, notices, progress)


def _keep_baseline(result: Result, verdict: Verdict) -> Result:
    """Put the baseline in the winner's place, and drop the figures that were about the winner."""
    result = result.replace(verdict=verdict, best=result.baseline, improvement=NO_CHANGE)
    return result.replace(over_provider_defaults=None, worth=(), headroom=None)


def _to_confirm(result: Result, threshold: float) -> Measured | None:
    """Pick the winner, or else a finalist whose gain the replay left unproven: the command's runs are new evidence."""
    if result.best and result.best.changes:
        return result.best
    gains = [(each.improvement.value, each) for each in result.finalists if each.improvement and each.meets_constraints]
    gain, leader = max(gains, key=lambda pair: pair[0], default=(0.0, None))
    return leader if result.verdict is Verdict.INCONCLUSIVE and gain > 1 + threshold else None
