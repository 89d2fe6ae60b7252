from typing import Annotated

from typer import Argument

from bench.cli import flags
from bench.cli.progress import showing_progress
from bench.cli.summary import print_sections
from bench.report import sections


@flags.taking("dim", "shape", "offline", "allow_code")
def diff(
    asked: flags.Asked,
    old: Annotated[str, Argument(metavar="OLD", help="A model or a scenario.")],
    new: Annotated[str, Argument(metavar="NEW", help="The model or scenario to compare it with.")],
    html: flags.Html = None,
    as_json: flags.Json = False,
) -> None:
    from bench.jobs import diff as job

    flags.require_writable(html)
    with showing_progress() as progress:
        summary = job.diff(old, new, progress=progress, **asked).summary()
    shown = sections.of_diff(summary)
    if html:
        from bench.report.explaining import write_sections

        write_sections(html, " against ".join(job.side_names(old, new)), shown, summary, {})
    print_sections(summary, shown, as_json)
