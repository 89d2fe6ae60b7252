"""The clock of a run. Downloads, conversions and engine builds stop it."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Budget:
    def __init__(self, seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.seconds, self._clock = seconds, clock
        self._began = clock()

    @property
    def spent_s(self) -> float:
        return self._clock() - self._began

    @property
    def left_s(self) -> float:
        return self.seconds - self.spent_s

    def spend(self, seconds: float) -> None:
        """For work that was done before the run was interrupted."""
        self._began -= seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        spent_s = self.spent_s
        try:
            yield
        finally:
            self._began = self._clock() - spent_s
