"""What a judge is, and how it runs a model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import onnxruntime as ort
from numpy.typing import NDArray
from onnx import ModelProto

Arrays = dict[str, NDArray[Any]]
Runner = Callable[[Arrays], Arrays]


@dataclass(frozen=True)
class Judge:
    metric: str
    measure: Callable[[ModelProto, ModelProto, list[Arrays]], float]
    """Takes the original, the variant and the samples."""
    good: float
    """A good variant reaches this figure."""
    damaged: float
    """A damaged variant is at this figure or worse. No variant may lie between the two."""

    def confirms(self, figure: float, is_damaged: bool) -> bool:
        sign = 1 if self.good > self.damaged else -1
        if is_damaged:
            return sign * figure <= sign * self.damaged
        return sign * figure >= sign * self.good


def runner(model: ModelProto) -> Runner:
    """A function from inputs to outputs by name, which ignores arrays that the model does not take."""
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    inputs, outputs = [each.name for each in session.get_inputs()], [each.name for each in session.get_outputs()]
    return lambda feed: dict(zip(outputs, session.run(None, {name: feed[name] for name in inputs}), strict=True))


def run_all(model: ModelProto, samples: list[Arrays]) -> list[Arrays]:
    return list(map(runner(model), samples))
