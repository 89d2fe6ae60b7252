"""Regressions: false alarms, small slowdowns, real ones, and a long history."""

import json
import subprocess
import sys
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import slowdowns
from benchmarks.harness import OUT, SCENARIOS, bench, gain_words, run_targets

BURSTS = """
import random, time
while True:
    end = time.monotonic() + random.uniform(0.1, 1.0)
    while time.monotonic() < end:
        pass
    time.sleep(random.uniform(0.1, 1.0))
"""


def _verdicts(layers: int, repeats: int) -> Counter[str]:
    old, new = slowdowns.chain(20), slowdowns.chain(layers)
    return Counter(bench("compare", old, new, "--budget", "15s").answer["verdict"] for _ in range(repeats))


def quiet_against_itself() -> tuple[bool, str]:
    found = _verdicts(20, 20)
    return not (found["slower"] or found["faster"]) and found["same"] > 10, str(dict(found))


def busy_against_itself() -> tuple[bool, str]:
    with subprocess.Popen([sys.executable, "-c", BURSTS]) as burner:
        try:
            found = _verdicts(20, 20)
        finally:
            burner.kill()
    return not (found["slower"] or found["faster"]), str(dict(found))


def five_percent_more_work() -> tuple[bool, str]:
    found = _verdicts(21, 10)
    return found["slower"] >= 9, str(dict(found))


def _bisected(model: Path, good: str, bad: str, truth: tuple[str, str, str]) -> tuple[bool, str]:
    run = bench("bisect", model, "--good", good, "--bad", bad, "--set", "intra_threads=1", "--budget", "10s")
    answer, comparison = run.answer, run.answer["comparison"]
    found = (answer["last_good"], answer["first_bad"], comparison["operators"][0]["op_type"])
    return found == truth, f"{found}, {gain_words(comparison['ratio'])}, from {good} and {bad} in {run.wall_s:.0f} s"


def lrn() -> tuple[bool, str]:
    return _bisected(slowdowns.with_lrn(), "1.17.3", "1.23.2", ("1.20.1", "1.21.0", "LRN"))


def half_gemm() -> tuple[bool, str]:
    return _bisected(slowdowns.with_half_gemm(), "1.24.1", "1.29.0", ("1.28.0", "1.29.0", "Gemm"))


def long_history() -> tuple[bool, str]:
    """One real run's record, a thousand times, with 3% of noise and a step of 10%."""
    run_dir = bench("measure", SCENARIOS / "quick.yaml", "--budget", "3s", "--out", OUT).answer["run_dir"]
    record, rng = json.loads(Path(run_dir, "run.json").read_bytes()), np.random.default_rng(0)
    with TemporaryDirectory() as folder:
        for number in range(1000):
            value = rng.lognormal(0, 0.03) * (1.1 if number >= 700 else 1.0)
            record["result"]["best"]["metrics"]["latency_p50_ms"] = {
                "value": value,
                "low": 0.97 * value,
                "high": 1.03 * value,
            }
            record |= {
                "label": f"build-{number}",
                "started_at": str(datetime(2025, 1, 1, tzinfo=UTC) + timedelta(hours=number)),
            }
            Path(folder, str(number)).mkdir()
            Path(folder, str(number), "run.json").write_text(json.dumps(record, indent=1))
        run = bench("history", folder)
    changes = [change["at"] for change in run.answer["series"][0]["changes"]]
    return run.wall_s < 3 and len(changes) == 1, f"{run.wall_s:.1f} s with its page, and finds {changes}"


if __name__ == "__main__":
    run_targets(quiet_against_itself, busy_against_itself, five_percent_more_work, lrn, half_gemm, long_history)
