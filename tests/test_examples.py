"""Every example scenario runs."""

import os

import pytest

import bench
from tests.models import SCENARIOS
from tests.variants.test_sources import needs_torch

pytestmark = pytest.mark.slow

SWEEPS = ("bert", "conv")
# Exporting or quantizing these takes minutes, so the whole of them runs in benchmarks/.
HEAVY = ("bert-base", "bert-int8", "bert-web", "generate", "resnet")
LIGHT = [path.stem for path in sorted(SCENARIOS.glob("*.yaml")) if path.stem not in HEAVY]


@pytest.mark.race
@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.network] * (name in SWEEPS)) for name in LIGHT])
def test_it_replaces_a_baseline_with_far_too_many_threads(name, tmp_path):
    crowded = {"intra_threads": 4 * os.cpu_count(), "execution_mode": "parallel", "inter_threads": 8}
    run = bench.run(SCENARIOS / f"{name}.yaml", budget="1s", settings=crowded, out=tmp_path)
    assert run.verdict == ("meets_constraints" if run.baseline.unmet else "improved")
    assert run.best.config["intra_threads"] <= os.cpu_count()
    assert run.baseline.overloaded or run.improvement.value > 1.3
    assert not run.trials["cause"].any()
    for status in run.record.providers.values():
        assert status.runtime if status.status == "measured" else status.reason
    if name in SWEEPS:
        assert "skipped" not in {status.status for status in run.record.providers.values()}


@pytest.mark.network
def test_the_text_scenario_is_quantized_and_misses_its_gate_as_it_comes(cli):
    said = cli(
        "convert",
        SCENARIOS / "bert-int8.yaml",
        "--set",
        "precision=int8_dynamic",
        "--set",
        "per_channel=false",
        "-o",
        "out",
        "--json",
    )
    assert (said.code, said.json["accuracy"]["samples"]) == (1, 32)
    assert "worst cosine" in said.json["problem"]


@pytest.mark.network
@needs_torch
def test_a_checkpoint_is_exported_with_a_dynamic_batch(cli):
    answer = cli("convert", SCENARIOS / "resnet.yaml", "--dim", "batch_size=3", "-o", "out", "--json").json
    assert answer["problem"] is None
