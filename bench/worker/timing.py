"""The timed loops. `calls[c][f]` makes caller c's request with feed f."""

from __future__ import annotations

import gc
import time
from bisect import bisect_right
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from functools import partial
from itertools import cycle
from typing import Any, cast

import numpy as np

from .protocol import PacedTimes, Times
from .tickets import LocalTickets, Tickets

Calls = list[Callable[..., Any]]
Record = dict[str, Any]
clock = time.perf_counter_ns
NS = 1_000_000_000
# In one measurement of bandwidth, so that starting the threads does not count.
READ_BYTES = 500_000_000


def back_to_back(calls: list[Calls], order: list[int], stride: int, seconds: float, warm: int, start_ns: int) -> Times:
    """Each caller goes round `order` until the time is up, and stops only after a multiple of `stride` calls."""
    for _ in range(warm):
        calls[0][order[0]]()

    def caller(number: int, start: int) -> Record:
        own, deadline = calls[number], start + int(seconds * NS)
        latencies: list[int] = []
        record = latencies.append
        for call in cycle([own[feed] for feed in order]):
            began = clock()
            call()
            ended = clock()
            record(ended - began)
            if ended >= deadline and len(latencies) % stride == 0:
                break
        return {"latency_ns": latencies, "elapsed_s": (ended - start) / NS}

    return cast(Times, _together(caller, len(calls), start_ns))


def paced(
    calls: list[Calls],
    arrivals_ns: list[int],
    order: list[int],
    batches: list[int],
    seconds: float,
    give_up_s: float,
    tickets: str,
    start_ns: int,
    owned: list[tuple[int, list[int]]] | None = None,
) -> PacedTimes:
    """Serve a schedule from one queue that all callers of all replicas share.

    Request i arrives at `arrivals_ns[i]` with feed `order[i]`. A free caller takes the oldest request, and with it as
    many others that are waiting as `batches` allows: `batches[n - 2]` is the feed that serves n requests.
    `tickets` is the file through which replicas share the queue, or empty for a single process.
    A stream stays with the caller that holds its state. `owned` then gives each caller's number of streams and its
    requests, which make a queue of its own.
    """
    # Threads can share a list's iterator with no lock.
    local, shared = LocalTickets(), iter([(first, 1) for first in range(len(arrivals_ns))])

    def caller(number: int, start: int) -> Record:
        most, indices = owned[number] if owned else (len(batches) + 1, range(len(arrivals_ns)))
        own, most, due = calls[number], min(most, len(batches) + 1), [arrivals_ns[index] for index in indices]
        singles = iter([(first, 1) for first in range(len(due))]) if owned else shared

        def waiting(first: int) -> int:
            return max(1, min(most, bisect_right(due, clock() - start) - first))

        # After a sleep the caches are cold, and each step of Python adds to the CPU time of a request. So the loop does
        # the least that it can, and the sums come after it.
        made: list[tuple[int, int, int, int]] = []
        give_up = start + give_up_s * NS
        with closing(Tickets(tickets)) if tickets else nullcontext(LocalTickets() if owned else local) as queue:
            for first, count in iter(partial(queue.take, waiting), None) if tickets or batches else singles:
                if first >= len(due) or clock() >= give_up:
                    break
                _sleep_until(start + due[first])
                began = clock()
                if count == 1:
                    own[order[indices[first]]]()
                elif owned:
                    own[batches[count - 2]](count)
                else:
                    own[batches[count - 2]]()
                made.append((first, count, began, clock()))
        # Idle threads that spin are part of the cost, so the block lasts its whole time.
        _sleep_until(start + int(seconds * NS))
        elapsed_s = (clock() - start) / NS
        served = [(index, ended) for first, count, _, ended in made for index in range(first, first + count)]
        full = [ended - began for _, count, began, ended in made if count == most]
        return {
            "latency_ns": [ended - start - due[index] for index, ended in served],
            "served": [indices[index] for index, _ in served],
            "elapsed_s": elapsed_s,
            "busy_s": sum(ended - began for *_, began, ended in made) / NS,
            "full_s": sum(full) / NS,
            "full_requests": len(full) * most,
        }

    return cast(PacedTimes, _together(caller, len(calls), start_ns))


def read_speed(size: int, threads: int) -> float:
    """Measure the most bytes a second at which these threads together read `size` bytes."""
    parts = [np.ones(size // threads, np.uint8) for _ in range(threads)]

    def read(number: int, start: int) -> Record:
        for _ in range(passes):
            parts[number].max()  # Numpy lets go of the interpreter's lock for this.
        return {"bytes_per_s": passes * parts[number].size * NS / (clock() - start)}

    passes = max(1, READ_BYTES // size)
    return float(max(sum(own["bytes_per_s"] for own in _together(read, threads, 0)["callers"]) for _ in range(5)))


def _together(caller: Callable[[int, int], Record], count: int, start_ns: int) -> Record:
    """Run the callers from `start_ns` on this process's clock, or at once if that is 0."""
    start = start_ns or clock()
    gc.disable()
    try:
        _sleep_until(start)
        cpu = time.process_time()
        if count == 1:
            callers = [caller(0, start)]
        else:
            with ThreadPoolExecutor(count) as pool:
                callers = list(pool.map(caller, range(count), [start] * count))
        return {"cpu_s": time.process_time() - cpu, "callers": callers}
    finally:
        gc.enable()


def _sleep_until(moment_ns: int) -> None:
    remaining = moment_ns - clock()
    if remaining > 0:
        time.sleep(remaining / NS)
