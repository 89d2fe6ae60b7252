"""Whole commands on real models, judged by plain ONNX Runtime."""

import runpy
import subprocess
from xml.etree import ElementTree

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnxruntime import quantization

import bench
from tests import models
from tests.conftest import SMALL
from tests.models import node, tensor
from tests.quality import cases

pytestmark = pytest.mark.slow
ONE_THREAD = {"intra_threads": 1}
INT8 = {"precision": "int8_qdq", "reduce_range": True}


def session_of(path):
    return ort.InferenceSession(path, providers=["CPUExecutionProvider"])


def on_the_samples(session, folder):
    return [session.run(None, dict(np.load(file))) for file in sorted(folder.glob("data/*"))]


def confident(session, folder):
    return sum(int(np.sum(output[0, 4:] > 0.25)) for (output,) in on_the_samples(session, folder))


@pytest.mark.race
def test_a_detector_that_joins_boxes_and_scores_ends_in_int8_that_keeps_its_scores(scenario, cli, tmp_path):
    model, data = cases.joined_detector(tmp_path / "m.onnx"), cases.samples(tmp_path, 40, cases.pictures)
    search = {name: value for name, value in SMALL["search"].items() if name != "selective"} | INT8
    keys = {"model": model, "data": data, "accuracy": {"min_cosine": 0.98}, "baseline": ONE_THREAD, "budget": "5s"}
    said = cli("run", scenario(**keys, search=search), "--out", "out")
    run = bench.load(next(tmp_path.glob("out/*")))
    if run.trial_records[1].ratio > 0.8:
        pytest.skip("int8 gains too little on this CPU")
    deployed = runpy.run_path(str(run.run_dir / "deploy/session.py"))["create_session"]()
    assert run.best.config["precision"] == "int8_qdq"
    assert confident(deployed, tmp_path) == pytest.approx(confident(session_of(model), tmp_path), rel=0.15)
    line = "Compared 'output0' with the original's on 40 samples: worst cosine"
    assert line in said.out and line.replace("'", "&#39;") in (run.run_dir / "report.html").read_text()


def test_compare_fails_a_detector_whose_scores_are_lost_and_says_so_everywhere(scenario, cli, tmp_path):
    model, data = cases.joined_detector(tmp_path / "m.onnx"), cases.samples(tmp_path, 8, cases.pictures)

    class Reader(quantization.CalibrationDataReader):
        feeds = (dict(np.load(file)) for file in tmp_path.glob("data/*"))

        def get_next(self):
            return next(self.feeds, None)

    quantization.quantize_static(model, tmp_path / "int8.onnx", Reader(), reduce_range=True)
    assert confident(session_of(tmp_path / "int8.onnx"), tmp_path) == 0 < confident(session_of(model), tmp_path)
    keys = {"data": data, "baseline": ONE_THREAD, "threshold": "90%"}
    old = scenario("old.json", model=model, **keys)
    new = scenario("new.json", model=tmp_path / "int8.onnx", accuracy={"min_cosine": 0.99}, **keys)
    said = cli("compare", old, new, "--markdown", "pr.md", "--junit", "junit.xml")
    assert said.code == 1 and "Failed: " in said.out and "quality is worse" in said.out
    assert "channels 4 to 9 of 'output0'" in said.out
    assert "quality is worse" in (tmp_path / "pr.md").read_text()
    assert "quality is worse" in ElementTree.parse(tmp_path / "junit.xml").find(".//failure").get("message")


@pytest.mark.parametrize("gate", [{"min_cosine": 0.99}, {"min_detections": "85%"}])
def test_a_good_detector_is_not_refused_for_its_number_of_rows(scenario, tmp_path, gate):
    model, data = cases.detector_with_nms(tmp_path / "m.onnx"), cases.samples(tmp_path, 40, cases.pictures)
    done = bench.convert(scenario(model=model, data=data, accuracy=gate), tmp_path / "out", settings=INT8)
    counts = [[len(boxes) for boxes, *_ in on_the_samples(session_of(path), tmp_path)] for path in (model, done.model)]
    assert counts[0] != counts[1]
    assert done.quality.is_shown and 0.85 < done.quality.score.detections < 1


def test_the_head_is_the_first_that_is_kept_in_float(scenario, tmp_path):
    rng, model = np.random.default_rng(0), tmp_path / "m.onnx"
    weights = {name: rng.normal(0, 128**-0.5, (128, 128)).astype("f") for name in ("w0", "w1", "w2")}
    # One scale for the head's result cannot hold its small columns.
    weights["w2"][:, :4] *= 300
    nodes = [node("MatMul", [a, f"w{n}"], [b], f"layer{n}") for n, (a, b) in enumerate(["xa", "ab", "by"])]
    models.save(model, nodes, [tensor("x", [32, 128])], [tensor("y", [32, 128])], weights)
    path = scenario(model=model, data=cases.samples(tmp_path, 8, cases.rows), accuracy={"min_cosine": 0.99})
    assert "of 'y'" in bench.convert(path, tmp_path / "all", settings=INT8).problem
    done = bench.convert(path, tmp_path / "some", settings=INT8 | {"selective": True})
    assert done.problem is None and '"layer2"' in (tmp_path / "some/recipe.json").read_text()
    assert "2 of 3 nodes" in done.notes[0]


