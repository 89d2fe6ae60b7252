"""A figure with its uncertainty."""

from bench.core.record import Record


class Interval(Record):
    value: float
    low: float
    high: float

    @property
    def is_plausible(self) -> bool:
        """Whether it can be divided by, and has a logarithm."""
        return all(1e-100 < end < 1e100 for end in (self.value, self.low, self.high))

    def inverse(self) -> "Interval":
        return Interval(value=1 / self.value, low=1 / self.high, high=1 / self.low)
