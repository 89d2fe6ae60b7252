"""The paced loop, against a fake clock."""

import time

import numpy as np
import pytest

from bench.targets.schedule import BlockSpec, arrivals, shape_cycle
from bench.worker import timing

MS = 1_000_000


@pytest.fixture(params=["one process", "replicas"])
def tickets(request, tmp_path):
    return str(tmp_path / "queue") if request.param == "replicas" else ""


@pytest.fixture
def serve(monkeypatch, tickets):
    now = [0]
    monkeypatch.setattr(timing, "clock", lambda: now[0])
    monkeypatch.setattr(timing, "_sleep_until", lambda moment: now.__setitem__(0, max(now[0], moment)))

    def run(arrivals_ns, service_ms, seconds, batches=()):
        calls = [lambda ms=ms: now.__setitem__(0, now[0] + ms * MS) for ms in service_ms]
        order = [0] * len(arrivals_ns)
        return timing.paced([calls], arrivals_ns, order, list(batches), seconds, 2 * seconds, tickets, 0)

    return run


def test_latency_counts_from_the_scheduled_arrival(serve):
    caller = serve([0, 1 * MS, 50 * MS], [10], 0.1)["callers"][0]
    assert caller["latency_ns"] == [10 * MS, 19 * MS, 10 * MS]
    assert caller["elapsed_s"] == 0.1


def test_waiting_requests_are_served_together_and_none_waits_for_a_batch(serve):
    caller = serve([0, 1 * MS, 2 * MS, 3 * MS], [10, 12], 0.1, batches=[1])["callers"][0]
    assert caller["latency_ns"] == [10 * MS, 21 * MS, 20 * MS, 29 * MS]


def test_the_mean_wait_is_that_of_queueing_theory(serve):
    times, seconds = arrivals(150, BlockSpec(None, 300, True, seed=1), 1)
    waits_ms = np.array(serve(times, [4], seconds)["callers"][0]["latency_ns"]) / MS - 4
    assert waits_ms.mean() == pytest.approx(0.6 * 4 / (2 * (1 - 0.6)), rel=0.05)


def test_callers_serve_each_request_once(tickets):
    block = timing.paced([[lambda: time.sleep(0)]] * 4, [0] * 2000, [0] * 2000, [], 0, 60, tickets, 0)
    assert sorted(index for caller in block["callers"] for index in caller["served"]) == list(range(2000))


def test_a_mix_keeps_its_weights_and_its_rarest_shape():
    assert shape_cycle([0.75, 0.25]) == [0, 0, 0, 1]
    assert 1 in shape_cycle([0.9999, 0.0001])
