"""Check that a call whose outputs stay on the device lasts until its work is done."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

TRIES = 5
# The wait that is left may be this share of a call, plus these seconds.
SHARE, SECONDS = 0.25, 2e-4


def require_waiting(run: Callable[[Any], Any], feed: Any) -> None:
    """A first fetch of the outputs waits for the work, and a second does not. Noise only adds, so the least counts."""
    calls, fetches, refetches = zip(*(_times(run, feed) for _ in range(TRIES)))
    call_s, left_s = min(calls), min(fetches) - min(refetches)
    if left_s > SHARE * call_s + min(refetches) + SECONDS:
        raise RuntimeError(
            f"a call returns after {1e3 * call_s:.3g} ms with {1e3 * left_s:.3g} ms of its work still to do, "
            "so its time would be too low. Use `io: host`"
        )


def _times(run: Callable[[Any], Any], feed: Any) -> list[float]:
    began = time.perf_counter()
    outputs = run(feed)
    ends = [time.perf_counter()]
    for _ in range(2):
        for output in outputs:
            output.numpy()
        ends.append(time.perf_counter())
    return [end - start for start, end in zip([began, *ends], ends)]
