"""Gains and alarms where the truth is that there are none: by simulation, and on this machine."""

from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import product

from bench.core.config import Config
from bench.core.metric import Metric
from bench.core.result import Difference, Verdict
from bench.race.constants import ALPHA
from bench.race.criteria import Criteria
from bench.race.questions import IsItSlower
from benchmarks import slowdowns
from benchmarks.harness import DEFAULTS, bench, other_load, run_targets, tune
from benchmarks.simulated.executor import Noise
from benchmarks.simulated.runs import Simulation

RUNS = 2000
# Cores of other load, and the share of heats on which it falls.
LOADS = ((0.0, 0.0), (0.0, 0.0), (0.25, 1.0), (0.5, 0.3), (1.0, 0.7))
CONDITIONS = [*product(LOADS, (Metric.LATENCY_P50, Metric.THROUGHPUT, Metric.LATENCY_P95), (0.015, 0.05), (0.0, 0.08))]


def _machine(seed: int) -> Simulation:
    """Every Config is equal, but for replicas, which gain nothing either."""
    (load, loaded_heats), objective, process, outliers = CONDITIONS[seed % len(CONDITIONS)]
    noise = Noise(process=process, outliers=outliers, call=0.1, load=load, loaded_heats=loaded_heats)
    return Simulation(lambda config: 3.0 * int(config["replicas"]), Criteria(objective, 0.02), noise)


def _tuned(seed: int) -> Verdict:
    return (simulation := _machine(seed)).tune(simulation.space(), 30, seed)[0].verdict


def _compared(seed: int) -> Difference:
    """In every other run only one side spins, so that load treats the two unequally."""
    simulation = _machine(seed)
    sides: list[Config] = [{}, {"spinning": seed // len(CONDITIONS) % 2 == 0}]
    question = IsItSlower(simulation.criteria)
    evidence = simulation.race(sides[:: 1 if seed % 7 % 2 else -1], 30, seed, question)
    gain = evidence.gain("1", "0", simulation.criteria.objective)
    assert gain
    return gain.difference(0.02)


def _counted(found: Counter[str]) -> str:
    return ", ".join(f"{count} {verdict}" for verdict, count in found.most_common())


def simulated_gains() -> tuple[bool, str]:
    with ProcessPoolExecutor() as pool:
        found = Counter[str](pool.map(_tuned, range(RUNS), chunksize=20))
    return found[Verdict.IMPROVED] <= RUNS * ALPHA / 2, f"SIMULATED: {_counted(found)}"


def simulated_alarms() -> tuple[bool, str]:
    with ProcessPoolExecutor() as pool:
        found = Counter[str](pool.map(_compared, range(RUNS), chunksize=20))
    return max(found[Difference.SLOWER], found[Difference.FASTER]) <= RUNS * ALPHA / 2, f"SIMULATED: {_counted(found)}"


def real() -> tuple[bool, str]:
    """Ten runs and ten comparisons on a quiet machine, and as many beside a quarter and a half of a core of load.

    The options that are searched do nothing for a chain of MatMuls or, as one thread and no spinning, slow it.
    """
    model, found, claims = slowdowns.chain(20), {"quiet": Counter[str](), "under load": Counter[str]()}, []
    search = DEFAULTS | {"denormal_as_zero": [False, True], "spinning": [True, False], "intra_threads": [0, 1]}
    for number, cores in product(range(10), (0.0, 0.25)):
        with other_load(cores * (1 + number % 2), period_s=0.01 if number % 4 < 2 else 0.2):
            run = tune({"name": "no-gain", "model": str(model), "search": search, "budget": "12s"}).answer
            comparison = bench("compare", model, model, "--budget", "10s").answer
        found["under load" if cores else "quiet"].update([run["verdict"], f"compared {comparison['verdict']}"])
        claims += [run["best"]["changes"]] * (run["verdict"] == "improved")
        claims += [comparison["ratio"]] * (comparison["verdict"] in ("slower", "faster"))
    return not claims, "; ".join(f"{name}: {_counted(own)}" for name, own in found.items()) + f"; claims: {claims}"


if __name__ == "__main__":
    run_targets(simulated_gains, simulated_alarms, real)
