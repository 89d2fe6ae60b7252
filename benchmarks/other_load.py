"""Other load: that bench's own work is not taken for it, how much it can explain, and that true gains survive it."""

import random
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bench.core.candidate import Candidate
from bench.core.config import Config
from bench.core.metric import Metric
from bench.core.provider import complete
from bench.jobs.tuning.tuner import set_up
from bench.race.evidence import Evidence
from bench.race.executor import Executor
from bench.race.heat import Heat, HeatSize
from bench.scenario.flags import Flags
from bench.search.job_spec import read_job
from benchmarks import slowdowns
from benchmarks.harness import DEFAULTS, SCENARIOS, gain_words, other_load, run_targets, tune

LAYOUTS: dict[str, Config] = {
    "default": {},
    "no spinning": {"spinning": False},
    "one thread": {"intra_threads": 1},
    "pinned": {"intra_threads": 2, "affinity": "cores"},
}
# Cores, and the period of the load in seconds.
LOADS = [(0.0, 1.0), *((cores, period_s) for cores in (0.1, 0.25, 0.5) for period_s in (0.01, 0.2)), (1.0, 1.0)]


@contextmanager
def _candidates(target: Path) -> Iterator[tuple[Executor, list[Candidate]]]:
    job = read_job(target, Flags(), None)
    with TemporaryDirectory() as inputs:
        prepared = job.prepare_model(Path(inputs))
        with set_up(job, prepared, searches=True) as setup:
            planner = setup.planners.of(job.requested.registry.default)
            plans = {name: planner.plan(complete(planner.provider, config)) for name, config in LAYOUTS.items()}
            yield setup.tuner.executor, [replace(setup.baseline, name=name, plan=plan) for name, plan in plans.items()]


def quiet_reads_as_quiet() -> tuple[bool, str]:
    """The mean of ten heats of two candidates with ORT's defaults, for calls from 0.1 ms up."""
    found = {}
    for target in (SCENARIOS / "quick.yaml", *map(slowdowns.chain, (8, 20, 36)), SCENARIOS / "bert.yaml"):
        with _candidates(target) as (executor, (default, *_)):
            heats = [executor.heat([default, replace(default, name="again")], HeatSize(10)) for _ in range(10)]
        call_ms = statistics.median(heat.figures[default.name][Metric.LATENCY_P50] for heat in heats)
        found[f"{call_ms:.2g} ms"] = statistics.mean(heat.foreign_cores or 0.0 for heat in heats)
    return max(found.values()) < 0.06, ", ".join(f"{cores:.3f} cores at {call}" for call, cores in found.items())


def margins_hold() -> tuple[bool, str]:
    """The slowdown of each layout under each load, against quiet heats in between and against bench's bound.

    A bound counts as broken where the whole interval of the slowdown lies beyond it.
    """
    largest: dict[str, float] = defaultdict(float)
    broken, metrics = [], (Metric.LATENCY_P50, Metric.THROUGHPUT, Metric.CPU_TIME, Metric.LATENCY_P95, Metric.STARTUP)
    for target in (SCENARIOS / "quick.yaml", slowdowns.chain(20), SCENARIOS / "bert.yaml"):
        heats: dict[tuple[float, float], list[Heat]] = defaultdict(list)
        with _candidates(target) as (executor, candidates):
            for load in (load for _ in range(5) for load in random.sample(LOADS, len(LOADS))):
                with other_load(*load):
                    heats[load].append(executor.heat(candidates, HeatSize(6, 0.25)))
        quiet = Evidence(heats.pop(LOADS[0]))
        for load, name, metric in ((load, name, metric) for load in heats for name in LAYOUTS for metric in metrics):
            loaded = Evidence(heats[load])
            before, after = quiet.figure(name, metric), loaded.figure(name, metric)
            if before and after:
                before, after = (each.inverse() if metric.higher_is_better else each for each in (before, after))
                kind = ("tail" if metric.is_tail else "other figure") + (
                    " on 1 CPU" if name == "one thread" else " on all"
                )
                largest[f"{kind} at {load[0]}"] = max(largest[f"{kind} at {load[0]}"], after.value / before.value)
                if after.low / before.high > loaded.slowdown_by_load(name, metric):
                    broken.append(f"{target.stem}, {name}, {metric}, {load}")
    return not broken, f"broken: {broken}" + "".join(
        f"\n  {kind}: {most:.2f}x" for kind, most in sorted(largest.items())
    )


def _under_a_quarter(scenario: dict[str, Any]) -> list[dict[str, Any]]:
    answers = []
    for number in range(10):
        with other_load(0.25, period_s=0.2 if number % 2 else 0.01):
            answers.append(tune(scenario).answer)
    return answers


def twice_as_fast() -> tuple[bool, str]:
    """The hardest case: barely 2x, between sides that use all CPUs in different ways, so the whole margin applies."""
    scenario = {"name": "twice", "model": str(slowdowns.half_constant()), "budget": "15s"}
    sides = {"baseline": {"graph_optimization": "disabled"}, "search": DEFAULTS | {"intra_threads": 2}}
    truth, answers = tune(scenario | sides).answer["improvement"], _under_a_quarter(scenario | sides)
    gains = sorted(answer["finalists"][0]["improvement"]["value"] for answer in answers)
    improved = sum(answer["verdict"] == "improved" for answer in answers)
    return (
        improved == 10,
        f"{gain_words(truth)} when quiet; recommended {improved} times, at {gains[0]:.2f}x to {gains[-1]:.2f}x",
    )


def spinning_off() -> tuple[bool, str]:
    """For the tail, where load favours it most."""
    scenario = {"name": "spinning", "model": str(slowdowns.chain(20)), "objective": "latency_p95", "budget": "10s"}
    rivals = [
        answer["finalists"][0] for answer in _under_a_quarter(scenario | {"search": DEFAULTS | {"spinning": False}})
    ]
    found, gains = Counter(rival["difference"] for rival in rivals), sorted(r["improvement"]["value"] for r in rivals)
    return not found["faster"], f"{dict(found)}; it measured {gains[0]:.2f}x to {gains[-1]:.2f}x"


if __name__ == "__main__":
    run_targets(quiet_reads_as_quiet, margins_hold, twice_as_fast, spinning_off)
