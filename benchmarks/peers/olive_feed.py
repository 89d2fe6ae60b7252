"""Olive's user script: it gives Olive the request that the other tools get."""

from typing import Any

import numpy as np
from olive.data.registry import Registry


def one_request(feed: str) -> list[tuple[dict[str, Any], int]]:
    return [(dict(np.load(feed)), 0)]


Registry.register_dataset()(one_request)
