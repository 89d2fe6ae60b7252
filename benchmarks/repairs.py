"""Each slow pattern: the gain that bench finds, against that of the remedy by hand in a plain loop.

`python -m benchmarks.repairs` takes its models from the tests. With BENCH_CASES, a folder, it takes NAME.onnx from
there, and NAME.mended.onnx or NAME.float.onnx as the remedy by hand.
"""

import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import onnx

from bench.core.variant import REPAIRS
from bench.model.repair_registry import apply_repair
from benchmarks.harness import OUT, gain_words, run_targets, tune

WIDTHS = {"zipmap": 200, "nbits_level": 2048, "denormal_weights": 512, "einsum_weights": 1024}
WIDTHS |= {"dequantized_weights": 1024, "depthwise_conv1d": 256, "constant_power": 256}
USUAL_WIDTH, PAIRS, WITHIN = 64, 7, 0.15
# Below this bench offers nothing, and there is nothing to find.
LEAST_GAIN = 1.1


def _models(name: str) -> tuple[Path, Path]:
    cases, folder = Path(os.environ.get("BENCH_CASES", OUT / "none")), OUT / "patterns"
    folder.mkdir(parents=True, exist_ok=True)
    slow, mended = cases / f"{name}.onnx", folder / f"{name}.mended.onnx"
    if not slow.is_file():
        built = getattr(import_module("tests.repairs.patterns"), name)(WIDTHS.get(name, USUAL_WIDTH))
        onnx.save(built, slow := folder / slow.name)
    model = onnx.load(slow)
    apply_repair(model, name)
    onnx.save(model, mended)
    return slow, next(cases.glob(f"{name}.*.onnx"), mended)


def _median_ms(model: Path) -> float:
    loop = Path(__file__).parent / "programs/one_model.py"
    return float(subprocess.run([sys.executable, loop, model], check=True, capture_output=True).stdout)


def _target(name: str) -> Callable[[], tuple[bool, str]]:
    def target() -> tuple[bool, str]:
        slow, mended = _models(name)
        by_hand = statistics.median(_median_ms(slow) / _median_ms(mended) for _ in range(PAIRS))
        # The threads stay ORT's own, as they are in the loop.
        search = {"provider": "cpu", "intra_threads": 0, "affinity": "none"}
        answer = tune({"name": name, "model": str(slow), "search": search, "budget": "30s"}).answer
        offers = [each["gain"] for each in answer["opportunities"] if each["code"] == name]
        gain, how = (offers[0], "offered") if offers else (answer["improvement"], f"with {answer['best']['changes']}")
        met = abs(gain["value"] / by_hand - 1) <= WITHIN or max(by_hand, gain["value"]) < LEAST_GAIN
        return met, f"{gain_words(gain)} {how}; by hand {by_hand:.2f}x"

    target.__name__ = name
    return target


if __name__ == "__main__":
    run_targets(*map(_target, REPAIRS))
