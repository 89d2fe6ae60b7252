"""Verdicts from heats that are written out, so that each rule is seen alone."""

import numpy as np
import pytest

from bench.core.block import Block
from bench.core.candidate import Candidate, Pilot
from bench.core.metric import Metric
from bench.core.plan import Launch, Plan, Session
from bench.core.sample import Sample
from bench.core.workload import Load
from bench.race.criteria import Criteria
from bench.race.evidence import Evidence
from bench.race.heat import Heat
from bench.race.other_load import uses_cpus_alike
from bench.race.sizing import heat_cost_s, size_race
from bench.race.verdict import is_final, recommend
from bench.report import conclusion
from bench.store.record import RunRecord
from bench.targets.schedule import Timing
from tests.machines import RUNTIME, WORKLOAD

LATENCY, MEMORY = Metric.LATENCY_P50, Metric.MEMORY
NO_SPINNING = {"session.intra_op.allow_spinning": "0"}


def plan(entries=None, **options):
    return Plan.of_session(Launch(runtime=RUNTIME), Session(options=options, config_entries=entries or {}))


def side(ms, spread=0.002, options=1, mb=100, rate=None, **session):
    return {"ms": ms, "spread": spread, "options": options, "mb": mb, "rate": rate, "plan": plan(**session)}


def evidence(loads=(0.0,) * 6, **sides):
    """A heat for each load. A side's time alternates around its own by its spread."""

    def sample(name, heat, ms, spread, options, mb, rate, plan):
        workload = WORKLOAD.model_copy(update={"load": Load(rate=rate)})
        candidate = Candidate(name, plan, workload, changes={f"option{n}": n for n in range(options)})
        calls = np.full(4, ms * np.exp(spread * (-1) ** heat))
        block = Block(0, True, calls, np.zeros(4, int), 1e3 / calls[0], 1, 1, 0, calls.sum() / 1e3, 4)
        return Sample(candidate, 1.0, blocks=[block], peak_memory_mb=mb)

    sides = {"baseline": side(10, 0, options=0)} | sides
    heats = [{name: sample(name, n, **own) for name, own in sides.items()} for n in range(len(loads))]
    return Evidence([Heat(samples, load, cpus=2) for samples, load in zip(heats, loads, strict=True)])


def verdict_of(found, must_hold=False, objective=LATENCY, **limits):
    criteria = Criteria(objective, 0.02, {Metric(name): limit for name, limit in limits.items()})
    return recommend(found, criteria, must_hold=must_hold)


def headline(result):
    facts = {"objective": LATENCY, "threshold": 0.02, "limits": {LATENCY: 10.0}}
    return conclusion.headline(RunRecord.model_construct(command="run", result=result, **facts))


@pytest.mark.parametrize(
    ("sides", "limits", "verdict", "best"),
    [
        ({}, {}, "keep_baseline", "baseline"),
        ({"a": side(10)}, {}, "keep_baseline", "baseline"),
        ({"a": side(14, 0.2)}, {}, "keep_baseline", "baseline"),
        ({"a": side(9, 0.2)}, {}, "inconclusive", "baseline"),
        ({"a": side(9)}, {}, "improved", "a"),
        ({"a": side(5, mb=200)}, {"memory": 150}, "keep_baseline", "baseline"),
        ({"many": side(6.65, options=3), "few": side(6.7)}, {}, "improved", "few"),
        ({"many": side(6, options=3), "few": side(6.7)}, {}, "improved", "many"),
        ({"a": side(14, mb=50)}, {"memory": 60}, "meets_constraints", "a"),
        ({"a": side(5)}, {"latency_p50": 4}, "infeasible", None),
    ],
)
def test_verdicts(sides, limits, verdict, best):
    result = verdict_of(evidence(**sides), **limits)
    assert (result.verdict, result.best and result.best.name) == (verdict, best)
    assert (result.nearest and result.nearest.name) == ("a" if verdict == "infeasible" else None)


@pytest.mark.parametrize(("limit", "unmet", "unsettled"), [(6, 0, 0), (5.1, 0, 1), (4.9, 0, 1), (4, 1, 0)])
def test_a_constraint_is_met_missed_or_unsettled(limit, unmet, unsettled):
    found = evidence(a=side(5, 0.1))
    result = verdict_of(found, latency_p50=limit)
    assert (len(result.finalists[0].unmet), len(result.finalists[0].unsettled)) == (unmet, unsettled)
    assert result.verdict == ("infeasible" if unmet else "inconclusive" if unsettled else "meets_constraints")
    assert is_final(result, 0.02) is bool(unmet)  # The others are unsettled, or too vague to stop at.
    assert verdict_of(found, must_hold=True, latency_p50=limit).best is None or not (unmet or unsettled)
    assert headline(result).startswith("Unproven: option0=0 improved") is bool(unsettled)


def test_a_baseline_that_may_meet_the_constraints_is_not_said_to_miss_them():
    result = verdict_of(evidence(baseline=side(10, 0.2, 0), a=side(9.9)), latency_p50=10.5)
    assert (result.verdict, result.baseline.unmet) == ("inconclusive", ())
    assert "With option0=0, they are met." in headline(result)


