"""A model's inputs and outputs, as Triton's configuration names them."""

from pathlib import Path

import onnx

from bench.core.errors import could_not_run
from bench.scenario.model import parse_model

TYPES = {name: f"TYPE_{name}" for name in "BOOL UINT8 UINT16 UINT32 UINT64 INT8 INT16 INT32 INT64 STRING".split()}  # noqa: SIM905
TYPES |= {"FLOAT16": "TYPE_FP16", "BFLOAT16": "TYPE_BF16", "FLOAT": "TYPE_FP32", "DOUBLE": "TYPE_FP64"}


def tensors_of(model: Path) -> list[tuple[str, str, str, list[int]]]:
    """`input` or `output`, the name, the type, and the sizes with -1 for a dynamic one."""
    graph = onnx.shape_inference.infer_shapes(parse_model(model)).graph
    weights, found = {tensor.name for tensor in graph.initializer}, []
    for kind, entry in (
        *(("input", e) for e in graph.input if e.name not in weights),
        *(("output", e) for e in graph.output),
    ):
        tensor = entry.type.tensor_type
        if not (tensor.HasField("shape") and (name := TYPES.get(onnx.TensorProto.DataType.Name(tensor.elem_type)))):
            step = "Export the model with its shapes; for a ZipMap, use `repair: zipmap`."
            raise could_not_run(
                "not_expressible", f"Triton needs a tensor of known rank, and '{entry.name}' is not one. {step}"
            )
        found.append((kind, entry.name, name, [dim.dim_value if dim.dim_value > 0 else -1 for dim in tensor.shape.dim]))
    return found
