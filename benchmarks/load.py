"""Real machines and real load."""

import statistics
import time

from bench.targets.schedule import BlockSpec, arrivals
from bench.worker import timing
from benchmarks.harness import gain_words, run_targets, scenario_for, tune

CPU_ONLY = {"search": {"provider": "cpu"}}


def throughput() -> tuple[bool, str]:
    answer = tune(scenario_for("vad") | CPU_ONLY | {"objective": "throughput", "budget": "60s"}).answer
    return answer["improvement"][
        "value"
    ] >= 1.4, f"{gain_words(answer['improvement'])} with {answer['best']['changes']}"


def cpu_time() -> tuple[bool, str]:
    run = tune(scenario_for("magika") | CPU_ONLY | {"objective": "cpu_time", "load": {"rate": 20}, "budget": "120s"})
    gain = run.answer["improvement"]
    return gain["value"] >= 4, f"{gain_words(gain)} with {run.answer['best']['changes']}, in {run.wall_s:.0f} s"


def queueing_theory() -> tuple[bool, str]:
    """The worker's own paced loop, on a call of a fixed time. The mean wait of M/D/1 is rho * s / (2 * (1 - rho))."""
    service_s, utilization = 0.004, 0.6

    def call() -> None:
        end = time.perf_counter() + service_s
        while time.perf_counter() < end:
            pass

    times, seconds = arrivals(utilization / service_s, BlockSpec(None, 90.0, True, seed=0), 1)
    block = timing.paced([[call]], times, [0] * len(times), [], seconds, 2 * seconds, "", 0)
    measured_ms = statistics.mean(block["callers"][0]["latency_ns"]) / 1e6 - 1e3 * service_s
    theory_ms = 1e3 * utilization * service_s / (2 * (1 - utilization))
    return abs(measured_ms / theory_ms - 1) <= 0.1, f"mean wait {measured_ms:.2f} ms, in theory {theory_ms:.2f} ms"


def stays_in_the_mask() -> tuple[bool, str]:
    answer = tune(scenario_for("magika") | {"budget": "20s"}, prefix=("taskset", "-c", "0")).answer
    masks = {mask for replica in answer["best"]["replicas"] for mask in replica["masks"]}
    return masks == {
        "0"
    }, f"{answer['verdict']} with {answer['best']['changes']}; its threads' masks are {sorted(masks)}"


if __name__ == "__main__":
    run_targets(throughput, cpu_time, queueing_theory, stays_in_the_mask)
