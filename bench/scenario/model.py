"""A model's files, their hash, and what must be known of its graph to feed it."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import onnx
from google.protobuf.message import DecodeError

from bench.core.errors import BenchError
from bench.scenario.index_limits import all_graphs, index_limits
from bench.scenario.sources import Fetch

Dim = int | str | None
"""A fixed size, a symbolic name, or None for a dynamic dimension without a name."""

SIGNATURES = {
    b"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull` to get the model itself",
    b"<": "an HTML or XML page. Download the raw file, not the page that shows it",
    b"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint. Export it to ONNX first",
    b"\x80": "a Python pickle, such as an old PyTorch checkpoint. Export it to ONNX first",
    b"\x1f\x8b": "a gzip archive. Unpack it first",
    b"model:": "a scenario. Give it a name that ends in .yaml",
}


@dataclass(frozen=True)
class ModelInput:
    name: str
    kind: str
    """`tensor`, `optional`, `sequence`, `map` or `sparse_tensor`."""
    elem_type: int
    dims: tuple[Dim, ...] | None
    """None where even the rank is unknown."""
    index_limit: int | None
    """The size of the smallest table that its values index."""


@dataclass(frozen=True)
class Model:
    path: Path
    external: tuple[str, ...]
    """Weight files, relative to the model's folder."""
    sha256: str
    """Of the model file followed by its weight files."""
    size_mb: float
    inputs: tuple[ModelInput, ...]
    tensor_outputs: bool
    control_flow: bool
    operators: frozenset[str] = frozenset()
    opset: int = 0

    @property
    def is_large(self) -> bool:
        """Whether a variant of it could pass the 2 GB that one file holds."""
        return self.size_mb > 1800

    @property
    def dim_names(self) -> list[str]:
        return list(dict.fromkeys(dim for entry in self.inputs for dim in entry.dims or () if isinstance(dim, str)))


def read_model(fetch: Fetch) -> Model:
    return read_with_graph(fetch)[0]


def read_with_graph(fetch: Fetch) -> tuple[Model, onnx.ModelProto]:
    path = fetch(None)
    parsed = parse_model(path)
    graph = parsed.graph
    external = _external_files(graph, path)
    files = [path, *map(fetch, external)]
    for file in files:
        if not file.is_file():
            raise BenchError("no_model", f"{path} keeps its weights in {file}, which is missing. Put that file there.")
    weights = {tensor.name for tensor in graph.initializer}
    limits = index_limits(graph)
    model = Model(
        path=path,
        external=external,
        sha256=_hash(files),
        size_mb=sum(file.stat().st_size for file in files) / 1e6,
        inputs=tuple(_input(entry, limits.get(entry.name)) for entry in graph.input if entry.name not in weights),
        tensor_outputs=all(out.type.tensor_type.elem_type not in (0, onnx.TensorProto.STRING) for out in graph.output),
        control_flow=len(list(all_graphs(graph))) > 1,
        operators=frozenset(node.op_type for part in all_graphs(graph) for node in part.node),
        opset=next((entry.version for entry in parsed.opset_import if entry.domain in ("", "ai.onnx")), 0),
    )
    return model, parsed


def parse_model(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise BenchError("no_model", f"Cannot read the model {path}: {error.strerror}. Check the path.") from None
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output or not model.opset_import:
        raise BenchError("bad_model", f"{path} is not an ONNX model. It appears to be {_appearance(path)}.")
    return model


def _appearance(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(64)
    if not head:
        return "empty. Copy or download it again"
    if head[4:8] == b"ORTM":
        return "in ORT format. Give the .onnx file that it was made from; bench tries ORT format itself"
    known = (kind for magic, kind in SIGNATURES.items() if head.lstrip().startswith(magic))
    return next(known, "cut short, or a file of another kind. Copy or export it again")


def _tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    for part in all_graphs(graph):
        yield from part.initializer
        yield from (attribute.t for node in part.node for attribute in node.attribute if attribute.HasField("t"))


def _external_files(graph: onnx.GraphProto, path: Path) -> tuple[str, ...]:
    stored_apart = [tensor for tensor in _tensors(graph) if tensor.data_location == onnx.TensorProto.EXTERNAL]
    names = sorted({item.value for tensor in stored_apart for item in tensor.external_data if item.key == "location"})
    for name in names:
        # Windows' rules know both separators, and drives too.
        if PureWindowsPath(name).anchor or ".." in PureWindowsPath(name).parts:
            raise BenchError("bad_model", f"{path} names weights outside its folder ({name}). Export it again.")
    return tuple(names)


def _hash(files: list[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def _input(entry: onnx.ValueInfoProto, index_limit: int | None) -> ModelInput:
    kind = (entry.type.WhichOneof("value") or "untyped").removesuffix("_type")
    tensor = entry.type.optional_type.elem_type.tensor_type if kind == "optional" else entry.type.tensor_type
    dims = tuple(map(_dim, tensor.shape.dim)) if tensor.HasField("shape") else None
    return ModelInput(entry.name, kind, tensor.elem_type, dims, index_limit)


def _dim(dim: onnx.TensorShapeProto.Dimension) -> Dim:
    if dim.HasField("dim_value"):
        return int(dim.dim_value) if dim.dim_value >= 0 else None
    return None if dim.dim_param in ("", "?", "-1", "None") else str(dim.dim_param)
