"""Hold each tool's answers against the ground truth's figures."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.peers.ground_truth import Truth
from benchmarks.peers.task import BASELINES, Answer

NEAR = 0.02


@dataclass(frozen=True)
class Score:
    answer: Answer
    regret: float
    error: float
    """The half width of the ground truth's interval for the regret."""
    near_after_s: float
    """From when on its leader was within 2% of the best. Infinite where its pick is not."""
    kept: float | None
    """The share of the claimed gain, as a logarithm, that the ground truth finds."""
    holds: bool | None
    """Whether the stated interval holds the ground truth's estimate."""
    agrees: bool | None
    """Whether it does once it is widened by the ground truth's own error."""
    off_by: float | None
    """How far the stated gain is from the ground truth's."""


def score(answer: Answer, truth: Truth) -> Score:
    baseline, near_after_s = BASELINES[answer.baseline], math.inf
    for seconds, leader in reversed([*answer.leaders, (answer.wall_s, answer.pick)]):
        if truth.regret(leader) > NEAR:
            break
        near_after_s = seconds
    kept = truth.gain(answer.pick, baseline)[0] / math.log(answer.claimed) if answer.claimed else None
    holds = agrees = off_by = None
    if answer.stated:
        point, low, value, high = answer.stated
        found, margin = truth.gain(point, baseline)
        holds = low <= math.exp(found) <= high
        apart = abs(found - math.log(value))
        agrees, off_by = apart <= math.hypot(math.log(high / low) / 2, margin), math.expm1(apart)
    error = truth.gain(truth.best, answer.pick)[1]
    return Score(answer, truth.regret(answer.pick), error, near_after_s, kept, holds, agrees, off_by)


def truth_repeats(truth: Truth) -> list[bool]:
    """For the best's gain over each baseline: does the interval from the early heats hold the late ones' estimate?"""
    half, best = len(truth.heats) // 2, truth.best
    if half < 3:
        return []
    early, late = Truth(truth.heats[:half]), Truth(truth.heats[half:])
    pairs = [(early.gain(best, old), late.gain(best, old)[0]) for old in BASELINES.values() if old != best]
    return [abs(first - second) <= margin for (first, margin), second in pairs]


def words(scores: Sequence[Score]) -> str:
    regrets, kept = [s.regret for s in scores], [s.kept for s in scores if s.kept is not None]
    stated = [s for s in scores if s.holds is not None]
    wall_s = statistics.median(s.answer.wall_s for s in scores)
    near_s = statistics.median(s.near_after_s for s in scores)
    false, halved = sum(share <= 0 for share in kept), sum(share < 0.5 for share in kept)
    holding, agreeing = sum(bool(s.holds) for s in stated), sum(bool(s.agrees) for s in stated)
    off_by = [s.off_by for s in scores if s.off_by is not None]
    return (
        f"{len(scores)} answers in {wall_s:.0f} s; {regret_words(regrets)}, after a median {near_s:.0f} s; "
        f"{len(kept)} claims, {false} false, {halved} under half; "
        f"{len(stated)} intervals, {holding} hold, {agreeing} agree"
    ) + (f", off by a median {statistics.median(off_by):.1%}" if off_by else "")


def regret_words(regrets: Sequence[float]) -> str:
    spread = f"{statistics.median(regrets):.1%} median, {statistics.mean(regrets):.1%} mean, {max(regrets):.1%} worst"
    return f"regret {spread}; {sum(regret <= NEAR for regret in regrets)} of {len(regrets)} within 2%"
