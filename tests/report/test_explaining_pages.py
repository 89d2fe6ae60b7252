"""What a reader sees on the pages of trace, compare, layers, inspect and diff, in a real browser."""

import json
import re
from itertools import pairwise

import numpy as np
import pytest
from typer.testing import CliRunner

import bench
from bench.cli.commands import application
from bench.jobs.layers import Layers
from bench.model import tensor_changes
from bench.report import explaining, sections
from bench.report.explaining import write_comparisons
from tests import models
from tests.models import node, tensor
from tests.regression.test_replacements import with_a_fusion_and_a_slower_lrn
from tests.trace.profiles import calls, first_cuda_run

EVIL = "</script><img src=x onerror=alert(1)>"
HOVER = """([chart, curveNumber, pointNumber]) => {
  Plotly.Fx.unhover(chart);
  Plotly.Fx.hover(chart, [{curveNumber, pointNumber}]);
  return new Promise(done => setTimeout(() => done([...chart.querySelectorAll(".hovertext text")].map(
    text => text.children.length ? [...text.children].map(line => line.textContent).join(" | ") : text.textContent
  ).join(" & ")), 60));
}"""


def hover_texts(page, selector, point=0):
    """That of one point in each series."""
    chart = page.locator(selector).element_handle()
    return [page.evaluate(HOVER, [chart, series, point]) for series in range(chart.evaluate("own => own.data.length"))]


def ticks(page, selector):
    """The labels of the y axis from the bottom up, which must neither overlap nor be cut."""
    labels = page.locator(f"{selector} .ytick text").all()
    boxes, frame = [label.bounding_box() for label in labels], page.locator(selector).bounding_box()
    assert all(box["x"] >= frame["x"] - 1 for box in boxes)
    assert all(abs(a["y"] - b["y"]) >= a["height"] for a, b in pairwise(boxes))
    return [label.text_content() for label in labels]


