"""The commands, each in the module of its name. Only the one that is called is imported, so that bench starts fast."""

from collections.abc import Collection
from importlib import import_module

import typer

from bench.core.errors import Exit

COMMANDS = {
    "run": "Search for the best configuration, confirm it, and write a report and deployment files.",
    "record": "Run a Python program once, and write a scenario that replays its models' calls.",
    "measure": "Measure one configuration: the scenario's baseline, with the options that --set changes.",
    "sweep": "Measure every cell of a grid of dimensions, options and loads, and write a table and plots.",
    "capacity": "Find the highest rate that this machine holds within a latency limit, and the layout that holds it.",
    "convert": "Make one variant of a model, such as --set format=ort, and check its outputs.",
    "report": "Build the page of a run or a suite again, or an index.html over many runs.",
    "export": "Write a run's recommendation, with its model, for another language or server.",
    "verify": "Check a deployment's outputs, constraints and gain on this machine. Exits 1 if they do not hold.",
    "compare": "Race an old and a new model, scenario, run or ORT release. Exits 1 on a regression.",
    "bisect": "Find the first ORT release that is worse or changes the outputs, and print a bug report.",
    "history": "Follow scenarios over labelled runs: find steps and creep, and draw the trend.",
    "inspect": "Show what a model is made of, what is wrong with it, and where it runs.",
    "diff": "Show what changed between two models. Renaming nodes is no change.",
    "layers": "Show each intermediate tensor, and the first at which another model, provider or release diverges.",
    "trace": "Read ORT profiles into time per node, operator, provider and inference.",
    "init": "Write a commented scenario for a model.",
    "doctor": "Show the machine, the providers that work on it, and what will disturb a measurement.",
    "schema": "Print the JSON Schema of a scenario, for editors.",
    "runtimes": "List, prepare and remove the environments that hold other ORT wheels.",
    "cache": "List and prune the downloads, variants, engines and environments that bench keeps.",
}


def application(loaded: Collection[str]) -> typer.Typer:
    """The commands that are not `loaded` are only listed."""
    app = typer.Typer(
        help="Find, confirm and deploy the best ONNX Runtime configuration for a model on this machine.",
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(invoke_without_command=True)(_top)
    for name, purpose in COMMANDS.items():
        if name in loaded:
            _add(app, name, purpose)
        else:
            app.command(name, help=purpose)(lambda: None)
    return app


def _add(app: typer.Typer, name: str, purpose: str) -> None:
    from bench.cli.flags import with_homes

    module = import_module(f"bench.cli.{name}")
    if hasattr(module, "app"):
        app.add_typer(module.app, name=name, help=purpose)
    else:
        app.command(name, help=purpose, cls=getattr(module, "PARSER", None))(with_homes(getattr(module, name)))


def _top(context: typer.Context, version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    if version:
        from importlib import metadata

        print(f"bench {metadata.version('ortbench')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())
        raise typer.Exit(Exit.BAD_INPUT)
