"""What changed between two models. Nodes are matched by their place in the graph, never by name."""

import copy
import hashlib
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from math import prod
from pathlib import Path

import numpy as np
import onnx

from bench.core.record import Record, fingerprint
from bench.model.costs import GraphCosts
from bench.model.diff_alignment import matches
from bench.model.edges import reads, type_of
from bench.scenario.index_limits import all_nodes
from bench.scenario.weights import pieces, stored_tensors, values, visible_tensors

STRUCTURAL = ("interface", "node", "wiring", "attribute")
# What nodes are matched by, from the strictest to the loosest.
CRITERIA = ("weights", "attributes", "operator")
Nodes = Sequence[onnx.NodeProto]
Pairs = list[tuple[onnx.NodeProto | None, onnx.NodeProto | None]]


class Change(Record):
    kind: str
    """version, interface, operator, node, wiring, attribute, shape or weight."""
    where: str
    old: str | None
    new: str | None


class Compared:
    """One of the two models."""

    def __init__(self, model: onnx.ModelProto, folder: Path, costs: GraphCosts) -> None:
        self.model, self.folder, self.tensors = model, folder, stored_tensors(model.graph)
        self.shapes = {name: dims for n in costs.nodes for name, dims in zip(n.outputs, n.output_shapes, strict=True)}
        self.inputs = [entry for entry in model.graph.input if entry.name not in self.tensors]
        self.digests = {name: _digest(tensor, folder) for name, tensor in self.tensors.items()}

    def inside(self, subgraph: onnx.GraphProto) -> "Compared":
        """The same model, with the tensors that the nodes of this subgraph read by each name."""
        inner = copy.copy(self)
        inner.tensors = visible_tensors(subgraph, self.tensors)
        own = {name: _digest(tensor, self.folder) for name, tensor in stored_tensors(subgraph).items()}
        inner.digests = {name: own.get(name) or self.digests[name] for name in inner.tensors}
        return inner

    def keys(self, nodes: Nodes, criterion: str) -> list[Hashable]:
        """What must be equal for each node to match one of the other model."""
        if criterion == "operator":
            return [(node.domain, node.op_type) for node in nodes]
        keys: list[Hashable] = [(node.domain, node.op_type, *_attributes(node).items()) for node in nodes]
        if criterion == "attributes":
            return keys
        keys = [(key, *map(self.digests.get, node.input)) for key, node in zip(keys, nodes, strict=True)]
        # A node that has an equal one among these matches nothing by its weights, since either could be meant.
        counts = Counter(keys)
        return [key if counts[key] == 1 else object() for key in keys]


@dataclass(frozen=True)
class GraphDiff:
    changes: list[Change]
    renamed: int

    @property
    def same_structure(self) -> bool:
        return not any(change.kind in STRUCTURAL for change in self.changes)


def diff_models(old: Compared, new: Compared) -> GraphDiff:
    matcher = _Matcher(old, new)
    nodes = list(matcher.graphs(old.model.graph, new.model.graph))
    changes = [
        *_differing("version", _versions(old.model), _versions(new.model)),
        *_differing("interface", _interface(old), _interface(new)),
        *_differing("operator", _counts(old.model), _counts(new.model)),
        *nodes,
    ]
    return GraphDiff(changes, matcher.renamed)


