"""`bench sweep --vary model=...`, on real models whose quality is worked out here."""

import json
from pathlib import Path

import numpy as np
import pytest

import bench
from bench.core.errors import BenchError
from bench.core.progress import Progress
from bench.jobs.sweep_models import ModelList
from bench.scenario.flags import Flags
from tests import models
from tests.models import node, tensor

RNG = np.random.default_rng(0)
SAMPLES, WEIGHT = RNG.normal(size=(40, 1, 16)).astype(np.float32), RNG.normal(size=(16, 24)).astype(np.float32)


def projection(path, weight, output="embedding", padding=0):
    """`padding` adds work and megabytes, and changes no answer."""
    nodes, weights = [node("MatMul", ["x", "w"], ["y" if padding else output])], {"w": weight}
    if padding:
        nodes += [
            node("MatMul", ["x", "wide"], ["a"]),
            node("ReduceSum", ["a"], ["b"]),
            node("Add", ["y", "b"], [output]),
        ]
        weights["wide"] = np.zeros((16, padding), np.float32)
    return models.save(path, nodes, [tensor("x", [1, 16])], [tensor(output, [1, weight.shape[1]])], weights)


def with_samples(folder, labels=None):
    (folder / "data").mkdir()
    for number, x in enumerate(SAMPLES):
        np.savez(folder / f"data/{number:02}.npz", x=x, **({} if labels is None else {"label": labels[number]}))
    return {"data": "data"}


def overlap(one, other):
    def nearest(weight):
        vectors = SAMPLES[:, 0] @ weight
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return np.argsort(-(vectors @ vectors.T), axis=1)[:, 1:11]

    return np.mean([len({*a} & {*b}) / 10 for a, b in zip(nearest(one), nearest(other), strict=True)])


@pytest.mark.slow
def test_the_fastest_model_that_passes_is_the_best_and_each_row_has_its_quality_size_and_cost(cli, scenario, tmp_path):
    near, far = (WEIGHT + noise * RNG.normal(size=WEIGHT.shape).astype(np.float32) for noise in (0.02, 0.5))
    first = projection(tmp_path / "big.onnx", WEIGHT, padding=400_000)
    projection(tmp_path / "near.onnx", near), projection(tmp_path / "far.onnx", far)
    (tmp_path / "broken.onnx").write_text("no model")
    path = scenario(model=first, accuracy={"min_cosine": 0.99}, budget="6s", **with_samples(tmp_path))
    answer = cli(
        "sweep", path, "--vary", "model=big.onnx, far.onnx,near.onnx,broken.onnx", "--price", "3.6", "--json"
    ).json
    big, lossy, good, broken = answer["rows"]
    assert (answer["best"], answer["quality_measure"]) == ([{"model": "near.onnx"}], "worst cosine")
    want, got = (SAMPLES[:, 0] @ weight for weight in (WEIGHT, near))
    cosines = (want * got).sum(1) / np.linalg.norm(want, axis=1) / np.linalg.norm(got, axis=1)
    assert (big["quality"], good["quality"]) == pytest.approx((1, cosines.min()), abs=1e-5)
    assert ("misses `accuracy`" in lossy["unmet"][0], bool(broken["error"])) == (True, True)
    assert (big["pareto"], good["pareto"]) == (True, True)
    assert big["file_mb"] == pytest.approx(first.stat().st_size / 1e6, rel=0.01)
    assert good["cost_per_million"] == pytest.approx(1000 / good["metrics"]["throughput_per_s"]["value"])
    assert "Best: model=near.onnx" in Path(answer["run_dir"], "report.html").read_text()


@pytest.mark.slow
def test_embeddings_of_other_sizes_are_compared_by_neighbours_and_without_a_gate_none_is_traded(scenario, tmp_path):
    files = [
        projection(tmp_path / "base.onnx", WEIGHT, padding=400_000),
        projection(tmp_path / "small.onnx", WEIGHT[:, :8]),
    ]
    table = bench.sweep(
        scenario(model=files[0], budget="4s", **with_samples(tmp_path)), {"model": [*map(str, files)]}, out=None
    )
    assert table["quality"].tolist() == pytest.approx([1, overlap(WEIGHT, WEIGHT[:, :8])])
    assert table["best"].tolist() == [True, False]


@pytest.mark.slow
def test_classifiers_are_scored_on_the_labels_and_can_be_tuned_first(scenario, tmp_path):
    worse = WEIGHT + RNG.normal(size=WEIGHT.shape).astype(np.float32) / 3
    labels = (SAMPLES[:, 0] @ WEIGHT).argmax(1)
    files = [str(projection(tmp_path / f"{n}.onnx", own, "logits")) for n, own in enumerate((worse, WEIGHT))]
    path = scenario(model=files[0], vary={"model": ["0.onnx", "1.onnx"]}, **with_samples(tmp_path, labels))
    table = bench.sweep(path, tune=True, out=tmp_path / "out")
    assert table["quality"].tolist() == [np.mean((SAMPLES[:, 0] @ worse).argmax(1) == labels), 1]
    assert (table["best"].tolist(), len([*(tmp_path / "out").glob("*/run.json")])) == ([False, True], 2)


def test_a_folder_stands_for_its_files_with_the_original_first(tmp_path):
    for name in ("a_int8", "encoder_model", "b_q4"):
        (tmp_path / f"{name}.onnx").touch()
    for target, vary in ((tmp_path, {}), (None, {"model": [str(tmp_path)]})):
        listed = ModelList(target, Flags(vary=vary), Progress())
        assert [*listed.locations] == ["encoder_model.onnx", "b_q4.onnx", "a_int8.onnx"]


def test_files_of_one_name_are_told_apart_by_their_folders_and_a_scenario_cannot_name_code(scenario):
    listed = ModelList(None, Flags(vary={"model": ["x/small/m.onnx", "x/base/m.onnx"]}), Progress())
    assert [*listed.locations] == ["small/m.onnx", "base/m.onnx"]
    with pytest.raises(BenchError, match="--allow-code"):
        bench.sweep(scenario(vary={"model": ["net.py:build", "model.onnx"]}), out=None)


@pytest.mark.slow
@pytest.mark.parametrize("has_labels", [True, False])
def test_each_models_classes_are_those_that_its_own_config_names(has_labels, scenario, tmp_path):
    names, weight = np.array(["negative", "neutral", "positive"]), WEIGHT[:, :3]
    for folder, order in (("a", [0, 1, 2]), ("b", [2, 0, 1])):
        (tmp_path / folder).mkdir()
        projection(tmp_path / folder / "m.onnx", weight[:, order], "logits")
        (tmp_path / folder / "config.json").write_text(json.dumps({"id2label": dict(enumerate(names[order]))}))
    labels = names[(SAMPLES[:, 0] @ weight).argmax(1)] if has_labels else None
    path = scenario(
        model=tmp_path / "a/m.onnx", vary={"model": ["a/m.onnx", "b/m.onnx"]}, **with_samples(tmp_path, labels)
    )
    assert bench.sweep(path, budget="3s", out=None)["quality"].tolist() == [1, 1]
