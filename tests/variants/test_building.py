"""Variants made by the real tools, and run by real ORT."""

import json
import time

import numpy as np
import onnx
import pytest

import bench
from bench.core import clock
from bench.core.disk import cache_dir
from bench.core.failure import WorkerFailure
from bench.core.variant import STATIC
from bench.jobs.tuning.search import open_spaces
from bench.model.variant_building import read_recipe
from bench.race.heat import HeatSize
from tests import models
from tests.conftest import baseline_of
from tests.models import node, tensor

LOOSE = {"min_cosine": 0.9}


def operators(path):
    return {entry.op_type for entry in onnx.load(path).graph.node}


@pytest.fixture
def build(set_up, scenario):
    def make(baseline, **keys):
        setup = set_up(scenario(baseline=baseline, **keys))
        candidate = baseline_of(setup)
        setup.tuner.preparer.variants(candidate)
        return setup.tuner, candidate, read_recipe(candidate.plan.variant[-1])

    return make


def with_gelu(path):
    nodes = [node("MatMul", ["x", "w"], ["h"]), node("Div", ["h", "root"], ["d"]), node("Erf", ["d"], ["e"])]
    nodes += [node("Add", ["e", "one"], ["a"]), node("Mul", ["h", "a"], ["m"]), node("Mul", ["m", "half"], ["g"])]
    nodes.append(node("Identity", ["g"], ["y"]))
    weights = {"w": np.eye(16, dtype="f"), "root": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5)}
    return models.save(path, nodes, [tensor("x", ["batch", 4, 16])], [tensor("y", ["batch", 4, 16])], weights, opset=13)


def one_fragile_layer(path):
    """Its second layer reads small values beside a huge one that it ignores, which 8 bits cannot hold."""
    rng, width = np.random.default_rng(0), 512
    weights = {f"w{n}": rng.normal(0, width**-0.5, (width, width)).astype("f") for n in range(6)}
    weights["w1"][0] = 0
    weights["spike"] = np.eye(width, dtype="f")[0] * 300
    nodes = [node("MatMul", ["x", "w0"], ["a"]), node("Add", ["a", "spike"], ["h0"])]
    nodes += [node("MatMul", [f"h{n - 1}", f"w{n}"], [f"h{n}"], f"layer{n}") for n in range(1, 6)]
    return models.save(path, nodes, [tensor("x", [64, width])], [tensor("h5", [64, width])], weights)


@pytest.mark.parametrize(
    ("baseline", "said"),
    [
        ({"rewrite": "fused"}, "Fusions applied: 1 Gelu. Attention did not fuse."),
        ({"rewrite": "slim"}, "onnxslim turned"),
        ({"fixed_dims": True, "opset": 18}, "takes only these shapes: x [1, 4, 16]"),
        ({"format": "optimized"}, "this kind of CPU"),
        ({"format": "ort_runtime", "load_from": "bytes"}, "tied to ONNX Runtime"),
    ],
)
def test_an_exact_variant_gives_the_same_outputs_and_says_what_it_is(build, tmp_path, baseline, said):
    (tmp_path / "own").mkdir()
    tuner, candidate, recipe = build(baseline, model=with_gelu(tmp_path / "own/m.onnx"))
    assert said in " ".join(recipe.notes)
    assert tuner.executor.heat([candidate], HeatSize(1, 0)).samples["a"].rejection is None
    assert [path.name for path in (tmp_path / "own").iterdir()] == ["m.onnx"]


def test_the_weights_of_a_dense_layer_are_quantized_however_it_is_written(build, tmp_path):
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(0, 0.1, shape).astype("f") for name, shape in {"w": (64, 64), "b": 64}.items()}
    nodes = [node("MatMul", ["x", "w"], ["a"]), node("Add", ["a", "b"], ["h"])]
    nodes += [node("Gemm", ["h", "w", "b"], ["i"], transB=1), node("Gemm", ["i", "w"], ["j"], transB=1)]
    nodes.append(node("Gemm", ["j", "w", "b"], ["y"], alpha=2.0))
    (tmp_path / "own").mkdir()
    model = models.save(tmp_path / "own/m.onnx", nodes, [tensor("x", ["n", 64])], [tensor("y", ["n", 64])], weights)
    tuner, candidate, _ = build({"precision": "int8_weights"}, model=model, accuracy=LOOSE)
    made = [entry.op_type for entry in onnx.load(candidate.plan.session.model).graph.node]
    assert made == ["MatMulNBits", "Add", "MatMulNBits", "Add", "MatMulNBits", "Gemm"]
    assert tuner.check.check(candidate).held_out.worst_cosine > 0.999


