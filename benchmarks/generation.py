"""Real language, speech and voice-detection models, against loops that share no code with bench."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

import bench as api
from bench.core.disk import cache_dir
from bench.scenario.decoder_export import EXPORTER
from benchmarks.applications import ORT, PROGRAMS, QUIET
from benchmarks.harness import OUT, SCENARIOS, bench, environment, gain_words, run_targets, saved, scenario_for

REPO, ROUNDS = "HuggingFaceTB/SmolLM2-135M-Instruct", 15
# A stream is held while at most this share of its chunks is late, as in bench's own limit on p99.
LATE_SHARE = 0.01


def _measured(name: str, model: str | Path) -> api.Run:
    keys = {"generate": {"prompt_tokens": 128, "new_tokens": 32}, "data": str(SCENARIOS / "texts.txt")}
    path = saved({"name": name, "model": str(model), "objective": "time_per_token", **keys})
    return api.load(bench("measure", path, "--out", OUT).answer["run_dir"])


def _in_turns(run: api.Run, peers: Mapping[str, Path]) -> tuple[bool, str]:
    """bench's loop and the peers' on one file and one prompt, each in a process of its own."""
    assert run.record.model and run.baseline
    with np.load(run.workload.feeds[0]) as archive:
        prompt = json.dumps(archive["arr_0"][0].tolist()) + "\n"
    ways = {"deployed": (sys.executable, run.run_dir / "deploy")}
    ways |= {way: (str(python), Path(run.record.model.path).parent) for way, python in peers.items()}
    tokens, times = {}, {way: list[float]() for way in ways}
    with ExitStack() as stack:
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        running = {
            way: stack.enter_context(
                subprocess.Popen([python, PROGRAMS / "decoding.py", way, folder], text=True, **pipes)
            )
            for way, (python, folder) in ways.items()
        }
        for turn in range(1 + ROUNDS):
            for way in [*ways][:: 1 if turn % 2 else -1]:
                process = running[way]
                assert process.stdin and process.stdout
                print(prompt, end="", file=process.stdin, flush=True)
                tokens[way], each_ms = json.loads(process.stdout.readline())
                times[way] += [each_ms] * bool(turn)
                time.sleep(0.2)  # Until its threads have stopped spinning.
    ratios = {way: statistics.median(np.divide(times["deployed"], times[way])) for way in peers}
    is_same, reported = (
        all(own == tokens["deployed"] for own in tokens.values()),
        run.baseline.model_dump()["metrics"]["time_per_token_ms"],
    )
    found = ", ".join(f"{way} {statistics.median(times[way]):.1f} ms ({ratio:.3f})" for way, ratio in ratios.items())
    own = f"{statistics.median(times['deployed']):.1f} ms a token ({reported['value']:.1f} in its own report)"
    return is_same and max(ratios.values()) <= 1.05, f"bench {own}; {found}; {'equal' if is_same else 'OTHER'} tokens"


def optimums_export() -> tuple[bool, str]:
    peers = {"plain": Path(sys.executable), "optimum": environment(*EXPORTER, ORT)}
    return _in_turns(_measured("smollm2", f"hf://{REPO}"), peers)


def genais_export() -> tuple[bool, str]:
    python = environment("onnxruntime-genai", ORT, "torch", "transformers", "onnx", "onnx-ir")
    folder = cache_dir("benchmarks") / "smollm2-genai"
    if not (folder / "genai_config.json").is_file():
        build: list[str | Path] = [
            python,
            "-m",
            "onnxruntime_genai.models.builder",
            "-m",
            REPO,
            "-o",
            folder,
            "-p",
            "fp32",
            "-e",
            "cpu",
        ]
        subprocess.run(
            [*build, "-c", folder / "cache", "--extra_options", "hf_token=false"], check=True, capture_output=True
        )
    return _in_turns(_measured("smollm2-genai", folder), {"plain": Path(sys.executable), "genai": python})


def tuned_decoding() -> tuple[bool, str]:
    done = bench("run", SCENARIOS / "generate.yaml", "--out", OUT)
    answer, best = done.answer, done.answer["best"]
    firsts = [answer[side]["metrics"]["time_to_first_token_ms"]["value"] for side in ("baseline", "best")]
    rise = (best["accuracy"] or {}).get("perplexity_rise", 0.0)
    figures = f"{best['changes']}: {gain_words(answer['improvement'])} in {done.wall_s:.0f} s, perplexity {rise:+.1%}"
    share = f"{answer['decoding']['bandwidth_share']:.0%} of the bandwidth"
    return answer["improvement"][
        "value"
    ] >= 1.4 and rise <= 0.02, f"{figures}, first token {firsts[0]:.0f} to {firsts[1]:.0f} ms, {share}"


def four_bits_are_refused() -> tuple[bool, str]:
    words = [
        sys.executable,
        "-m",
        "bench",
        "measure",
        str(SCENARIOS / "generate.yaml"),
        "--set",
        "precision=int4_weights",
    ]
    done = subprocess.run([*words, "--json"], capture_output=True, check=False)
    return done.returncode == 1, json.loads(done.stdout).get("error", {}).get("message", "It passed.")


def whisper() -> tuple[bool, str]:
    keys = {"name": "whisper", "model": "hf://openai/whisper-tiny", "generate": {"new_tokens": 32}, "budget": "90s"}
    done = bench("run", saved(keys | {"search": {"provider": "cpu"}}), "--out", OUT)
    profile = api.load(done.answer["run_dir"]).profile.query("name == 'baseline'")
    stages = profile.groupby("model")["self_ms"].sum()
    found = ", ".join(f"{name} {ms:.0f} ms" for name, ms in stages.items())
    return len(stages) == 3, f"{done.answer['verdict']} in {done.wall_s:.0f} s: {found}"


def _late_share(answer: dict[str, Any], streams: int) -> float:
    plan, deploy = answer["best"]["plan"], Path(answer["run_dir"], "deploy")
    count, start = len(plan["launch"]["replicas"]), time.time() + 2
    words = [
        [deploy, n, len(range(n, streams, count)), plan["sessions"]["model"]["call"]["max_batch"], start]
        for n in range(count)
    ]
    running = [
        subprocess.Popen([sys.executable, PROGRAMS / "streams.py", *map(str, own)], stdout=subprocess.PIPE)
        for own in words
    ]
    late, chunks = np.sum([[*map(int, process.communicate()[0].split())] for process in running], axis=0)
    return float(late / chunks)


def voice_detection() -> tuple[bool, str]:
    """The loop's figure at each number of streams is the median of three."""
    keys = scenario_for("vad") | {"stream": {"every": "32ms"}, "search": {"provider": "cpu"}, "budget": "120s"}
    batch = {"axes": {"input": 0, "state": 1}, "sizes": [1, 4, 8, 16, 32]}
    counts, is_met, lines = [], True, []
    for name, more in {"alone": {}, "in batches": {"batch": batch}}.items():
        answer = bench("capacity", saved(keys | more), "--out", OUT).answer
        counts.append(count := answer["capacity"]["streams"])
        if not count:
            return False, f"{name}: no number of streams was held"
        shares = [[_late_share(answer, round(n * count)) for n in (1, 1.3)] for _ in range(3)]
        held, beyond = np.median(shares, axis=0)
        is_met &= held <= LATE_SHARE < beyond
        lines.append(
            f"\n  {name}: {count} with {answer['best']['changes']}; late are {held:.2%}, and {beyond:.2%} at 1.3x"
        )
    return bool(is_met and counts[1] >= 2 * counts[0]), "".join(lines)


if __name__ == "__main__":
    os.environ |= QUIET
    run_targets(optimums_export, genais_export, tuned_decoding, four_bits_are_refused, whisper, voice_detection)