def rows(page, text):
    return [
        re.split(r"\s*[\t\n]\s*", row.strip()) for row in page.locator("tr:visible", has_text=text).all_inner_texts()
    ]


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """In this process, which spares each test the imports. It gives what the command prints."""
    monkeypatch.chdir(tmp_path)

    def run(command, *arguments):
        done = CliRunner().invoke(application([command]), [command, *map(str, arguments)], catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.stdout

    return run


def trace_page(cli, tmp_path, events):
    (tmp_path / "t.json").write_text(json.dumps(events))
    cli("trace", "t.json", "--html", "t.html")
    return tmp_path / "t.html"


def test_a_cuda_profile_shows_host_time_and_gpu_time_apart(visit, cli, tmp_path):
    page = visit(trace_page(cli, tmp_path, first_cuda_run()), 380)
    assert "1 inference. Counted: 512 ms, which is the first run" in page.inner_text("main")
    assert "--warm-up 1" in page.locator("code").all_inner_texts()
    assert ticks(page, "#chart-timeline0") == ["whole call", "Conv", "Relu", "Reshape", "on the GPU"]
    assert hover_texts(page, "#chart-timeline0") == [
        "before the first node | 1.00 ms | outside any node",
        "all nodes, with their gaps | 509 ms | first to last node",
        "conv | 509 ms | launch, host time",
        "conv | 2.00 ms | kernel, GPU time",
        "MemcpyHostToDevice | 0.300 ms | copy, GPU time",
    ]
    assert rows(page, "the whole call") == [["the whole call", "512", "100.0%"]]
    assert rows(page, "GPU kernels") == [["GPU kernels, at the same time", "2.07", "0.4%"]]
    assert rows(page, "flat") == [["flat", "Reshape", "launch", "1", "0.0500", "-", "-"]]


def test_a_comparison_of_several_scenarios_starts_with_the_outcome_of_all(visit, improved_run, tmp_path):
    same = bench.compare(improved_run.run_dir, improved_run.run_dir, stored_only=True)
    page = visit(write_comparisons(tmp_path / "c.html", [same.replace(name=name) for name in "ab"]), 390)
    assert page.locator("h1").all_inner_texts() == ["No regression found", "a", "b"]
    assert page.locator("table").first.locator("tbody th").all_inner_texts() == ["a", "b"]


def test_a_call_that_is_mostly_outside_nodes_says_so_and_is_drawn_whole(visit, cli, tmp_path):
    page = visit(trace_page(cli, tmp_path, calls(100, 9400)))
    assert "95% of a call of 10.0 ms lies outside any node" in page.inner_text("main")
    waiting, *nodes = sorted((bar.bounding_box()["width"] for bar in page.locator(".bars .point").all()), reverse=True)
    assert waiting > 15 * max(nodes)


def test_a_fusion_is_one_pair_of_bars_and_is_not_the_cause(visit, tmp_path):
    page = visit(write_comparisons(tmp_path / "c.html", [with_a_fusion_and_a_slower_lrn()]), 380)
    assert "a net change of -0.500 ms" in page.inner_text(".card")
    assert ticks(page, "#chart-0") == ["replaced operators", "LRN"]
    assert hover_texts(page, "#chart-0") == [
        "Conv, Relu | old: 6.00 ms",
        "FusedConv | new: 5.50 ms",
    ]
    assert rows(page, "FusedConv") == []


def layers_page(path, errors, diverging):
    """Of tensors with three elements, each with this relative error."""
    found = Layers("old.onnx", compared=True, against=EVIL, first_divergence=f"t{diverging}")
    for number, error in enumerate(errors):
        old = np.float32([1, 2, 4])
        new = old * (1 + error)
        facts = {"name": f"t{number}", "op_type": "Mul", "varies": False, "difference": "it is off"}
        found.rows.append(
            facts | tensor_changes.statistics(old) | tensor_changes.errors(old, new) | {"relative_error": error}
        )
        found.distributions[f"t{number}"] = tensor_changes.distribution(old, new)
    return explaining.write_layers(path, found.summary(), sections.of_layers(found.summary()), found.distributions)


def test_layers_opens_on_the_small_tensor_that_diverges_among_many(visit, tmp_path, monkeypatch):
    monkeypatch.setattr(explaining, "MOST_HISTOGRAMS", 10)
    page = visit(layers_page(tmp_path / "l.html", [0] * 36 + [1e-30, 1.0] + [0.5] * 12, 37), 380)
    assert page.inner_text("h1") == f"old.onnx against {EVIL}"
    assert f"Compared with {EVIL} on 50 tensors. The first to diverge is t37" in page.inner_text("main")
    assert (page.input_value("#tensor"), page.locator("option").count()) == ("t37", 11)
    page.wait_for_selector("#histogram .bars .point")
    assert page.locator("#histogram .bars .point").count() == 6
    assert hover_texts(page, "#histogram")[0] == "old.onnx | 1 element | from 1 to 1.292"
    assert ticks(page, "#chart-range") == ["0", "1e-30", "1e-25", "1e-20", "1e-15", "1e-10", "1e-5", "1"]
    assert hover_texts(page, "#chart-range", 37) == ["t37 | relative error 1"]


def test_layers_shows_the_histogram_of_the_chosen_tensor_after_back(visit, tmp_path):
    page = visit(layers_page(tmp_path / "l.html", [0, 0.5, 3.0], 1))
    page.select_option("#tensor", "t2")
    page.wait_for_selector("#histogram .bars .point")
    drawn = hover_texts(page, "#histogram")
    page.goto("about:blank")
    page.go_back()
    page.wait_for_selector("#histogram .bars .point")
    assert (page.input_value("#tensor"), hover_texts(page, "#histogram")) == ("t2", drawn)


def test_errors_within_one_power_of_ten_have_an_axis(visit, tmp_path):
    page = visit(layers_page(tmp_path / "l.html", [0.02, 0.03], 0))
    assert ticks(page, "#chart-range") == ["0.01", "0.1"]
    assert page.locator("#chart-range .xtick").all_text_contents() == ["1", "2"]
    assert page.locator("#chart-range .ytitle").text_content() == "relative error (log scale)"


def test_layers_names_both_files_and_what_it_cannot_draw(visit, cli, tmp_path):
    for folder, op_type in (("a", "Abs"), ("b", "Sqrt")):
        (tmp_path / folder).mkdir()
        nodes = [node("Neg", ["x"], ["minus"]), node(op_type, ["minus"], ["y"])]
        models.save(tmp_path / folder / "m.onnx", nodes, [tensor("x", [2])], [tensor("y", [2])])
    said = cli("layers", "a/m.onnx", "--against", "b/m.onnx", "--value", "x=3", "--html", "l.html")
    assert "Compared with b/m.onnx on 2 tensors. The first to diverge is y" in said
    page = visit(tmp_path / "l.html")
    assert page.inner_text("h1") == "a/m.onnx against b/m.onnx"
    assert page.inner_text("#histogram-note") == "Not drawn: 2 elements with NaN or infinity in b/m.onnx."
    page.wait_for_selector("#histogram .bars .point")
    assert hover_texts(page, "#histogram")[0] == "a/m.onnx | 2 elements | of value 3"


def test_a_long_table_shows_its_top_and_opens_to_be_sorted_and_filtered(visit, cli, tmp_path):
    cli("inspect", models.matmuls(tmp_path / "m.onnx", layers=40, width=4), "--static", "--html", "i.html")
    page = visit(tmp_path / "i.html")
    assert len(rows(page, "layer")) == 12
    assert hover_texts(page, "#chart-costs") == [
        "layer0 | 512 MACs | 2.5% of the MACs so far",
        "layer0 | 0.000512 MB | 2.5% of the activation memory so far",
    ]
    page.get_by_text("All 40 rows").click()
    assert len(rows(page, "layer")) == 40
    page.get_by_placeholder("Filter").fill("layer3")
    for _ in "up", "down":
        page.get_by_role("button", name="node").click()
    assert len(rows(page, "layer")) == 11
    assert rows(page, "layer")[0][0] == "layer39"


def test_diff_names_its_models_and_folds_its_changes(visit, cli, tmp_path):
    for seed in (0, 1):
        models.matmuls(tmp_path / f"m{seed}.onnx", layers=30, width=4, seed=seed)
    cli("diff", "m0.onnx", "m1.onnx", "--html", "d.html")
    page = visit(tmp_path / "d.html", 380)
    assert (page.inner_text("h1"), len(rows(page, "differs by"))) == ("m0.onnx against m1.onnx", 12)
    assert page.inner_text("summary") == "All 30 rows, to sort and filter"
