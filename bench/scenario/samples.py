"""Read the user's own tensors. Nothing is unpickled."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from bench.core.errors import BenchError, suggest
from bench.files import limits
from bench.scenario.model import ModelInput
from bench.scenario.shapes import check_shape
from bench.scenario.values import Array, dtype_of


def list_samples(data: Path) -> list[Path]:
    if data.is_file() or any(data.glob("input_*.pb")):
        return [data]
    found = [*data.glob("[!.]*.[nN][pP][zZ]"), *data.glob("test_data_set_*")]
    if not found:
        problem = "holds no .npz file and no test_data_set_N folder" if data.is_dir() else "does not exist"
        raise BenchError("bad_data", f"`data` names {data}, which {problem}. Save each sample with numpy.savez.")
    return sorted(found)


def read_sample(path: Path, inputs: tuple[ModelInput, ...], may_be_chunks: bool = False) -> dict[str, Array]:
    """Where it `may_be_chunks`, an array can have one more axis, in front."""
    by_name = {entry.name: entry for entry in inputs}
    arrays = _read_test_data(path, list(by_name)) if path.is_dir() else read_archive(path, limits.SAMPLE_BYTES)
    arrays = {name: array for name, array in arrays.items() if name in by_name or name not in ("label", "labels")}
    for name in arrays.keys() - by_name.keys():
        raise BenchError("bad_data", f"{path} holds '{name}', which is no input of the model. {suggest(name, by_name)}")
    for name, array in arrays.items() if may_be_chunks else ():
        if (dims := by_name[name].dims) is not None and array.ndim == len(dims) + 1:
            by_name[name] = replace(by_name[name], dims=(None, *dims))
    return {name: _fit(array, by_name[name], path) for name, array in arrays.items()}


def read_tensor(path: Path, entry: ModelInput) -> Array:
    with _reading(path, "a .npy file or an ONNX tensor"):
        if path.suffix.lower() == ".pb":
            array = _read_proto(path)[1]
        else:
            with path.open("rb") as file:
                array = np.lib.format.read_array(file, allow_pickle=False)
    return _fit(array, entry, path)


@contextmanager
def _reading(path: Path, wanted: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BenchError("bad_data", f"Cannot read {path}: {error.strerror or error}. Check the path.") from None
    except (ValueError, TypeError, EOFError, KeyError, MemoryError, zipfile.BadZipFile, zlib.error, DecodeError):
        message = f"{path} is not {wanted} of plain numbers or strings. Save it again; pickled objects are not read."
        raise BenchError("bad_data", message) from None


def read_archive(path: Path, most_bytes: int | None = None) -> dict[str, Array]:
    with _reading(path, "an .npz file"), zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if not member.filename.startswith("__MACOSX/")]
        if most_bytes:
            unpacked = sum(member.file_size for member in members)
            limits.require_within(most_bytes, unpacked, str(path), "bytes unpacked", "Save one request in each file.")
        return {
            member.filename.removesuffix(".npy"): np.lib.format.read_array(archive.open(member), allow_pickle=False)
            for member in members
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


def _fit(array: Array, entry: ModelInput, path: Path) -> Array:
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
