"""Which trials go on to confirmation."""

from collections.abc import Sequence
from typing import NamedTuple

from bench.core.config import Config
from bench.core.result import Trial
from bench.race.constants import LUCK, MOST_FINALISTS, MOST_NOISE
from bench.race.criteria import Criteria
from bench.race.ranking import near_best, rank, ranked, simplest_near_best


class Finalists(NamedTuple):
    needed: list[Trial]
    """The leader, with the simpler trials that it must beat to keep its options, or else with its rival in a tie."""
    spare: list[Trial]
    """Worth racing if there is time, likeliest first."""


def choose_finalists(trials: Sequence[Trial], criteria: Criteria) -> Finalists:
    order, threshold = ranked(trials[1:]), criteria.threshold
    leader = simplest_near_best(order, threshold)
    if leader is None:
        return Finalists([], [])
    needed = [leader, _simplest_part(order, leader)]
    if leader.config["provider"] != trials[0].config["provider"]:
        needed.append(provider_defaults(order, leader.config))

    spare = []
    if criteria.limits:
        # Screening judges by an estimate, and confirmation by the unfavourable end of an interval.
        safe = [trial for trial in order if trial.violation <= -0.2]
        spare.append(safe[0] if safe else min(order, key=lambda trial: trial.violation))
    spare.append(order[0])
    needed = _distinct(needed)
    if len(needed) == 1:
        needed += _rivals(trials, leader, threshold)[:1]
    return Finalists(needed, _distinct([*needed, *spare])[len(needed) : MOST_FINALISTS])


def provider_defaults(order: Sequence[Trial], winner: Config) -> Trial:
    """A provider's first trial is its defaults, as far as the scenario lets them be."""
    own = [trial for trial in order if trial.config["provider"] == winner["provider"]]
    return min(own, key=lambda trial: trial.number)


def _rivals(trials: Sequence[Trial], leader: Trial, threshold: float) -> list[Trial]:
    """Those as simple as the leader and level with it. Near the baseline, one more would only blur the verdict."""
    miss, cost = rank(leader)
    if (miss, cost * (1 + MOST_NOISE)) >= rank(trials[0]):
        return []
    return [t for t in near_best(trials, threshold) if t is not leader and len(t.changes) == len(leader.changes)]


def _simplest_part(order: Sequence[Trial], leader: Trial) -> Trial:
    """The trial with the fewest of the leader's changes that may have all of its gain."""
    miss, cost = rank(leader)
    parts = [trial for trial in order if trial.changes.items() <= leader.changes.items()]
    near = [trial for trial in parts if rank(trial)[0] <= miss and rank(trial)[1] <= LUCK * cost]
    return min(near, key=lambda trial: len(trial.changes))


def _distinct(trials: list[Trial]) -> list[Trial]:
    return list({trial.number: trial for trial in trials}.values())