@pytest.mark.parametrize(
    ("baseline", "model", "operator"),
    [
        ({"precision": "int8_dynamic"}, models.RANKER, "MatMulInteger"),
        ({"precision": "int4_weights"}, models.RANKER, "MatMulNBits"),
        ({"precision": "fp16"}, models.RANKER, "Cast"),
        ({"precision": "int8_qdq", "reduce_range": True}, models.CONVNET, "DequantizeLinear"),
        (
            {"precision": "int8_qoperator", "reduce_range": True, "calibration": "percentile"},
            models.CONVNET,
            "QLinearConv",
        ),
    ],
)
def test_a_lossy_variant_is_close_but_not_equal(build, baseline, model, operator):
    dims = {"items": 8} if model == models.RANKER else {"height": 16, "width": 16}
    tuner, candidate, _ = build(baseline, model=model, dims=dims, accuracy=LOOSE)
    found = tuner.check.check(candidate).held_out
    assert operator in operators(candidate.plan.session.model)
    assert found.worst_cosine > 0.9
    assert found.max_error > 0


@pytest.mark.slow
def test_a_variant_is_built_once_and_so_is_one_that_is_useless(build, tmp_path):
    model = models.matmuls(tmp_path / "m.onnx", seed=7)

    def stamps():
        with pytest.raises(WorkerFailure, match="no transformer fusion matched"):
            build({"rewrite": "fused"}, model=model)
        build({"format": "ort"}, model=model)
        return {path: path.stat().st_mtime_ns for path in cache_dir("variants").glob("*/*")}

    assert stamps() == stamps()


@pytest.mark.race
@pytest.mark.slow
def test_a_search_mends_a_fast_variant_by_keeping_the_fragile_node_in_float(scenario, tmp_path):
    (tmp_path / "data").mkdir()
    for n in range(32):
        np.savez(tmp_path / f"data/{n}.npz", x=np.random.default_rng(n).normal(size=(64, 512)), label=n)
    slow = {"intra_threads": 1, "precision": "original"}
    search = slow | {"precision": ["original", "int8_dynamic"], "reduce_range": True, "per_channel": True}
    path = scenario(
        model=one_fragile_layer(tmp_path / "m.onnx"),
        data="data",
        accuracy={"min_cosine": 0.995},
        baseline=slow,
        search=search,
        budget="8s",
    )
    run = bench.run(path, out=tmp_path)

    rejected = run.trial_records[1]
    assert (rejected.state, rejected.accuracy.worst_cosine < 0.995) == ("rejected", True)
    if rejected.ratio > 0.7:
        pytest.skip("int8 gains too little on this CPU to be worth mending")
    assert (run.verdict, run.best.config["selective"], run.best.accuracy.samples) == ("improved", True, 16)
    assert run.best.accuracy.worst_cosine >= 0.995
    recipe = json.loads((run.run_dir / "deploy/model/recipe.json").read_bytes())
    assert recipe["steps"][0]["details"]["kept_in_float"] == ["layer1"]
    assert not set(run.record.workload.held_out_feeds) & set(run.record.workload.accuracy_feeds)
    assert "Speed against accuracy" in (run.run_dir / "report.html").read_text()


@pytest.mark.slow
def test_a_variant_that_fails_on_the_held_out_samples_is_not_the_answer(scenario, tmp_path):
    """Every other sample has an outlier, which only the held-out half gets."""
    (tmp_path / "data").mkdir()
    for n in range(32):
        x = np.random.default_rng(n).normal(size=(64, 512))
        x[0, 0] = 1000 * (n % 2)
        np.savez(tmp_path / f"data/{n:02}.npz", x=x)
    model = models.matmuls(tmp_path / "m.onnx", layers=4, width=512, rows=64)
    search = {
        "intra_threads": 1,
        "precision": "int8_dynamic",
        "reduce_range": True,
        "per_channel": True,
        "selective": False,
        "denormal_as_zero": [False, True],
    }
    path = scenario(model=model, data="data", accuracy={"max_error": 0.5}, baseline={"intra_threads": 1}, search=search)
    run = bench.run(path, out=tmp_path)
    assert run.trial_records[1].cause is None
    assert run.best.changes == {}
    codes = [warning.code for warning in run.record.warnings]
    assert sum(bool(trial.accuracy) for trial in run.trial_records) == 2
    assert (codes.count("held_out_failed"), codes.count("no_lossy_variant")) == (1, 1)


