"""Inputs that are maps and sequences."""

import numpy as np
import pytest
from onnx import helper
from skl2onnx import to_onnx
from skl2onnx.common.data_types import DictionaryType, FloatTensorType, StringTensorType
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from tests import models
from tests.models import FLOAT, node, tensor


def outputs_of(setup):
    return setup.check.original_outputs(setup.prepared.workload.feeds[:1])[0]


def test_a_sequence_is_generated_or_read(tmp_path, scenario, set_up):
    listed = helper.make_tensor_sequence_value_info("items", FLOAT, [2])
    nodes = [node("ConcatFromSequence", ["items"], ["y"], axis=0)]
    model = models.save(tmp_path / "m.onnx", nodes, [listed], [tensor("y", None)])
    assert outputs_of(set_up(scenario(model=model)))["y"].shape == (8,)
    np.savez(tmp_path / "a.npz", items=[[1, 2], [3, 4], [5, 6]])
    assert outputs_of(set_up(scenario(model=model, data="a.npz")))["y"].tolist() == [1, 2, 3, 4, 5, 6]


@pytest.mark.slow
def test_a_map_of_scikit_learn_is_generated_or_read_from_a_table(tmp_path, scenario, set_up, cli):
    rows = [{"city": "Oslo" if n % 3 else "Lima", "age": float(n)} for n in range(12)]
    labels = ["old" if row["age"] > 5 or n == 0 else "young" for n, row in enumerate(rows)]
    pipeline = make_pipeline(DictVectorizer(), LogisticRegression()).fit(rows, labels)
    kind = DictionaryType(StringTensorType([1]), FloatTensorType([1]))
    (model := tmp_path / "m.onnx").write_bytes(
        to_onnx(pipeline, initial_types=[("row", kind)], target_opset=17).SerializeToString()
    )
    assert outputs_of(set_up(scenario(model=model)))["output_label"].item() in labels
    lines = [f"{row['city']},{row['age']},{label}" for row, label in zip(rows, labels, strict=True)]
    (tmp_path / "t.csv").write_text("\n".join(["city,age,label", *lines]))
    path = scenario(model=model, data="t.csv")
    np.testing.assert_allclose(
        outputs_of(set_up(path))["output_probability[0].values"], pipeline.predict_proba(rows)[0], atol=1e-5
    )
    assert cli("measure", path, "--json").json["task_metric"]["original"] == pipeline.score(rows, labels) < 1
