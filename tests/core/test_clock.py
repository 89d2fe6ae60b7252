from contextvars import ContextVar
from types import SimpleNamespace

import pytest

from bench.core import clock
from bench.core.progress import Notices, Progress
from bench.race.budget import Budget


@pytest.fixture
def wait(monkeypatch):
    now = [100.0]
    monkeypatch.setattr(clock, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(clock, "_stopped_s", ContextVar("stopped_s", default=0.0))
    return lambda seconds: now.__setitem__(0, now[0] + seconds)


def test_a_budget_counts_the_commands_start_once_and_not_what_fills_the_cache(wait):
    clock.start_command()
    wait(2)
    first, second = (Budget(60, clock.start_job()) for _ in range(2))
    with clock.stopped():
        wait(10)
        with clock.stopped():
            wait(5)
    wait(1)
    assert (first.spent_s, second.spent_s, first.left_s) == (3, 1, 57)


@pytest.mark.parametrize(("needed_s", "said"), [(7, []), (20, ["Reliable figures need about 23 s"])])
def test_it_warns_once_where_the_least_that_is_honest_does_not_fit(wait, needed_s, said):
    budget, notices = Budget(10), Notices(Progress())
    budget.finishing_s = 3
    for more_s in (0, 1):
        budget.warn_unless_fits(needed_s + more_s, notices)
    assert [notice.message.partition(":")[0] for notice in notices.all] == said
