"""The commands, each in the module of its name. Only the one that is called is imported, so that bench starts fast."""

from collections.abc import Collection
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperGroup

from bench.core.errors import Exit

GROUPS = {
    "Tune a model": {
        "init": "Write a commented scenario file for a model.",
        "run": "Search for the best configuration, confirm it, and write a report and deployment files.",
        "record": "Run a Python program once, and write a scenario that replays its model calls.",
        "convert": "Make one variant of a model, such as --set format=ort, and check its outputs.",
    },
    "Measure": {
        "measure": "Measure one configuration: the scenario's baseline, with the options that --set changes.",
        "sweep": "Measure every combination of dimensions, options and loads, and write a table and plots.",
        "capacity": "Find the highest request rate that this machine sustains within a latency limit.",
    },
    "Deploy and share": {
        "exec": "Run an unchanged Python program or server with a run's recommendation.",
        "verify": "Check a deployment's outputs, constraints and gain on this machine. Exits 1 if they do not hold.",
        "export": "Write a run's recommendation, with its model, for another language or server.",
        "report": "Rebuild the page of a run or a suite, or write an index.html of many runs.",
    },
    "Track regressions": {
        "compare": "Time an old against a new model, scenario, run or ORT release. Exits 1 on a regression.",
        "bisect": "Find the first ORT release that is worse or changes the outputs, and print a bug report.",
        "history": "Show a scenario's results over labelled runs, and find sudden and gradual changes.",
    },
    "Explain a model": {
        "inspect": "Show a model's operators, sizes and slow patterns, and which providers run it.",
        "diff": "Show what changed between two models. Renamed nodes do not count.",
        "layers": "Show each intermediate tensor, and the first at which another model, provider or release diverges.",
        "trace": "Summarize ORT profiles as time per node, operator, provider and inference.",
    },
    "Set up this machine": {
        "doctor": "Show the machine, the providers that work on it, and what could disturb a measurement.",
        "runtimes": "List, prepare and remove the environments that hold other ORT wheels.",
        "cache": "List and prune the downloads, model variants, engines and environments that bench keeps.",
        "schema": "Print the JSON Schema of a scenario file, for editors.",
    },
}
COMMANDS = {name: purpose for group in GROUPS.values() for name, purpose in group.items()}


class _GroupedByTask(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, COMMANDS))
        for task, group in GROUPS.items():
            with formatter.section(task):
                formatter.write_dl([(name.ljust(width), purpose) for name, purpose in group.items()])


def application(loaded: Collection[str]) -> typer.Typer:
    """Build the application. The commands that are not `loaded` are only listed."""
    app = typer.Typer(
        help="Find, confirm and deploy the best ONNX Runtime configuration for a model on this machine.",
        epilog="Start with: bench run model.onnx. For a command's flags: bench COMMAND --help.",
        cls=_GroupedByTask,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(invoke_without_command=True)(_top)
    for name, purpose in COMMANDS.items():
        if name not in loaded:
            app.command(name, help=purpose)(lambda: None)
            continue
        from bench.cli.flags import expanding_user

        module = import_module(f"bench.cli.{name}")
        if hasattr(module, "app"):
            app.add_typer(module.app, name=name, help=purpose)
        else:
            app.command(name, help=purpose, cls=getattr(module, "PARSER", None))(expanding_user(getattr(module, name)))
    return app


def _top(context: typer.Context, version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    if version:
        from importlib import metadata

        print(f"bench {metadata.version('ortbench')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())
        raise typer.Exit(Exit.BAD_INPUT)
