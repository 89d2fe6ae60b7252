"""Whether the interval of a gain holds what plain loops find at other times."""

from itertools import product
from statistics import median
from typing import Any

from bench.jobs.run import run
from benchmarks import slowdowns
from benchmarks.harness import DEFAULTS, OUT, by_hand, requests_of, run_targets, saved, scenario_for
from benchmarks.peers.task import CORES

# The threads of the baseline and of its rival. 0 is ORT's default.
THREADS = ((2 * CORES, 0), (1, 0))
PASSES, LOOP_S = 5, 1.0


def _scenarios() -> list[dict[str, Any]]:
    short = scenario_for("bert") | {"dims": {"batch_size": 1, "sequence_length": 32}}
    return [
        *map(scenario_for, ("vad", "magika", "ocr-rec")),
        short,
        {"name": "chain", "model": str(slowdowns.chain(40))},
    ]


def gains_hold() -> tuple[bool, str]:
    """45 of 50. The truth of a case is the median over its pairs of plain loops, one after each of its runs."""
    cases = [*product(_scenarios(), THREADS)]
    stated: list[list[dict[str, float]]] = [[] for _ in cases]
    found: list[list[float]] = [[] for _ in cases]
    for _, (number, (scenario, threads)) in product(range(PASSES), enumerate(cases)):
        search = DEFAULTS | {"intra_threads": threads[1]}
        keys = {"baseline": {"intra_threads": threads[0]}, "search": search, "budget": "5s"}
        answer = run(saved(scenario | keys), out=OUT).summary()
        stated[number].append(answer["finalists"][0]["improvement"])
        loops = [{"options": {"intra_op_num_threads": count}, "seconds": LOOP_S} for count in threads]
        before, after = (median(by_hand(requests_of(answer["run_dir"]) | loop)["calls_ms"]) for loop in loops)
        found[number].append(before / after)
    held, lines = 0, []
    for (scenario, threads), intervals, truth in zip(cases, stated, map(median, found), strict=True):
        held += sum(each["low"] <= truth <= each["high"] for each in intervals)
        ends = ", ".join(f"{each['low']:.2f} to {each['high']:.2f}" for each in intervals)
        lines.append(f"\n  {scenario['name']} from {threads[0]} threads: {truth:.2f}x, and stated {ends}")
    return held >= 0.9 * PASSES * len(cases), f"{held} of {PASSES * len(cases)}{''.join(lines)}"


if __name__ == "__main__":
    run_targets(gains_hold)
