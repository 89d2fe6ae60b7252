"""Inspect, layers and trace on real models."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import OUT, SCENARIOS, bench, run_targets, saved, scenario_for

PIPER = "hf://rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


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


if __name__ == "__main__":
    run_targets(minilm_counts, million_events, awkward_models)
