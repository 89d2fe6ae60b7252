"""`deploy/` holds nothing of the samples, and is verified on inputs that are generated in their shapes."""

import json
import shutil
from datetime import UTC, datetime

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import bench
from bench.core.progress import Progress
from bench.deploy import stand_ins
from bench.jobs.tuning.run_folder import first_record
from bench.scenario.flags import Flags
from bench.search.job_spec import read_job
from bench.store.run import RunFolder
from bench.store.writer import RunWriter
from tests import models
from tests.conftest import SMALL
from tests.generation import decoders
from tests.generation.test_streams import recurrent
from tests.store.test_run import STORED

PRIVATE = 4711.25


def described(path, tmp_path):
    """The stand-ins of a scenario, as a workload whose files are written, and the scenario's own workload."""
    job = read_job(path, Flags(), Progress())
    writer = RunWriter(tmp_path / "out", first_record("measure", job).replace(started_at=datetime.now(UTC)))
    prepared = job.prepare_model(writer.folder / "inputs")
    writer.describe(prepared.facts(job.source), prepared.workload)
    found = stand_ins.StandIns.model_validate_json(stand_ins.describe(bench.load(writer.folder)).model_dump_json())
    workload = stand_ins.without_samples(RunFolder(tmp_path / "verify", writer.record).workload)
    stand_ins.write(found, workload, prepared.models)
    for file in workload.files:
        made, real = arrays_of(file), arrays_of(writer.folder / "inputs" / file.rpartition("inputs")[2][1:])
        assert [(each.shape, each.dtype) for each in made] == [(each.shape, each.dtype) for each in real]
    return workload


def arrays_of(file):
    with np.load(file) as archive:
        return [*archive.values()]


