"""Other load and throttling. The load is real; the kernel's counters of heat and quota are files of the test's."""

import os

import pytest

import bench
from bench.targets.disturbance import ThrottleMeter
from benchmarks.harness import other_load
from tests import models
from tests.conftest import DEFAULTS, needs_two_cpus
from tests.machines import machine

on_a_small_machine = pytest.mark.skipif((os.cpu_count() or 1) > 10, reason="this load does not disturb so many CPUs")


@needs_two_cpus
@on_a_small_machine
@pytest.mark.race
@pytest.mark.slow
def test_under_load_a_large_gain_stands_although_the_sides_use_the_cpus_differently(scenario, tmp_path):
    model, search = models.foldable(tmp_path / "slow.onnx"), DEFAULTS | {"intra_threads": 1}
    with other_load(0.5):
        run = bench.run(scenario(model=model, baseline={"graph_optimization": "disabled"}, search=search), out=tmp_path)
    assert (run.verdict, run.result.disturbed, run.best.changes["graph_optimization"]) == ("improved", True, "all")
    assert run.improvement.low > run.best.load_margin > 1.3
    assert "busy_machine" in [warning.code for warning in run.record.warnings]


@needs_two_cpus
@on_a_small_machine
@pytest.mark.race
@pytest.mark.slow
def test_under_load_spinning_off_is_not_called_faster_and_the_report_says_why(scenario, tmp_path):
    model = models.matmuls(tmp_path / "chain.onnx", layers=20, width=256, rows=160)
    with other_load(1.0):
        run = bench.run(scenario(model=model, search=DEFAULTS | {"spinning": False}, budget="6s"), out=tmp_path)
    assert (run.verdict, run.best.changes, run.result.finalists[0].swayed) == ("inconclusive", {}, True)
    assert "when the machine is quiet" in (run.run_dir / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("file", "text", "own_s", "cause"),
    [
        ("sys/devices/system/cpu/cpu0/thermal_throttle/core_throttle_count", "1", 0, "The CPU was thermally throttled"),
        ("sys/fs/cgroup/cpu.stat", "usage_usec 9000000", 1, "Other work used the CPU quota"),
        ("sys/fs/cgroup/cpu.stat", "usage_usec 9000000", 9, None),
    ],
)
def test_heat_and_a_quota_that_others_use_are_throttling(tmp_path, file, text, own_s, cause):
    for folder in ("sys/fs/cgroup", "sys/devices/system/cpu/cpu0/thermal_throttle"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "sys/fs/cgroup/cpu.max").write_text("100000 100000")
    meter = ThrottleMeter([0], machine(4, quota=1.0), tmp_path)
    (tmp_path / file).write_text(text)
    assert meter.cause(own_s) == cause
