from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import bench
from bench.core.variant import REPAIRS
from bench.model.repair_registry import apply_repair, find_patterns
from bench.quality.tensors import paired
from bench.quality.tolerance import Tolerance
from bench.worker.outputs import flatten
from tests import models
from tests.conftest import SMALL
from tests.quality import cases
from tests.repairs import patterns

EQUATIONS = ("...c,dc->...d", "abc,cde->abde", "abce,ecd->abd", "bc, dec -> bed")


def found_in(model):
    return [finding.code for finding in find_patterns(model, Path())]


def outputs(model):
    session = ort.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    feed = np.random.default_rng(0).uniform(0.1, 2, session.get_inputs()[0].shape).astype(np.float32)
    return flatten(["y"], session.run(None, {"x": feed}))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in REPAIRS),
        *(("einsum_weights", {"equation": equation.replace(" ", "")}) for equation in EQUATIONS),
        *(("constant_power", {"exponent": exponent}) for exponent in (0.5, -1, -2, 4)),
    ],
)
def test_a_repair_finds_its_pattern_removes_it_and_keeps_the_outputs(name, options):
    model = getattr(patterns, name)(**options)
    assert found_in(model) == [name]
    before = outputs(model)
    assert apply_repair(model, name)
    assert (found_in(model), apply_repair(model, name)) == ([], None)
    after = outputs(model)
    if name in ("conv_integer", "nbits_level"):
        assert 0 < np.linalg.norm(after["y"] - before["y"]) < 0.02 * np.linalg.norm(before["y"])
    else:
        assert Tolerance().difference(*paired(before, after), {}) is None


def test_a_tensor_with_the_columns_of_the_maps_swapped_fails_the_check():
    maps, model = outputs(patterns.zipmap()), patterns.zipmap()
    apply_repair(model, "zipmap")
    assert "differs" in Tolerance().difference(*paired(maps, {"y": outputs(model)["y"][:, ::-1]}), {})


def test_what_only_looks_like_a_pattern_is_left_alone():
    old, equations = (
        patterns.weights_as_inputs(),
        ("abc,bd->acd", "abc,cd->adb", "abc,bc->ab", "abc,cc->abc", "...c,cde->...de"),
    )
    old.ir_version = 3
    sound = [old, patterns.constant_power(exponent=2), *(patterns.einsum_weights(equation=each) for each in equations)]
    sound += [onnx.load(path) for path in (models.RANKER, models.CONVNET)]
    assert [*map(found_in, sound)] == [[]] * len(sound)


def test_inspect_points_from_dynamic_to_static_quantization(tmp_path):
    onnx.save(patterns.conv_integer(), tmp_path / "m.onnx")
    finding = bench.inspect(tmp_path / "m.onnx", static=True).findings[0]
    assert (finding.code, "static quantization" in finding.remedy) == ("conv_integer", True)


@pytest.mark.slow
def test_convert_makes_a_repair_and_quantizes_after_it(cli, tmp_path):
    onnx.save(patterns.conv_integer(), tmp_path / "m.onnx")
    said = cli(
        "convert",
        "m.onnx",
        "--set",
        "repair=conv_integer",
        "--set",
        "precision=int8_qoperator",
        "--set",
        "reduce_range=true",
        "--out",
        "out",
        "--json",
    )
    assert said.json["accuracy"]["worst_cosine"] > 0.99
    assert "QLinearConv" in [node.op_type for node in onnx.load(said.json["model"]).graph.node]
    assert "does not have the pattern `zipmap`" in cli("convert", "m.onnx", "--set", "repair=zipmap", "--out", "no").err
    assert "Did you mean 'zipmap'" in cli("convert", "m.onnx", "--set", "repair=zipmaps", "--out", "no").err


def tuned(scenario, tmp_path, model, searched=("repair",), **keys):
    """The other options are fixed, since three seconds are too few to show that they gain nothing and drop them."""
    onnx.save(model, tmp_path / "m.onnx")
    search = {name: value for name, value in SMALL["search"].items() if name not in searched}
    return bench.run(
        scenario(model="m.onnx", **SMALL | {"search": search, "budget": "3s"} | keys), out=tmp_path / "out"
    )


@pytest.mark.slow
@pytest.mark.race
def test_an_exact_repair_is_recommended_and_deployed(scenario, tmp_path):
    run = tuned(scenario, tmp_path, patterns.dequantized_weights(1024))
    assert (run.verdict, run.best.changes) == ("improved", {"repair": "dequantized_weights"})
    assert found_in(onnx.load(run.run_dir / "deploy/model/model.onnx")) == []


@pytest.mark.slow
@pytest.mark.race
def test_a_repair_with_a_price_is_only_offered_unless_accuracy_permits_it(scenario, tmp_path):
    gate = {"accuracy": {"min_cosine": 0.99}}
    maps = tuned(scenario, tmp_path, patterns.zipmap(), **gate)
    assert maps.best.config["repair"] == "none"
    offer = maps.result.opportunities[0]
    assert (offer.code, offer.gain.low > 3, "--set repair=zipmap" in offer.next_step) == ("zipmap", True, True)
    nbits = tuned(scenario, tmp_path, patterns.nbits_level(2048))
    assert (nbits.best.config["repair"], nbits.result.opportunities[0].code) == ("none", "nbits_level")
    gate["data"] = cases.samples(tmp_path, 32, lambda rng: {"x": rng.normal(size=(4, 2048))})
    assert tuned(scenario, tmp_path, patterns.nbits_level(2048), **gate).best.changes == {"repair": "nbits_level"}


@pytest.mark.slow
def test_flushing_is_the_first_trial_on_denormal_weights(scenario, tmp_path):
    run = tuned(scenario, tmp_path, patterns.denormal_weights(), searched=("repair", "denormal_as_zero"))
    assert run.trial_records[1].changes == {"denormal_as_zero": True}
