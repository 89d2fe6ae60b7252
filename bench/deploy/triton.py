"""A model's inputs and outputs, as Triton's configuration names them."""

import sys
from pathlib import Path

import onnx

from bench.core.errors import could_not_run
from bench.core.failure import WorkerFailure
from bench.core.plan import Launch, Plan, Session
from bench.core.request import MAIN_SESSION
from bench.scenario.model import parse_model
from bench.targets.loading import load_once
from bench.targets.local import LocalTarget

TYPES = {name: f"TYPE_{name}" for name in "BOOL UINT8 UINT16 UINT32 UINT64 INT8 INT16 INT32 INT64 STRING".split()}  # noqa: SIM905
TYPES |= {"FLOAT16": "TYPE_FP16", "BFLOAT16": "TYPE_BF16", "FLOAT": "TYPE_FP32", "DOUBLE": "TYPE_FP64"}


def tensors_of(plan: Plan, folder: Path) -> list[tuple[str, str, str, list[int]]]:
    """`input` or `output`, the name, the type, and the sizes with -1 for a dynamic one.

    Under batching the sizes lack the first. The paths of `plan` start from `folder`.
    """
    model = folder / plan.session.model
    graph = onnx.shape_inference.infer_shapes(parse_model(model)).graph
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [entry for entry in graph.input if entry.name not in weights]
    loaded = _output_shapes(plan, model)
    tensors = [
        *(("input", entry.name, _type(entry), _dims(entry, [])) for entry in inputs),
        *(("output", entry.name, _type(entry), _dims(entry, loaded.get(entry.name, []))) for entry in graph.output),
    ]
    if plan.call.max_batch == 1:
        return tensors
    if fixed := [name for _, name, _, dims in tensors if dims[0] != -1]:
        message = f"Triton batches along a dynamic first axis, and '{fixed[0]}' has none. Export the model with one."
        raise could_not_run("not_expressible", message)
    return [(kind, name, element, dims[1:]) for kind, name, element, dims in tensors]


def _output_shapes(plan: Plan, model: Path) -> dict[str, list[int]]:
    """Ask a session for its output shapes, as Triton does. ORT's optimizer can fix a size that the file leaves open.

    Empty for a model that the CPU provider cannot load.
    """
    level = {key: value for key, value in plan.session.options.items() if key == "graph_optimization_level"}
    launch = Launch(runtime=plan.launch.runtime.replace(python=sys.executable))
    try:
        return load_once(LocalTarget(), launch, Session(model=str(model), options=level))["output_shapes"][MAIN_SESSION]
    except WorkerFailure:
        return {}


def _type(entry: onnx.ValueInfoProto) -> str:
    if name := TYPES.get(onnx.TensorProto.DataType.Name(entry.type.tensor_type.elem_type)):
        return name
    message = f"'{entry.name}' is not a tensor of a type that Triton has. For a ZipMap, use `repair: zipmap`."
    raise could_not_run("not_expressible", message)


def _dims(entry: onnx.ValueInfoProto, loaded: list[int]) -> list[int]:
    tensor = entry.type.tensor_type
    if not loaded and not tensor.HasField("shape"):
        message = f"Triton needs a known rank, and '{entry.name}' has none. Export the model with its shapes."
        raise could_not_run("not_expressible", message)
    dims = loaded or [dim.dim_value if dim.HasField("dim_value") else -1 for dim in tensor.shape.dim]
    if 0 in dims:
        message = f"Triton refuses an axis of size 0, and '{entry.name}' has one. Export the model with it dynamic."
        raise could_not_run("not_expressible", message)
    # Triton has no scalars. Its ORT backend turns one element into a scalar, and back.
    return dims or [1]
