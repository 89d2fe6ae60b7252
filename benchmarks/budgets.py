"""Each command's wall time over its budget."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from benchmarks.harness import OUT, SCENARIOS, Outcome, bench, run_targets, saved, scenario_for

LIMIT = 1.2


def _timed(budget_s: int, *arguments: str | Path) -> tuple[float, Outcome]:
    done = bench(*arguments, "--budget", f"{budget_s}s")
    return done.wall_s / budget_s, done


def warm() -> tuple[bool, str]:
    """With BERT in the cache. One that cannot give an honest figure in its time must say so."""
    bert = scenario_for("bert") | {"search": {"provider": "cpu", "format": "onnx", "rewrite": "none"}}
    bert["search"] = {"opset": 0, "fixed_dims": False, "precision": "original"}
    path = saved(bert)
    mix = saved(bert | {"name": "mix", "workloads": [{"dims": {"sequence_length": n}} for n in range(8, 264, 8)]})
    short = {"dims": {"batch_size": 1, "sequence_length": 16}, "constraints": {"latency_p50": "20ms"}}
    limited = saved(bert | {"name": "limited"} | short)
    found = {
        "run": _timed(30, "run", path, "--out", OUT),
        "measure": _timed(10, "measure", path),
        "measure of 32 shapes": _timed(15, "measure", mix),
        "compare": _timed(15, "compare", path, path),
        "sweep": _timed(20, "sweep", path, "--vary", "sequence_length=16,64,128", "--out", OUT),
        "capacity": _timed(40, "capacity", limited, "--out", OUT),
    }
    found["verify"] = _timed(15, "verify", Path(found["run"][1].answer["run_dir"], "deploy"))
    words = [
        f"{name} {share:.2f}x" + ", as it said" * done.said_it_takes_longer for name, (share, done) in found.items()
    ]
    return all(share <= LIMIT or done.said_it_takes_longer for share, done in found.values()), "; ".join(words)


def cold() -> tuple[bool, str]:
    """int8 variants of BERT, from an empty cache and then again. Building may take another budget."""
    with TemporaryDirectory() as cache, patch.dict(os.environ, BENCH_CACHE_DIR=cache):
        first, second = (_timed(60, "run", SCENARIOS / "bert-int8.yaml", "--out", OUT) for _ in range(2))
    gains = " and ".join(f"{done.answer['improvement']['value']:.2f}x" for _, done in (first, second))
    return first[0] <= LIMIT + 1 and second[0] <= LIMIT, f"{first[0]:.2f}x cold and {second[0]:.2f}x warm, for {gains}"


if __name__ == "__main__":
    run_targets(warm, cold)
