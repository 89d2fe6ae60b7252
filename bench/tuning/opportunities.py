"""One short race of the alternatives to a recommendation. Those that gain much are offered, with their prices."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from bench.core.accuracy import Gate
from bench.core.metric import Metric, figure
from bench.core.result import Opportunity, Result
from bench.core.variant import BUILT
from bench.execution.accuracy import score
from bench.execution.candidate import Candidate
from bench.execution.outputs import OutputCheck
from bench.execution.process import WorkerFailure
from bench.execution.schedule import Timing
from bench.prepare.planner import BASELINE
from bench.race.constants import FEWEST_HEATS, LEAST_HEATS
from bench.race.engine import Race, give_up
from bench.race.evidence import Evidence
from bench.race.heat import HeatSize
from bench.race.ranking import ranked
from bench.race.sizing import heat_cost_s, size_race
from bench.race.verdict import large_gain
from bench.scenario.loader import Source
from bench.search.space import Space
from bench.tuning.alternatives import BATCH, Alternative, alternatives
from bench.tuning.search import near_starts
from bench.tuning.trials import Trials
from bench.tuning.tuner import Setup, Tuner

# Of the budget: what is kept back for them, and the most that they may take of time that is left over.
RESERVED_SHARE, MOST_SHARE = 0.15, 0.3
# They may run this much over their time, since the recommendation's can cost more than the baseline's.
LATE = 1.15
# However much time is left, the race takes at most this many times its least: a large gain needs no fine figure.
MOST_LEAST_COSTS = 2
BLOCK_S = 0.12
# A suggested gate leaves this much room for other samples, and stays within these cosines.
GATE_ROOM, LOWEST_GATE, HIGHEST_GATE = 1.25, 0.95, 0.99


def reserve_time(setup: Setup, spaces: Mapping[str, Space], search_s: float) -> None:
    """For those of the baseline, which the recommendation's will be like, and never out of the `search_s` that a search
    needs. It also says what builds will come on top.
    """
    budget, near = setup.tuner.budget, [setup.tuner.enter("", each) for each in near_starts([*spaces.values()])]
    found = alternatives(setup, spaces, setup.tuner.enter(BASELINE, setup.baseline), near)
    usual_s, most_s = (min(share * budget.seconds, budget.left_s - search_s) for share in (RESERVED_SHARE, MOST_SHARE))
    chosen = _fitting(setup.tuner, found, usual_s) or _fitting(setup.tuner, found[:1], most_s)
    budget.reserved_s = _cost_s(setup.tuner, chosen) if chosen else 0.0
    is_asked_for = bool(setup.prepared.gate) or any(
        space.is_limited(name) and space.axes[name][1:]
        for space in spaces.values()
        for name in BUILT & space.axes.keys()
    )
    setup.tuner.preparer.announce([each.plan for each in (*near, *(each.candidate for each in chosen))], is_asked_for)


def with_opportunities(setup: Setup, spaces: Mapping[str, Space], trials: Trials, result: Result) -> Result:
    tuner, shown = setup.tuner, result.best or result.nearest or result.baseline
    # The time that was kept back is theirs even if the race before them ran late.
    seconds = min(MOST_SHARE * tuner.budget.seconds, tuner.budget.reserved_s + max(0.0, tuner.budget.left_s))
    tuner.budget.reserved_s = 0.0
    found = alternatives(
        setup, spaces, trials.candidate(trials.named(shown.name)), [*map(trials.candidate, ranked(trials.all))]
    )
    chosen = [each for each in _fitting(tuner, found, LATE * seconds) if _is_built(tuner, each.candidate)]
    if not chosen:
        return result
    # They have other requests and other outputs than the reference's.
    executor = replace(tuner.executor, timing=_timing(tuner), check=OutputCheck())
    candidates = _candidates(chosen)
    seconds = min(seconds, MOST_LEAST_COSTS * _cost_s(tuner, chosen))
    size = size_race(candidates, executor.timing, None, seconds, LEAST_HEATS, FEWEST_HEATS, _times_startup(tuner))
    tuner.executor.close()
    race = Race(executor, candidates, size, on_heat=lambda heat: tuner.show_status(), on_failure=_drop(candidates[0]))
    try:
        evidence = race.run(tuner.progress)
        offers = [_offer(tuner, each, evidence, setup.job.source) for each in chosen]
    except WorkerFailure as failure:
        tuner.notices.add(
            "no_opportunities", f"Larger gains could not be measured: {failure.cause}. The result stands."
        )
        return result
    return result.replace(opportunities=tuple(filter(None, offers)))


def _drop(needed: Candidate) -> Callable[[WorkerFailure], None]:
    """An alternative that does not run is not offered."""
    return lambda failure: give_up(failure) if failure.owner == needed.name else None


def _fitting(tuner: Tuner, found: Sequence[Alternative], seconds: float) -> list[Alternative]:
    chosen: list[Alternative] = []
    for each in found:
        if tuner.preparer.affordable(each.candidate.plan) and _cost_s(tuner, [*chosen, each]) <= seconds:
            chosen.append(each)
    return chosen


def _cost_s(tuner: Tuner, chosen: Sequence[Alternative]) -> float:
    """With a process for the outputs of each lossy one."""
    size = HeatSize(1, times_startup=_times_startup(tuner))
    checks_s = sum(each.candidate.pilot.ready_s for each in chosen if each.candidate.plan.lossy)
    return FEWEST_HEATS * heat_cost_s(size, _candidates(chosen), _timing(tuner)) + checks_s


def _times_startup(tuner: Tuner) -> bool:
    return tuner.criteria.objective is Metric.STARTUP


def _timing(tuner: Tuner) -> Timing:
    """Every block is long, so that one gives latency, throughput and CPU time."""
    timing = tuner.executor.timing
    return replace(
        timing, block_s=max(timing.block_s, BLOCK_S), long=True, call_timeout_s=BATCH * timing.call_timeout_s
    )


def _candidates(chosen: Sequence[Alternative]) -> list[Candidate]:
    pairs = [(each.against, replace(each.candidate, name=each.change)) for each in chosen]
    return list({candidate.name: candidate for pair in pairs for candidate in pair}.values())


def _is_built(tuner: Tuner, candidate: Candidate) -> bool:
    try:
        tuner.preparer.build(candidate)
    except WorkerFailure:
        return False
    return True


def _offer(tuner: Tuner, alternative: Alternative, evidence: Evidence, source: Source) -> Opportunity | None:
    new, old, metric = alternative.change, alternative.against.name, alternative.metric
    if not {new, old} <= {*evidence.names}:
        return None
    # So short a race has too few calls for a tail.
    metric = metric if evidence.has(new, metric) and evidence.has(old, metric) else Metric.LATENCY_P50
    gain = large_gain(evidence, new, old, metric, tuner.criteria.threshold)
    if gain is None:
        return None
    if alternative.candidate.plan.lossy:
        price, step = _accuracy(tuner, alternative.candidate, source)
    else:
        before, after = (evidence.figure(name, Metric.LATENCY_P50) for name in (old, new))
        assert before and after
        price = f"median latency goes from {figure(before.value)} to {figure(after.value)} ms"
        step = alternative.next_step
    return (
        Opportunity(code=alternative.code, change=new, metric=metric, gain=gain, price=price, next_step=step)
        if price
        else None
    )


def _accuracy(tuner: Tuner, candidate: Candidate, source: Source) -> tuple[str, str]:
    """The price and the step, or nothing where the outputs are of no use."""
    feeds, check = candidate.workload.checked_feeds, tuner.executor.check
    actual = tuner.executor.outputs(candidate, feeds)
    found = score(Gate(), [check.expected[feed] for feed in feeds], [*actual.values()], feeds, check.varying)
    if found.problem:
        return "", ""
    cosine, has_data = found.worst_cosine, bool(source.scenario.data)
    if cosine is None or found.others_differ:
        price, gate = "outputs that are not floats can change", "min_top1: 99%"
    else:
        least = min(HIGHEST_GATE, max(LOWEST_GATE, math.floor(100 * (1 - GATE_ROOM * (1 - cosine))) / 100))
        price, gate = f"the outputs keep a cosine of {math.floor(1e3 * cosine) / 1e3:.3f}", f"min_cosine: {least:g}"
        price += f" on {'your samples' if has_data else 'generated inputs'}"
        price += ", and a variant that keeps more will gain less" * (cosine < least)
    where = str(source.origin.file or "a scenario, which `bench init` writes")
    return price, f"Add `accuracy: {{{gate}}}`{'' if has_data else ' and real samples under `data`'} to {where}"
