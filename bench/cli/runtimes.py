from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option, Typer

from bench.cli import flags
from bench.cli.output import print_json, print_table, say
from bench.cli.progress import showing_progress
from bench.jobs import runtimes as job
from bench.targets.environments import Environment, installed

app = Typer()
Names = Annotated[list[str] | None, Argument(metavar="NAME...", help="Providers, or DIST==VERSION.")]


@app.callback(invoke_without_command=True)
def _list_by_default(context: Context, as_json: flags.Json = False) -> None:
    if context.invoked_subcommand is None:
        list_(as_json)


@app.command("list")
def list_(as_json: flags.Json = False) -> None:
    """Show the environments in the cache."""
    _show(installed(), as_json, "There are none. A run makes those that it needs.")


@app.command()
def prepare(
    names: Names = None,
    wheels: Annotated[Path | None, Option("--from", metavar="DIR", help="Install from a folder of wheels.")] = None,
    as_json: flags.Json = False,
) -> None:
    """Make environments ahead of a run with --offline. By default, for every provider that this machine can serve."""
    with showing_progress() as progress:
        made = job.prepare(names or (), wheels, progress)
    _show(made, as_json, "Nothing needs an environment of its own.")


@app.command()
def remove(
    names: Names = None,
    everything: Annotated[bool, Option("--all", help="Remove them all.")] = False,
    as_json: flags.Json = False,
) -> None:
    """Delete environments from the cache."""
    removed = [" ".join(environment.requirements) for environment in job.remove(names or (), everything)]
    if as_json:
        print_json({"removed": removed, "warnings": []})
    else:
        say("\n".join(f"Removed {name}" for name in removed) or "There were none.")


def _show(environments: list[Environment], as_json: bool, if_none: str) -> None:
    rows = [(list(e.requirements), e.size_mb, str(e.python)) for e in environments]
    if as_json:
        runtimes = [dict(zip(("requirements", "size_mb", "python"), row, strict=True)) for row in rows]
        print_json({"runtimes": runtimes, "warnings": []})
    elif rows:
        print_table(["packages", "size", "interpreter"], [(" ".join(r), f"{mb:,.0f} MB", path) for r, mb, path in rows])
    else:
        say(if_none)
