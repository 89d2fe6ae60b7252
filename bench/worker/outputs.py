"""Turn what a session returns, with its sequences and maps, into named arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnxruntime as ort


def flatten(names: list[str], values: list[Any]) -> dict[str, Any]:
    arrays: dict[str, Any] = {}
    for name, value in zip(names, values):
        if isinstance(value, ort.OrtValue):
            arrays[name] = value.numpy()
        elif isinstance(value, list):
            arrays.update(flatten([f"{name}[{index}]" for index in range(len(value))], value))
        elif isinstance(value, dict):
            keys = sorted(value)
            columns = [np.array(keys), np.array([value[key] for key in keys])]
            arrays.update(flatten([f"{name}.keys", f"{name}.values"], columns))
        elif value is not None:
            array = np.asarray(value)
            arrays[name] = array.astype(str) if array.dtype == object else array
    return arrays