def test_a_floor_and_a_tail_without_its_calls():
    baseline = verdict_of(evidence(), throughput=200, latency_p99=1e6).baseline
    assert baseline.unmet == ("throughput is 100/s, under the minimum of 200/s",)
    assert baseline.unsettled == ("p99 latency needs 1,000 calls, and had too few",)


@pytest.mark.parametrize(
    ("candidate", "verdict", "first_word"),
    [
        (side(10 / 4.9, entries=NO_SPINNING), "improved", "Improved:"),
        (side(10 / 1.2, entries=NO_SPINNING), "inconclusive", "Unproven:"),
        (side(10 / 1.2, enable_mem_pattern=False), "improved", "Improved:"),
        (side(10.5, entries=NO_SPINNING), "inconclusive", "Could"),
        (side(20, entries=NO_SPINNING), "keep_baseline", "Keep"),
    ],
)
def test_under_load_a_gain_stands_if_it_clears_what_the_load_could_explain(candidate, verdict, first_word):
    result = verdict_of(evidence([0.25] * 6, a=candidate))
    assert (result.verdict, result.disturbed, headline(result).split()[0]) == (verdict, True, first_word)
    assert (result.finalists[0].swayed, result.cautions[0].code) == (verdict == "inconclusive", "busy_machine")


def test_load_cannot_explain_a_gain_over_a_baseline_that_leaves_a_cpu_to_it():
    one_thread = side(10, 0, 0, intra_op_num_threads=1)
    assert verdict_of(evidence([0.25] * 6, baseline=one_thread, a=side(10 / 1.2))).verdict == "improved"


def test_load_does_not_change_memory():
    found = evidence([1.0] * 6, a=side(10, mb=90, entries=NO_SPINNING))
    assert verdict_of(found, objective=MEMORY).verdict == "improved"
    assert verdict_of(found, memory=80).verdict == "infeasible"


@pytest.mark.parametrize(("limit", "verdict"), [(9, "inconclusive"), (1, "infeasible")])
def test_a_limit_on_time_is_missed_under_load_only_by_more_than_the_load_explains(limit, verdict):
    assert verdict_of(evidence([0.25] * 6), latency_p50=limit).verdict == verdict


@pytest.mark.parametrize(
    ("load", "rate", "verdict"), [(0, 99, "infeasible"), (0.25, 99, "inconclusive"), (0.25, 500, "infeasible")]
)
def test_so_is_a_rate(load, rate, verdict):
    assert verdict_of(evidence([load] * 6, baseline=side(10, 0, 0, rate=rate))).verdict == verdict


@pytest.mark.parametrize(("in_full_batches", "overloaded"), [(32, False), (960, True)])
def test_one_slow_full_batch_is_no_overload(in_full_batches, overloaded):
    candidate = Candidate("a", plan(), WORKLOAD.model_copy(update={"load": Load(rate=1000)}))
    full = {"full_s": 0.002 * in_full_batches, "full_requests": in_full_batches}
    sample = Sample(candidate, blocks=[Block(0, True, np.ones(1000), np.zeros(1000, int), 1000, 1, 1, **full)])
    assert (sample.utilization, sample.overloaded) == (pytest.approx(2), overloaded)


def test_disturbed_heats_are_left_out_where_enough_are_quiet():
    result = verdict_of(evidence([0, 0.5, 0, 0, 0.5, 0, 0], a=side(9, entries=NO_SPINNING)))
    assert (result.verdict, result.disturbed, result.repeated_heats, result.best.processes) == (
        "improved",
        False,
        (1, 4),
        5,
    )


def test_which_plans_use_the_cpus_alike():
    assert uses_cpus_alike(plan(), plan(enable_mem_pattern=False))
    assert not uses_cpus_alike(plan(), plan(intra_op_num_threads=2))
    assert not uses_cpus_alike(plan(), plan(NO_SPINNING))


@pytest.mark.parametrize(
    ("sides", "final"),
    [
        ({"a": side(3.3, 0.01)}, True),
        ({"a": side(3.3, 0.3)}, False),
        ({"simple": side(9), "rich": side(8.5, 0.1, options=2)}, False),
    ],
)
def test_a_race_goes_on_while_the_size_of_the_gain_or_the_winner_is_open(sides, final):
    result = verdict_of(evidence(**sides))
    assert (result.verdict, is_final(result, 0.02)) == ("improved", final)


@pytest.mark.parametrize("call_s", [5e-5, 0.02, 2.0])
@pytest.mark.parametrize("seconds", [0, 30, 3000])
def test_a_race_has_five_heats_and_its_tail_and_fits_if_it_can(call_s, seconds):
    both = [Candidate("a", plan(), WORKLOAD, pilot=Pilot(call_s=call_s, ready_s=0.5))] * 2
    size = size_race(both, Timing(), 200, seconds)
    assert size.planned >= size.least >= 5
    assert size.least * size.heat.long_s / call_s >= 200
    assert size.planned * heat_cost_s(size.heat, both, Timing()) <= seconds or (
        size.planned == 5 and size.heat.rounds <= 3
    )
