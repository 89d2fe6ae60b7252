"""Load, save and run models."""

import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

from bench.core.workload import Workload
from bench.execution.outputs import Outputs
from bench.scenario.index_limits import all_nodes
from bench.worker.outputs import flatten


@dataclass
class Made:
    model: onnx.ModelProto | None = None
    notes: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    useless: str | None = None


def load(path: Path) -> onnx.ModelProto:
    return onnx.load(path, format="protobuf")


def save(model: onnx.ModelProto, path: Path, large: bool) -> Path:
    if large:  # Saving takes the weights out of the model that is saved.
        model = copy(model)
    onnx.save(model, path, save_as_external_data=large, location=f"{path.name}.data", convert_attribute=True)
    return path


def copy(model: onnx.ModelProto) -> onnx.ModelProto:
    twin = onnx.ModelProto()
    twin.CopyFrom(model)
    return twin


def scratch_file() -> Path:
    return Path(f"{uuid.uuid4().hex}.onnx").absolute()


def operators(model: onnx.ModelProto) -> Counter[str]:
    return Counter(node.op_type for node in all_nodes(model.graph))


def opset_of(model: onnx.ModelProto) -> int:
    return next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 0)


def with_custom_ops(libraries: Sequence[str]) -> None:
    """ORT's tools make sessions of their own, and take no libraries. So every session of this process gets them."""
    plain = ort.SessionOptions.__init__

    def init(options: Any) -> None:
        plain(options)
        for library in libraries:
            options.register_custom_ops_library(library)

    ort.SessionOptions.__init__ = init


def read_feeds(workload: Workload) -> list[dict[str, Any]]:
    """The samples that calibration and selection may see."""
    feeds = []
    for path in workload.accuracy_feeds:
        with np.load(path) as archive:
            arrays = [a.astype(object) if a.dtype.kind == "U" else a for a in archive.values()]
        feeds.append(dict(zip(workload.input_names, arrays, strict=True)))
    return feeds


def run(model: onnx.ModelProto, feeds: Sequence[dict[str, Any]], large: bool) -> list[Outputs]:
    path = save(model, scratch_file(), large)
    session = ort.InferenceSession(path, ort.SessionOptions(), providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    outputs = [flatten(names, session.run(None, feed)) for feed in feeds]
    del session
    discard(path)
    return outputs


def discard(path: Path) -> None:
    for file in path.parent.glob(f"{path.stem}*"):
        file.unlink()
