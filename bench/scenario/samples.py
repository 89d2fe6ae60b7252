"""Read the user's own tensors. Nothing is unpickled."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from bench.core.errors import BenchError, suggest
from bench.scenario.model import ModelInput
from bench.scenario.shapes import check_shape
from bench.scenario.values import Array, dtype_of


def list_samples(data: Path) -> list[Path]:
    if data.is_file() or any(data.glob("input_*.pb")):
        return [data]
    found = [path for path in (*data.glob("*.npz"), *data.glob("test_data_set_*")) if not path.name.startswith(".")]
    if not found:
        problem = "holds no .npz file and no test_data_set_N folder" if data.is_dir() else "does not exist"
        raise BenchError("bad_data", f"`data` names {data}, which {problem}. Save each sample with numpy.savez.")
    return sorted(found)


def read_sample(path: Path, inputs: tuple[ModelInput, ...]) -> dict[str, Array]:
    by_name = {entry.name: entry for entry in inputs}
    arrays = _read_test_data(path, list(by_name)) if path.is_dir() else read_archive(path)
    arrays = {name: array for name, array in arrays.items() if name in by_name or name not in ("label", "labels")}
    for name in arrays.keys() - by_name.keys():
        raise BenchError("bad_data", f"{path} holds '{name}', which is no input of the model. {suggest(name, by_name)}")
    return {name: _fit(array, by_name[name], path) for name, array in arrays.items()}


def read_tensor(path: Path, entry: ModelInput) -> Array:
    with _reading(path, "a .npy file or an ONNX tensor"):
        if path.suffix == ".pb":
            array = onnx.numpy_helper.to_array(onnx.load_tensor(path))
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
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile, DecodeError):
        message = f"{path} is not {wanted} of plain numbers or strings. Save it again; pickled objects are not read."
        raise BenchError("bad_data", message) from None


def read_archive(path: Path) -> dict[str, Array]:
    with _reading(path, "an .npz file"), np.load(path, allow_pickle=False) as archive:
        return dict(archive)


def _read_test_data(folder: Path, names: list[str]) -> dict[str, Array]:
    arrays = {}
    for index, name in enumerate(names):
        path = folder / f"input_{index}.pb"
        with _reading(path, "an ONNX tensor"):
            tensor = onnx.load_tensor(path)
            arrays[tensor.name if tensor.name in names else name] = onnx.numpy_helper.to_array(tensor)
    return arrays


def _fit(array: Array, entry: ModelInput, path: Path) -> Array:
    """Numpy's default types are taken for the model's, as long as no value changes by more than rounding."""
    check_shape(entry, array.shape, str(path))
    dtype = dtype_of(entry)
    if (dtype.kind == "U") == (array.dtype.kind in "USO"):
        with np.errstate(all="ignore"):
            converted = array.astype(dtype, order="C")
        if dtype.kind in "fU" or np.array_equal(converted, array):
            return converted
    found = f"{path} has {array.dtype.name} values that do not fit"
    raise BenchError("bad_data", f"Input '{entry.name}' holds {dtype.name}, but {found}. Convert them.")
