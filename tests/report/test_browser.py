"""The pages, in a real browser."""

import json
import shutil

import pandas as pd
import pytest

import bench
from bench.prepare.grid import points
from bench.report.dashboard import write_report
from bench.report.index import write_any
from bench.report.search_views import importance
from bench.report.sweep import write_sweep
from tests import models
from tests.machines import machine
from tests.report.test_sweep import made_up_sweep

EVIL = "</script><img src=x onerror=alert(1)>"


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
    assert page.locator("h2").first.text_content() == "Larger gains that need your consent"


@pytest.mark.slow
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
    (hostile.parent.parent / "newer/run.json").write_text('{"format": 2}')
    index, warnings = write_any(hostile.parent.parent)
    assert "Upgrade bench" in warnings[0].message
    page = visit(index)
    page.get_by_role("link").click()
    assert page.locator(".verdict").text_content().startswith("Improved")


@pytest.mark.slow
def test_the_other_pages(visit, cli, improved_run, tmp_path):
    model = models.matmuls(tmp_path / "m.onnx", name=EVIL)
    cli("layers", model, "--html", "layers.html")
    cli("inspect", model, "--static", "--html", "inspect.html")
    cli("compare", improved_run.run_dir, improved_run.run_dir, "--stored", "--html", "compare.html")
    cli("history", improved_run.run_dir, "--html", "history.html")
    for name in ("inspect", "compare", "history"):
        assert visit(tmp_path / f"{name}.html").locator(".chart").count() == 1
    page = visit(tmp_path / "layers.html")
    before = page.evaluate("document.getElementById('histogram').data[0].y")
    page.select_option("#tensor", "h1")
    assert page.evaluate("document.getElementById('histogram').data[0].y") != before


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
    ],
)
def test_a_sweep_gets_the_plot_that_suits_it(visit, tmp_path, vary, dims, selector, count):
    write_sweep(made_up_sweep(vary, dims), tmp_path)
    page = visit(tmp_path / "report.html")
    assert page.locator(f"#chart-latency_p50_ms {selector}").count() == count
    assert page.locator("tbody tr").count() == len(points(vary))
