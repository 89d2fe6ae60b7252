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

from bench.execution.one_node import one_node
from bench.execution.process import ENVIRONMENT
from bench.execution.replicas import Replicas
from bench.jobs import run as tune
from benchmarks.harness import OUT, SCENARIOS, run_targets, saved, scenario_for

INSIDE, STARTING = "inside ORT", "starting Python"


def _shares(model: str) -> dict[str, float]:
    """Of the default budget on the CPU. The time inside ORT is by the workers' own clocks."""
    seconds: Counter[str] = Counter()
    shares: dict[str, float] = {}

    def counting(method: str, kind: str, taken: Callable[[Any, float], float]) -> Any:
        real = getattr(Replicas, method)

        def counted(*arguments: Any) -> Any:
            began, result = time.monotonic(), real(*arguments)
            seconds.update({kind: taken(result, time.monotonic() - began)})
            return result

        return patch.object(Replicas, method, counted)

    def weigh(tuner: Any, _: object, result: Any, *__: object) -> Any:
        """The budget ends here."""
        shares.update({kind: spent / tuner.budget.spent_s for kind, spent in seconds.items()})
        return result

    with ExitStack() as stack:
        for method in ("load", "first_call"):
            stack.enter_context(counting(method, INSIDE, lambda reported, _: reported))
        stack.enter_context(counting("_back_to_back", INSIDE, lambda block, _: block.latency_ms.sum() / 1e3))
        stack.enter_context(counting("await_ready", STARTING, lambda _, waited: waited))
        stack.enter_context(patch.object(tune, "weigh_options", weigh))
        tune.run(saved(scenario_for(model)), out=OUT, providers="cpu", budget="60s")
    return shares


def inside_ort() -> tuple[bool, str]:
    found = {model: _shares(model) for model in ("bert", "vad")}
    figures = [
        f"{model}: {each[INSIDE]:.0%} {INSIDE}, {each[STARTING]:.0%} {STARTING}" for model, each in found.items()
    ]
    return all(each[INSIDE] >= 0.7 for each in found.values()), "; ".join(figures)


def per_call() -> tuple[bool, str]:
    with TemporaryDirectory() as scratch:
        model, workload = one_node(Path(scratch), "Add", (1,), (1,))
        command = [sys.executable, "-m", "benchmarks.per_call", str(model), workload.feeds[0]]
        said = subprocess.run(command, check=True, capture_output=True, env=os.environ | ENVIRONMENT).stdout
    bare, timed, whole = map(float, said.split())
    return timed < 1, f"a call of {bare:.2f} µs reads {timed:.2f} µs longer, and the loop takes {whole:.2f} µs more"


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
    run_targets(first_words, per_call, inside_ort)
