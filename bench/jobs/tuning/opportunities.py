"""Short races of the alternatives to a recommendation. Those that gain much are offered, with their trade-offs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from bench.core.candidate import Candidate
from bench.core.failure import WorkerFailure
from bench.core.metric import Metric, Sampling
from bench.core.result import Opportunity, Result
from bench.jobs.tuning.alternatives import BATCH, Alternative, alternatives, withheld
from bench.jobs.tuning.trade_offs import trade_off_of
from bench.jobs.tuning.trials import Trials
from bench.jobs.tuning.tuner import Setup, Tuner
from bench.race.budget import MOST_OPPORTUNITY_SHARE, OPPORTUNITY_SHARE
from bench.race.constants import FEWEST_HEATS
from bench.race.engine import run_race
from bench.race.evidence import Evidence
from bench.race.heat import HeatSize
from bench.race.questions import Question
from bench.race.sizing import RaceSize, heat_cost_s
from bench.race.verdict import large_gain
from bench.search.space import Space
from bench.targets.schedule import SHORT_BLOCK_S, Timing

# They may run this much over their time, since the recommendation can cost more than the leader did.
LATE = 1.15
# However much time is left, a race takes at most this many times its least: a large gain needs no fine figure.
MOST_LEAST_COSTS = 2
# The rounds of a heat where blocks are short, and the long block that gives a throughput.
ROUNDS, LONG_S = 4, 0.12


def reserve_time(
    setup: Setup, spaces: Mapping[str, Space], leaders: Sequence[Candidate], search_s: float
) -> list[Candidate]:
    """Keep time back for the alternatives to the first of `leaders`, and return them. The search needs `search_s`."""
    tuner, budget = setup.tuner, setup.tuner.budget
    found, budget.reserved_s = alternatives(setup, spaces, leaders[0], leaders), 0.0
    usual_s, most_s = (
        min(share * budget.seconds, budget.left_s - search_s) for share in (OPPORTUNITY_SHARE, MOST_OPPORTUNITY_SHARE)
    )
    chosen = _fitting(tuner, found, max(usual_s, min(most_s, _cost_s(tuner, found[:1]))))
    budget.reserved_s = _cost_s(tuner, chosen)
    return [each.candidate for each in chosen]


def with_opportunities(setup: Setup, spaces: Mapping[str, Space], trials: Trials, result: Result) -> Result:
    tuner, budget = setup.tuner, setup.tuner.budget
    # The time that was kept back is theirs even if the race before them ran late.
    seconds = min(MOST_OPPORTUNITY_SHARE * budget.seconds, budget.reserved_s + max(0.0, budget.left_s))
    budget.reserved_s = 0.0
    shown = trials.named((result.best or result.nearest or result.baseline).name)
    found = withheld(setup, spaces, trials, shown) + alternatives(
        setup, spaces, trials.candidate(shown), trials.leaders()
    )
    chosen = [each for each in _fitting(tuner, found, LATE * seconds) if _is_built(tuner, each.candidate)]
    offers = []
    try:
        for group in _by_load(chosen):
            evidence = _race(tuner, group, min(MOST_LEAST_COSTS, seconds / _cost_s(tuner, chosen)))
            offers += [_offer(setup, each, evidence) for each in group]
    except WorkerFailure as failure:
        message = f"Changes with a trade-off could not be measured: {failure.cause}. The result is still valid."
        tuner.notices.add("no_opportunities", message)
    return result.replace(opportunities=tuple(filter(None, offers)))


def _by_load(chosen: Sequence[Alternative]) -> list[list[Alternative]]:
    """Each group has a race, since paced blocks are far longer than the others."""
    return [list(group) for _, group in groupby(chosen, key=lambda each: each.against.name)]


def _race(tuner: Tuner, group: Sequence[Alternative], times_least: float) -> Evidence:
    candidates, (timing, heat) = _candidates(group), _shape(tuner, group)
    # They have other requests and other outputs than the reference's.
    executor = replace(tuner.executor, timing=timing, check=None)
    size = RaceSize(heat, FEWEST_HEATS, FEWEST_HEATS, 2 * FEWEST_HEATS, times_least * _cost_s(tuner, group))
    tuner.executor.end_kept()
    # An alternative that does not run is not offered.
    return run_race(executor, tuner.log, candidates, size, Question(), may_fail=candidates[1:])


def _fitting(tuner: Tuner, found: Sequence[Alternative], seconds: float) -> list[Alternative]:
    chosen: list[Alternative] = []
    for each in found:
        if each.is_always_raced or (
            tuner.preparer.affordable(each.candidate.plan) and _cost_s(tuner, [*chosen, each]) <= seconds
        ):
            chosen.append(each)
    return chosen


def _cost_s(tuner: Tuner, chosen: Sequence[Alternative]) -> float:
    """With a process for the outputs of each lossy one."""
    shapes = [(_candidates(group), *_shape(tuner, group)) for group in _by_load(chosen)]
    heats_s = sum(heat_cost_s(heat, candidates, timing) for candidates, timing, heat in shapes)
    return FEWEST_HEATS * heats_s + sum(each.candidate.pilot.ready_s for each in chosen if each.candidate.plan.lossy)


def _shape(tuner: Tuner, group: Sequence[Alternative]) -> tuple[Timing, HeatSize]:
    timing, against, times_startup = tuner.executor.timing, group[0].against, tuner.criteria.objective is Metric.STARTUP
    timing = replace(timing, call_timeout_s=BATCH * timing.call_timeout_s)
    if against.workload.load.rate:
        return replace(timing, long=True), HeatSize(1, times_startup=times_startup)
    rounds = max(1, round(ROUNDS * SHORT_BLOCK_S / max(timing.block_s, against.pilot.call_s)))
    long_s = LONG_S if any(each.metric.sampling is Sampling.LONG_BLOCKS for each in group) else 0.0
    return timing, HeatSize(rounds, long_s, times_startup=times_startup)


def _candidates(group: Sequence[Alternative]) -> list[Candidate]:
    return [group[0].against, *(replace(each.candidate, name=each.change) for each in group)]


def _is_built(tuner: Tuner, candidate: Candidate) -> bool:
    try:
        tuner.preparer.build(candidate)
    except WorkerFailure:
        return False
    return True


def _offer(setup: Setup, alternative: Alternative, evidence: Evidence) -> Opportunity | None:
    new, old, metric = alternative.change, alternative.against.name, alternative.metric
    if not {new, old} <= {*evidence.names}:
        return None
    # So short a race has too few calls for a tail.
    metric = metric if evidence.has(new, metric) and evidence.has(old, metric) else Metric.LATENCY_P50
    gain = large_gain(evidence, new, old, metric, setup.tuner.criteria.threshold)
    found = trade_off_of(setup, alternative, evidence) if gain else None
    if not (gain and found):
        return None
    return Opportunity(
        code=alternative.code,
        change=new,
        metric=metric,
        gain=gain,
        price=found.price,
        next_step=found.next_step,
        unproven=alternative.doubt and alternative.doubt.code,
    )
