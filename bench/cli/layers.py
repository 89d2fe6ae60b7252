from pathlib import Path
from typing import Annotated

from typer import Option

from bench.cli import flags
from bench.cli.progress import showing_progress
from bench.cli.summary import print_sections
from bench.report import sections

AGAINST_HELP = "Compare with a model, a saved .npz, a provider, a runtime or OPTION=V,OPTION=V."


@flags.taking(*flags.MODEL, "settings", "runtime")
def layers(
    asked: flags.Asked,
    model: flags.Target,
    against: Annotated[str | None, Option(metavar="OTHER", help=AGAINST_HELP)] = None,
    save: Annotated[Path | None, Option(metavar="FILE", help="Save every tensor to this .npz file.")] = None,
    html: flags.Html = None,
    as_json: flags.Json = False,
) -> None:
    from bench.jobs import layers as job

    flags.require_writable(save, html)
    with showing_progress() as progress:
        found = job.layers(model, against=against, save=save, progress=progress, **asked)
    summary = found.summary()
    shown = sections.of_layers(summary)
    if html:
        from bench.report.explaining import write_layers

        write_layers(html, summary, shown, found.distributions)
    print_sections(summary, shown, as_json)
