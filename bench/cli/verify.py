from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from bench.cli import flags
from bench.cli.output import print_json, print_table, say, say_each
from bench.cli.programs import TakingProgram
from bench.cli.progress import showing_progress
from bench.cli.summary import print_warnings
from bench.core import errors
from bench.report import verdicts, words

HEADLINES = {
    True: ("The recommendation holds on this machine.", "green"),
    False: ("The recommendation does not hold on this machine. Tune again here with `bench run`.", "red"),
    None: ("No check failed, but not all were settled. For the gain or a constraint, raise --budget.", "yellow"),
}
SAME_MACHINE = "The machine and runtime are those of the tuning run."
CHANGE_HEAD = ["", "baseline", "recommended", "recommended / baseline", ""]
PARSER = TakingProgram
Runtime = Annotated[str | None, Option(metavar="SPEC", help="Production's interpreter, or DIST==VERSION.")]


@flags.taking("budget", "target", "offline", "allow_code", *flags.REQUESTS, runtime=Runtime)
def verify(
    asked: flags.Asked,
    deploy: Annotated[Path, Argument(metavar="DEPLOY_DIR", help="The deploy/ folder of a run, or the run's own.")],
    as_json: flags.Json = False,
) -> None:
    from bench.jobs import verify as job

    with showing_progress() as progress:
        found = job.verify(deploy, progress=progress, **asked)
    if as_json:
        print_json(found)
    else:
        headline, colour = HEADLINES[found.holds]
        say(f"\n{headline}", f"bold {colour}")
        unsettled = [f"Unsettled: {text}." for text in found.comparison.new.unsettled] if found.comparison else []
        say_each(dict.fromkeys([*found.problems, *unsettled, found.outputs, words.on_the_command(found.application)]))
        if found.quality and found.quality.unproven and found.inputs == "measured":
            say(f"{found.quality.unproven.next_step}.")
        say("\n".join(f"Differs: {each}." for each in found.differences) or SAME_MACHINE)
        if found.comparison and found.comparison.changes:
            say()
            print_table(CHANGE_HEAD, verdicts.change_rows(found.comparison))
        print_warnings(found.warnings)
    if found.holds is False:
        raise Exit(errors.Exit.CHECK_FAILED)
