"""One of bench's workers against a plain program, in turns that are too short for a shared machine to drift."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from statistics import median

import numpy as np

from bench.core.progress import Progress
from bench.jobs.tuning.tuner import Tuner, set_up
from bench.scenario.flags import Flags
from bench.search.job_spec import read_job
from bench.targets.schedule import BlockSpec

Timer = Callable[[], float]
"""It times one block, and returns the median in ms."""
PROCESSES, ROUNDS = 6, 6
# ORT's idle threads have stopped spinning by then.
PAUSE_S = 0.05


@contextmanager
def tuner_of(scenario: Path, flags: Flags) -> Iterator[Tuner]:
    with set_up(read_job(scenario, flags, Progress()), None, True) as setup:
        yield setup.tuner


@contextmanager
def worker_timer(tuner: Tuner, blocks_as_in: Tuner | None = None) -> Iterator[Timer]:
    """The baseline in a fresh worker, with the warm-up and the blocks of a race."""
    timing = (blocks_as_in or tuner).executor.timing
    with tuner.executor.started(tuner.enter("baseline", tuner.baseline)) as replicas:
        replicas.warm_up()
        yield lambda: float(np.median(replicas.run_block(BlockSpec(0, timing.block_s, timing.long)).latency_ms))


def in_turns(*starts: Callable[[], AbstractContextManager[Timer]]) -> list[tuple[float, float]]:
    """Return both medians of each round, from several fresh pairs of processes."""
    rounds = []
    for _ in range(PROCESSES):
        with starts[0]() as one, starts[1]() as other:
            for _ in range(ROUNDS):
                rounds.append((_after_a_pause(one), _after_a_pause(other)))
    return rounds


def ratio_of(rounds: list[tuple[float, float]]) -> float:
    return median(one / other for one, other in rounds)


def _after_a_pause(timer: Timer) -> float:
    time.sleep(PAUSE_S)
    return timer()
