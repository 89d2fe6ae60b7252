import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

from bench.core.errors import BenchError
from bench.core.progress import Notices, Progress
from bench.scenario.loader import load_scenario
from tests import models
from tests.conftest import prepare
from tests.models import INT64, node, tensor


def subject_of(path):
    notices = Notices(Progress())
    prepared = prepare(load_scenario(path), path.parent / "inputs", notices)
    return prepared.workload, notices.all


def first_feed(workload):
    return dict(zip(workload.input_names, np.load(workload.feeds[0]).values(), strict=True))


def identities(path, *inputs):
    nodes = [node("Identity", [entry.name], [f"{entry.name}_out"]) for entry in inputs]
    outputs = [tensor(f"{entry.name}_out", None, entry.type.tensor_type.elem_type) for entry in inputs]
    return models.save(path, nodes, list(inputs), outputs)


def test_indices_stay_in_their_table_and_a_guess_is_told(tmp_path):
    workload, notices = subject_of(models.lookup(tmp_path / "m.onnx"))
    ids = first_feed(workload)["ids"]
    assert (ids.shape, ids.dtype, ids.min(), ids.max()) == ((1, 128), np.int32, 0, 9)
    assert "--dim length=N" in notices[0].message


def test_inputs_with_a_meaning_get_valid_values(tmp_path):
    inputs = [tensor("attention_mask", [1, 9], INT64), tensor("lengths", [1], INT64), tensor("sr", [], INT64)]
    inputs += [tensor("words", [2], TensorProto.STRING), tensor("half", [2], TensorProto.FLOAT16)]
    feed = first_feed(subject_of(identities(tmp_path / "m.onnx", *inputs))[0])
    assert feed["attention_mask"].all()
    assert (feed["lengths"].tolist(), feed["sr"].shape, int(feed["sr"])) == ([9], (), 16000)
    assert (feed["words"].dtype.kind, feed["half"].dtype) == ("U", np.float16)


def test_an_input_that_cannot_be_fed_is_refused_by_name(tmp_path):
    with pytest.raises(BenchError, match="'b' is of type bfloat16"):
        subject_of(identities(tmp_path / "m.onnx", tensor("b", [2], TensorProto.BFLOAT16)))


def test_a_mix_keeps_its_weights(tmp_path, scenario):
    mix = [{"dims": {"length": 4}, "weight": 3}, {"dims": {"length": 16}}]
    workload, _ = subject_of(scenario(model=models.lookup(tmp_path / "m.onnx"), workloads=mix))
    assert [shape.label for shape in workload.shapes] == ["length=4", "length=16"]
    assert workload.weights == [0.75, 0.25]
    assert workload.bounds == {"ids": ((1, 4), (1, 16))}


def test_the_users_samples_are_fed_as_they_are(tmp_path, scenario):
    (tmp_path / "data/test_data_set_0").mkdir(parents=True)
    np.savez(tmp_path / "data/a.npz", ids=np.array([[1, 2, 3]]))
    proto = numpy_helper.from_array(np.array([[4, 5, 6]], np.int32), "ids")
    (tmp_path / "data/test_data_set_0/input_0.pb").write_bytes(proto.SerializeToString())
    workload, _ = subject_of(scenario(model=models.lookup(tmp_path / "m.onnx"), data="data"))
    assert [np.load(feed)["arr_0"].tolist() for feed in workload.feeds] == [[[1, 2, 3]], [[4, 5, 6]]]


@pytest.mark.parametrize(
    ("arrays", "said"),
    [
        ({"ids": np.array([[{"a": 1}]], dtype=object)}, "pickled objects are not read"),
        ({"idz": np.ones((1, 2), int)}, "Did you mean 'ids'"),
        ({"ids": np.ones(3, int)}, r"takes \[batch, length\]"),
        ({"ids": np.array([[0.5]])}, "do not fit"),
        ({"ids": np.array([[1 + 0j]])}, "do not fit"),
    ],
)
def test_bad_samples_say_why(tmp_path, scenario, arrays, said):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(BenchError, match=said):
        subject_of(scenario(model=models.lookup(tmp_path / "m.onnx"), data="a.npz"))


def test_a_value_that_overflows_and_a_tensor_that_names_another_file_are_refused(tmp_path, scenario):
    model = identities(tmp_path / "m.onnx", tensor("x", [1]))
    np.save(tmp_path / "x.npy", np.array([1e300]))
    (tmp_path / "x.pb").write_bytes(TensorProto(dims=[1], data_type=1, data_location=1).SerializeToString())
    for file, said in (("x.npy", "do not fit"), ("x.pb", "in another file")):
        with pytest.raises(BenchError, match=said):
            subject_of(scenario(model=model, inputs={"x": {"file": file}}))