def parsed(path, text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(model, path)
    return path


def samples(folder, count=4, **arrays):
    folder.mkdir()
    for number in range(count):
        np.savez(folder / f"patient-{number}.npz", **{name: make(number) for name, make in arrays.items()})
    return str(folder)


def test_indices_masks_sizes_and_set_values_fit_the_model(scenario, tmp_path):
    text = """g (int64[1, n] ids, float[1, n] mask, int64[2] to, int64[1] age, float[1] gain) => (float[?, ?] y) {
        rows = Gather(table, ids)
        masked = Mul(rows, mask)
        louder = Mul(masked, gain)
        y = Reshape(louder, to)
    }"""
    model = parsed(tmp_path / "m.onnx", text, table=np.ones(5, np.float32))
    data = samples(
        tmp_path / "data",
        ids=lambda n: np.full((1, 6 * (n + 1)), 4),
        to=lambda n: np.array([3, 2 * (n + 1)]),
        age=lambda n: np.array([47]),
    )
    workload = described(scenario(model=model, data=data, inputs={"gain": {"value": 3}}), tmp_path)
    session = ort.InferenceSession(model)
    assert len(workload.feeds) == 4
    for feed in (dict(zip(workload.input_names, arrays_of(file), strict=True)) for file in workload.feeds):
        assert (session.run(None, feed)[0] == 3).all() and feed["age"] != 47


def test_a_stream_starts_from_zeros_and_is_batched(scenario, tmp_path):
    data = samples(tmp_path / "data", input=lambda n: np.full((5, 1, 16), PRIVATE, np.float32))
    batch = {"sizes": [1, 2], "axes": {"input": 0, "state": 1}}
    path = scenario(model=recurrent(tmp_path / "r.onnx"), stream={"every": "10ms"}, data=data, batch=batch)
    workload = described(path, tmp_path)
    chunks, state = arrays_of(workload.batches[2])
    assert (chunks.shape, chunks.max() <= 1, state.any()) == ((5, 2, 16), True, False)


def test_each_of_several_models_gets_its_own(scenario, tmp_path):
    named = {
        "a": {"model": str(models.matmuls(tmp_path / "a.onnx"))},
        "b": {"model": str(models.lookup(tmp_path / "b.onnx"))},
    }
    (tmp_path / "s.json").write_text(json.dumps({"models": named}))
    workload = described(tmp_path / "s.json", tmp_path)
    for call in (call for request in workload.requests.values() for call in request.calls):
        feed = dict(zip(call.inputs, arrays_of(call.feed), strict=True))
        assert ort.InferenceSession(named[call.session]["model"]).run(None, feed)


def shipped(path, tmp_path):
    run = bench.measure(path, out=tmp_path / "out")
    run_dir = next((tmp_path / "out").iterdir())
    deploy = shutil.copytree(run_dir / "deploy", tmp_path / "shipped")
    content = b"".join(file.read_bytes() for file in deploy.rglob("*") if file.is_file() and file.suffix != ".onnx")
    assert run and not [*deploy.rglob("*.np[yz]"), *deploy.rglob("*.png")]
    return run_dir, deploy, content.replace(str(tmp_path).encode(), b"")


@pytest.mark.slow
def test_a_lossy_model_is_unproven_without_its_samples_and_judged_with_them(scenario, tmp_path):
    rng = np.random.default_rng(0)
    data = samples(tmp_path / "cohort", 40, x=lambda n: rng.normal(PRIVATE, 900, (32, 128)).astype(np.float32))
    baseline = {"intra_threads": 1, "precision": "int8_qdq"}
    run_dir, deploy, content = shipped(scenario(data=data, accuracy={"min_cosine": 0.99}, baseline=baseline), tmp_path)
    assert [word for word in (b"patient", b"cohort") if word in content] == []

    alone, around = bench.verify(deploy, budget=1), bench.verify(run_dir / "deploy", budget=1)
    assert (alone.holds, alone.problems, alone.inputs) == (None, (), "generated")
    assert alone.quality.unproven.code == "accuracy_unproven" and "1 generated" not in around.outputs
    assert "generated_inputs" in [warning.code for warning in alone.warnings]
    assert (around.inputs, around.quality.is_shown, around.quality.samples) == ("measured", True, 40)

    shutil.copyfile(deploy / "verify/original/model/model.onnx", deploy / "model/model.onnx")
    assert "its hash differs" in bench.verify(deploy, budget=1).problems[0]


@pytest.mark.slow
def test_a_generation_is_verified_without_its_prompts(scenario, tmp_path):
    (tmp_path / "model").mkdir()
    decoders.one_file(tmp_path / "model")
    decoders.tokenizer(tmp_path / "model")
    decoders.texts(tmp_path / "letters.txt")
    keys = SMALL | {"data": str(tmp_path / "letters.txt"), "generate": {"prompt_tokens": 8, "new_tokens": 4}}
    run_dir, deploy, content = shipped(scenario(model=tmp_path / "model", **keys), tmp_path)
    record = bench.load(run_dir).record
    private = ["letters", record.decoding.prompt, record.workload.previews[0].text]
    assert [text for text in private if json.dumps(text)[1:-1].encode() in content] == []
    found = bench.verify(deploy, budget=1)
    assert (found.problems, "1 generated prompt with 3 decoding steps" in found.outputs) == ((), True)


@pytest.mark.slow
def test_generated_inputs_that_the_original_refuses_are_no_failed_check(scenario, tmp_path):
    text = "g (int64[4] n) => (float[4] y) { at = Sub(n, first) y = Gather(table, at) }"
    model = parsed(tmp_path / "m.onnx", text, table=np.ones(5, np.float32), first=np.array(100))
    path = scenario(model=model, data=samples(tmp_path / "data", n=lambda n: np.full(4, 100 + n)), **SMALL)
    with pytest.raises(bench.BenchError, match=r"(?s)refuses generated inputs.*run folder") as raised:
        bench.verify(shipped(path, tmp_path)[1], budget=1)
    assert raised.value.exit_code == 3


@pytest.mark.slow
def test_a_deploy_folder_that_holds_its_inputs_is_verified_on_them(tmp_path):
    found = bench.verify(shutil.copytree(STORED / "deploy", tmp_path / "deploy"), budget=1)
    assert (found.inputs, found.quality.is_shown) == ("measured", True)
