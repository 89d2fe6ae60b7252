import json
import re
from html.parser import HTMLParser

import pytest

from bench.report import tables


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)


def test_the_page_needs_nothing_else_and_keeps_names_as_text(improved_run):
    page = Page(improved_run.run_dir / "report.html")
    assert [value for _, own in page.tags for key, value in own.items() if key in ("src", "href")] == ["data:,"]
    assert sum(tag == "script" for tag, _ in page.tags) == 5
    assert "<script>alert(1)</script>" in page.texts
    assert any(re.match(r"Improved: median latency is better .* by [\d.]+x", text) for text in page.texts)
    figures = json.loads(next(text for text in page.texts if '"layout":{' in text[:200_000] and text.startswith("{")))
    charts = {own["id"].removeprefix("chart-") for _, own in page.tags if own.get("class") == "chart"}
    assert charts == set(figures) >= {"latency", "operators", "trials"}


def test_the_charts_show_the_runs_own_figures(improved_run):
    medians = tables.latency_quantiles(improved_run).query("49.9 < percent < 50.1").set_index("title")["latency_ms"]
    assert medians["best"] < medians["baseline"]
    times = tables.operator_times(improved_run)
    total = improved_run.profile.query("name == 'baseline'")["self_ms"].sum()
    drawn = times.query("title == 'baseline'")["self_ms"].sum()
    assert drawn == pytest.approx(total * tables.scales_of_profile(improved_run)["baseline"])
    assert 0 < drawn <= improved_run.baseline.metrics.latency_p50_ms.value * (1 + 1e-9)
