"""What the benchmark knows about one kind of model."""

from dataclasses import dataclass, field
from typing import Any

from onnx import ModelProto

from benchmarks.damage.judges.judge import Arrays, Judge

COSINE = {"min_cosine": 0.99}


@dataclass(frozen=True)
class Kind:
    original: ModelProto
    samples: list[Arrays]
    judge: Judge
    gates: list[dict[str, Any]]
    """What its users would write under `accuracy`. The good variants meet each of them."""
    good: dict[str, ModelProto]
    damaged: dict[str, ModelProto]
    scenario: dict[str, Any] = field(default_factory=dict)
    """Further keys of its scenarios, such as `stream`."""
