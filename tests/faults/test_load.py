"""Other load and throttling. The load is real; the kernel's counters of heat and quota are files of the test's."""

import os
import subprocess
import sys

import pytest

import bench
from bench.core.objective import Objective
from bench.core.plan import Launch, Plan, Session
from bench.core.result import Interval, Measured, Metrics, Verdict
from bench.machine.disturbance import ThrottleMeter
from bench.search.doubt import can_sway
from bench.search.judge import misses, only_slow
from bench.search.verdict import decide, doubted
from tests.conftest import DEFAULTS, needs_two_cpus
from tests.machines import RUNTIME, machine


def plan(model="a", entries=None, **options):
    return Plan(
        launch=Launch(runtime=RUNTIME), session=Session(model=model, options=options, config_entries=entries or {})
    )


@needs_two_cpus
@pytest.mark.skipif((os.cpu_count() or 1) > 32, reason="one busy CPU does not disturb so many")
def test_under_load_a_race_of_thread_counts_is_inconclusive_and_says_why(scenario, tmp_path):
    path = scenario(
        baseline={"intra_threads": os.cpu_count()},
        search=DEFAULTS | {"intra_threads": 1},
    )
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as burner:
        try:
            run = bench.run(path, out=tmp_path)
        finally:
            burner.kill()
    assert (run.verdict, run.best.changes, run.result.finalists[0].swayed) == ("inconclusive", {}, True)
    assert "busy_machine" in [warning.code for warning in run.record.warnings]
    assert "disturbed the race" in (run.run_dir / "report.html").read_text(encoding="utf-8")


def test_load_sways_only_sides_that_use_the_cpus_differently():
    latency = Objective.LATENCY_P50
    assert not can_sway(latency, plan("a"), plan("b", enable_mem_pattern=False))
    assert can_sway(latency, plan(), plan(intra_op_num_threads=2))
    assert can_sway(latency, plan(), plan(entries={"session.intra_op.allow_spinning": "0"}))
    assert not can_sway(Objective.MEMORY, plan(), plan(intra_op_num_threads=2))


@pytest.mark.parametrize(
    ("limited", "verdict"), [(Objective.LATENCY_P50, Verdict.INCONCLUSIVE), (Objective.MEMORY, Verdict.INFEASIBLE)]
)
def test_a_limit_on_time_that_is_missed_under_load_is_not_called_infeasible(limited, verdict):
    nine = Interval(value=9, low=9, high=9)
    figures, limits = Metrics(latency_p50_ms=nine, peak_memory_mb=nine), {limited: 5.0}
    baseline = Measured(name="baseline", config={}, plan=plan(), metrics=figures, unmet=tuple(misses(figures, limits)))
    result = decide(baseline, [], lambda new, old: None, 0.02)
    assert doubted(result, lambda measured: only_slow(measured, limits)).verdict is verdict


@pytest.mark.parametrize(
    ("file", "text", "own_s", "cause"),
    [
        ("sys/devices/system/cpu/cpu0/thermal_throttle/core_throttle_count", "1", 0, "The CPU slowed down from heat"),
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
