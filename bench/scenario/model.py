"""A model's files, their hash, and what must be known of its graph to feed it."""

import stat
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from bench.core import cache
from bench.core.disk import hash_files
from bench.core.errors import BenchError
from bench.core.external_data import external_files, in_one_folder
from bench.core.result import Finding
from bench.scenario.index_limits import (
    CARRIERS,
    RECURRENT,
    Category,
    all_graphs,
    all_nodes,
    class_names,
    implied_sizes,
    index_limits,
    known_categories,
    known_keys,
)
from bench.scenario.sources import Fetch

Dim = int | str | None
"""A fixed size, a symbolic name, or None for a dynamic dimension without a name."""
# Before this IR version every initializer had to be listed as an input, and ORT takes them for constants all the same.
OVERRIDABLE_FROM = 4

SIGNATURES = {
    b"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull` to get the model itself",
    b"<": "an HTML or XML page. Download the raw file, not the page that shows it",
    b"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint. Export it to ONNX first",
    b"\x80": "a Python pickle, such as an old PyTorch checkpoint. Export it to ONNX first",
    b"\x1f\x8b": "a gzip archive. Unpack it first",
    b"GGUF": "a GGUF model. Give an ONNX export of it",
    b"\x89HDF": "a Keras model. Export it to ONNX first",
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
    implied: tuple[tuple[int, int], ...] = ()
    """Axes whose sizes the weights fix, with those sizes."""
    divides: bool = False
    length_of: str | None = None
    """The input of a recurrent operator whose steps it counts."""
    categories: tuple[tuple[int | None, Category], ...] = ()
    """A category that the model knows, for each column that it encodes. None is every column."""
    keys: tuple[Category, ...] = ()
    """The keys of a map, or of a sequence of maps. The last axis has a value for each."""
    is_probability: bool = False
    """Whether a sigmoid gives this output."""
    class_names: tuple[str, ...] = ()
    """The strings that an output could hold, as far as the graph shows them."""


@dataclass(frozen=True)
class Model:
    path: Path
    external: tuple[str, ...]
    """Weight files, relative to the model's folder."""
    sha256: str
    """The hash of the model file followed by its weight files."""
    size_mb: float
    inputs: tuple[ModelInput, ...]
    tensor_outputs: bool
    control_flow: bool
    operators: frozenset[str] = frozenset()
    opset: int = 0
    outputs: tuple[ModelInput, ...] = ()
    custom_ops: tuple[str, ...] = ()
    config_entries: tuple[tuple[str, str], ...] = ()
    """What the scenario gives every session of it."""
    provider_options: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    only_session: str | None = None
    overridable: tuple[ModelInput, ...] = ()
    """The inputs that have an initializer as their default, and that are not fed."""
    weight_bits: frozenset[int] = frozenset()
    findings: tuple[Finding, ...] = ()
    """Its slow patterns, where it was read for a job that can repair them."""

    def feeding(self, names: Collection[str]) -> "Model":
        """A copy in which the `overridable` inputs of these names are fed."""
        fed = tuple(entry for entry in self.overridable if entry.name in names)
        others = tuple(entry for entry in self.overridable if entry.name not in names)
        return replace(self, inputs=self.inputs + fed, overridable=others)

    @property
    def patterns(self) -> tuple[str, ...]:
        return tuple(finding.code for finding in self.findings)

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
    try:
        parsed = parse_model(path)
        external = external_files(parsed, path, fetch)
    except BenchError as error:
        if error.code == "bad_model":
            cache.forget_download(path)
        raise
    path = in_one_folder(path, external)
    graph, files = parsed.graph, [path, *(path.parent / name for name in external)]
    weights = {tensor.name for tensor in (*graph.initializer, *(each.values for each in graph.sparse_initializer))}
    inputs, nodes = [*_inputs(graph)], all_nodes(graph)
    quantized = [node for node in nodes if node.op_type == "MatMulNBits"]
    model = Model(
        path=path,
        external=external,
        sha256=hash_files(files),
        size_mb=sum(file.stat().st_size for file in files) / 1e6,
        inputs=tuple(entry for entry in inputs if entry.name not in weights),
        overridable=tuple(entry for entry in inputs if entry.name in weights and parsed.ir_version >= OVERRIDABLE_FROM),
        tensor_outputs=all(out.type.tensor_type.elem_type not in (0, onnx.TensorProto.STRING) for out in graph.output)
        and not any(entry.type.HasField("sequence_type") or entry.type.HasField("map_type") for entry in graph.input),
        control_flow=len(list(all_graphs(graph))) > 1,
        operators=frozenset(node.op_type for node in nodes),
        weight_bits=frozenset(each.i for node in quantized for each in node.attribute if each.name == "bits"),
        outputs=tuple(_outputs(graph)),
        opset=next((entry.version for entry in parsed.opset_import if entry.domain in ("", "ai.onnx")), 0),
    )
    return model, parsed


def parse_model(path: Path) -> onnx.ModelProto:
    try:
        facts = path.stat()
        # A device or a pipe would never end, and protobuf holds 2 GiB at most.
        readable = stat.S_ISDIR(facts.st_mode) or (stat.S_ISREG(facts.st_mode) and facts.st_size < 2**31)
        model = onnx.load(path, format="protobuf", load_external_data=False) if readable else onnx.ModelProto()
    except OSError as error:
        step = "Name an .onnx file in it." if path.is_dir() else "Check the path."
        raise BenchError("no_model", f"Cannot read the model {path}: {error.strerror}. {step}") from None
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output or not model.opset_import:
        raise BenchError("bad_model", f"{path} is not an ONNX model. It appears to be {_appearance(path)}.")
    return model


def _appearance(path: Path) -> str:
    if not path.is_file():
        return "a device or a pipe. Save the model as a file"
    with path.open("rb") as file:
        head = file.read(64)
    if not head:
        return "empty. Copy or download it again"
    if head[4:8] == b"ORTM":
        return "in ORT format. Give the .onnx file that it was made from; bench tries ORT format itself"
    if head[8:10] == b'{"':
        return "a safetensors checkpoint. Export it to ONNX first"
    known = (kind for magic, kind in SIGNATURES.items() if head.lstrip().startswith(magic))
    return next(known, "truncated, or a file of another kind. Copy or export it again")


def _inputs(graph: onnx.GraphProto) -> Iterator[ModelInput]:
    limits, implied, categories = index_limits(graph), implied_sizes(graph), known_categories(graph)
    nodes = all_nodes(graph)
    divisors = {name for node in nodes if node.op_type in ("Div", "Mod") for name in node.input[1:]}
    lengths = {name: node.input[0] for node in nodes if node.op_type in RECURRENT for name in node.input[4:5]}
    for entry in graph.input:
        name, (kind, elem_type, dims) = entry.name, _type_of(entry)
        axes = tuple((axis % len(dims), n) for axis, n in implied.get(name, {}).items() if dims and axis < len(dims))
        uses = axes, name in divisors, lengths.get(name), tuple(categories.get(name, {}).items())
        yield _with_items(ModelInput(name, kind, elem_type, dims, limits.get(name), *uses), entry.type, nodes)


def _with_items(found: ModelInput, kind: onnx.TypeProto, nodes: list[onnx.NodeProto]) -> ModelInput:
    """A sequence or a map is filled as one array is, and `packed` for the worker."""
    is_sequence = kind.HasField("sequence_type")
    inner = kind.sequence_type.elem_type if is_sequence else kind
    if inner.HasField("map_type"):
        keys = known_keys(found.name, inner.map_type.key_type == onnx.TensorProto.STRING, nodes)
        elem_type = inner.map_type.value_type.tensor_type.elem_type
        shape = (None, len(keys)) if is_sequence else (len(keys),)
        return replace(found, elem_type=elem_type, dims=shape, keys=keys)
    if not is_sequence:
        return found
    _, elem_type, dims = _type_of(onnx.ValueInfoProto(type=inner))
    return replace(found, elem_type=elem_type, dims=dims if dims is None else (None, *dims), implied=())


def _outputs(graph: onnx.GraphProto) -> Iterator[ModelInput]:
    squashed: set[str] = set()
    for node in graph.node:
        if node.op_type == "Sigmoid" or (node.op_type in CARRIERS and squashed.intersection(node.input[:1])):
            squashed.update(node.output)
    names = class_names(graph)
    for entry in graph.output:
        yield ModelInput(entry.name, *_type_of(entry), None, is_probability=entry.name in squashed, class_names=names)


def _type_of(entry: onnx.ValueInfoProto) -> tuple[str, int, tuple[Dim, ...] | None]:
    kind = (entry.type.WhichOneof("value") or "untyped").removesuffix("_type")
    tensor = entry.type.optional_type.elem_type.tensor_type if kind == "optional" else entry.type.tensor_type
    return kind, tensor.elem_type, tuple(map(_dim, tensor.shape.dim)) if tensor.HasField("shape") else None


def _dim(dim: onnx.TensorShapeProto.Dimension) -> Dim:
    if dim.HasField("dim_value"):
        return int(dim.dim_value) if dim.dim_value >= 0 else None
    return None if dim.dim_param in ("", "?", "-1", "None") else str(dim.dim_param)
