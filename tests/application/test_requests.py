import pandas as pd
import pytest

from bench.jobs.record_log import in_flight
from bench.jobs.record_requests import LONGEST_GAP_MS, MOST_CALLS, typical_requests

MS = 1_000_000


def calls(order, threads=None, call_ms=1, gap_ms=0, busy=True):
    """One after the other. `order` has a letter for the model of each."""
    rows = []
    for number, model in enumerate(order):
        began = number * (call_ms + gap_ms) * MS
        times = {"arrived": began, "began": began, "ended": began + call_ms * MS}
        cpu = began if busy else number * call_ms * MS
        thread = threads[number] if threads else 0
        rows.append(
            times
            | {
                "model": model,
                "process": 1,
                "thread": thread,
                "size": 1,
                "cpu_before": cpu,
                "cpu_after": cpu + call_ms * MS,
                "sleeps_before": 0 if busy else number,
                "sleeps_after": 0 if busy else number,
            }
        )
    return pd.DataFrame(rows)


def orders(table):
    return ["".join(request["model"]) for request in typical_requests(table)]


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ("abbc" * 20, ["abbc"]),
        ("abcbc" * 20, ["abcbc"]),
        ("abb", ["abb"]),
        ("x" + "ab" * 20, ["ab"] * 5 + ["x"]),
        ("".join("a" + "b" * n for n in range(1, 11)), ["a" + "b" * n for n in (2, 4, 6, 8, 10)]),
    ],
)
def test_calls_are_cut_where_the_program_starts_over(order, expected):
    assert orders(calls(order)) == expected


def test_threads_are_cut_apart_unless_they_hand_a_request_on():
    assert orders(calls("aabb" * 10, threads=[0, 1] * 20)) == ["ab"]
    assert orders(calls("abb" * 10, threads=[0, 1, 1] * 10)) == ["abb"]


def test_slow_requests_are_fewer_and_a_long_one_keeps_its_proportions():
    assert orders(calls("".join("a" + "b" * n for n in range(1, 10)), call_ms=80)) == ["abbbbb"]
    (order,) = orders(calls("a" * 300 + "b" * 900, call_ms=1))
    assert len(order) == MOST_CALLS and order.count("b") == 3 * order.count("a")


@pytest.mark.parametrize(
    ("gap_ms", "busy", "expected"), [(3, True, [3, 0]), (3, False, [0, 3]), (900, False, [0, LONGEST_GAP_MS])]
)
def test_a_gap_within_a_request_is_work_or_waiting(gap_ms, busy, expected):
    (request,) = typical_requests(calls("ab" * 5, gap_ms=gap_ms, busy=busy))
    assert request[["work_ms", "wait_ms"]].to_numpy().tolist() == [[0, 0], expected]


def test_time_that_other_load_took_from_the_program_is_no_wait():
    held_up = calls("ab" * 5, gap_ms=3, busy=False).assign(sleeps_before=7, sleeps_after=7)
    (request,) = typical_requests(held_up)
    assert request["wait_ms"].tolist() == [0, 0]


def test_one_disturbed_request_does_not_stand_for_all():
    table = calls("ab" * 5, gap_ms=3, busy=False)
    table.loc[9, ["arrived", "began", "ended"]] += [20 * MS, 20 * MS, 25 * MS]
    (request,) = typical_requests(table)
    assert request["wait_ms"].tolist() == [0, 3]


def test_calls_in_flight_are_counted_while_any_runs():
    alone = calls("aaa", gap_ms=5)
    assert (in_flight(alone), in_flight(pd.concat([alone] * 3).sort_values("began"))) == (1, 3)