def test_a_decoder_is_judged_on_its_cached_steps(scenario, tmp_path):
    model = cases.decoder_with_fragile_steps(tmp_path)
    data = cases.samples(tmp_path, 32, lambda rng: {"input_ids": rng.integers(cases.WORDS, size=(1, 200))})
    path = scenario(model=model, data=data, generate={"new_tokens": 8}, accuracy={"min_top1": "85%"})
    done = bench.convert(path, tmp_path / "out", settings={"precision": "int8_weights", "block_size": 64})

    def next_tokens(path):
        past = np.zeros((cases.WORDS, 1, 1, cases.WIDTH), "f")
        feed = {"input_ids": np.arange(cases.WORDS)[:, None], "use_cache_branch": np.array([True])}
        feed |= {"past_key_values.0.key": past, "past_key_values.0.value": past}
        return session_of(path).run(["logits"], feed)[0].argmax(-1)

    agreement = np.mean(next_tokens(model) == next_tokens(done.model))
    assert done.quality.score.top1 == pytest.approx(agreement, abs=0.06) and agreement < 0.7
    assert "in the decoding steps is below 85.0%" in done.problem


@pytest.mark.parametrize(("chunks", "passes"), [(64, True), (2000, False)])
def test_a_stream_is_checked_to_its_end(scenario, tmp_path, chunks, passes):
    data = cases.samples(tmp_path, 4, lambda rng: {"chunk": rng.normal(size=(chunks, 1, 128)).astype("f")})
    path = scenario(
        model=cases.drifting_stream(tmp_path / "m.onnx"), stream={}, data=data, accuracy={"min_cosine": 0.99}
    )
    done = bench.convert(path, tmp_path / "out", settings={"precision": "int8_weights"})
    assert (done.problem is None) == passes
    assert f"4 streams of {4 * chunks:,} chunks in all" in str(done.quality)


def test_a_model_with_random_operators_is_checked_with_them_seeded(scenario, tmp_path):
    model, data = cases.voice(tmp_path / "m.onnx"), cases.samples(tmp_path, 32, cases.rows)
    keys = {"data": data, "accuracy": {"min_cosine": 0.99}, "baseline": ONE_THREAD}
    done = bench.convert(scenario(model=model, **keys), tmp_path / "out", settings={"precision": "int8_weights"})
    assert done.quality.is_shown and "random operators seeded" in str(done.quality) and not done.warnings
    assert "RandomNormalLike" in {entry.op_type for entry in onnx.load(done.model).graph.node}
    other = scenario("other.json", model=cases.voice(tmp_path / "other.onnx", seed=1), **keys)
    assert "quality is worse" in bench.compare(scenario(model=model, **keys), other).failures


def test_an_exact_change_is_compared_on_every_sample(scenario, tmp_path):
    def clipped(name, highest):
        weights = {"low": np.float32(-100), "high": np.float32(highest)}
        shape = [tensor("x", [32, 128])], [tensor("y", [32, 128])]
        return models.save(tmp_path / name, [node("Clip", ["x", "low", "high"], ["y"])], *shape, weights)

    keys = {"data": cases.samples(tmp_path, 60, cases.rows), "baseline": ONE_THREAD}
    np.savez(tmp_path / "data/041.npz", x=np.full((32, 128), 20, "f"))
    sides = [scenario(f"{n}.json", model=clipped(f"{n}.onnx", n), **keys) for n in (100, 10)]
    assert "differs by up to 10" in bench.compare(*sides).outputs.detail


@pytest.mark.race
@pytest.mark.parametrize(
    ("model", "body"),
    [
        (cases.two_powers, "ys = [session.run(None, {'x': x, 'usual': np.array(n != 150)})[0][0] for n in range(300)]"),
        (
            cases.power_with_a_default,
            "ys = [session.run(None, {'x': x, 'power': np.array(4, 'f')})[0][0] for n in range(300)]",
        ),
    ],
)
def test_a_program_prints_the_same_with_what_is_recommended(cli, tmp_path, model, body):
    model(tmp_path / "m.onnx")
    command = cases.program(tmp_path, f"x = np.full({cases.LENGTH}, 2, 'f')\n{body}\nprint(ys[0], ys[150])")
    run_dir = cli("run", "--budget", "8s", "--provider", "cpu", "--json", "--", *command).json["run_dir"]
    applied = f"import runpy; runpy.run_path({run_dir + '/deploy/session.py'!r})['apply'](); runpy.run_path('app.py')"
    printed = [
        subprocess.run(words, cwd=tmp_path, capture_output=True, check=True).stdout
        for words in (command, [command[0], "-c", applied])
    ]
    assert printed[0] == printed[1] and printed[0].split()[1] == b"16.0"
