"""bench against Olive, a plain Optuna loop and a plain grid.

CONTEST_PASSES=N repeats the whole contest N times. CONTEST_PEERS=optuna leaves out the peers that it does not name.
"""

import os
import statistics
from dataclasses import replace
from functools import cache

from benchmarks.harness import run_targets, scenario_for
from benchmarks.peers.contest import PEERS, Case, cases
from benchmarks.peers.scores import Score, score, truth_repeats, words
from benchmarks.peers.task import AXES, LOADS
from benchmarks.peers.tools import new_task, run_bench, run_olive

TOOLS = ("bench", *PEERS)


@cache
def _cases() -> list[Case]:
    return list(cases(int(os.environ.get("CONTEST_PASSES", "1"))))


def _scores(tool: str, objective: str | None = None) -> list[Score]:
    chosen = [case for case in _cases() if objective in (None, case.objective)]
    return [score(answer, case.truth) for case in chosen for answer in case.answers if answer.tool == tool]


def ahead_of_the_loop() -> tuple[bool, str]:
    lines = [f"{o or 'all'}, {tool}: {words(_scores(tool, o))}" for o in (*LOADS, None) for tool in TOOLS]
    lines += [f"the best for {case.objective} of {case.model}: {tuple(case.truth.best)}" for case in _cases()]
    own, loop = (statistics.mean(each.regret for each in _scores(tool)) for tool in ("bench", "optuna"))
    return own <= loop, "".join(f"\n  {line}" for line in lines)


def regret() -> tuple[bool, str]:
    found = _scores("bench")
    mean, worst = statistics.mean(s.regret for s in found), max(found, key=lambda s: s.regret)
    over = [s for s in found if s.regret > 0.05]
    figures = (
        f"{mean:.1%} mean, {worst.regret:.1%} worst (±{worst.error:.1%}); {len(over)} of {len(found)} "
        f"over 5%, and {sum(s.regret - s.error > 0.05 for s in over)} of them by more than the ground truth's error"
    )
    return mean <= 0.01 and not over, figures


def true_claims() -> tuple[bool, str]:
    found = _scores("bench")
    false = sum(s.kept is not None and s.kept <= 0 for s in found)
    repeats = [held for case in _cases() for held in truth_repeats(case.truth)]
    met = len(found) >= 50 and not false and sum(bool(s.agrees) for s in found) >= 0.92 * len(found)
    return (
        met,
        f"{words(found)}; the ground truth's early intervals hold {sum(repeats)} of its {len(repeats)} late estimates",
    )


def olives_twelve() -> tuple[bool, str]:
    """MiniLM, with the default budget. The tools take turns."""
    task = replace(new_task(scenario_for("bert"), "latency_p50", 60.0), axes=(*AXES[:3], (True,)))
    pairs = [(run_bench(task, "defaults"), run_olive(task)) for _ in range(3)]
    assert {answer.notes["tried"] for pair in pairs for answer in pair} == {12}
    screening = statistics.median(own.notes["trials_s"] / olive.wall_s for own, olive in pairs)
    whole = statistics.median(own.wall_s / olive.wall_s for own, olive in pairs)
    each = "; ".join(
        f"{own.notes['trials_s']:.1f} s, {own.notes['verdict']} after {own.wall_s:.0f} s, Olive {olive.wall_s:.0f} s"
        for own, olive in pairs
    )
    return (
        screening <= 1 / 3 and whole < 1,
        f"screening takes {screening:.2f} of Olive's time, and all {whole:.2f}: {each}",
    )


if __name__ == "__main__":
    run_targets(olives_twelve, ahead_of_the_loop, regret, true_claims)
