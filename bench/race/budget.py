"""How much of a job's time is left, and the warning where it cannot be enough."""

import math
from collections.abc import Callable

from bench.core import clock
from bench.core.progress import Notices

# A job aims to end within this many times its budget, so that a wrong estimate stays within 1.2. One that is expected
# to miss that aim by more than the second says so.
AIM, SLACK = 1.08, 0.03


class Budget:
    def __init__(self, seconds: float, began: float | None = None, now: Callable[[], float] = clock.now) -> None:
        self.seconds, self._now = seconds, now
        self._began = now() if began is None else began
        self.finishing_s = 0.0
        """What profiles and pages will take after the last heat."""
        self.reserved_s = 0.0
        """For a later stage."""

    @property
    def spent_s(self) -> float:
        return self._now() - self._began

    @property
    def unspent_s(self) -> float:
        """As the user counts it."""
        return max(0.0, self.seconds - self.spent_s)

    @property
    def left_s(self) -> float:
        return min(self.seconds, AIM * self.seconds - self.finishing_s) - self.reserved_s - self.spent_s

    def spend(self, seconds: float) -> None:
        """For work that was done before the run was interrupted."""
        self._began -= seconds

    def warn_unless_fits(self, needed_s: float, notices: Notices) -> None:
        """`needed_s` is the least that a reliable figure will take from here on. It warns once."""
        total_s = self.spent_s + needed_s + self.finishing_s
        if total_s > (AIM + SLACK) * self.seconds > 0 and all(n.code != "over_budget" for n in notices.all):
            notices.add(
                "over_budget",
                f"This takes about {math.ceil(total_s)} s: the budget of {self.seconds:g} s is less than the "
                "minimum for reliable figures. Pass a larger --budget, or use fewer or smaller requests.",
            )
