"""Whether a run survives being killed, and stays lean when it is long or large."""

import json
import os
import random
import re
import signal
import statistics
import subprocess
import sys
import time
import uuid
from collections import Counter
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import numpy as np
import onnx
import psutil
from onnx import TensorProto, helper, numpy_helper

import bench as library
from benchmarks.harness import OUT, SCENARIOS, bench, run_targets

BENCH = [sys.executable, "-m", "bench"]
KILLS, GROWTH = 50, 10
# Sorting, and a shared machine, add a little to linear.
LINEAR = 1.3 * GROWTH


def _marked(mark: str) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            found += [process] * (process.environ().get("BENCH_BENCHMARK") == mark)
    return found


def fifty_kills() -> tuple[bool, str]:
    """Each run is resumed until it finishes, so that the kills fall in every stage."""
    rng, mark = random.Random(0), uuid.uuid4().hex
    faults, stages, finished = Counter[str](), Counter[str](), 0
    with TemporaryDirectory() as scratch:
        kept: list[str] = []
        while stages.total() < KILLS:
            out = Path(scratch, str(finished))
            fresh = [str(SCENARIOS / "quick.yaml"), "--out", str(out), "--budget", "15s"]
            command = [*BENCH, "run", *next((["--resume", str(path)] for path in out.glob("quick-*")), fresh)]
            environment = os.environ | {"BENCH_BENCHMARK": mark, "TMPDIR": scratch}
            with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, env=environment) as run:
                with suppress(subprocess.TimeoutExpired):
                    run.wait(rng.uniform(0.2, 8))
                run.send_signal(rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT]))
                said = run.communicate()[1].decode()
            if run.returncode:
                begun = re.findall(r"^(Trying|Searching|Building|Measuring|Profiling)", said, re.MULTILINE)
                stages[begun[-1] if begun else "Starting"] += 1
            faults["failed"] += run.returncode in (1, 2, 3)
            time.sleep(0.5)
            faults["processes left"] += len(_marked(mark))
            for folder in out.glob("quick-*"):
                stored = library.load(folder)
                now = [trial.model_dump_json() for trial in stored.trial_records]
                shown = {int(number) for number in re.findall(r"^  trial (\d+)", said, re.MULTILINE)}
                faults["trials lost"] += now[: len(kept)] != kept or max(shown, default=-1) >= len(now)
                faults["trials repeated"] += len({trial.plan_key for trial in stored.trial_records}) < len(now)
                faults["unreadable"] += len(stored.samples) < len(stored.processes) or bool(stored.damage)
                kept, finished = (now, finished) if run.returncode else ([], finished + 1)
    return not faults.total() and finished > 0, f"{dict(stages)} over {finished} finished runs: {dict(faults)}"


def _chain(path: Path, nodes: int) -> Path:
    steps = [helper.make_node(("Sin", "Tanh")[n % 2], [f"t{n}"], [f"t{n + 1}"], f"n{n}") for n in range(nodes)]
    steps[-1] = helper.make_node("MatMul", [f"t{nodes - 1}", "w"], [f"t{nodes}"], "last")
    ends = ([helper.make_tensor_value_info(f"t{n}", TensorProto.FLOAT, [64, 64])] for n in (0, nodes))
    weight = numpy_helper.from_array(np.eye(64, dtype=np.float32), "w")
    graph = helper.make_graph(steps, "chain", next(ends), next(ends), [weight])
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def _with_samples(folder: Path, count: int) -> Path:
    (folder / f"{count}").mkdir()
    for number in range(count):
        np.savez(folder / f"{count}/{number}.npz", t0=np.random.default_rng(number).random((64, 64), np.float32))
    scenario = {"model": str(_chain(folder / "short.onnx", 4)), "data": f"{count}", "accuracy": {"min_cosine": 0.9}}
    (folder / f"{count}.json").write_text(json.dumps(scenario))
    return folder / f"{count}.json"


def _trace(path: Path, events: int) -> Path:
    with path.open("w") as file:
        for number in range(events):
            start, args = 10 * number, {"op_name": "Sin", "provider": "CPUExecutionProvider"}
            event = {"cat": "Node", "name": f"n{number % 1000}_kernel_time", "ts": start, "dur": 5, "args": args}
            if number % 1000 == 999:
                event = {"cat": "Session", "name": "model_run", "ts": start - 9990, "dur": 9995}
            file.write(("," if number else "[") + json.dumps(event))
        file.write("]")
    return path


