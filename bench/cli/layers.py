from pathlib import Path
from typing import Annotated

from typer import Option

from bench.cli import flags
from bench.cli.explaining import show
from bench.cli.progress import showing_progress
from bench.report import sections


def layers(
    model: flags.Target,
    against: Annotated[
        str | None, Option(metavar="OTHER", help="A model, a saved .npz, a provider, a runtime, or OPTION=V,OPTION=V.")
    ] = None,
    dim: flags.Dims = None,
    shape: flags.Shapes = None,
    value: flags.Values = None,
    revision: flags.Revision = None,
    settings: flags.Settings = None,
    runtime: flags.Runtimes = None,
    save: Annotated[Path | None, Option(metavar="FILE", help="Keep every tensor in this .npz.")] = None,
    html: flags.Html = None,
    offline: flags.Offline = False,
    allow_code: flags.AllowCode = False,
    as_json: flags.Json = False,
) -> None:
    from bench.jobs import layers as job

    flags.require_writable(save, html)
    with showing_progress() as progress:
        found = job.layers(
            model,
            against=against,
            save=save,
            **flags.input_flags(dim, shape, value),
            revision=revision,
            settings=flags.pairs("--set", settings, split_last=False),
            runtimes=runtime or (),
            offline=offline,
            allow_code=allow_code,
            progress=progress,
        )
    summary = found.summary()
    shown = sections.of_layers(summary, found.compared)
    if html:
        from bench.report import explaining

        figures = {"range": explaining.along_the_graph(summary["tensors"], found.compared)}
        explaining.write_sections(html, found.name, shown, summary["warnings"], figures, found.sketches)
    show(summary, shown, as_json)
