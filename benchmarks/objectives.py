"""Searches for memory, start-up and cold start against what a person finds, and requests that are slow."""

import statistics
from itertools import product
from pathlib import Path
from typing import Any

from benchmarks import slowdowns
from benchmarks.harness import OUT, SCENARIOS, bench, by_hand, requests_of, run_targets, scenario_for, tune

OBJECTIVES = ("memory", "startup", "cold_start")
SAVING = {
    "optimized.onnx": {},
    "model.ort": {"session.save_model_format": "ORT"},
    "external.onnx": {"session.optimized_model_external_initializers_file_name": "external.data"},
}
NO_OPTIMIZATION = {"graph_optimization_level": 0}
PIPER = "hf://rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
REPEATS = 15


def _scenarios() -> list[dict[str, Any]]:
    lengths = [{"dims": {"length": length}} for length in (200, 290, 410, 600)]
    made_up = [{"name": "attention", "model": str(slowdowns.attention()), "workloads": lengths}]
    made_up.append({"name": "many-nodes", "model": str(slowdowns.many_nodes())})
    return [*map(scenario_for, ("bert", "ocr-rec", "magika")), *made_up]


def _ways(requests: dict[str, Any]) -> list[dict[str, Any]]:
    """Each file that ORT can save, with and without its arena and memory pattern, and with and without prepacking."""
    files = [requests, requests | {"options": NO_OPTIMIZATION}]
    for name, entries in SAVING.items():
        by_hand(requests | {"options": {"optimized_model_filepath": str(OUT / name)}, "entries": entries})
        files.append(requests | {"model": str(OUT / name), "options": NO_OPTIMIZATION})
    memory = [{}, {"enable_cpu_mem_arena": False, "enable_mem_pattern": False}]
    packing = [{}, {"session.disable_prepacking": "1"}]
    return [
        file | {"options": file.get("options", {}) | options, "entries": entries}
        for file, options, entries in product(files, memory, packing)
    ]


def _shares_of_the_gain(scenario: dict[str, Any]) -> list[tuple[float, str]]:
    runs = {each: tune(scenario | {"objective": each, "budget": "20s"}) for each in OBJECTIVES}
    requests = requests_of(runs["memory"].answer["run_dir"])
    tried = [(way, by_hand(way)) for way in _ways(requests)]
    found = []
    for objective, run in runs.items():
        # The best by hand is measured again, so that luck in choosing it does not count.
        best = min(tried, key=lambda each: each[1]["memory" if objective == "memory" else "startup"])[0]
        script = {"script": str(Path(run.answer["run_dir"], "deploy", "session.py"))}
        ways = [requests | script, best | script, requests | script | {"deployed": True}]
        repeats = 1 if objective == "memory" else REPEATS
        turns = [[by_hand(way)[objective] for way in ways] for _ in range(repeats)]
        before, hand, own = map(statistics.median, zip(*turns, strict=True))
        # Where under 5% is to be had, it is enough not to lose that much.
        share = (before - own) / (before - hand) if hand < 0.95 * before else float(own < 1.05 * hand)
        figures = f"from {before:.0f} to {own:.0f}, and {hand:.0f} by hand, in {run.wall_s:.0f} s"
        found.append(
            (share, f"{scenario['name']}, {objective}: {share:.0%}, {figures}: {run.answer['best']['changes']}")
        )
    return found


def in_twenty_seconds() -> tuple[bool, str]:
    """Nine runs in ten find 90% of the gain that a grid of 20 plain scripts finds."""
    found = [each for scenario in _scenarios() for each in _shares_of_the_gain(scenario)]
    enough = sum(share >= 0.9 for share, _ in found)
    return enough >= 0.9 * len(found), f"{enough} of {len(found)}" + "".join(f"\n  {line}" for _, line in found)


def slow_requests() -> tuple[bool, str]:
    """A Piper voice, whose request takes about a second, gets six configurations within 1.2 times its budget."""
    inputs = {"input": {"shape": [1, 400], "range": [1, 100]}, "input_lengths": {"value": 400}}
    inputs["scales"] = {"value": [0.667, 1.0, 0.8]}
    run = tune({"name": "piper", "model": PIPER, "inputs": inputs, "budget": "180s"})
    answer, latency = run.answer, run.answer["baseline"]["metrics"]["latency_p50_ms"]["value"]
    timed = sum(answer["trials"].values()) - answer["trials"]["failed"]
    figures = f"{timed} configurations of {latency:.0f} ms, and {answer['verdict']} after {run.wall_s:.0f} s"
    return timed >= 6 and run.wall_s <= 1.2 * 180, f"{figures}, untried: {answer['untried']}"


def published_files() -> tuple[bool, str]:
    """All the files of MiniLM's repository come out in one table."""
    models = "model=hf://Xenova/all-MiniLM-L6-v2"
    run = bench("sweep", SCENARIOS / "bert-int8.yaml", "--vary", models, "--budget", "30s", "--out", OUT)
    rows = run.answer["rows"]
    lines = [
        f"{row['point']['model']}: {row['file_mb']:.0f} MB, quality {row['quality']}, {row['unmet']}" for row in rows
    ]
    is_whole = len(rows) > 1 and all(row["quality"] and row["metrics"]["latency_p50_ms"] for row in rows)
    return is_whole, f"in {run.wall_s:.0f} s, the best is {run.answer['best']}" + "".join(
        f"\n  {each}" for each in lines
    )


if __name__ == "__main__":
    run_targets(in_twenty_seconds, slow_requests, published_files)
