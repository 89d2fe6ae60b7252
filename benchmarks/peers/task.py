"""What every tool is given: a model, a request, an objective, the options and the time."""

import json
import sys
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import psutil

CORES = psutil.cpu_count(logical=False) or 1


class Point(NamedTuple):
    intra_threads: int = 0
    graph_optimization: str = "all"
    execution_mode: str = "sequential"
    spinning: bool = True

    def canonical(self) -> "Point":
        """One thread has no pool that could spin."""
        return self._replace(spinning=True) if (self.intra_threads, self.execution_mode) == (1, "sequential") else self


BASELINES = {"defaults": Point(), "oversubscribed": Point(2 * CORES)}
LOADS = {"latency_p50": {}, "throughput": {"clients": CORES}, "cpu_time": {"rate": 20}}
AXES = ((0, 1, CORES), ("all", "extended"), ("sequential", "parallel"), (True, False))


@dataclass(frozen=True)
class Task:
    scenario: dict[str, Any]
    model: Path
    feed: Path
    objective: str
    seconds: float
    axes: tuple[tuple[Any, ...], ...] = AXES

    @property
    def points(self) -> list[Point]:
        return list(dict.fromkeys(Point(*values).canonical() for values in product(*self.axes)))

    def plain_command(self, job: str, *more: object) -> list[str]:
        task = {"model": str(self.model), "feed": str(self.feed), "load": LOADS[self.objective]}
        given = task | {"seconds": self.seconds, "points": self.points, "baselines": list(BASELINES.values())}
        return [sys.executable, str(Path(__file__).with_name("plain.py")), job, *map(json.dumps, (given, *more))]


@dataclass(frozen=True)
class Answer:
    """What one run of a tool says, against one baseline."""

    tool: str
    baseline: str
    pick: Point
    wall_s: float
    claimed: float | None
    """The gain that it claims for its pick, where it claims one."""
    stated: tuple[Point, float, float, float] | None = None
    """A point, with the low end, the estimate and the high end of its gain."""
    leaders: list[tuple[float, Point]] = field(default_factory=list)
    """From which second on each point led by the tool's own figures."""
    notes: dict[str, Any] = field(default_factory=dict)
