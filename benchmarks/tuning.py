"""The main job: its time and memory, and whether its claims are true."""

import statistics
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from bench.report.notebook import load
from benchmarks import slowdowns
from benchmarks.harness import DEFAULTS, OUT, SCENARIOS, bench, gain_words, long_race, run_targets, scenario_for, tune
from benchmarks.peers.task import CORES

CPU_ONLY = {"search": {"provider": "cpu"}}


def bert_in_a_minute() -> tuple[bool, str]:
    """Nine runs in ten end in a gain or a small headroom, and offer int8. The first fills the cache."""
    runs = [bench("run", SCENARIOS / "bert.yaml", "--budget", "60s", "--out", OUT) for _ in range(10)]
    answers = [run.answer for run in runs]
    decisive = sum(answer["verdict"] == "improved" or (answer["headroom"] or 2) <= 1.04 for answer in answers)
    int8 = sum(any(each["code"] == "int8" for each in answer["opportunities"]) for answer in answers)
    each = "".join(
        f"\n  {run.wall_s:.0f} s, {run.peak_mb:.0f} MB, {sum(a['trials'].values())} trials: {a['verdict']} "
        f"{gain_words(a['finalists'][0]['improvement'])} {a['finalists'][0]['changes']}, headroom {a['headroom']:.3f}, "
        + ", ".join(f"{one['code']} {one['gain']['value']:.2f}x" for one in a["opportunities"])
        for run, a in zip(runs, answers, strict=True)
    )
    return min(decisive, int8) >= 9, f"{decisive} of 10 decisive, and int8 in {int8}{each}"


def clear_gain() -> tuple[bool, str]:
    """A gain of about 2x, with ten minutes to spend. The times are from the command's start to its last heat."""
    scenario: dict[str, Any] = {"name": "twice", "model": str(slowdowns.half_constant()), "budget": "10min"}
    scenario |= {"baseline": {"graph_optimization": "disabled"}}
    listed = DEFAULTS | {"provider": "cpu", "graph_optimization": ["disabled", "all"]}
    searches: list[dict[str, Any]] = [*[{"search": listed}] * 3, CPU_ONLY]
    runs = [load(tune(scenario | keys).answer["run_dir"]) for keys in searches]
    found = [
        f"{run.verdict} {run.improvement and run.improvement.value:.2f}x in {run.record.measured_s:.0f} s"
        for run in runs
    ]
    met = all(run.verdict == "improved" and run.record.measured_s < 15 for run in runs[:-1])
    return met, f"{', '.join(found[:-1])}; with every option searched, {found[-1]}"


def samplers() -> tuple[bool, str]:
    """On the CPU, from twice as many threads as cores. No other sampler's pick beats that of bench's own."""
    lines, beaten = [], False
    for model in ("magika", "ocr-rec"):
        scenario = scenario_for(model) | CPU_ONLY | {"baseline": {"intra_threads": 2 * CORES}, "budget": "25s"}
        own, *others = (tune(scenario | {"sampler": name}).answer for name in ("bench", "tpe", "random"))
        for name, other in zip(("tpe", "random"), others, strict=True):
            found = bench("compare", own["run_dir"], other["run_dir"], "--budget", "10s").answer
            lines.append(f"\n  {model}, {name}: {gain_words(found['ratio'])} the time, with {other['best']['changes']}")
            beaten |= found["verdict"] == "faster"
    return not beaten, "".join(lines)


def bad_baseline() -> tuple[bool, str]:
    threads = 2 * CORES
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
    run_targets(bert_in_a_minute, clear_gain, samplers, bad_baseline, no_false_gain, other_models)
