"""Short races of the alternatives to a recommendation. Those that gain much are offered, with their trade-offs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from bench.core.accuracy import Gate, Score
from bench.core.candidate import Candidate
from bench.core.failure import WorkerFailure
from bench.core.metric import TOKEN_TIMES, Metric, Sampling
from bench.core.result import Opportunity, Result
from bench.core.task import TASK_METRICS
from bench.core.variant import REPAIRS, TradeOff
from bench.jobs.tuning.alternatives import BATCH, Alternative, alternatives, withheld
from bench.jobs.tuning.trials import Trials
from bench.jobs.tuning.tuner import Setup, Tuner
from bench.race.budget import MOST_OPPORTUNITY_SHARE, OPPORTUNITY_SHARE
from bench.race.constants import FEWEST_HEATS, LARGE_GAIN
from bench.race.engine import run_race
from bench.race.evidence import Evidence
from bench.race.heat import HeatSize
from bench.race.questions import Question
from bench.race.sizing import RaceSize, heat_cost_s
from bench.race.verdict import large_gain
from bench.report.words import ratio
from bench.search.space import Space
from bench.targets.schedule import SHORT_BLOCK_S, Timing

# They may run this much over their time, since the recommendation can cost more than the leader did.
LATE = 1.15
# However much time is left, a race takes at most this many times its least: a large gain needs no fine figure.
MOST_LEAST_COSTS = 2
# The rounds of a heat where blocks are short, and the long block that gives a throughput.
ROUNDS, LONG_S = 4, 0.12
# A suggested gate leaves this much room for other samples, and stays within these cosines.
GATE_ROOM, LOWEST_GATE, HIGHEST_GATE = 1.25, 0.95, 0.99


def reserve_time(
    setup: Setup, spaces: Mapping[str, Space], leaders: Sequence[Candidate], search_s: float
) -> list[Candidate]:
    """Keep time back for the alternatives to the first of `leaders`, and return them. The search needs `search_s`."""
    tuner, budget = setup.tuner, setup.tuner.budget
    found, budget.reserved_s = alternatives(setup, spaces, leaders[0], leaders), 0.0
    first_s = min(MOST_OPPORTUNITY_SHARE * budget.seconds, _cost_s(tuner, found[:1]))
    usual_s = max(OPPORTUNITY_SHARE * budget.seconds, first_s)
    chosen = _within_time(tuner, found, min(usual_s, budget.left_s - search_s))
    budget.reserved_s = _cost_s(tuner, chosen)
    return [each.candidate for each in chosen]


def with_opportunities(setup: Setup, spaces: Mapping[str, Space], trials: Trials, result: Result) -> Result:
    tuner, budget = setup.tuner, setup.tuner.budget
    # The time that was kept back is theirs even if the race before them ran late.
    seconds = min(MOST_OPPORTUNITY_SHARE * budget.seconds, budget.reserved_s + max(0.0, budget.left_s))
    budget.reserved_s = 0.0
    shown = trials.named((result.best or result.nearest or result.baseline).name)
    found = withheld(setup, spaces, trials, shown)
    found += alternatives(setup, spaces, trials.candidate(shown), trials.leaders())
    chosen = [each for each in _within_time(tuner, found, LATE * seconds) if _is_built(tuner, each.candidate)]
    offers, no_gain = [], set[str]()
    try:
        for group in _by_load(chosen):
            evidence = _race(tuner, group, min(MOST_LEAST_COSTS, seconds / _cost_s(tuner, chosen)))
            offers += [_offer(setup, each, evidence) for each in group]
            no_gain |= {each.code for each in group if _gains_little(each, evidence)}
    except WorkerFailure as failure:
        message = f"Changes with a trade-off could not be measured: {failure.cause}. The result is still valid."
        tuner.notices.add("no_opportunities", message)
    return result.replace(opportunities=tuple(filter(None, offers)), no_gain=frozenset(no_gain))


def _by_load(chosen: Sequence[Alternative]) -> list[list[Alternative]]:
    """Each group has a race, since paced blocks are far longer than the others."""
    return [list(group) for _, group in groupby(chosen, key=lambda each: each.against.name)]


def _race(tuner: Tuner, group: Sequence[Alternative], times_least: float) -> Evidence:
    candidates, (timing, heat) = _candidates(group), _timing_and_size(tuner, group)
    # They have other requests and other outputs than the reference's.
    executor = replace(tuner.executor, timing=timing, check=None)
    size = RaceSize(heat, FEWEST_HEATS, FEWEST_HEATS, 2 * FEWEST_HEATS, times_least * _cost_s(tuner, group))
    tuner.executor.end_kept()
    # An alternative that does not run is not offered.
    return run_race(executor, tuner.log, candidates, size, Question(), may_fail=candidates[1:])


def _within_time(tuner: Tuner, found: Sequence[Alternative], seconds: float) -> list[Alternative]:
    chosen: list[Alternative] = []
    for each in found:
        # A repair or a withheld trial is raced however short the time, since its gain is usually the largest.
        is_exempt = each.code in REPAIRS or each.doubt
        can_build = tuner.preparer.affordable(each.candidate.plan)
        if is_exempt or (can_build and _cost_s(tuner, [*chosen, each]) <= seconds):
            chosen.append(each)
    return chosen


def _cost_s(tuner: Tuner, chosen: Sequence[Alternative]) -> float:
    """Estimate the time of their races, with a process for the outputs of each lossy one."""
    shapes = [(_candidates(group), *_timing_and_size(tuner, group)) for group in _by_load(chosen)]
    heats_s = sum(heat_cost_s(heat, candidates, timing) for candidates, timing, heat in shapes)
    return FEWEST_HEATS * heats_s + sum(each.candidate.pilot.ready_s for each in chosen if each.candidate.plan.lossy)


def _timing_and_size(tuner: Tuner, group: Sequence[Alternative]) -> tuple[Timing, HeatSize]:
    against, times_startup = group[0].against, tuner.criteria.times_startup
    timing = replace(tuner.executor.timing, call_timeout_s=BATCH * tuner.executor.timing.call_timeout_s)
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


def _gains_little(alternative: Alternative, evidence: Evidence) -> bool:
    if alternative.change not in evidence.names:
        return True
    gain = evidence.gain(alternative.change, alternative.against.name, alternative.metric)
    return bool(gain and gain.measured.value < LARGE_GAIN)


def _offer(setup: Setup, alternative: Alternative, evidence: Evidence) -> Opportunity | None:
    code, new, old = alternative.code, alternative.change, alternative.against.name
    if not {new, old} <= {*evidence.names}:
        return None
    # So short a race has too few calls for a tail.
    has_metric = evidence.has(new, alternative.metric) and evidence.has(old, alternative.metric)
    metric = alternative.metric if has_metric else Metric.LATENCY_P50
    gain = large_gain(evidence, new, old, metric, setup.tuner.criteria.threshold)
    terms = _price_and_step(setup, alternative, evidence) if gain else None
    if not (gain and terms):
        return None
    price, step = terms
    unproven = alternative.doubt.code if alternative.doubt else None
    return Opportunity(code=code, change=new, metric=metric, gain=gain, price=price, next_step=step, unproven=unproven)


def _price_and_step(setup: Setup, alternative: Alternative, evidence: Evidence) -> tuple[str, str] | None:
    """Say what the alternative costs and how to take it, unless its outputs are of no use. Raises WorkerFailure."""
    candidate = alternative.candidate
    if alternative.doubt:
        return f"its answers are unproven: {alternative.doubt.reason}", alternative.next_step
    if REPAIRS.get(alternative.code) is TradeOff.CALLS:
        if setup.check.spot_alone(candidate):
            return None
        notes = " ".join(setup.tuner.preparer.variants(candidate)).rstrip(".")
        return f"your calls may have to change. {notes}", alternative.next_step
    if not candidate.plan.lossy or (alternative.code not in REPAIRS and alternative.against.plan.lossy):
        return _describe_change(Metric.LATENCY_P50, alternative, evidence), alternative.next_step
    score, source = setup.check.glance(candidate), setup.job.source
    if score.problem:
        return None
    has_data = all(own.scenario.data for own in source.parts.values())
    loss, gate = _loss_and_gate(score, "your samples" if has_data else "generated inputs")
    if (task := candidate.workload.task) and TASK_METRICS[task.metric].is_share:
        gate = f"metric: {task.metric}, max_drop: 1%"
    changes = filter(None, (_describe_change(metric, alternative, evidence) for metric in TOKEN_TIMES))
    where = source.origin.file or "a scenario, which `bench init` writes"
    data = "" if has_data else " and real samples under `data`"
    return ", ".join([loss, *changes]), f"Add `accuracy: {{{gate}}}`{data} to {where}"


def _describe_change(metric: Metric, alternative: Alternative, evidence: Evidence) -> str:
    """Give only a ratio. This short race has its own figures, which would disagree with the confirmed ones."""
    gain = evidence.gain(alternative.change, alternative.against.name, metric)
    return f"its {metric.label} is {ratio(gain.measured.inverse())} as long" if gain else ""


def _loss_and_gate(found: Score, inputs: str) -> tuple[str, str]:
    """Say what the variant loses on these inputs, and which key of `accuracy` would judge it."""
    if found.perplexity_rise is not None:
        return "some tokens will change", "max_perplexity_rise: 2%"
    if found.detections is not None:
        return f"its detections have an F1 of {found.detections:.0%} on {inputs}", "min_detections: 95%"
    if found.worst_cosine is None or found.others_differ:
        return "outputs that are not floats can change", "min_top1: 99%"
    cosine = min(found.worst_cosine, 1 - found.distortion)
    least = min(HIGHEST_GATE, max(LOWEST_GATE, math.floor(100 * (1 - GATE_ROOM * (1 - cosine))) / 100))
    loss = Gate().miss(found) or f"the outputs keep a cosine similarity of {math.floor(1e3 * cosine) / 1e3:.3f}"
    slower = ", and a more accurate variant will gain less" if cosine < least else ""
    return f"{loss} on {inputs}{slower}", f"min_cosine: {least:g}"
