"""Run each tool on a Task, as its users would, and read its answer."""

import json
import math
import os
import statistics
import subprocess
import time
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy.stats import ttest_ind

from bench.core.provider import Provider
from bench.race.ranking import simplest_near_best
from bench.report.notebook import load
from bench.store.layout import heat_file, trial_name
from benchmarks.harness import OUT, bench, environment, saved, tune
from benchmarks.peers.task import BASELINES, LOADS, Answer, Point, Task

THRESHOLD = 0.02
ORT_VERSION = metadata.version(metadata.packages_distributions()["onnxruntime"][0])
OLIVE = ("olive-ai==0.13.0", "opentelemetry-sdk==1.39.1", "requests", "psutil", f"onnxruntime=={ORT_VERSION}")
NO_TELEMETRY = {"CI": "1", "OLIVE_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}
LEVELS, MODES = {"basic": 1, "extended": 2, "all": 99}, {"sequential": 0, "parallel": 1}


def new_task(scenario: dict[str, Any], objective: str, seconds: float) -> Task:
    """The request is the one that bench makes for the scenario."""
    folder = Path(bench("measure", saved(scenario), "--budget", "1s", "--out", OUT).answer["run_dir"])
    record = json.loads((folder / "run.json").read_bytes())
    shape = record["workload"]["shapes"][0]
    arrays = zip((note["name"] for note in shape["inputs"]), np.load(folder / shape["feeds"][0]).values(), strict=True)
    np.savez(folder / "feed.npz", **dict(arrays))
    return Task(scenario, Path(record["model"]["path"]), folder / "feed.npz", objective, seconds)


def run_bench(task: Task, baseline: str) -> Answer:
    search = {name: option.default for name, option in Provider().options.items()} | {"provider": "cpu"}
    keys = {
        "search": search | dict(zip(Point._fields, task.axes, strict=True)),
        "baseline": {"intra_threads": BASELINES[baseline].intra_threads},
        "objective": task.objective,
        "load": LOADS[task.objective],
        "budget": f"{task.seconds}s",
    }
    began, done = time.time(), tune(task.scenario | keys)
    answer, run = done.answer, load(done.answer["run_dir"])
    improved = answer["verdict"] == "improved"
    shown = answer["best"] if improved else answer["finalists"][0]
    gain, trials = shown["improvement"], run.trial_records
    assert gain, f"The load overloads this machine, so {run.run_dir} has no gain to score. Give it smaller requests."
    last_heats = run.processes.query("race == 0").drop_duplicates(["name", "startup_ms"]).groupby("name")["heat"].max()
    ends = [(run.run_dir / heat_file(0, last_heats[trial_name(t.number)])).stat().st_mtime - began for t in trials]
    leaders = [(end, simplest_near_best(trials[: n + 1], THRESHOLD)) for n, end in enumerate(ends)]
    notes = {"verdict": answer["verdict"], "tried": len(trials), "trials_s": sum(t.duration_s for t in trials)}
    return Answer(
        "bench",
        baseline,
        _point(answer["best"]["config"]),
        done.wall_s,
        claimed=gain["value"] if improved else None,
        stated=(_point(shown["config"]), gain["low"], gain["value"], gain["high"]),
        leaders=[(end, _point(leader.config)) for end, leader in leaders if leader],
        notes=notes,
    )


def _point(config: Mapping[str, Any]) -> Point:
    return Point(**{name: config[name] for name in Point._fields if name in config}).canonical()


def run_plain(task: Task, tool: str) -> list[Answer]:
    """It times both baselines, so one run gives an answer for each."""
    began = time.monotonic()
    said = subprocess.run(task.plain_command(tool), check=True, capture_output=True).stdout
    wall_s = time.monotonic() - began
    trials = [(Point(*t["point"]).canonical(), t["logs"], t["at_s"]) for t in map(json.loads, said.splitlines())]
    leaders = [min(trials[: n + 1], key=lambda trial: statistics.mean(trial[1])) for n in range(len(trials))]
    pick, logs, _ = leaders[-1]
    history = [(trial[2], leader[0]) for trial, leader in zip(trials, leaders, strict=True)]
    answers = []
    for name, (baseline, own, _) in zip(BASELINES, trials, strict=False):
        gain = math.exp(statistics.mean(own) - statistics.mean(logs))
        low, high = map(math.exp, ttest_ind(own, logs).confidence_interval())
        claimed = gain if pick != baseline and gain > 1 + THRESHOLD else None
        stated = None if pick == baseline else (pick, low, gain, high)
        answers.append(Answer(tool, name, pick, wall_s, claimed, stated, history))
    return answers


def run_olive(task: Task) -> Answer:
    """It times one caller's latency, whatever the objective, cannot search spinning, and knows only the defaults."""
    python = environment(*OLIVE)
    with TemporaryDirectory() as scratch:
        Path(scratch, "workflow.json").write_text(json.dumps(_workflow(task)), encoding="utf-8")
        command = [str(python), "-m", "olive", "run", "--config", "workflow.json", "--disable_telemetry"]
        began = time.monotonic()
        subprocess.run(command, cwd=scratch, env=os.environ | NO_TELEMETRY, check=True, capture_output=True)
        wall_s = time.monotonic() - began
        nodes = json.loads(next(Path(scratch).rglob("footprint.json")).read_bytes()).values()
    defaults, *tried = nodes
    best = min((node for node in tried if node["metrics"]), key=_latency)
    options = best["model_config_data"]["config"]["inference_settings"]["session_options"]
    pick = Point(
        options["intra_op_num_threads"],
        next(name for name, level in LEVELS.items() if level == options["graph_optimization_level"]),
        next(name for name, mode in MODES.items() if mode == options["execution_mode"]),
    )
    gain = _latency(defaults) / _latency(best)
    claimed = gain if gain > 1 + THRESHOLD else None
    return Answer("olive", "defaults", pick, wall_s, claimed, notes={"tried": len(tried)})


def _latency(node: dict[str, Any]) -> float:
    return float(node["metrics"]["value"]["latency-avg"]["value"])


def _workflow(task: Task) -> dict[str, Any]:
    threads, levels, modes, _ = task.axes
    data = {
        "name": "request",
        "user_script": str(Path(__file__).with_name("olive_feed.py")),
        "load_dataset_config": {"type": "one_request", "feed": str(task.feed)},
        "dataloader_config": {"type": "no_auto_batch_dataloader"},
    }
    metric = {"name": "latency", "type": "latency", "data_config": "request"}
    tuning = {
        "type": "OrtSessionParamsTuning",
        "data_config": "request",
        "providers_list": "CPUExecutionProvider",
        "inter_thread_num_list": 0,
        "intra_thread_num_list": threads,
        "opt_level_list": [LEVELS[level] for level in levels],
        "execution_mode_list": [MODES[mode] for mode in modes],
    }
    return {
        "input_model": {"type": "ONNXModel", "model_path": str(task.model)},
        "data_configs": [data],
        "evaluator": {"type": "OnnxEvaluator", "metrics": [metric | {"sub_types": [{"name": "avg", "priority": 1}]}]},
        "passes": {"tuning": tuning},
        "search_strategy": {"execution_order": "joint", "sampler": "random", "max_time": round(task.seconds)},
        "output_dir": "out",
    }