class _Matcher:
    def __init__(self, old: Compared, new: Compared) -> None:
        self._old, self._new, self.renamed = old, new, 0
        self._new_name: dict[str, str] = {}
        """Each old tensor to the new one in its place."""
        self._matched_new: set[str] = set()

    def _match(self, pairs: Iterable[tuple[str, str]]) -> None:
        for old, new in pairs:
            self._new_name[old] = new
            self._matched_new.add(new)

    def graphs(self, old: onnx.GraphProto, new: onnx.GraphProto) -> Iterator[Change]:
        old_inputs = [entry.name for entry in old.input if entry.name not in self._old.tensors]
        new_inputs = [entry.name for entry in new.input if entry.name not in self._new.tensors]
        self._match(zip(old_inputs, old_inputs if {*old_inputs} == {*new_inputs} else new_inputs, strict=False))
        pairs = self._align(_canonical(old), _canonical(new), CRITERIA)
        for a, b in pairs:
            if a and b:
                self._match(zip(a.output, b.output, strict=False))
        for a, b in pairs:
            if a and b:
                yield from self._nodes(a, b)
            elif a:
                yield Change(kind="node", where=_title(a), old=a.op_type, new=None)
            elif b:
                yield Change(kind="node", where=_title(b), old=None, new=b.op_type)
        for a, b in zip(old.output, new.output, strict=False):
            yield from self._wire(f"output {b.name}", a.name, b.name)

    def _align(self, old: Nodes, new: Nodes, criteria: Sequence[str]) -> Pairs:
        """Pair nodes by the first criterion, and then what is left between the matches by the next."""
        if not (criteria and old and new):
            return [*((node, None) for node in old), *((None, node) for node in new)]
        pairs: Pairs = []
        a = b = 0
        for i, j in matches(self._old.keys(old, criteria[0]), self._new.keys(new, criteria[0])):
            pairs += [*self._align(old[a:i], new[b:j], criteria[1:]), (old[i], new[j])]
            a, b = i + 1, j + 1
        return pairs + self._align(old[a:], new[b:], criteria[1:])

    def _nodes(self, a: onnx.NodeProto, b: onnx.NodeProto) -> Iterator[Change]:
        title = _title(b)
        if a.name != b.name:
            self.renamed += 1
        yield from _differing("attribute", _attributes(a), _attributes(b), f"{title}: ")
        for position, (first, second) in enumerate(zip_longest(a.input, b.input, fillvalue="")):
            if first in self._old.tensors and second in self._new.tensors:
                yield from self._weight(f"{title}: {second}", first, second)
            else:
                yield from self._wire(f"{title}: input {position}", first, second)
        shapes = self._old.shapes.get(a.output[0]), self._new.shapes.get(b.output[0])
        if shapes[0] is not None and shapes[1] is not None and shapes[0] != shapes[1]:
            yield Change(kind="shape", where=title, old=str(list(shapes[0])), new=str(list(shapes[1])))
        inner = {attribute.name: attribute.g for attribute in b.attribute if attribute.HasField("g")}
        for attribute in a.attribute:
            if attribute.name in inner:
                yield from self._subgraphs(attribute.g, inner[attribute.name])

    def _subgraphs(self, old: onnx.GraphProto, new: onnx.GraphProto) -> list[Change]:
        outer = self._old, self._new
        self._old, self._new = self._old.inside(old), self._new.inside(new)
        changes = list(self.graphs(old, new))
        self._old, self._new = outer
        return changes

    def _wire(self, where: str, first: str, second: str) -> Iterator[Change]:
        """A tensor of a node that was added or removed is reported with that node, and not here."""
        both_known = first in self._new_name and second in self._matched_new
        became_constant = (first in self._old.tensors) != (second in self._new.tensors)
        if (both_known and self._new_name[first] != second) or became_constant or bool(first) != bool(second):
            yield Change(kind="wiring", where=where, old=first or None, new=second or None)

    def _weight(self, where: str, first: str, second: str) -> Iterator[Change]:
        if self._old.digests[first] == self._new.digests[second]:
            return
        a, b = (self._old.tensors[first], self._old.folder), (self._new.tensors[second], self._new.folder)
        old, new = _described(*a), _described(*b)
        numeric = onnx.TensorProto.STRING not in (a[0].data_type, b[0].data_type)
        if a[0].dims == b[0].dims and prod(a[0].dims) > 4 and numeric:
            pairs = zip(pieces(*a), pieces(*b), strict=True)
            largest = np.max([np.abs(x.astype(np.float64) - y.astype(np.float64)).max() for x, y in pairs])
            new += f", which differs by up to {largest:.3g}"
        yield Change(kind="weight", where=where, old=old, new=new)


def _canonical(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Order the nodes depth first from the outputs, whatever their order in the file. Constants count as weights."""
    nodes = [node for node in graph.node if not (node.op_type == "Constant" and node.attribute[0].HasField("t"))]
    maker = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    roots = [*(maker[entry.name] for entry in graph.output if entry.name in maker), *range(len(nodes))]
    order, seen, stack = [], set(), [(index, False) for index in reversed(roots)]
    while stack:
        index, expanded = stack.pop()
        if expanded:
            order.append(nodes[index])
        elif index not in seen:
            seen.add(index)
            stack += [(index, True), *((maker[name], False) for name in reversed(reads(nodes[index])) if name in maker)]
    return order


def _title(node: onnx.NodeProto) -> str:
    return f"{node.name or node.output[0]} ({node.op_type})"


def _described(tensor: onnx.TensorProto, folder: Path) -> str:
    content = values(tensor, folder).tolist() if prod(tensor.dims) <= 4 else list(tensor.dims)
    return f"{onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).name} {content}"


def _digest(tensor: onnx.TensorProto, folder: Path) -> str:
    digest = hashlib.sha1(usedforsecurity=False)
    for piece in pieces(tensor, folder):
        digest.update(repr(piece.tolist()).encode() if piece.dtype == object else piece.tobytes())
    return f"{onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)} {tuple(tensor.dims)} {digest.hexdigest()}"


def _attributes(node: onnx.NodeProto) -> dict[str, str]:
    found = {}
    for attribute in sorted(node.attribute, key=lambda attribute: attribute.name):
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto):
            value = onnx.numpy_helper.to_array(value).tolist()
        if not isinstance(value, onnx.GraphProto):
            text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
            found[attribute.name] = text if len(text) < 80 else f"{text[:40]}... ({fingerprint(text)[:8]})"
    return found


def _versions(model: onnx.ModelProto) -> dict[str, str]:
    return {
        "IR version": str(model.ir_version),
        "producer": f"{model.producer_name} {model.producer_version}".strip(),
        **{f"opset {entry.domain or 'ai.onnx'}": str(entry.version) for entry in model.opset_import},
    }


def _interface(side: Compared) -> dict[str, str]:
    ends = [*(("input", entry) for entry in side.inputs), *(("output", entry) for entry in side.model.graph.output)]
    return {f"{role} {entry.name}": type_of(entry) for role, entry in ends}


def _counts(model: onnx.ModelProto) -> dict[str, str]:
    counts = Counter(node.op_type for node in all_nodes(model.graph))
    return {op_type: str(count) for op_type, count in counts.items()}


def _differing(kind: str, old: dict[str, str], new: dict[str, str], prefix: str = "") -> Iterator[Change]:
    for key in old | new:
        if old.get(key) != new.get(key):
            yield Change(kind=kind, where=prefix + key, old=old.get(key), new=new.get(key))
