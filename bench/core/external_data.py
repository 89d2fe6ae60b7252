"""The files in which a model keeps its weights. They are found and measured here, and never read."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PureWindowsPath

import onnx
from filelock import FileLock

from bench.core import cache
from bench.core.disk import cache_dir, link_or_copy, staging_folder
from bench.core.errors import BenchError
from bench.core.record import fingerprint


def external_files(model: onnx.ModelProto, path: Path, fetch: Callable[[str], Path]) -> tuple[str, ...]:
    """Check that each file of weights is there and whole, and return their names relative to the model's folder."""
    ends = _required_sizes(model, path)
    for name in ends:
        if leaves_folder(name):
            raise BenchError("bad_model", f"{path} names weights outside its folder ({name}). Export it again.")
    for name, end in ends.items():
        file = fetch(name)
        if not file.is_file():
            raise BenchError("no_model", f"{path} keeps its weights in {file}, which is missing. Put that file there.")
        if not any(file.resolve().is_relative_to(folder) for folder in _allowed_folders(path)):
            message = f"{file} is a link to {file.resolve()}, outside the model's folder. Put the file itself there."
            raise BenchError("bad_model", message)
        if (size := file.stat().st_size) < end:
            message = f"{file} is truncated: it has {size:,} of {end:,} bytes. Copy or download it again."
            raise BenchError("bad_model", message)
    return tuple(sorted(ends))


def in_one_folder(path: Path, external: Sequence[str]) -> Path:
    """The model where ORT will load it. ORT refuses weights behind a link, as all in the Hugging Face cache are."""
    files = {name: path.parent / name for name in (path.name, *external)}
    if not (external and any(file.is_symlink() for file in files.values())):
        return path
    stamps = [(name, file.resolve(), file.stat().st_size, file.stat().st_mtime_ns) for name, file in files.items()]
    folder = cache_dir("models") / fingerprint(stamps)
    with FileLock(cache.beside(folder, ".lock")):
        if not (cache.use(folder) and (folder / path.name).is_file()):
            with staging_folder(folder.parent) as scratch:
                for name, file in files.items():
                    link_or_copy(file.resolve(), Path(scratch, "model", name))
                cache.replace(folder, Path(scratch, "model"))
    return folder / path.name


def leaves_folder(name: str) -> bool:
    # Windows' rules know both separators, and drives too.
    return bool(PureWindowsPath(name).anchor) or ".." in PureWindowsPath(name).parts or "\0" in name


def _allowed_folders(path: Path) -> list[Path]:
    """The folders that may hold the weights. In the Hugging Face cache every file links into a shared `blobs`."""
    repos = [up.parent for up in path.parents if up.name == "snapshots" and up.parent.name.startswith("models--")]
    blobs = [folder.resolve() / "blobs" for repo in repos for folder in (repo, repo.parent)]
    return [path.parent.resolve(), path.resolve().parent, *blobs]


def _required_sizes(model: onnx.ModelProto, path: Path) -> dict[str, int]:
    ends: dict[str, int] = {}
    in_functions = _in_nodes(node for function in model.functions for node in function.node)
    for tensor in (*_in_graph(model.graph), *in_functions):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            where = {item.key: item.value for item in tensor.external_data}
            span = [where.get(key, "0") for key in ("offset", "length")]
            if len(where) < len(tensor.external_data) or "location" not in where or not all(map(str.isdecimal, span)):
                message = f"{path} does not say where the data of '{tensor.name}' is. Export it again."
                raise BenchError("bad_model", message)
            ends[where["location"]] = max(ends.get(where["location"], 0), sum(map(int, span)))
    return ends


def _in_graph(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    yield from (part for sparse in graph.sparse_initializer for part in (sparse.values, sparse.indices))
    yield from _in_nodes(graph.node)


def _in_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
    for node in nodes:
        for attribute in node.attribute:
            # A field that is not set reads as an empty tensor or graph.
            sparse = attribute.sparse_tensor
            yield from (attribute.t, *attribute.tensors, sparse.values, sparse.indices)
            for graph in (attribute.g, *attribute.graphs):
                yield from _in_graph(graph)
