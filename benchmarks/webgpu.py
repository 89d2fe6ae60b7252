"""bench's time on WebGPU against a plain loop's. With no GPU, start it through `tests/platforms/software_gpu.sh`."""

import statistics
import subprocess
from importlib import import_module
from pathlib import Path

import numpy as np

from bench.core.progress import Progress
from bench.scenario.providers import Registry
from bench.targets.detect import detect
from bench.targets.runtimes import open_environment
from benchmarks.harness import OUT, bench, run_targets, saved

PAIRS, WITHIN = 3, 0.15


def _against_a_loop(io: str) -> tuple[bool, str]:
    OUT.mkdir(parents=True, exist_ok=True)
    model, feed = import_module("tests.models").matmuls(OUT / "webgpu.onnx", 4, 512, 64), OUT / "webgpu.npz"
    np.savez(feed, x=np.random.default_rng(0).normal(size=(64, 512)).astype(np.float32))
    python = open_environment(Registry().find("webgpu").requirements(detect()), False, Progress()).python
    loop = [python, str(Path(__file__).parent / "programs/webgpu_loop.py"), str(model), str(feed)]
    scenario = saved({"name": "webgpu", "model": str(model), "data": str(feed), "io": io, "budget": "6s"})
    pairs = [
        (
            bench("measure", scenario, "--provider", "webgpu").answer["metrics"]["latency_p50_ms"]["value"],
            float(subprocess.run(loop, check=True, capture_output=True).stdout),
        )
        for _ in range(PAIRS)
    ]
    ratio = statistics.median(own / plain for own, plain in pairs)
    return abs(ratio - 1) <= WITHIN, f"{ratio:.2f} of the loop's time; in ms: {np.round(pairs, 1).tolist()}"


def on_host() -> tuple[bool, str]:
    return _against_a_loop("host")


def on_device() -> tuple[bool, str]:
    return _against_a_loop("device")


if __name__ == "__main__":
    run_targets(on_host, on_device)
