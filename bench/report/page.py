"""Pages: each is one file that needs no network."""

from pathlib import Path

import plotly.graph_objects as go
from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from bench.core.config import show
from bench.core.metric import figure
from bench.files.disk import atomic
from bench.machine.cpulist import format_list
from bench.report import words

PAGES = Environment(
    loader=PackageLoader("bench.report", "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
PAGES.globals |= {"words": words, "plotly_js": get_plotlyjs}
PAGES.filters |= {"show": show, "figure": figure, "cpulist": format_list}


def write_page(path: Path, template: str, figures: dict[str, go.Figure], **content: object) -> Path:
    drawn = {name: drawing.to_plotly_json() for name, drawing in figures.items()}
    with atomic(path) as partial:
        partial.write_text(PAGES.get_template(template).render(figures=drawn, **content), encoding="utf-8")
    return path
