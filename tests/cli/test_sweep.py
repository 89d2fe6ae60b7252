"""`bench sweep`, on real models."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bench
from tests import models
from tests.models import node, tensor


def needs_even_batches(path):
    nodes = [node("Reshape", ["x", "pairs"], ["paired"]), node("Sin", ["paired"], ["y"])]
    return models.save(path, nodes, [tensor("x", ["batch", 4095])], [tensor("y", None)], {"pairs": np.array([2, -1])})


@pytest.mark.race
@pytest.mark.slow
def test_every_cell_is_a_row_with_its_figures_or_its_reason(cli, scenario, tmp_path):
    path = scenario(model=needs_even_batches(tmp_path / "m.onnx"), vary={"batch": [2, 3, 64]}, budget="4s")
    answer = cli("sweep", path, "--vary", "intra_threads=1", "--json").json
    small, odd, large = answer["rows"]
    assert [row["point"] for row in answer["rows"]] == [{"batch": n, "intra_threads": 1} for n in (2, 3, 64)]
    assert (small["error"], large["error"], any(odd["metrics"].values())) == (None, None, False)
    assert "Reshape" in odd["error"]
    assert large["relative_latency"]["value"] > 4
    per_s, items = (large["metrics"][key]["value"] for key in ("throughput_per_s", "items_per_s"))
    assert items == pytest.approx(64 * per_s)
    stored = pd.read_csv(Path(answer["run_dir"], "sweep.csv"))
    assert stored["items_per_s"].tolist()[2] == pytest.approx(items)
    assert {path.name for path in Path(answer["run_dir"]).iterdir()} == {
        "sweep.json",
        "sweep.csv",
        "sweep.md",
        "report.html",
    }


@pytest.mark.race
@pytest.mark.slow
def test_a_rate_that_is_not_held_and_outputs_that_differ_are_named(scenario, tmp_path):
    path = scenario(model=models.matmuls(tmp_path / "m.onnx", 4, 512, 64), objective="throughput", budget="15s")
    table = bench.sweep(path, {"rate": ["50/s", 100_000], "precision": ["fp32", "int8_dynamic"]}, out=None)
    assert table[["rate", "precision"]].to_numpy().tolist()[:2] == [[50, "original"], [50, "int8_dynamic"]]
    assert table["latency_p50_ms"].notna().tolist() == [True, True, False, False]
    assert (pd.isna(table["error"][0]), "outputs differ from" in table["error"][1]) == (True, True)
    assert table["error"][2] == "Overload: it cannot sustain 100,000 requests/s."
    assert table["throughput_per_s"][0] == pytest.approx(50, rel=0.1)


@pytest.mark.parametrize(
    ("vary", "said"),
    [
        ({}, "Say what to vary"),
        ({"itmes": [1, 2]}, "Did you mean 'items'"),
        ({"speed": [1]}, r"neither a dimension \(the model has batch, items\)"),
        ({"items": [1, "x"]}, "whole number"),
        ({"items": ["8", ""]}, "whole number"),
        ({"clients": [0]}, "from 1 up"),
        ({"graph_optimization": ["all", "basik"]}, "Did you mean 'basic'"),
        ({"items": range(1, 100), "batch": range(1, 100)}, "9,801 points needs at least"),
    ],
)
def test_a_bad_grid_is_refused_before_any_process_starts(tmp_path, monkeypatch, vary, said):
    monkeypatch.setattr("subprocess.Popen", None)
    with pytest.raises(bench.BenchError, match=said) as caught:
        bench.sweep(models.RANKER, vary, out=tmp_path / "out")
    assert (caught.value.exit_code, (tmp_path / "out").exists()) == (2, False)
