"""The plan of a job's time: what each stage gets, how much is left, and the warning where that cannot be enough."""

import math
from collections.abc import Callable

from bench.core import clock
from bench.core.progress import Notices

# A job aims to end within this many times its budget, so that a wrong estimate stays within 1.2. One that is expected
# to miss that aim by more than the second says so.
AIM, SLACK = 1.08, 0.03

# The stages of `run`, in order. Time for the last two is kept back before the search starts.
# Screening gets this share of the time that is left when it starts.
SCREENING_SHARE = 0.42
# Changes that are predicted to lose are tried only within this share of the budget.
UNLIKELY_SHARE = 0.2
# Selection gets this share of what screening left. With a clear gain in hand, what is left to find is small beside it,
# and selection takes at most these seconds.
SELECTION_SHARE, CLEAR_GAIN_S = 0.55, 45.0
# A second selection needs this share of the budget to be left.
SECOND_SHARE = 0.45
# Confirmation gets the rest, which is about the first share of a budget. It leaves the second for each option's gain.
CONFIRMATION_SHARE, ABLATION_SHARE = 0.25, 0.3
# The race for each option's gain takes at most this share of what is left. It and the race without the options that
# showed none take at most these seconds each.
WORTH_SHARE, WORTH_S = 0.5, 90.0
# Those races may run over the budget by this share, rather than leave an option in the answer that gains nothing.
OVERTIME_SHARE = 0.06
# The user's command gets the time for this many heats, up to this share of the budget.
COMMAND_HEATS, COMMAND_SHARE = 10, 0.42
# The first share is kept back for opportunities. They may take up to the second of time that is left over.
OPPORTUNITY_SHARE, MOST_OPPORTUNITY_SHARE = 0.15, 0.3
# Building variants comes on top of the budget, up to these shares of it. One that is exact seldom gains much.
BUILD_SHARE, EXACT_BUILD_SHARE = 0.9, 0.2
# In a run that found most of its variants in the cache, a build counts against the budget. It may take this share.
WARM_BUILD_SHARE = 0.1

# `capacity` probes for the first share. Each race then gets the second of what is left, since another rate may follow.
PROBING_SHARE, RATE_RACE_SHARE = 0.35, 0.35
# `measure` has nothing to compare, so beyond this it takes a third of the budget, unless a constraint is unsettled.
ENOUGH_S = 20.0
# `verify` with a command gives the replay this share, and the command what is left.
REPLAY_SHARE = 0.3


def larger_budget_s(needed_s: float, budget_s: float) -> float:
    """Return a round budget to suggest, which is clearly more than the one that fell short."""
    return 30 * math.ceil(max(needed_s, 1.5 * budget_s) / 30)


class Budget:
    def __init__(self, seconds: float, began: float | None = None, now: Callable[[], float] = clock.now) -> None:
        self.seconds, self._now = seconds, now
        self._began = now() if began is None else began
        self.finishing_s = 0.0
        """What profiles and pages will take after the last heat."""
        self.reserved_s = 0.0
        """The time that is kept back for a later stage."""

    @property
    def spent_s(self) -> float:
        return self._now() - self._began

    @property
    def unspent_s(self) -> float:
        """The budget that is left as the user counts it, with nothing kept back."""
        return max(0.0, self.seconds - self.spent_s)

    @property
    def left_s(self) -> float:
        return min(self.seconds, AIM * self.seconds - self.finishing_s) - self.reserved_s - self.spent_s

    def spend(self, seconds: float) -> None:
        """Charge the budget for work that was done before the run was interrupted."""
        self._began -= seconds

    def warn_unless_fits(self, needed_s: float, notices: Notices) -> None:
        """Warn once if `needed_s`, the least that a reliable figure will take from here on, exceeds the budget."""
        total_s = self.spent_s + needed_s + self.finishing_s
        if total_s > (AIM + SLACK) * self.seconds > 0 and all(n.code != "over_budget" for n in notices.all):
            cause = f"Reliable figures need about {math.ceil(total_s)} s: the budget of {self.seconds:g} s is exceeded."
            notices.add("over_budget", f"{cause} Pass a larger --budget to leave time for more than the minimum.")
