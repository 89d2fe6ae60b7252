from pathlib import Path
from typing import Annotated

from typer import Option

from bench.cli import flags
from bench.cli.output import print_json, print_table, say, say_each
from bench.cli.programs import TakingProgram
from bench.cli.progress import showing_progress
from bench.cli.summary import print_warnings
from bench.core.disk import shortened
from bench.core.errors import BenchError
from bench.report import conclusion, rows, words

PROVIDER = Option(metavar="NAME", autocompletion=flags.COMPLETIONS["--provider"], help="Short for --set provider=NAME.")
OUT = Option("--out", "-o", metavar="DIR", help="Keep a run folder here. With --label, the default is results.")
PARSER = TakingProgram


@flags.taking(
    *flags.MODEL, "settings", "budget", "rate", "clients", "runtime", "target", "constraint", "label", *flags.SERVER
)
def measure(
    asked: flags.Asked,
    scenario: flags.TargetOrServer = None,
    provider: Annotated[str | None, PROVIDER] = None,
    out: Annotated[Path | None, OUT] = None,
    as_json: flags.Json = False,
) -> None:
    from bench.jobs import measure as job
    from bench.report import generation

    if provider and asked["settings"].setdefault("provider", provider.strip()) != provider.strip():
        raise BenchError("usage", "--provider and --set give two providers. Keep one.")
    with showing_progress() as progress:
        measured = job.measure(scenario, out=out, progress=progress, **asked)
    if as_json:
        print_json(measured.model_dump(mode="json", exclude={"name", "changes", "improvement", "difference"}))
        return
    say(f"\n{conclusion.measured_alone(measured, measured.objective)}", "bold")
    say(f"The configuration is {conclusion.options_given(measured.config, measured.given)}.\n")
    print_table([f"over {measured.processes} processes", "with 95% intervals"], rows.metric_rows([measured]))
    say_each([words.on_the_command(measured.application), words.placement(measured), *measured.notes, measured.quality])
    say_each([words.MEDIAN_OF_A_MIX] if measured.shapes else [])
    say_each(f"Not met: {text}." for text in measured.unmet)
    say_each(f"Unsettled: {text}." for text in measured.unsettled)
    if measured.sustained:
        say(words.sustained("one process", measured.sustained))
    say_each(words.task_metric(each, measured.plan.lossy) for each in measured.task_metrics)
    say_each(generation.lines(measured.decoding))
    print_warnings(measured.warnings)
    if measured.run_dir:
        say(f"\nKept in {shortened(measured.run_dir)}")
