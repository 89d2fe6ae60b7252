"""The main job: its time and memory, and whether its claims are true."""

import statistics
import subprocess
import sys
from collections import Counter
from pathlib import Path

import psutil

from benchmarks.harness import OUT, SCENARIOS, bench, gain_words, long_race, run_targets, scenario_for, tune

CPU_ONLY = {"search": {"provider": "cpu"}}


def bert_in_a_minute() -> tuple[bool, str]:
    bench("runtimes", "prepare")
    bench(
        "init",
        scenario_for("bert")["model"],
        "--revision",
        scenario_for("bert")["revision"],
        "-o",
        OUT / "x.yaml",
        "--force",
    )
    run = bench("run", SCENARIOS / "bert.yaml", "--budget", "60s", "--out", OUT)
    trials = sum(run.answer["trials"].values())
    figures = (
        f"{trials} trials in {run.wall_s:.0f} s, {run.peak_mb:.0f} MB in bench's own process; {run.answer['verdict']}"
    )
    return trials >= 20 and run.wall_s < 100 and run.peak_mb < 600, figures


def bad_baseline() -> tuple[bool, str]:
    threads = 2 * (psutil.cpu_count(logical=False) or 1)
    answer = tune(scenario_for("bert") | CPU_ONLY | {"baseline": {"intra_threads": threads}}).answer

    def median_ms(*extra: str) -> float:
        loop = [sys.executable, str(Path(__file__).with_name("plain_loop.py")), answer["run_dir"], *extra]
        return float(subprocess.run(loop, check=True, capture_output=True).stdout)

    found = statistics.median(median_ms(str(threads)) / median_ms() for _ in range(11))
    claimed = answer["improvement"]
    figures = f"{answer['verdict']}, claimed {gain_words(claimed)}; a plain loop over 11 pairs finds {found:.2f}x"
    return answer["verdict"] == "improved" and abs(found / claimed["value"] - 1) <= 0.2, figures


def no_false_gain() -> tuple[bool, str]:
    scenario = scenario_for("bert") | CPU_ONLY | {"budget": "30s"}
    answers = [tune(scenario).answer for _ in range(10)]
    claims = [answer for answer in answers if answer["verdict"] == "improved"]
    races = [long_race(scenario, answer["best"]["config"]) for answer in claims]
    checked = "".join(
        f"; {claim['best']['changes']} claimed {gain_words(claim['improvement'])}, raced {gain_words(race)}"
        for claim, race in zip(claims, races, strict=True)
    )
    return all(race["low"] > 1 for race in races), f"{dict(Counter(answer['verdict'] for answer in answers))}{checked}"


def other_models() -> tuple[bool, str]:
    """Tuned with no more than their shapes, on every provider."""
    lines, measured = [], True
    for model in ("vad", "magika", "ocr-det"):
        answer = tune(scenario_for(model) | {"budget": "40s"}).answer
        latency = answer["baseline"]["metrics"]["latency_p50_ms"]["value"]
        gain = gain_words(answer["improvement"])
        lines.append(
            f"{model} at {latency:.3g} ms: {answer['verdict']} {gain} {answer['best']['changes']} {answer['trials']}"
        )
        measured &= answer["trials"]["complete"] > 1
    return measured, "; ".join(lines)


if __name__ == "__main__":
    run_targets(bert_in_a_minute, bad_baseline, no_false_gain, other_models)
