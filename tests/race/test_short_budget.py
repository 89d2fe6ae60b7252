import pytest

from bench.core.progress import Notices, Progress
from bench.race.budget import Budget


@pytest.mark.parametrize(("needed_s", "codes"), [(5, []), (9, ["over_budget"])])
def test_a_budget_that_is_too_short_for_the_rest_of_the_job_is_warned_of_once(needed_s, codes):
    notices, budget = Notices(Progress()), Budget(10, now=lambda: 0.0)
    budget.spend(4)
    budget.warn_unless_fits(needed_s, notices)
    budget.warn_unless_fits(needed_s + 1, notices)
    assert [warning.code for warning in notices.all] == codes
