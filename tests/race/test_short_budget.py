from bench.core.progress import Notices, Progress
from bench.race.budget import Budget


def test_the_warning_suits_a_command_that_does_not_search():
    notices = Notices(Progress())
    Budget(1, now=lambda: 0.0).warn_unless_fits(10, notices)
    (warning,) = notices.all
    assert (warning.code, "--budget" in warning.message, "search" in warning.message) == ("over_budget", True, False)
