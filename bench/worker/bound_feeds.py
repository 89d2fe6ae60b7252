"""What a program binds to an IOBinding, which ORT cannot give back."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime as ort

# By their numbers in ONNX's TensorProto. The program's environment may not have the package `onnx`.
NUMPY_TYPES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 9: "bool",
    10: "float16", 11: "float64", 12: "uint32", 13: "uint64", 14: "complex64", 15: "complex128",
}  # fmt: skip


class Bindings:
    """The feed of each binding, and the names of its outputs in order."""

    def __init__(self, after: Callable[[Any, str, Callable[..., object]], None]) -> None:
        """`after` installs a hook, as `intercept.call_after` does."""
        self.feeds: Any = weakref.WeakKeyDictionary()
        self.outputs: Any = weakref.WeakKeyDictionary()
        kind = ort.IOBinding
        after(kind, "bind_cpu_input", lambda own, name, arr_on_cpu: self._input(own, name, arr_on_cpu))
        after(kind, "bind_ortvalue_input", lambda own, name, ortvalue: self._input(own, name, ortvalue))
        after(kind, "bind_input", lambda own, name, *given, **named: self._input(own, name, Buffer(*given, **named)))
        after(kind, "clear_binding_inputs", lambda own: self.feeds.pop(own, None))
        after(kind, "bind_output", self._output)
        after(kind, "bind_ortvalue_output", self._output)
        after(kind, "clear_binding_outputs", lambda own: self.outputs.pop(own, None))

    def _input(self, binding: Any, name: str, value: Any) -> None:
        self.feeds.setdefault(binding, {})[name] = value

    def _output(self, binding: Any, name: str, *_: Any, **__: Any) -> None:
        self.outputs.setdefault(binding, {})[name] = None


class Buffer:
    """An input that was bound by its address. Its type is numpy's, or the number of one of ONNX's."""

    def __init__(self, device_type: str, device_id: int, element_type: Any, shape: Any, buffer_ptr: int) -> None:
        self.device_type, self._type, self._shape, self._address = device_type, element_type, tuple(shape), buffer_ptr
        self.size = int(np.prod(self._shape))

    def numpy(self) -> Any:
        """Copy the buffer into an array, or return zeros where it is on a device."""
        if isinstance(self._type, int) and self._type not in NUMPY_TYPES:
            raise TypeError(f"an input is bound with ONNX's element type {self._type}, which numpy does not have")
        array = np.zeros(self._shape, NUMPY_TYPES.get(self._type, self._type))
        if self.device_type == "cpu":
            ctypes.memmove(array.ctypes.data, self._address, array.nbytes)
        return array
