"""A fleet: whether Dask changes what is measured, what a second worker gains, and what a large one costs."""

import json
import math
import os
import statistics
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil

import bench as library
from bench.core.provider import Provider
from bench.race.stats import log_interval
from benchmarks.clusters import loopback
from benchmarks.harness import SCENARIOS, bench, run_targets

CPUS = sorted(os.sched_getaffinity(0))[:2]
PAIRS, HOSTS, TASKS = 20, 200, 50


def _scenarios(folder: Path, count: int, **keys: Any) -> Path:
    (folder / "scenarios").mkdir()
    usual = {"model": str(SCENARIOS / "models/ranker.onnx"), "baseline": {"intra_threads": 1}}
    for number in range(count):
        scenario = usual | {"dims": {"items": 512 + number}, "search": {"provider": "cpu"}} | keys
        (folder / f"scenarios/s{number}.json").write_text(json.dumps(scenario))
    return folder / "scenarios"


def _one_config(folder: Path, count: int) -> Path:
    fixed = {name: option.default for name, option in Provider().options.items()}
    return _scenarios(folder, count, search=fixed | {"provider": "cpu", "intra_threads": 1}, budget="3s")


def same_latency() -> tuple[bool, str]:
    """In turns on one CPU, with the scheduler and the coordinator on the other. A direct run freezes the worker."""
    own, other = (["taskset", "-c", str(cpu)] for cpu in CPUS)
    with TemporaryDirectory() as scratch, loopback(Path(scratch)) as cluster:
        scenario, out = _one_config(Path(scratch), 1) / "s0.json", ["--out", scratch]
        cluster.start_worker("a", CPUS[0], ["--nanny"])
        cluster.await_workers(1)
        os.sched_setaffinity(cluster.processes["scheduler"].pid, CPUS[1:])
        nanny = psutil.Process(cluster.processes["a"].pid)
        dask, shares, logs = [nanny, *nanny.children()], [], []

        def direct() -> float:
            for process in dask:
                process.suspend()
            answer = bench("run", scenario, *out, prefix=own).answer
            for process in dask:
                process.resume()
            return float(answer["baseline"]["metrics"]["latency_p50_ms"]["value"])

        def through_dask() -> float:
            before = sum(sum(process.cpu_times()[:2]) for process in dask)
            done = bench("run", scenario, *out, "--cluster", cluster.address, prefix=other)
            shares.append((sum(sum(process.cpu_times()[:2]) for process in dask) - before) / done.wall_s)
            return float(done.answer["jobs"][0]["baseline_latency_ms"]["value"])

        for pair in range(PAIRS):
            found = {way: way() for way in (direct, through_dask)[:: 1 if pair % 2 else -1]}
            logs.append(math.log(found[through_dask] / found[direct]))
    ratio = log_interval(logs)
    figures = f"{ratio.value:.3f}x ({ratio.low:.3f} to {ratio.high:.3f}) over {PAIRS} pairs"
    return abs(
        ratio.value - 1
    ) <= 0.02, f"{figures}; Dask used {statistics.median(shares):.1%} of the CPU, with transfers"


def two_workers() -> tuple[bool, str]:
    with TemporaryDirectory() as scratch, loopback(Path(scratch)) as cluster:
        scenarios, took_s = _scenarios(Path(scratch), 4, budget="20s"), []
        for count, cpu in enumerate(CPUS, 1):
            cluster.start_worker(f"w{count}", cpu)
            cluster.await_workers(count)
            done = bench("run", scenarios, "--cluster", cluster.address, "--out", scratch)
            took_s.append(done.wall_s if all(job["state"] == "done" for job in done.answer["jobs"]) else math.nan)
    return took_s[0] / took_s[1] >= 1.7, f"{took_s[0] / took_s[1]:.2f}x: {took_s[0]:.0f} s and {took_s[1]:.0f} s"


def large_fleet() -> tuple[bool, str]:
    """Every scenario on every host. Measuring is simulated; Dask, the transfers and the run folders are real."""
    with TemporaryDirectory() as scratch, loopback(Path(scratch)) as cluster:
        scenarios = _one_config(Path(scratch), TASKS)
        run = library.run(scenarios / "s0.json", out=Path(scratch, "one")).run_dir
        # Ten thousand copies of the charting library would only test the disk.
        (run / "report.html").write_text("")
        script = [sys.executable, str(Path(__file__).with_name("simulated_hosts.py"))]
        cluster.start(
            "hosts", [*script, cluster.address, str(HOSTS), str(run)], {"BENCH_CACHE_DIR": f"{scratch}/hosts"}
        )
        cluster.await_workers(HOSTS)
        done = bench("run", scenarios, "--cluster", cluster.address, "--each-host", "--out", Path(scratch, "all"))
        gathered = sum(
            job["state"] == "done" and Path(job["run_dir"], "deploy").is_dir() for job in done.answer["jobs"]
        )
        figures = f"{gathered:,} run folders in {done.wall_s:.0f} s, with {done.peak_mb:.0f} MB"
    return gathered == HOSTS * TASKS and done.peak_mb < 1000, figures


if __name__ == "__main__":
    run_targets(same_latency, two_workers, large_fleet)
