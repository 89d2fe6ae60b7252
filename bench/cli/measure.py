from pathlib import Path
from typing import Annotated

from typer import Option

from bench.cli import flags
from bench.cli.output import print_json, print_table, say
from bench.cli.progress import showing_progress
from bench.cli.summary import print_warnings, shortened
from bench.core.config import describe
from bench.core.errors import BenchError
from bench.report import words


@flags.taking(*flags.MODEL, "settings", "budget", "rate", "clients", "runtime", "label")
def measure(
    asked: flags.Asked,
    scenario: flags.Target,
    provider: Annotated[str | None, Option(metavar="NAME", help="Short for --set provider=NAME.")] = None,
    out: Annotated[
        Path | None, Option("--out", "-o", metavar="DIR", help="Keep a run folder here. With --label: results.")
    ] = None,
    as_json: flags.Json = False,
) -> None:
    from bench.jobs import measure as job
    from bench.report import generation
    from bench.scenario.flags import Flags

    if provider and asked["settings"].setdefault("provider", provider.strip()) != provider.strip():
        raise BenchError("usage", "--provider and --set give two providers. Keep one.")
    out = out or (Path("results") if asked["label"] else None)
    with showing_progress() as progress:
        measured, warnings, run_dir, decoding, scores = job.measure(scenario, Flags(**asked), out, progress)
    if as_json:
        content = measured.model_dump(mode="json", exclude={"name", "changes", "improvement", "difference"})
        content["decoding"] = decoding and decoding.model_dump()
        content["task_metrics"] = [each.model_dump() for each in scores]
        content["task_metric"] = next(iter(content["task_metrics"]), None)
        print_json(content | {"run_dir": run_dir and str(run_dir), "warnings": [*map(dict, warnings)]})
        return
    say(f"\n{describe(measured.config)}\n")
    print_table([f"over {measured.processes} processes", "with 95% intervals"], words.metric_rows([measured]))
    lines = [words.placement(measured), *measured.notes, measured.accuracy and f"Accuracy: {measured.accuracy}."]
    lines += [
        *(f"Not met: {text}." for text in measured.unmet),
        *(f"Unsettled: {text}." for text in measured.unsettled),
        *(words.task_metric(each, measured.plan.lossy) for each in scores),
        *generation.lines(decoding),
    ]
    for line in filter(None, lines):
        say(str(line))
    print_warnings(warnings)
    if run_dir:
        say(f"\nKept in {shortened(run_dir)}")
