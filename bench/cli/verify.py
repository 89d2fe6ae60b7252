from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from bench.cli import flags
from bench.cli.output import print_json, print_table, say
from bench.cli.progress import showing_progress
from bench.cli.summary import print_warnings
from bench.core import errors
from bench.report import verdicts

SAID = {
    True: ("The advice holds here.", "green"),
    False: ("The advice no longer holds. Run bench on this machine.", "red"),
    None: ("Nothing is wrong, but the gain was not confirmed either. Raise --budget.", "yellow"),
}


def verify(
    deploy: Annotated[Path, Argument(metavar="DEPLOY_DIR", help="The deploy/ folder of a run.")],
    runtime: Annotated[str | None, Option(metavar="SPEC", help="Production's interpreter, or DIST==VERSION.")] = None,
    budget: flags.Budget = None,
    offline: flags.Offline = False,
    allow_code: flags.AllowCode = False,
    as_json: flags.Json = False,
) -> None:
    from bench.jobs import verify as job
    from bench.jobs.flags import Flags

    asked = Flags(
        runtimes=[runtime] if runtime else (), budget=flags.seconds(budget), offline=offline, allow_code=allow_code
    )
    with showing_progress() as progress:
        found = job.verify(deploy, asked, progress)
    if as_json:
        print_json(found.model_dump(mode="json"))
    else:
        say(f"\n{SAID[found.holds][0]}", f"bold {SAID[found.holds][1]}")
        for line in dict.fromkeys([*found.problems, *filter(None, [found.outputs])]):
            say(line)
        say("\n".join(f"Differs: {each}." for each in found.differences) or "The machine and runtime are as tuned on.")
        if found.comparison and found.comparison.changes:
            say()
            print_table(["", "baseline", "recommended", "ratio", ""], verdicts.change_rows(found.comparison))
        print_warnings(found.warnings)
    if found.holds is False:
        raise Exit(errors.Exit.CHECK_FAILED)
