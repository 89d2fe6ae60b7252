from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic_core import to_jsonable_python
from typer import Argument, Option

from bench.cli import flags
from bench.cli.summary import print_sections
from bench.report import sections, verdicts
from bench.report.sections import Section


def trace(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="ORT profiles. Two are also compared.")],
    warm_up: Annotated[
        int | None, Option(metavar="N", min=0, help="Leave the first N inferences out of the means. Default: 1.")
    ] = None,
    csv: Annotated[Path | None, Option(metavar="DIR", help="Write each table as CSV.")] = None,
    parquet: Annotated[Path | None, Option(metavar="DIR", help="Write each table as Parquet.")] = None,
    html: flags.Html = None,
    as_json: flags.Json = False,
) -> None:
    from bench.jobs.compare_traces import compare_traces
    from bench.jobs.trace import read_trace

    flags.require_writable(html)
    traces = [read_trace(file, warm_up) for file in files]
    for number, found in enumerate(traces):
        for folder, kind in ((csv, "csv"), (parquet, "parquet")):
            if folder:
                found.export(folder / str(number + 1) if len(traces) > 1 else folder, kind)
    summaries = [found.summary() for found in traces]
    shown = [
        replace(section, chart=f"{section.chart}{number}") if section.chart else section
        for number, own in enumerate(summaries)
        for section in sections.of_trace(own)
    ]
    summary: dict[str, Any] = summaries[0]
    if len(traces) > 1:
        summary = {"traces": summaries, "warnings": [warning for own in summaries for warning in own["warnings"]]}
    if len(traces) == 2 and (changes := compare_traces(traces[0].nodes, traces[1].nodes)):
        summary["comparison"] = to_jsonable_python(changes)
        note = "Two profiles cannot tell a real change from noise. `bench compare` can."
        rows = verdicts.time_rows(sorted(verdicts.net(changes["operators"]), key=lambda change: -abs(change.delta_ms)))
        title = f"From {files[0]} (old) to {files[1]} (new)"
        shown.append(Section(title, ["operator", *verdicts.TIME_HEAD], rows, [note]))
    if html:
        from bench.report import explaining

        figures = {
            f"timeline{number}": explaining.timeline(found.events, found.inferences, found.kernels)
            for number, found in enumerate(traces)
            if not found.events.empty
        }
        explaining.write_sections(html, "Trace", shown, summary, figures)
    print_sections(summary, shown, as_json)