def ten_times() -> tuple[bool, str]:
    """Whole commands, at the usual size and at ten times that."""
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        chains = [_chain(folder / f"{nodes}.onnx", nodes) for nodes in (1000, 1000 * GROWTH)]
        quantize = ["--set", "precision=int8_dynamic", "-o"]
        jobs: dict[str, list[list[str | Path]]] = {
            "samples": [
                ["convert", _with_samples(folder, n), *quantize, folder / f"out{n}"] for n in (64, 64 * GROWTH)
            ],
            "nodes in inspect": [["inspect", chain] for chain in chains],
            "nodes in diff": [["diff", chain, chain] for chain in chains],
            "nodes in layers": [["layers", chain] for chain in chains],
            "nodes in measure": [["measure", chain, "--budget", "1s", "--out", folder] for chain in chains],
            "trace events": [["trace", _trace(folder / f"{n}.trace", n)] for n in (10**5, 10**5 * GROWTH)],
        }
        outcomes = {name: [bench(*arguments) for arguments in both] for name, both in jobs.items()}
    ratios = {name: (b.wall_s / a.wall_s, b.peak_mb / a.peak_mb) for name, (a, b) in outcomes.items()}
    figures = "; ".join(f"{name} {wall:.1f}x time, {memory:.1f}x memory" for name, (wall, memory) in ratios.items())
    return max(map(max, ratios.values())) <= LINEAR, figures


def over_two_gb() -> tuple[bool, str]:
    """Nine dense layers of 8,192 by 8,192, through every command that reads a model."""
    side, layers = 8192, 9
    with TemporaryDirectory() as scratch:
        model, weights = Path(scratch, "large.onnx"), []
        with Path(scratch, "large.data").open("wb") as file:
            for number in range(layers):
                weights.append(TensorProto(name=f"w{number}", dims=[side, side], data_type=TensorProto.FLOAT))
                weights[-1].data_location = TensorProto.EXTERNAL
                for key, value in {"location": "large.data", "offset": file.tell(), "length": 4 * side**2}.items():
                    weights[-1].external_data.add(key=key, value=str(value))
                (np.random.default_rng(number).random((side, side), np.float32) * 2 / side).tofile(file)
        nodes = [helper.make_node("MatMul", [f"t{n}", f"w{n}"], [f"t{n + 1}"], f"n{n}") for n in range(layers)]
        ends = ([helper.make_tensor_value_info(f"t{n}", TensorProto.FLOAT, [1, side])] for n in (0, layers))
        graph = helper.make_graph(nodes, "large", next(ends), next(ends), weights)
        onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), model)
        own_cache = ["env", f"BENCH_CACHE_DIR={scratch}/cache"]
        commands: dict[str, list[str | Path]] = {
            "inspect": [],
            "diff": [model],
            "layers": [],
            "convert": ["--set", "precision=int8_dynamic", "-o", f"{scratch}/int8"],
            "run": ["--provider", "cpu", "--budget", "1s", "--out", scratch],
        }
        peaks = {name: round(bench(name, model, *more, prefix=own_cache).peak_mb) for name, more in commands.items()}
    return max(peaks.values()) < 600, f"{4 * layers * side**2 / 1e9:.1f} GB; MB in bench's own process: {peaks}"


def half_an_hour() -> tuple[bool, str]:
    """BERT on every provider. Its hundreds of trials also show what bench's own work for one costs as they pile up."""
    bench("runtimes", "prepare")
    out = OUT / f"long-{uuid.uuid4().hex[:8]}"
    command = [*BENCH, "run", str(SCENARIOS / "bert.yaml"), "--budget", "30min", "--out", str(out)]
    looks = []
    with TemporaryFile() as log, psutil.Popen(command, stdout=log, stderr=log) as run:
        while run.poll() is None:
            with suppress(psutil.Error):
                trials = sum(len(path.read_bytes().splitlines()) for path in out.glob("*/trials.jsonl"))
                looks.append((trials, run.memory_info().rss / 1e6, run.num_fds(), sum(run.cpu_times()[:2])))
            time.sleep(1)
    (out / "looks.json").write_text(json.dumps(looks))
    minutes, first, last = len(looks) / 60, looks[120:300], looks[-240:-60]
    memory, files = ([statistics.median(look[n] for look in part) for part in (first, last)] for n in (1, 2))
    cpu_s = [next((look[3] for look in looks if look[0] >= count), np.inf) for count in (1, 26, 1 + 25 * GROWTH)]
    growth = (cpu_s[2] - cpu_s[0]) / (cpu_s[1] - cpu_s[0])
    figures = (
        f"{minutes:.0f} min, {looks[-1][0]} trials: {memory[0]:.0f} MB early and {memory[1]:.0f} MB late, at most "
        f"{max(look[1] for look in looks):.0f}; {files[0]:.0f} and {files[1]:.0f} open files, at least "
        f"{min(look[2] for look in first)} and {min(look[2] for look in last)}; "
        f"ten times the trials take {growth:.1f}x of bench's own CPU time"
    )
    # A race holds more workers open than a trial does, three files each.
    flat = memory[1] < 1.1 * memory[0] and files[1] <= files[0] + 12
    return run.returncode == 0 and minutes > 25 and flat and growth <= LINEAR, figures


if __name__ == "__main__":
    run_targets(fifty_kills, ten_times, over_two_gb, half_an_hour)
