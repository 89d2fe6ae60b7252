"""Every example scenario runs."""

import pytest

import bench
from tests.models import SCENARIOS

SWEEPS = ("bert", "conv")


@pytest.mark.parametrize(
    "name",
    [pytest.param(p.stem, marks=[pytest.mark.network] * (p.stem in SWEEPS)) for p in sorted(SCENARIOS.glob("*.yaml"))],
)
def test_it_gives_a_confirmed_answer(name, tmp_path):
    run = bench.run(SCENARIOS / f"{name}.yaml", budget="1s", out=tmp_path)
    assert run.baseline.processes >= 5
    assert run.result.finalists
    assert not run.trials["cause"].any()
    for status in run.record.providers.values():
        assert status.runtime if status.status == "measured" else status.reason
    if name in SWEEPS:
        assert "skipped" not in {status.status for status in run.record.providers.values()}
