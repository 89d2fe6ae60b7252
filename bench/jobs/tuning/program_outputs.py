"""Compare the models' outputs inside the user's own program, on every call that it makes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

from bench.core.candidate import Candidate
from bench.core.errors import BenchError, could_not_run
from bench.core.failure import WorkerFailure
from bench.core.machine import Machine
from bench.core.model_facts import ModelFacts
from bench.core.progress import Progress, filling_cache
from bench.core.quality import Doubt, Quality
from bench.core.secrets import last_lines, with_output
from bench.deploy.python import session_source
from bench.quality.calls import ProgramCalls
from bench.quality.check import QualityCheck
from bench.requests.command import COMPARED, TUNED, UNCHANGED, CommandExecutor, Hung
from bench.requests.command_process import hooked

PRINTS_OTHERWISE = Doubt(
    code="command_output_differs",
    reason="the command prints the same in every run as it is, and something else with this change",
    next_step="Compare what it prints. If the difference is harmless, tune its recording without `-- COMMAND`",
)


@dataclass(frozen=True)
class UserCommand:
    """The command after `--`, with all that it takes to run it under a candidate."""

    words: Sequence[str]
    model: ModelFacts
    machine: Machine
    scratch: Path
    budget_s: float
    seconds: float | None = None
    """What one run took, if there has been one."""

    def executor(self, candidate: Candidate, watches_memory: bool = False) -> CommandExecutor:
        """Return an executor with a new folder, from which the start-up hook applies the candidate."""
        folder, own = self.folder_for(candidate), candidate.plan.launch.environment
        environments = {
            UNCHANGED: hooked(folder),
            TUNED: hooked(folder, "apply") | own,
            COMPARED: hooked(folder, "compare") | own,
        }
        executor = CommandExecutor(self.words, environments, self.machine, folder, watches_memory, self.budget_s)
        executor.longest_s = self.seconds or 0.0
        return executor

    def folder_for(self, candidate: Candidate) -> Path:
        """Make a new folder with the candidate's session.py."""
        folder = Path(mkdtemp(dir=self.scratch))
        source = session_source(candidate.plan, candidate.config, self.machine, self.model, folder)
        (folder / "session.py").write_text(source, encoding="utf-8")
        return folder


@dataclass(frozen=True)
class ProgramCheck:
    """A recording keeps a few calls of each model, and a fault can hide in any other."""

    command: UserCommand
    check: QualityCheck
    progress: Progress
    needs_command: bool
    """Whether it is an error that the command fails as it is."""

    def __call__(self, candidate: Candidate, replayed: Quality) -> Quality:
        """Add what the command's own calls show to `replayed`, which is what the samples have shown."""
        executor = self.command.executor(candidate)
        calls = ProgramCalls(self.check, candidate.plan, executor.folder)
        try:
            with filling_cache(self.progress, "Comparing the outputs in the command"):
                executor.run_as(UNCHANGED)
                executor.run_as(COMPARED, while_running=calls.compare_waiting)
                found = calls.added_to(replayed)
                if found.is_shown and _prints_otherwise(executor):
                    return found.replace(unproven=PRINTS_OTHERWISE)
                return found
        except WorkerFailure as failure:
            if failure.owner == UNCHANGED and self.needs_command:
                raise fails_unchanged(failure) from None
            show_output(failure, self.progress)
            found = calls.added_to(replayed)
            reason = f"its outputs could not be compared in the command: {failure.cause}"
            step = "See above why it failed with this change, or tune its recording without `-- COMMAND`"
            if failure.owner == UNCHANGED:
                reason = f"its outputs could not be compared, as the unchanged command fails: {failure.cause}"
                step = "Give a command that can be repeated, or tune its recording without `-- COMMAND`"
            return found.replace(unproven=Doubt(code="not_confirmed", reason=reason, next_step=step))


def fails_unchanged(failure: WorkerFailure) -> BenchError:
    step = "Give one that ends and can be repeated."
    if isinstance(failure, Hung):
        step = "Give one that ends, or raise --budget."
    message = f"The unchanged command fails, so the options are not the cause: {failure.cause}. {step}"
    return with_output(could_not_run("command_failed", message), failure.last_words)


def show_output(failure: WorkerFailure, progress: Progress) -> None:
    if printed := last_lines(failure.last_words):
        progress.note(f"A run of {failure.owner} failed. {printed}")


def _prints_otherwise(executor: CommandExecutor) -> bool:
    """A program may print its time or other things that vary, so a difference must be one that repeats."""
    if executor.printed[COMPARED] == executor.printed[UNCHANGED]:
        return False
    executor.run_as(UNCHANGED)
    if len(executor.printed[UNCHANGED]) > 1:
        return False
    executor.run_as(TUNED)
    return executor.printed[TUNED] != executor.printed[UNCHANGED]
