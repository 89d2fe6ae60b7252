"""The inputs that a program binds to an IOBinding, which ORT cannot give back."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import DTypeLike

After = Callable[[Any, str, Callable[..., object]], None]
"""From now on, call a function with the arguments of each call of this method of this class, once it has returned."""


def watch_bindings(after: After) -> Any:
    """Returns the feed of each binding, by the binding."""
    feeds: Any = weakref.WeakKeyDictionary()

    def bind(binding: Any, name: str, value: Any) -> None:
        feeds.setdefault(binding, {})[name] = value

    after(ort.IOBinding, "bind_cpu_input", lambda own, name, arr_on_cpu: bind(own, name, arr_on_cpu))
    after(ort.IOBinding, "bind_ortvalue_input", lambda own, name, ortvalue: bind(own, name, ortvalue))
    after(ort.IOBinding, "bind_input", lambda own, name, *given, **named: bind(own, name, Buffer(*given, **named)))
    after(ort.IOBinding, "clear_binding_inputs", lambda own: feeds.pop(own, None))
    return feeds


class Buffer:
    """An input that was bound by its address."""

    def __init__(self, device_type: str, device_id: int, element_type: DTypeLike, shape: Any, buffer_ptr: int) -> None:
        self.device_type, self._type, self._shape, self._address = device_type, element_type, tuple(shape), buffer_ptr
        self.size = int(np.prod(self._shape))

    def numpy(self) -> Any:
        """Zeros where it is on a device."""
        array = np.zeros(self._shape, self._type)
        if self.device_type == "cpu":
            ctypes.memmove(array.ctypes.data, self._address, array.nbytes)
        return array
