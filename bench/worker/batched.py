"""The runners of a session whose Plan has a batcher."""

from __future__ import annotations

from typing import Any

from .batcher import Batcher


class Batched:
    """All calling threads share it."""

    def __init__(self, session: Any, call: dict[str, Any], held_feeds: list[dict[str, Any]]) -> None:
        settings = {name: call[name] for name in ("max_batch", "max_wait_us", "padded", "padded_lengths")}
        self._batcher = Batcher(lambda feed, outputs: session.run(outputs, feed), **settings)
        by_size = sorted(held_feeds, key=lambda feed: sum(getattr(value, "size", 0) for value in feed.values()))
        self._extremes = [by_size[0], by_size[-1]]
        self._last_checked: list[dict[str, Any]] = []

    def run(self, feed: dict[str, Any], outputs: Any = None, options: Any = None) -> Any:
        return self._batcher.run(feed, outputs)

    def run_checked(self, feed: dict[str, Any]) -> Any:
        """Run a feed in a batch with the shortest and the longest, and with the one that was checked before it."""
        others = [*self._extremes, *self._last_checked]
        # A batcher pads only the lengths that it has seen.
        for each in [feed] if self._last_checked else [*others, feed]:
            self._batcher.run(each)
        self._last_checked = [feed]
        return self._batcher.run_beside(feed, others)
