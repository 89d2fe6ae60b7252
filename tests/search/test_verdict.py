import pytest

from bench.core.objective import Objective
from bench.core.plan import Launch, Plan, Session
from bench.core.result import Interval, Measured, Metrics, Trial
from bench.measure.pace import Pace
from bench.measure.stats import classify
from bench.search import judge
from bench.search.finalists import choose_finalists
from bench.search.pareto import pareto_front
from bench.search.sizing import Effort, cost_s, size_race
from bench.search.verdict import decide, is_vague, may_be_beaten
from tests.machines import RUNTIME

PLAN = Plan(launch=Launch(runtime=RUNTIME), session=Session())


def around(value, width=0.01):
    return Interval(value=value, low=value - width, high=value + width)


def measured(name, gain=None, options=1, **fields):
    changes = {f"option{n}": n for n in range(options)}
    difference = gain and classify(gain, 0.02)
    return Measured(
        name=name,
        config={},
        changes=changes,
        plan=PLAN,
        metrics=Metrics(),
        improvement=gain,
        difference=difference,
        **fields,
    )


def versus(new, old):
    return around(new.improvement.value / old.improvement.value, 0.03)


BASELINE, FAILING = measured("baseline"), measured("baseline", unmet=("too slow",), violation=0.5)


@pytest.mark.parametrize(
    ("baseline", "finalists", "verdict", "best"),
    [
        (BASELINE, [], "keep_baseline", "baseline"),
        (BASELINE, [measured("a", around(1.0))], "keep_baseline", "baseline"),
        (BASELINE, [measured("a", around(0.8, 0.2))], "keep_baseline", "baseline"),
        (BASELINE, [measured("a", around(1.1, 0.2))], "inconclusive", "baseline"),
        (BASELINE, [measured("a", around(1.1))], "improved", "a"),
        (BASELINE, [measured("a", around(2.0), unmet=("too large",))], "keep_baseline", "baseline"),
        (BASELINE, [measured("many", around(1.52), 3), measured("few", around(1.5))], "improved", "few"),
        (BASELINE, [measured("many", around(1.7), 3), measured("few", around(1.5))], "improved", "many"),
        (FAILING, [measured("a", around(0.7))], "meets_constraints", "a"),
        (FAILING, [measured("a", around(2.0), unmet=("too slow",), violation=0.1)], "infeasible", None),
    ],
)
def test_verdicts(baseline, finalists, verdict, best):
    result = decide(baseline, finalists, versus, 0.02)
    assert (result.verdict, result.best and result.best.name) == (verdict, best)
    assert (result.nearest and result.nearest.name) == ("a" if verdict == "infeasible" else None)


def test_a_constraint_is_held_at_the_unfavourable_end():
    figures = Metrics(latency_p50_ms=around(9, 2), throughput_per_s=around(110, 5))
    misses = judge.misses(figures, {Objective.LATENCY_P50: 10, Objective.THROUGHPUT: 100, Objective.LATENCY_P99: 1e6})
    assert [share > 0 for share in misses.values()] == [True, False, True]


def trials_of(*rows):
    return [
        Trial(
            number=n,
            config={"provider": "cpu"} | changes,
            changes=changes,
            plan_key="",
            runtime="",
            state="complete",
            ratio=ratio,
        )
        for n, (ratio, changes) in enumerate([(1.0, {}), *rows])
    ]


@pytest.mark.parametrize(("gain", "raced_again"), [(1.11, False), (1.13, True), (1.3, False)])
def test_a_lead_over_the_winner_that_was_not_shown_is_worth_a_second_race(gain, raced_again):
    finalists = [measured("simple", around(1.1)), measured("rich", around(gain), options=2)]
    assert may_be_beaten(decide(measured("baseline", options=0), finalists, versus, 0.02), 0.02) is raced_again


@pytest.mark.parametrize(("gain", "width", "vague"), [(3, 1, True), (3, 0.3, False), (1.1, 0.5, False)])
def test_a_gain_of_unclear_size_is_worth_a_second_race(gain, width, vague):
    result = decide(measured("baseline", options=0), [measured("new", around(gain, width))], versus, 0.02)
    assert is_vague(result) is vague


def test_a_lucky_leader_must_beat_its_simpler_self():
    trials = trials_of(
        (0.5, {"replicas": 2}), (0.43, {"replicas": 2, "memory_pattern": False}), (0.9, {"spinning": False})
    )
    assert [trial.number for trial in choose_finalists(trials, 0.02, False).needed] == [2, 1]


@pytest.mark.parametrize(("first", "second", "needed"), [(0.75, 0.756, [1, 2]), (0.75, 0.8, [1]), (0.95, 0.96, [1])])
def test_a_tie_well_ahead_of_the_baseline_is_left_to_the_race(first, second, needed):
    trials = trials_of((first, {"spinning": False}), (second, {"intra_threads": 1}))
    assert [trial.number for trial in choose_finalists(trials, 0.02, False).needed] == needed


def test_another_provider_races_its_own_defaults():
    trials = trials_of((0.8, {"provider": "x"}), (0.3, {"provider": "x", "x.graph": True}))
    assert [trial.number for trial in choose_finalists(trials, 0.02, False).needed] == [2, 1]


def test_the_front_keeps_every_trade_off():
    keys = ("latency_p50_ms", "throughput_per_s", "cpu_ms_per_request", "peak_memory_mb")
    figures = [(1, 10, 2, 50), (2, 10, 1, 50), (2, 10, 2, 50), (2, 20, 2, 99)]
    trials = [
        trial.model_copy(update={"metrics": dict(zip(keys, own, strict=True))})
        for trial, own in zip(trials_of(*[(1.0, {})] * 3), figures, strict=True)
    ]
    assert pareto_front(trials, paced=False) == [0, 1, 3]
    assert pareto_front(trials, paced=True) == [0, 1]


@pytest.mark.parametrize("call_s", [5e-5, 0.02, 2.0])
@pytest.mark.parametrize("seconds", [0, 30, 3000])
def test_a_race_has_five_pairs_and_its_tail_and_fits_if_it_can(call_s, seconds):
    efforts, pace = [Effort(0.5, max(0.03, call_s), 1 / call_s)] * 2, Pace()
    design = size_race(efforts, pace, 200, seconds)
    assert design.heats >= 5
    assert design.heats * design.long_s / call_s >= 200
    assert cost_s(design, efforts, pace) <= seconds or (design.heats, design.rounds) == (5, 3)
