from pathlib import Path
from typing import Annotated

from typer import Option

from bench.cli import flags
from bench.cli.output import print_json, print_table, say
from bench.cli.progress import showing_progress
from bench.cli.summary import print_warnings, shortened
from bench.core.config import describe
from bench.report import words


def measure(
    scenario: flags.Target,
    settings: flags.Settings = None,
    provider: Annotated[str | None, Option(metavar="NAME", help="Short for --set provider=NAME.")] = None,
    dim: flags.Dims = None,
    shape: flags.Shapes = None,
    value: flags.Values = None,
    revision: flags.Revision = None,
    budget: flags.Budget = None,
    runtime: flags.Runtimes = None,
    offline: flags.Offline = False,
    out: Annotated[
        Path | None, Option("--out", "-o", metavar="DIR", help="Keep a run folder here. With --label: results.")
    ] = None,
    label: flags.Label = None,
    allow_code: flags.AllowCode = False,
    as_json: flags.Json = False,
) -> None:
    from bench.jobs import measure as job
    from bench.jobs.flags import Flags

    changed = flags.pairs(
        "--set", [*(settings or ()), *([f"provider={provider}"] if provider else ())], split_last=False
    )
    asked = Flags(
        **flags.input_flags(dim, shape, value),
        revision=revision,
        budget=flags.seconds(budget),
        settings=changed,
        runtimes=runtime or (),
        offline=offline,
        allow_code=allow_code,
        label=label,
    )
    with showing_progress() as progress:
        measured, warnings, run_dir = job.measure(
            scenario, asked, out or (Path("results") if label else None), progress
        )
    if as_json:
        content = measured.model_dump(mode="json", exclude={"name", "changes", "improvement", "difference"})
        print_json(
            content | {"run_dir": run_dir and str(run_dir), "warnings": [warning.model_dump() for warning in warnings]}
        )
        return
    say(f"\n{describe(measured.config)}\n")
    print_table([f"over {measured.processes} processes", "with 95% intervals"], words.metric_rows([measured]))
    for line in filter(
        None,
        [
            words.placement(measured),
            *measured.notes,
            measured.accuracy and f"Accuracy: {measured.accuracy}.",
            *(f"Not met: {unmet}." for unmet in measured.unmet),
        ],
    ):
        say(str(line))
    print_warnings(warnings)
    if run_dir:
        say(f"\nKept in {shortened(run_dir)}")
