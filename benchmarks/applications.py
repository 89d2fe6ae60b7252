"""Whole programs, tuned from the command that runs them, and checked by a loop that shares no code with bench."""

import os
import statistics
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from benchmarks.harness import OUT, bench, environment, gain_words, run_targets
from benchmarks.peers.tools import ORT_VERSION

PROGRAMS, ORT = Path(__file__).with_name("programs"), f"onnxruntime=={ORT_VERSION}"
APPLIED = "import runpy, sys; runpy.run_path(sys.argv.pop(1))['apply'](); runpy.run_path(sys.argv.pop(1))"
QUIET = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


def _by_a_plain_loop(command: Sequence[str | Path], run_dir: str, pairs: int) -> tuple[float, bool]:
    """The median gain in the time that the program prints last, and whether it prints the same to stdout."""
    tuned = [command[0], "-c", APPLIED, Path(run_dir, "deploy", "session.py"), *command[1:]]
    gains, printed = [], set()
    for _ in range(pairs):
        old, new = (subprocess.run(c, check=True, capture_output=True) for c in (command, tuned))
        gains.append(float(old.stderr.split()[-1]) / float(new.stderr.split()[-1]))
        printed |= {old.stdout, new.stdout}
    return statistics.median(gains), len(printed) == 1


def _tuned(command: Sequence[str | Path], budget: str, least: float) -> tuple[bool, str]:
    done = bench("run", "--budget", budget, "--out", OUT, "--", *command)
    answer, found = done.answer, done.answer["application"]
    gain, is_same = _by_a_plain_loop(command, answer["run_dir"], 5)
    claims = (
        f"replay {gain_words(found['replay'])}, command {gain_words(found['improvement'])}" if found["replay"] else ""
    )
    figures = f"{answer['verdict']} in {done.wall_s:.0f} s, {found['changes']}: {claims}; the loop finds {gain:.2f}x"
    return gain >= least and is_same, f"{figures}, with {'the same' if is_same else 'ANOTHER'} output"


def _matmuls(path: Path, layers: int, width: int, rows: int) -> Path:
    rng, names = np.random.default_rng(layers), ["x", *(f"h{layer}" for layer in range(layers))]
    arrays = (rng.normal(0, width**-0.5, (width, width)).astype(np.float32) for _ in range(layers))
    weights = [onnx.numpy_helper.from_array(array, f"w{layer}") for layer, array in enumerate(arrays)]
    nodes = [onnx.helper.make_node("MatMul", [names[n], f"w{n}"], [names[n + 1]]) for n in range(layers)]
    ends = [[onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [rows, width])] for n in ("x", names[-1])]
    graph = onnx.helper.make_graph(nodes, path.stem, ends[0], ends[1], weights)
    onnx.save(onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)]), path)
    return path


def _ocr(pages: str) -> tuple[bool, str]:
    python = environment("rapidocr-onnxruntime==1.4.4", ORT)
    return _tuned([python, PROGRAMS / "ocr.py", *pages], "120s", 1.2)


def rapid_ocr() -> tuple[bool, str]:
    """One page, five times."""
    return _ocr("00000")


def rapid_ocr_new_pages() -> tuple[bool, str]:
    """Each page brings new shapes, for which an arena has to grow."""
    return _ocr("01234567")


def two_sessions() -> tuple[bool, str]:
    """Two stacks of MatMuls. TWO_SESSIONS names two other models, as PATH does folders."""
    OUT.mkdir(parents=True, exist_ok=True)
    named = [*filter(None, os.environ.get("TWO_SESSIONS", "").split(os.pathsep))]
    models = [*map(Path, named)] or [_matmuls(OUT / f"stack-{layers}.onnx", layers, 512, 64) for layers in (8, 10)]
    return _tuned([sys.executable, PROGRAMS / "in_turn.py", "150", *models], "45s", 1.4)


def other_programs() -> tuple[bool, str]:
    """Others' libraries, as they come: file types by Magika, and text embeddings by FastEmbed."""
    programs = {"file_types.py": "magika==1.0.3", "embeddings.py": "fastembed"}
    found = [_tuned([environment(wheel, ORT), PROGRAMS / name], "40s", 0.95) for name, wheel in programs.items()]
    return all(met for met, _ in found), "".join(
        f"\n  {name}: {words}" for name, (_, words) in zip(programs, found, strict=True)
    )


def recording_overhead() -> tuple[bool, str]:
    with TemporaryDirectory() as scratch:
        command = [sys.executable, PROGRAMS / "per_call.py", _matmuls(Path(scratch, "m.onnx"), 4, 384, 96)]
        words = [sys.executable, "-m", "bench", "record", "--json", "--out", Path(scratch, "recording"), "--", *command]
        bare, recorded = map(
            float, subprocess.run([*map(str, words)], check=True, capture_output=True).stderr.split()[-2:]
        )
    added_ms = recorded - bare
    return added_ms < 0.05 * min(
        1.0, bare
    ), f"{1e3 * added_ms:.0f} µs on a call of {bare:.2f} ms: {added_ms / bare:.1%}"


if __name__ == "__main__":
    os.environ |= QUIET
    run_targets(rapid_ocr, rapid_ocr_new_pages, two_sessions, other_programs, recording_overhead)
