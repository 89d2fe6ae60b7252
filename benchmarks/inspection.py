"""Inspect, diff, layers and trace, on real models and on graphs of growing size."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from benchmarks.harness import OUT, SCENARIOS, Outcome, bench, run_targets, saved, scenario_for

PIPER = "hf://rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SMALL, LARGE = 2_000, 20_000


def minilm_counts() -> tuple[bool, str]:
    bench("inspect", SCENARIOS / "bert.yaml", "--static")
    run = bench("inspect", SCENARIOS / "bert.yaml", "--static", "--offline")
    counts = run.answer["parameters"], run.answer["macs"]
    return counts == (
        22_565_888,
        1_434_451_968,
    ) and run.wall_s < 3, f"{counts[0]:,} parameters and {counts[1]:,} MACs in {run.wall_s:.1f} s"


def million_events() -> tuple[bool, str]:
    """The last inference of a real BERT trace, over and over."""
    run_dir = bench("measure", SCENARIOS / "bert.yaml", "--budget", "1s", "--out", OUT).answer["run_dir"]
    events = json.loads(Path(run_dir, "traces", "baseline.json").read_bytes())
    ends = [number for number, event in enumerate(events) if event["name"] == "model_run"]
    one, span = events[ends[-2] + 1 : ends[-1] + 1], events[ends[-1]]["dur"] + 10
    with TemporaryDirectory() as folder:
        path = Path(folder, "trace.json")
        with path.open("w") as file:
            for number in range(1_000_000):
                event = one[number % len(one)]
                file.write(
                    (",\n" if number else "[\n") + json.dumps(event | {"ts": event["ts"] + span * (number // len(one))})
                )
            file.write("\n]\n")
        run, size_mb = bench("trace", path), path.stat().st_size / 1e6
    return (
        run.wall_s < 20 and run.peak_mb < 2000,
        f"{size_mb:.0f} MB, {run.answer['runs']} inferences, in {run.wall_s:.1f} s and {run.peak_mb:.0f} MB",
    )


def awkward_models() -> tuple[bool, str]:
    lines, parameters = [], []
    for name, target in (("ocr-rec", str(saved(scenario_for("ocr-rec")))), ("piper", PIPER)):
        found, layers = bench("inspect", target).answer, bench("layers", target, "--against", target)
        parameters.append(found["parameters"])
        lines.append(
            f"{name}: {found['parameters']:,} parameters, {found['macs']:,} MACs, "
            f"not counted {found['macs_not_counted']}, "
            f"{len(layers.answer['tensors'])} tensors in {layers.wall_s:.0f} s, "
            f"diverging from itself at {layers.answer['first_divergence']}"
        )
    return parameters[0] == 2_690_352 and all(line.endswith("None") for line in lines), "; ".join(lines)


def _chain(folder: str, length: int, is_changed: bool = False) -> Path:
    """Four operator types in turn, which is the hardest kind of graph to match. A change replaces three nodes."""
    nodes, weights = [], []
    for n in range(length):
        op_type = (
            "Cos" if is_changed and n in (1, length // 2 + 1, length - 1) else ("Add", "Tanh", "Mul", "Sin")[n % 4]
        )
        own = [onnx.numpy_helper.from_array(np.ones(16, np.float32), f"w{n}")] * (n % 2 == 0)
        nodes.append(onnx.helper.make_node(op_type, [f"t{n}", *(each.name for each in own)], [f"t{n + 1}"], f"n{n}"))
        weights += own
    first, last = (onnx.helper.make_tensor_value_info(f"t{n}", onnx.TensorProto.FLOAT, [1, 16]) for n in (0, length))
    graph = onnx.helper.make_graph(nodes, "chain", [first], [last], weights)
    path = Path(folder, f"chain-{length}{'-changed' * is_changed}.onnx")
    onnx.save(onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)]), path)
    return path


def _growth(figures: Mapping[str, Sequence[float]]) -> tuple[bool, str]:
    """Each figure at the two sizes. None may grow faster than the graph."""
    said = (f"{name} {small:.1f} to {large:.1f} ({large / small:.1f}x)" for name, (small, large) in figures.items())
    met = all(large / small <= LARGE / SMALL for small, large in figures.values())
    return met, f"from {SMALL:,} to {LARGE:,} nodes: {'; '.join(said)}"


def _costs(command: str, runs: Sequence[Outcome]) -> dict[str, list[float]]:
    return {f"{command} s": [run.wall_s for run in runs], f"{command} MB": [run.peak_mb for run in runs]}


def graph_scaling() -> tuple[bool, str]:
    with TemporaryDirectory() as folder:
        pairs = [(_chain(folder, length), _chain(folder, length, is_changed=True)) for length in (SMALL, LARGE)]
        page = ("--html", Path(folder, "page.html"))
        figures = _costs("diff", [bench("diff", old, new, *page) for old, new in pairs])
        figures |= _costs("inspect", [bench("inspect", old, "--static", *page) for old, _ in pairs])
        figures |= _costs("layers", [bench("layers", old, *page) for old, _ in pairs])
    return _growth(figures)


def profile_scaling() -> tuple[bool, str]:
    with TemporaryDirectory() as folder:
        runs = [
            bench("measure", _chain(folder, length), "--budget", "1s", "--out", folder) for length in (SMALL, LARGE)
        ]
        traces = [Path(run.answer["run_dir"], "traces", "baseline.json") for run in runs]
        figures = _costs("measure", runs) | {"trace file MB": [path.stat().st_size / 1e6 for path in traces]}
        figures |= _costs("trace", [bench("trace", path, "--html", Path(folder, "page.html")) for path in traces])
    return _growth(figures)


if __name__ == "__main__":
    run_targets(minilm_counts, million_events, awkward_models, graph_scaling, profile_scaling)
