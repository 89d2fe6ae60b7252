"""What bench itself costs: of the budget, of a timed call, and before its first words."""

import os
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from bench.core.block import Block
from bench.jobs import run as tune
from bench.jobs.tuning import confirmation, selection, worth
from bench.race.engine import run_race
from bench.race.evidence import Evidence
from bench.targets.local_worker import ENVIRONMENT
from bench.targets.one_node import one_node
from bench.targets.replicas import Replicas
from bench.targets.schedule import BlockSpec, arrivals
from bench.worker.timing import paced
from benchmarks.harness import OUT, SCENARIOS, run_targets, saved, scenario_for

TIMED, LOADING, RACING = "timed calls", "loading and warming up", "racing"


def _shares(model: str) -> tuple[float, float]:
    """Of the races of a run on the CPU: inside ORT, and in timed calls. Calls are by the workers' own clocks."""
    seconds: Counter[str] = Counter()

    def counting(owner: type, method: str, kind: str, taken: Callable[[Any, float], float]) -> Any:
        real = getattr(owner, method)

        def counted(*arguments: Any) -> Any:
            began, result = time.monotonic(), real(*arguments)
            seconds.update({kind: taken(result, time.monotonic() - began)})
            return result

        return patch.object(owner, method, counted)

    def calls_s(block: Block, waited: float) -> float:
        return float(block.latency_ms.sum()) / 1e3

    def race(*arguments: Any, **options: Any) -> Evidence:
        with (
            # Sessions that are made at the same time count once.
            counting(Replicas, "end_load", LOADING, min),
            counting(Replicas, "first_call", LOADING, min),
            counting(Replicas, "warm_up", LOADING, calls_s),
            counting(Replicas, "run_block", TIMED, calls_s),
        ):
            began, evidence = time.monotonic(), run_race(*arguments, **options)
        seconds.update({RACING: time.monotonic() - began})
        return evidence

    with ExitStack() as stack:
        for stage in (selection, confirmation, worth):
            stack.enter_context(patch.object(stage, "run_race", race))
        tune.run(saved(scenario_for(model)), out=OUT, providers="cpu", budget="60s")
    return (seconds[TIMED] + seconds[LOADING]) / seconds[RACING], seconds[TIMED] / seconds[RACING]


def inside_ort() -> tuple[bool, str]:
    found = {model: _shares(model) for model in ("bert", "vad")}
    figures = [f"{model}: {inside:.0%} inside ORT, {timed:.0%} {TIMED}" for model, (inside, timed) in found.items()]
    return all(inside >= 0.85 and timed >= 0.6 for inside, timed in found.values()), "; ".join(figures)


def per_call() -> tuple[bool, str]:
    with TemporaryDirectory() as scratch:
        model, workload = one_node(Path(scratch), "Add", (1,), (1,))
        command = [sys.executable, "-m", "benchmarks.per_call", str(model), workload.feeds[0]]
        said = subprocess.run(command, check=True, capture_output=True, env=os.environ | ENVIRONMENT).stdout
    bare, timed, whole = map(float, said.split())
    return timed < 1, f"a call of {bare:.2f} µs reads {timed:.2f} µs longer, and the loop takes {whole:.2f} µs more"


def per_paced_request() -> tuple[bool, str]:
    """The CPU time of a request that does nothing, at 20 a second, against that in the contest's plain loop."""

    def plain(arrivals_ns: list[int]) -> float:
        began, cpu_s = time.perf_counter(), time.process_time()
        for due in (*arrivals_ns, 10**9):
            time.sleep(max(0.0, began + due / 1e9 - time.perf_counter()))
        return time.process_time() - cpu_s

    schedules = [arrivals(20, BlockSpec(0, 1.0, True, seed), 1)[0] for seed in range(10)]
    pairs = [(paced([[lambda: None]], due, [0] * 20, [], 1.0, 2.0, "", 0)["cpu_s"], plain(due)) for due in schedules]
    own, bare = (1e6 * statistics.median(each) / 20 for each in zip(*pairs, strict=True))
    return own < 1.25 * bare, f"{own:.0f} µs, against {bare:.0f} µs"


def first_words() -> tuple[bool, str]:
    def until_a_line(*arguments: str) -> float:
        began, command = time.monotonic(), [str(Path(sys.executable).with_name("bench")), *arguments]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
            assert process.stdout and process.stdout.readline()
            took_s = time.monotonic() - began
            process.kill()
        return took_s

    asked = (["--help"], ["run", str(SCENARIOS / "quick.yaml")])
    help_s, run_s = (statistics.median(until_a_line(*arguments) for _ in range(11)) for arguments in asked)
    return help_s < 0.3 and run_s < 1, f"--help in {help_s:.2f} s, the first progress in {run_s:.2f} s"


if __name__ == "__main__":
    run_targets(first_words, per_call, per_paced_request, inside_ort)
