"""Read the user's own tensors. Nothing is unpickled."""

import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from bench.core import limits
from bench.core.errors import BenchError, first_few, suggest
from bench.requests.samples.files import Listing
from bench.requests.samples.items import Item
from bench.requests.samples.reader import Arrays, Destination, Reader, as_request
from bench.scenario.model import ModelInput
from bench.scenario.shapes import check_shape
from bench.scenario.values import Array, dtype_of, follows_from_name

# An .npz file may hold its label under one of these names.
LABELS = ("label", "labels")


class Archives(Reader):
    """An .npz file or an ONNX test_data_set folder for each sample."""

    def __init__(self, target: Destination) -> None:
        self._target = target

    def read(self, item: Item) -> Arrays:
        return read_sample(item.path, self._target.inputs, may_be_chunks=bool(self._target.scenario.stream))


class ArrayFiles(Reader):
    """A .npy file for each sample, or one whose first axis counts the samples."""

    def __init__(self, target: Destination, listing: Listing) -> None:
        fed = [entry for entry in target.open_inputs if not follows_from_name(entry)] or target.open_inputs
        if len(fed) != 1:
            names = first_few(entry.name for entry in fed) or "none"
            step = "Set the others under `inputs`, or save each sample with numpy.savez."
            raise BenchError("bad_data", f"A .npy file fills one input, and the model needs {names}. {step}")
        self._entry, self._wanted = fed[0], target.wanted(fed[0])
        shape = open_array(listing.root / listing.names[0]).shape
        dims, wanted = self._entry.dims or (), self._wanted or ()
        is_whole = len(shape) == len(dims) and (len(dims) < 2 or (dims[0] == shape[0]))
        is_one = is_whole or (shape and wanted[1:] == shape and wanted[1:] != (1,))
        self.rows = None if listing.names[1:] or is_one or not shape else shape[0]

    def read(self, item: Item) -> Arrays:
        # Opened for each sample, so that the pages of those before it leave the memory.
        array = open_array(item.path)
        array = np.array(array if item.index is None else array[item.index])
        return {self._entry.name: fit(as_request(array, self._wanted), self._entry, item.name)}

    def steps(self) -> list[str]:
        return [f"Each {'file' if self.rows is None else 'row'} goes to '{self._entry.name}'."]


def open_array(path: Path) -> Array:
    with _reading(path, "a .npy file"):
        return np.lib.format.open_memmap(path, mode="r")


def read_label(path: Path) -> object:
    """The label in an .npz file, if it is a single value."""
    if path.is_dir():
        return None
    found = [array for name, array in read_archive(path, limits.SAMPLE_BYTES, LABELS).items() if array.size == 1]
    return found[0].item() if found else None


def read_sample(path: Path, inputs: tuple[ModelInput, ...], may_be_chunks: bool = False) -> dict[str, Array]:
    """Where it `may_be_chunks`, an array can have one more axis, in front."""
    by_name = {entry.name: entry for entry in inputs}
    arrays = _read_test_data(path, list(by_name)) if path.is_dir() else read_archive(path, limits.SAMPLE_BYTES)
    arrays = {name: array for name, array in arrays.items() if name in by_name or name not in LABELS}
    for name, array in arrays.items():
        if name not in by_name:
            problem = f"{path} holds '{name}', which is not an input of the model."
            raise BenchError("bad_data", f"{problem} {suggest(name, by_name)}")
        if may_be_chunks and (dims := by_name[name].dims) is not None and array.ndim == len(dims) + 1:
            by_name[name] = replace(by_name[name], dims=(None, *dims))
    return {name: fit(array, by_name[name], path) for name, array in arrays.items()}


def read_tensor(path: Path, entry: ModelInput) -> Array:
    with _reading(path, "a .npy file or an ONNX tensor"):
        if path.suffix.lower() == ".pb":
            array = _read_proto(path)[1]
        else:
            with path.open("rb") as file:
                array = np.lib.format.read_array(file, allow_pickle=False)
    return fit(array, entry, path)


@contextmanager
def _reading(path: Path, wanted: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BenchError("bad_data", f"Cannot read {path}: {error.strerror or error}. Check the path.") from None
    except (ValueError, TypeError, EOFError, KeyError, MemoryError, zipfile.BadZipFile, zlib.error, DecodeError):
        message = f"{path} is not {wanted} of plain numbers or strings. Save it again; pickled objects are not read."
        raise BenchError("bad_data", message) from None


def read_archive(path: Path, most_bytes: int | None = None, only: Collection[str] = ()) -> dict[str, Array]:
    with _reading(path, "an .npz file"), zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if not member.filename.startswith("__MACOSX/")]
        if most_bytes:
            unpacked = sum(member.file_size for member in members)
            limits.require_within(most_bytes, unpacked, str(path), "bytes unpacked", "Save one request in each file.")
        return {
            member.filename.removesuffix(".npy"): np.lib.format.read_array(archive.open(member), allow_pickle=False)
            for member in members
            if not only or member.filename.removesuffix(".npy") in only
        }


def _read_proto(path: Path) -> tuple[str, Array]:
    tensor = onnx.load_tensor(path, format="protobuf")
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise BenchError("bad_data", f"{path} keeps its values in another file, which is not read. Save it whole.")
    return tensor.name, onnx.numpy_helper.to_array(tensor)


def _read_test_data(folder: Path, names: list[str]) -> dict[str, Array]:
    arrays = {}
    for index, name in enumerate(names):
        path = folder / f"input_{index}.pb"
        with _reading(path, "an ONNX tensor"):
            own_name, array = _read_proto(path)
            arrays[own_name if own_name in names else name] = array
    return arrays


def fit(array: Array, entry: ModelInput, path: Path | str) -> Array:
    """Numpy's default types are taken for the model's, as long as no value changes by more than rounding."""
    check_shape(entry, array.shape, str(path))
    dtype = dtype_of(entry)
    if (dtype.kind == "U") == (array.dtype.kind in "USO") and array.dtype.kind not in "cmM" and not array.dtype.names:
        with np.errstate(all="ignore"):
            converted = array.astype(dtype, order="C")
        rounded = dtype.kind == "f" and np.array_equal(np.isfinite(converted), np.isfinite(array))
        if dtype.kind == "U" or rounded or np.array_equal(converted, array):
            return converted
    found = f"{path} has {array.dtype.name} values that do not fit"
    raise BenchError("bad_data", f"Input '{entry.name}' holds {dtype.name}, but {found}. Convert them.")
