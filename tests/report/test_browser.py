"""The pages, in a real browser."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import expect

import bench
from bench.core.metric import Metric, figure
from bench.fleet.overview import sum_up_again
from bench.jobs.sweep_grid import points
from bench.report.dashboard import write_report
from bench.report.history import write_history
from bench.report.index import write_any
from bench.report.search_views import importance
from bench.report.sweep import write_sweep
from bench.report.tables import rate_rows
from bench.store.suite import Job
from tests.fleet.test_suite import fleet  # noqa: F401
from tests.machines import machine
from tests.regression.test_compare import edited, scaled
from tests.report.test_sweep import made_up_sweep

EVIL = "</script><img src=x onerror=alert(1)>"
HOVER_TEXTS = """chart => chart.data.flatMap((trace, curveNumber) => {
  if (trace.hoverinfo === "skip" || !trace.y.length) return [];
  Plotly.Fx.hover(chart, [{curveNumber, pointNumber: 0}]);
  const lines = chart.querySelectorAll(".hovertext :is(tspan.line, text:not(:has(tspan)))");
  const text = [...lines].map(line => line.textContent);
  Plotly.Fx.unhover(chart);
  return [text.join(" ")];
})"""


@pytest.fixture(scope="module")
def hostile(improved_run, tmp_path_factory):
    """The real run, with hostile names, a failed trial, many more trials and a large machine."""
    folder = shutil.copytree(improved_run.run_dir, tmp_path_factory.mktemp("runs") / "a run #1")
    pd.read_parquet(folder / "profile.parquet").assign(node=EVIL, op_type=f"={EVIL}").to_parquet(
        folder / "profile.parquet"
    )
    first = improved_run.trial_records[0].model_dump(mode="json")
    with (folder / "trials.jsonl").open("a") as file:
        for number in range(100, 112):
            changes = {"intra_threads": 1 + number % 3, EVIL: number % 2}
            own = {
                "number": number,
                "config": first["config"] | changes,
                "changes": changes,
                "ratio": 1 / changes["intra_threads"],
            }
            file.write(json.dumps(first | own | ({"state": "failed", "cause": EVIL} if number == 111 else {})) + "\n")
    record = json.loads((folder / "run.json").read_bytes())
    gain = {"value": 2, "low": 1.9, "high": 2.1}
    record["result"]["worth"] = [{"option": EVIL, "gain": gain}]
    words = dict.fromkeys(("code", "change", "price", "next_step"), EVIL)
    record["result"]["opportunities"] = [words | {"metric": "latency_p50", "gain": gain}]
    record["machine"] = machine(48, nodes=8, smt=2, per_cache=3).model_dump()
    record["result"]["best"]["plan"]["launch"]["replicas"] = [{"cpus": [0, 1]}, {"cpus": [6, 7]}]
    (folder / "run.json").write_text(json.dumps(record))
    return write_report(bench.load(folder))


@pytest.mark.parametrize("width", [1100, 380])
def test_every_chart_is_drawn_and_names_stay_text(visit, hostile, width):
    page = visit(hostile, width)
    drawn = {chart.get_attribute("id") for chart in page.locator(".chart").all()}
    assert drawn >= {
        f"chart-{name}" for name in ("worth", "latency", "operators", "timeline", "importance", "parallel", "scaling")
    }
    assert f"={EVIL}" in page.locator("#chart-operators").text_content()
    assert page.locator(".cpu.used").all_text_contents() == ["0r0", "1r0", "6r1", "7r1"]
    assert page.locator("#options").bounding_box()["y"] < 500
    assert page.locator("h2").first.text_content() == "Larger gains with a trade-off"


def test_the_answer_explains_its_figures(visit, improved_run):
    page = visit(improved_run.run_dir / "report.html")
    gain, before, after = re.search(r"by (\S+)x .*from (\S+) ms to (\S+) ms", page.inner_text(".verdict")).groups()
    assert float(gain) == pytest.approx(float(before) / float(after), rel=0.02)
    assert page.locator("tr", has_text="median latency").first.inner_text().split()[3::4] == [before, after]
    card = page.locator(".card").first.inner_text()
    assert "The baseline is provider=cpu, intra_threads=1, graph_optimization=disabled, and ORT's defaults" in card
    assert "deploy/session.py builds the session with graph_optimization=" in card
    page.get_by_text("All options of the baseline and the best").click()
    assert page.locator("details[open] tbody tr").first.inner_text().split()[:2] == ["graph_optimization", "disabled"]
    assert page.locator("details[open] tbody tr").count() == len(improved_run.baseline.config)

    with page.expect_download() as download:
        page.get_by_role("button", name="trials.csv").click()
    shown = page.locator(".live tbody td:nth-child(3)").all_inner_texts()
    assert [f"{gain:.2f}x" for gain in pd.read_csv(download.value.path())["gain"]] == shown


def test_a_finger_on_a_chart_scrolls_the_page_and_the_text_follows_the_theme(visit, improved_run):
    page = visit(improved_run.run_dir / "report.html", 380)
    page.locator("#chart-latency").evaluate("chart => chart.scrollIntoView()")
    before, touch = page.evaluate("scrollY"), page.context.new_cdp_session(page)
    for kind, y in ("touchStart", 250), ("touchMove", 200), ("touchMove", 120):
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": 200, "y": y}]})
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.wait_for_function("before => scrollY > before + 50", arg=before, timeout=5000)

    colours = "[...new Set([...document.querySelectorAll('.chart text')].map(text => getComputedStyle(text).fill))]"
    for scheme in "dark", "light":
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate(colours) == [page.evaluate("getComputedStyle(document.body).color")]


def test_every_hover_text_has_a_figure_and_no_placeholder(visit, hostile):
    page = visit(hostile)
    for chart in page.locator(".chart:not(#chart-parallel)").all():
        texts = chart.evaluate(HOVER_TEXTS)
        assert texts
        for text in texts:
            assert re.search(r"\d(x|%| ms)|\(.*\): \d", text), text
            assert not re.search(r"trace \d|%\{|&\w+;|NaN|nan|undefined|null|\d{8}", text), text


def test_the_controls_work(visit, hostile):
    page = visit(hostile)
    page.get_by_role("button", name="Copy").click()
    page.get_by_role("button", name="Copied").wait_for()
    copied = page.evaluate("navigator.clipboard.readText()")
    assert "graph_optimization: " in copied
    assert copied.strip() == page.locator("#options").text_content().strip()

    for _ in "up", "down":
        page.locator(".live th button").first.click()
    assert page.locator(".live tbody tr td").first.text_content() == "111"
    page.get_by_placeholder("Filter").fill("FAILED onerror")
    assert page.locator(".live tbody tr:visible").count() == 1

    with page.expect_download() as download:
        page.get_by_role("button", name="profile.csv").click()
    assert set(pd.read_csv(download.value.path())["op_type"]) == {f"'={EVIL}"}


def test_the_index_leads_to_each_run_and_names_what_it_cannot_read(visit, hostile):
    (hostile.parent.parent / "newer").mkdir(exist_ok=True)
    (hostile.parent.parent / "newer/run.json").write_text('{"format": 99}')
    index, warnings = write_any(hostile.parent.parent)
    assert "Upgrade bench" in warnings[0].message
    page = visit(index)
    page.get_by_role("link").click()
    assert page.locator(".verdict").text_content().startswith("Improved")
    page.get_by_role("link", name="All runs").click()
    assert page.locator("h1").text_content() == "Runs"


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    """Twelve runs within one minute, of which the last two are slower. Their names do not sort as their times do."""
    folder = tmp_path_factory.mktemp("releases")
    for number in range(12):

        def change(record, number=number):
            scaled(1.5 if number >= 10 else 1)(record)
            record |= {"label": f"v1.{number}", "started_at": f"2026-01-01T00:00:{number:02}Z"}

        run = edited(folder / f"run {(5 * number) % 12}", change)
        if number == 11:
            (run / "report.html").write_text("Somebody else's page, beside which bench keeps its own.")
        write_report(bench.load(run))
    write_history(folder / "history.html", bench.history(folder))
    write_any(folder)
    return folder


@pytest.mark.parametrize("width", [1100, 380])
def test_history_has_a_table_and_each_point_leads_to_its_run(visit, releases, width):
    page = visit(releases / "history.html", width)
    assert page.locator("tbody a").all_inner_texts() == [f"v1.{number}" for number in reversed(range(12))]
    assert page.locator("tbody tr", has_text="worse").locator("a").inner_text() == "v1.10"
    page.locator(".scatterlayer .point").last.click(force=True, delay=100)
    page.wait_for_url("**/run%207/bench-report.html")
    assert page.inner_text("h1").endswith("v1.11")


@pytest.mark.parametrize("width", [1100, 390])
def test_the_index_shows_as_many_runs_as_it_counts(visit, releases, width):
    page = visit(releases / "index.html", width)
    assert (page.locator("main > .soft").inner_text()[:8], page.locator("tbody tr:visible").count()) == ("12 runs.", 12)


def test_a_long_and_wide_table_says_what_it_leaves_out_and_works_by_keyboard(visit, tmp_path):
    vary = {f"a_long_name_of_option_{number}": [1, 2] for number in range(6)}
    write_sweep(made_up_sweep(vary), tmp_path)
    page = visit(tmp_path / "report.html")
    assert (page.get_by_role("status").inner_text(), page.locator("tbody tr:visible").count()) == (
        "Rows shown: 50 of 64.",
        50,
    )
    page.get_by_placeholder("Filter").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    page.wait_for_function("document.activeElement.scrollLeft > 0", timeout=5000)
    page.get_by_role("button", name="Show all").press("Enter")
    expect(page.locator("tbody tr:visible")).to_have_count(64)
    page.set_viewport_size({"width": 390, "height": 800})
    cell = page.locator("tbody td").nth(6)
    expect(page.locator("table")).to_have_class("stacked")
    assert cell.evaluate("cell => getComputedStyle(cell, '::before').content").startswith('"median (ms)')


def test_operators_fit_into_the_measured_call_however_slow_the_profiled_one_was(visit, improved_run, tmp_path):
    """On a busy machine the profiled process can be several times slower than the timed ones."""
    folder = shutil.copytree(improved_run.run_dir, tmp_path / "run")
    profile = pd.read_parquet(folder / "profile.parquet")
    slowdown = profile["name"].map(lambda name: 20 if name == "baseline" else 500)
    profile.assign(self_ms=slowdown * profile["self_ms"], gflops=1 / slowdown).to_parquet(folder / "profile.parquet")
    page = visit(write_report(bench.load(folder)))
    drawn = page.locator("#chart-operators").evaluate("chart => chart.data.map(bars => bars.x.reduce((a, b) => a + b))")
    measured = [each.metrics.latency_p50_ms.value for each in (improved_run.baseline, improved_run.best)]
    assert drawn == pytest.approx(measured)
    best = profile[profile["name"] == improved_run.best.name]
    assert rate_rows(bench.load(folder))[0][2] == figure(best["self_ms"].sum() / measured[1])
    assert "so they are scaled down to fit the measured calls" in page.inner_text("main")
    comparison = bench.compare(folder, folder, stored_only=True)
    assert sum(each.old_ms for each in comparison.operators) == pytest.approx(measured[1])


def test_a_figure_that_the_target_does_not_report_costs_no_chart(visit, improved_run, tmp_path):
    folder = shutil.copytree(improved_run.run_dir, tmp_path / "run")
    trials = [trial.model_dump(mode="json") for trial in improved_run.trial_records]
    del trials[0]["metrics"][Metric.MEMORY.key]
    for trial in trials:
        trial["metrics"].pop(Metric.CPU_TIME.key, None)
    (folder / "trials.jsonl").write_text("".join(f"{json.dumps(trial)}\n" for trial in trials))
    page = visit(write_report(bench.load(folder)))
    assert page.locator("#chart-trade_offs .ytitle").text_content() == Metric.MEMORY.heading()


def test_the_index_sorts_by_the_second_and_keeps_its_filter_after_back(visit, releases):
    page = visit(releases / "index.html")
    newest_first = [f"v1.{number}" for number in reversed(range(12))]
    assert [name.split()[-1] for name in page.locator("tbody a").all_inner_texts()] == newest_first
    page.get_by_role("button", name="started").click()
    assert [name.split()[-1] for name in page.locator("tbody a").all_inner_texts()] == newest_first[::-1]
    page.get_by_placeholder("Filter").fill("v1.4")
    page.locator("tbody a:visible").click()
    assert page.inner_text("h1").endswith("v1.4")
    page.go_back()
    expect(page.get_by_placeholder("Filter")).to_have_value("v1.4")
    expect(page.locator("tbody tr:visible")).to_have_count(1)
    page.get_by_role("link", name="history").click()
    expect(page.get_by_role("link", name="All runs")).to_be_visible()


def test_a_page_that_is_rebuilt_keeps_its_link_while_the_index_is_there(releases, tmp_path):
    assert "All runs" in write_report(bench.load(releases / "run 7")).read_text()
    assert "All runs" not in write_report(bench.load(shutil.copytree(releases / "run 7", tmp_path / "run"))).read_text()


def test_a_suite_leads_to_its_runs_and_back(visit, fleet):  # noqa: F811
    write_report(bench.load(fleet.home(Job(0, "big-2")) / "run"))
    page = visit(Path(sum_up_again(fleet.folder, {"big": 3.6, "<b>": 0.36}).page), 380)
    assert page.locator("#chart-costs").evaluate(HOVER_TEXTS)[0] == "<script> on big per million: 10.1 (9.90 to 10.3)"
    index, _ = write_any(fleet.folder.parent)
    page.locator(".matrix a").click()
    page.get_by_role("link", name="fleet").click()
    assert page.inner_text("h1") == "fleet"
    page.get_by_role("link", name="All runs").click()
    assert (page.url, page.locator("tr", has_text="suite").locator("a").inner_text()) == (index.as_uri(), "fleet")


def test_a_damaged_run_gets_a_message_and_a_report_of_what_is_whole(cli, improved_run, tmp_path):
    folder = shutil.copytree(improved_run.run_dir, tmp_path / "run")
    for path in (folder / "profile.parquet", *folder.glob("samples/*")):
        path.write_bytes(b"PAR1 cut")
    (folder / "trials.jsonl").write_bytes(b"\xff{\n" + (folder / "trials.jsonl").read_bytes())
    messages = " ".join(warning["message"] for warning in cli("report", "run", "--json").json["warnings"])
    assert all(name in messages for name in ("profile.parquet", "trials.jsonl", "samples"))
    assert "Improved" in (folder / "report.html").read_text()


def test_importance_goes_to_the_option_that_matters():
    values = pd.DataFrame({"threads": list("112211"), "arena": list("tftftf")})
    assert importance(values, pd.Series([1, 1.01, 2, 2.02, 1, 1])).to_dict() == pytest.approx(
        {"threads": 1, "arena": 0}, abs=0.01
    )


@pytest.mark.parametrize(
    ("vary", "dims", "selector", "count"),
    [
        ({EVIL: [1, 2, 4], "spinning": [True, False]}, [EVIL], ".scatterlayer .trace", 2),
        ({"intra_threads": [1, 2], "provider": ["cpu", EVIL]}, [], ".heatmap-label", 4),
        ({"provider": ["cpu", EVIL]}, [], ".bars .point", 2),
        ({"rate": [10, 20, 30, 40]}, [], ".scatterlayer .trace", 2),
        ({"rate": [0.5, 1, 2, 25, 28, 30, 32, 200, 20000, 30000]}, [], ".scatterlayer .trace", 3),
    ],
)
def test_a_sweep_gets_the_plot_that_suits_it(visit, tmp_path, vary, dims, selector, count):
    write_sweep(made_up_sweep(vary, dims), tmp_path)
    page = visit(tmp_path / "report.html", 380)
    assert page.locator(f"#chart-latency_p50_ms {selector}").count() == count
    assert page.locator("tbody tr").count() == len(points(vary))
