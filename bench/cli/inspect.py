import sys
import threading
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from bench.cli import flags
from bench.cli.output import say
from bench.cli.progress import showing_progress
from bench.cli.summary import print_sections
from bench.core.disk import scratch_folder
from bench.core.errors import could_not_run
from bench.report import sections


class Form(StrEnum):
    ORIGINAL = "original"
    OPTIMIZED = "optimized"


@flags.taking(*flags.MODEL, "runtime")
def inspect(
    asked: flags.Asked,
    model: flags.Target,
    static: Annotated[bool, Option("--static", help="Only read the file, without loading it in ORT.")] = False,
    netron: Annotated[Form | None, Option(help="Then show this graph in Netron, on localhost.")] = None,
    html: flags.Html = None,
    as_json: flags.Json = False,
) -> None:
    from bench.jobs import inspect as job
    from bench.scenario.flags import Flags

    flags.require_writable(html)
    with showing_progress() as progress:
        found = job.inspect(model, static=static, progress=progress, **asked)
    summary = found.summary()
    shown = sections.of_inspection(summary)
    if html:
        from bench.report import explaining

        figures = {"costs": explaining.costs(summary["nodes"])}
        explaining.write_sections(html, summary["name"], shown, summary, figures)
    print_sections(summary, shown, as_json)
    if netron is Form.ORIGINAL:
        _serve(found.path)
    elif netron:
        from bench.jobs.inspect_runtimes import save_optimized

        with scratch_folder() as scratch:
            with showing_progress() as progress:
                path = save_optimized(model, Flags(**asked), scratch, progress)
            _serve(path)


def _serve(path: Path) -> None:
    try:
        import netron
    except ImportError:
        raise could_not_run("missing_extra", "--netron needs `ortbench[netron]`. Install it.") from None
    host, port = netron.start(str(path), address=("127.0.0.1", 0), browse=sys.stdout.isatty())
    sys.stdout.flush()
    say(f"Netron is at http://{host}:{port} until Ctrl-C.", stderr=True)
    try:
        with suppress(KeyboardInterrupt):
            threading.Event().wait()
    finally:
        netron.stop()
