"""Pages: each is one file that needs no network."""

import re
from pathlib import Path

import plotly.graph_objects as go
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from plotly.io.json import to_json_plotly
from plotly.offline import get_plotlyjs

from bench.core.config import show
from bench.core.cpulist import format_list
from bench.core.disk import atomic
from bench.core.metric import figure, times
from bench.core.ownership import replacing
from bench.core.text import counted, printable
from bench.report import advice, conclusion, navigation, rows, words

Figures = dict[str, go.Figure]


def prose(sentence: object) -> Markup:
    """Escape a sentence, mark what stands between backticks as code, and keep each flag on one line."""
    text = re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(printable(str(sentence)))))
    return Markup(re.sub(r"(?<![\w-])--[a-z][a-z-]{0,20}", r'<span class="flag">\g<0></span>', text))


PAGES = Environment(
    loader=PackageLoader("bench.report", "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
# Python's own encoder writes NaN, which a browser refuses, together with every chart of the page.
PAGES.policies |= {"json.dumps_function": to_json_plotly, "json.dumps_kwargs": {}}
PAGES.globals |= {"advice": advice, "conclusion": conclusion, "rows": rows, "words": words, "counted": counted}
PAGES.filters |= {"show": show, "figure": figure, "times": times, "cpulist": format_list, "prose": prose}


def write_page(path: Path, template: str, figures: Figures, *, is_named: bool = False, **content: object) -> Path:
    """A path that the user has named is replaced whatever it holds. Returns where the page is."""
    path = path if is_named else navigation.place_of(path)
    drawn = {name: drawing.to_plotly_json() for name, drawing in figures.items()}
    html = PAGES.get_template(template).render(figures=drawn, plotly_js=get_plotlyjs() if drawn else "", **content)
    with atomic(path) if is_named else replacing(path) as partial:
        partial.write_text(navigation.with_top(html, navigation.top_of(path)), encoding="utf-8")
    return path