@pytest.mark.slow
def test_convert_hands_over_the_model_its_recipe_and_its_operators(cli, tmp_path):
    arguments = ["convert", models.RANKER, "--set", "precision=int8_weights", "--set", "format=ort", "-o", "out"]
    answer = cli(*arguments, "--json").json
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "model.ort",
        "recipe.json",
        "required_operators.config",
    ]
    assert "MatMulNBits" in (tmp_path / "out/required_operators.config").read_text()
    assert answer["accuracy"]["worst_cosine"] > 0.99
    assert "accuracy_unproven" in [warning["code"] for warning in answer["warnings"]]
    assert cli(*arguments).code == 2


def test_too_few_samples_get_a_message(cli, scenario, tmp_path):
    np.savez(tmp_path / "one.npz", x=np.ones((32, 128)))
    said = cli("run", scenario(data="one.npz", accuracy=LOOSE))
    assert (said.code, "Give at least 4" in said.err) == (2, True)


def in_a_branch(path):
    inner = onnx.load(one_fragile_layer(path)).graph
    branches = {
        f"{side}_branch": onnx.helper.make_graph(nodes, side, [], [tensor(output, [64, 512])], weights)
        for side, nodes, output, weights in (
            ("then", inner.node, "h5", inner.initializer),
            ("else", [node("Neg", ["x"], ["negative"])], "negative", []),
        )
    }
    nodes = [node("If", ["choice"], ["y"], **branches)]
    return models.save(path, nodes, [*inner.input, tensor("choice", [], models.BOOL)], [tensor("y", [64, 512])])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("precision", "model"),
    [
        ("int8_dynamic", one_fragile_layer),
        ("int8_dynamic", in_a_branch),
        ("int8_qdq", one_fragile_layer),
        ("int8_qoperator", one_fragile_layer),
    ],
)
def test_one_model_with_switches_finds_the_fragile_node(build, tmp_path, precision, model):
    baseline = {"precision": precision, "selective": True, "reduce_range": True}
    inputs = {"choice": {"value": True}} if model is in_a_branch else {}
    *_, recipe = build(baseline, model=model(tmp_path / "m.onnx"), inputs=inputs, accuracy={"min_cosine": 0.99})
    kept = recipe.steps[0].details["kept_in_float"]
    # Static ranges also round the huge value where the first layer makes it.
    assert ([name for name in kept if name.startswith("layer")], len(kept)) == (["layer1"], 1 + (precision in STATIC))


@pytest.mark.slow
@pytest.mark.parametrize(("precision", "gate"), [("fp16", {"max_error": 1e-3}), ("int4_weights", {"min_cosine": 0.99})])
def test_other_precisions_are_ranked_too(build, tmp_path, precision, gate):
    model = one_fragile_layer(tmp_path / "m.onnx")
    tuner, candidate, recipe = build({"precision": precision, "selective": True}, model=model, accuracy=gate)
    assert 0 < len(recipe.steps[0].details["kept_in_float"]) < 7
    assert tuner.gate.miss(tuner.check.screen(candidate)) is None


@pytest.mark.slow
def test_building_counts_against_the_budget_only_where_most_variants_were_cached(set_up, scenario, tmp_path):
    def uncounted_s(*files):
        setup = set_up(scenario(model=models.matmuls(tmp_path / "own.onnx", seed=77)))
        (space,), found = open_spaces(setup), []
        for name, level in files:
            before = time.monotonic() - clock.now()
            candidate = space.candidate(space.starts()[0] | {"format": name, "graph_optimization": level})
            setup.tuner.preparer.variants(setup.tuner.enter(level, candidate))
            found.append(time.monotonic() - clock.now() - before)
        return found

    first = [("optimized", level) for level in ("basic", "extended", "all")]
    assert min(uncounted_s(*first)) > 0.05
    assert uncounted_s(*first, ("ort", "all"))[-1] < 0.01
