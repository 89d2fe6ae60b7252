"""The `bench` command. Every failure is caught here, once."""

import signal
import sys
from typing import NoReturn

import typer

from bench.cli import (
    bisect,
    cache,
    capacity,
    compare,
    convert,
    diff,
    doctor,
    export,
    history,
    init,
    inspect,
    layers,
    measure,
    report,
    run,
    runtimes,
    schema,
    trace,
    verify,
)
from bench.cli.flags import with_homes
from bench.cli.output import print_json, say
from bench.core.errors import BenchError, Exit, Interrupted, as_failure

app = typer.Typer(
    help="Find, confirm and deploy the best ONNX Runtime configuration for a model on this machine.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
TUNING = (run.run, measure.measure, capacity.capacity, convert.convert)
TRACKING = (compare.compare, bisect.bisect, history.history)
EXPLAINING = (inspect.inspect, diff.diff, layers.layers, trace.trace)
SHIPPING = (report.report, export.export, verify.verify)
for command in (*TUNING, *SHIPPING, *TRACKING, *EXPLAINING, init.init, doctor.doctor, schema.schema):
    app.command()(with_homes(command))
app.add_typer(runtimes.app, name="runtimes")
app.add_typer(cache.app, name="cache")


@app.callback(invoke_without_command=True)
def _top(context: typer.Context, version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    if version:
        from importlib import metadata

        print(f"bench {metadata.version('ortbench')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())
        raise typer.Exit(Exit.BAD_INPUT)


def main() -> NoReturn:
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        # Under nohup a hang-up is ignored, and stays so.
        if hasattr(signal, name) and (name != "SIGHUP" or signal.getsignal(signal.SIGHUP) != signal.SIG_IGN):
            signal.signal(getattr(signal, name), signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        # Not app(), which would print usage errors and swallow Ctrl-C itself.
        command = typer.main.get_command(app)
        with command.make_context("bench", sys.argv[1:]) as context:
            command.invoke(context)
    except typer.Exit as done:
        sys.exit(done.exit_code)
    except typer.TyperException as error:
        _fail(BenchError("usage", f"{error.format_message()} See `bench --help`."))
    except KeyboardInterrupt as stop:
        kept = {"run_dir": str(stop.run_dir)} if isinstance(stop, Interrupted) else {}
        _fail(BenchError("interrupted", f"Interrupted. {stop}".strip(), Exit.INTERRUPTED), **kept)
    except Exception as error:
        _fail(as_failure(error))
    sys.exit(Exit.DONE)


def _fail(error: BenchError, **more: str) -> NoReturn:
    if "--json" in sys.argv[1:]:
        print_json({"error": {"code": error.code, "message": error.message, **more}})
    say(f"error: {error.message}", "red", stderr=True)
    sys.exit(error.exit_code)
