"""The ground truth: every point of a Task, raced in fresh processes by code that no tool uses."""

import math
import random
import statistics
import subprocess
import time
from collections.abc import Collection, Iterable
from contextlib import ExitStack
from signal import SIGCONT, SIGSTOP

from scipy.stats import t

from benchmarks.peers.task import BASELINES, Point, Task

# The length of a block, and the rounds of a heat.
BLOCKS = {"latency_p50": (0.05, 8), "throughput": (0.2, 3), "cpu_time": (0.4, 2)}
# A point leaves the race once it is behind the best by 2% and by this over the root of its number of heats.
ERROR_OF_ONE_HEAT = 0.3

Heat = dict[Point, list[float]]
"""The log cost of each round."""


class Truth:
    def __init__(self, heats: Iterable[Heat] = ()) -> None:
        self.heats = list(heats)

    def leads(self, new: Point, old: Point) -> list[float]:
        """The log gain in each heat that both ran in."""
        both = (heat for heat in self.heats if new in heat and old in heat)
        return [statistics.median(b - a for a, b in zip(heat[new], heat[old], strict=True)) for heat in both]

    def gain(self, new: Point, old: Point) -> tuple[float, float]:
        """The log gain, and the half width of its 95% interval."""
        leads = self.leads(new, old)
        count = len(leads)
        margin = t.ppf(0.975, count - 1) * statistics.stdev(leads) / math.sqrt(count) if count > 1 else math.inf
        return statistics.mean(leads), float(margin)

    @property
    def best(self) -> Point:
        """Of those that never left the race."""
        stayed = [point for point in self.heats[0] if all(point in heat for heat in self.heats)]
        return max(stayed, key=lambda point: sum(statistics.mean(self.leads(point, other)) for other in stayed))

    def regret(self, point: Point) -> float:
        return math.expm1(max(0.0, self.gain(self.best, point)[0]))


def race(task: Task, truth: Truth, seconds: float, also: Collection[Point] = ()) -> None:
    """Add heats: of the points that may be the best, the baselines, and `also`."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        points = _contenders(truth) if truth.heats else task.points
        rounds = BLOCKS[task.objective][1] // (1 if truth.heats else 2)
        truth.heats.append(_heat(task, {*points, *BASELINES.values(), *also}, rounds))


def _contenders(truth: Truth) -> list[Point]:
    best, allowed = truth.best, 0.02 + ERROR_OF_ONE_HEAT / math.sqrt(len(truth.heats))
    return [point for point in truth.heats[-1] if truth.gain(best, point)[0] < allowed]


def _heat(task: Task, points: Collection[Point], rounds: int) -> Heat:
    heat: Heat = {point: [] for point in points}
    with ExitStack() as stack:
        workers = {}
        for point in random.sample(list(points), len(points)):
            worker = subprocess.Popen(task.plain_command("serve", point), stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            stack.enter_context(worker)
            stack.callback(worker.kill)
            workers[point] = worker
        for worker in workers.values():
            _read(worker)
        for _ in range(rounds):
            request = f"[{BLOCKS[task.objective][0]}, {random.getrandbits(30)}]\n".encode()
            for point, worker in random.sample(list(workers.items()), len(workers)):
                assert worker.stdin
                worker.send_signal(SIGCONT)
                worker.stdin.write(request)
                worker.stdin.flush()
                heat[point].append(math.log(float(_read(worker))))
    return heat


def _read(worker: subprocess.Popen[bytes]) -> bytes:
    """Then it is stopped, since its idle threads would spin."""
    assert worker.stdout
    line = worker.stdout.readline()
    worker.send_signal(SIGSTOP)
    return line
