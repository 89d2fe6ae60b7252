"""Pages: each is one file that needs no network."""

import re
from pathlib import Path

import plotly.graph_objects as go
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from plotly.offline import get_plotlyjs

from bench.core.config import show
from bench.core.metric import figure, times
from bench.core.text import counted
from bench.files.disk import atomic
from bench.machine.cpulist import format_list
from bench.report import words


def prose(sentence: object) -> Markup:
    """Escaped, with what stands between backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(sentence)))


PAGES = Environment(
    loader=PackageLoader("bench.report", "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
PAGES.globals |= {"words": words, "counted": counted, "plotly_js": get_plotlyjs}
PAGES.filters |= {"show": show, "figure": figure, "times": times, "cpulist": format_list, "prose": prose}


def write_page(path: Path, template: str, figures: dict[str, go.Figure], **content: object) -> Path:
    drawn = {name: drawing.to_plotly_json() for name, drawing in figures.items()}
    with atomic(path) as partial:
        partial.write_text(PAGES.get_template(template).render(figures=drawn, **content), encoding="utf-8")
    return path
