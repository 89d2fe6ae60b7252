"""A change whose answers were not shown to be the same is offered, and never recommended."""

import pytest
from PIL import Image

import bench
from bench.jobs.tuning.program_outputs import ProgramCheck, UserCommand
from tests import models
from tests.conftest import SMALL
from tests.generation import decoders
from tests.models import node, tensor
from tests.quality import cases

COSINE = {"accuracy": {"min_cosine": 0.9}}
LOSSY = {"precision": "int8_weights"}


def doubt(setup, **settings):
    plan = setup.planners.of(setup.job.requested.baseline_provider).plan(setup.baseline.config | settings)
    found = setup.check.doubt(plan)
    return found and found.code


def no_data(folder):
    return COSINE


def few(folder):
    return COSINE | {"data": cases.samples(folder, 30, cases.rows)}


def wrong_labels(folder):
    data = cases.samples(folder, 40, lambda rng: {"x": rng.normal(size=(1, 8)), "label": rng.integers(8)})
    return COSINE | {"data": data, "model": models.matmuls(folder / "m.onnx", width=8, rows=1)}


def bare_images(folder):
    (folder / "photos").mkdir()
    for number in range(32):
        Image.new("RGB", (16, 16), (number, 90, 200)).save(folder / f"photos/{number}.png")
    return COSINE | {"data": "photos", "model": models.CONVNET}


def named_columns(folder):
    rows = [f"{row},{row % 3},{row % 5},{row % 7}" for row in range(40)]
    (folder / "flats.csv").write_text("\n".join(["area,rooms,floor,age", *rows]))
    return COSINE | {"data": "flats.csv", "model": models.matmuls(folder / "m.onnx", width=4, rows=1)}


def cosine_of_a_decoder(folder):
    decoders.tokenizer(decoders.one_file(folder / "export"))
    texts = str(decoders.texts(folder / "texts.txt", 32))
    return COSINE | {"model": folder / "export", "data": texts, "generate": {"new_tokens": 2}}


def state_left_out(folder):
    data = cases.samples(folder, 32, lambda rng: {name: rng.normal(size=(1, 128)) for name in ("chunk", "state")})
    return COSINE | {"model": cases.drifting_stream(folder / "m.onnx"), "data": data}


@pytest.mark.parametrize(
    ("keys", "code"),
    [
        (no_data, "accuracy_unproven"),
        (few, "few_samples"),
        (wrong_labels, "near_chance"),
        (bare_images, "guessed_preprocessing"),
        (named_columns, "guessed_columns"),
        (cosine_of_a_decoder, "weak_gate"),
        (state_left_out, "not_streaming"),
    ],
)
def test_these_warnings_withhold_a_lossy_variant_and_no_exact_one(set_up, scenario, tmp_path, keys, code):
    setup = set_up(scenario(**keys(tmp_path)), with_labels=True)
    assert code in [notice.code for notice in setup.job.notices.all]
    assert (doubt(setup, **LOSSY), doubt(setup, rewrite="slim")) == (code, None)


def unseedable(folder):
    shapes = [tensor("x", [4, 4])], [tensor("y", [4, 4])]
    return {"model": models.save(folder / "m.onnx", [node("RandomNormalLike", ["x"], ["y"])], *shapes, opset=9)}


def blank(folder):
    shapes = [tensor("x", [4, 4])], [tensor("y", [4, 4])]
    return {"model": models.save(folder / "m.onnx", [node("Sub", ["x", "x"], ["y"])], *shapes)}


def partly_recorded(folder):
    return {"unrecorded": "Calls of run_async are not recorded."}


@pytest.mark.parametrize(
    ("keys", "code"), [(unseedable, "outputs_vary"), (blank, "unrealistic_inputs"), (partly_recorded, "not_recorded")]
)
def test_these_withhold_any_change_but_that_of_threads_and_memory(set_up, scenario, tmp_path, keys, code):
    setup = set_up(scenario(**keys(tmp_path)))
    assert {doubt(setup, rewrite="slim"), doubt(setup, graph_optimization="basic")} == {code}
    assert doubt(setup, intra_threads=2, spinning=False, memory_arena=False, disable_prepacking=True) is None


def test_a_model_is_not_fixed_to_guessed_shapes_nor_are_weights_frozen_that_callers_can_feed(
    set_up, scenario, tmp_path
):
    assert doubt(set_up(scenario(model=models.lookup(tmp_path / "m.onnx"))), fixed_dims=True) == "guessed_shape"
    setup = set_up(scenario(model=cases.power_with_a_default(tmp_path / "m.onnx")))
    assert doubt(setup, rewrite="slim") == "weights_as_inputs"
    assert doubt(setup, rewrite="slim", repair="weights_as_inputs") is None


@pytest.mark.slow
@pytest.mark.race
def test_a_withheld_gain_is_offered_and_the_harmless_options_beside_it_are_recommended(scenario, cli, tmp_path):
    """The baseline packs its weights in each call. int8 is the only precision, and no samples can judge it."""
    model = models.matmuls(tmp_path / "m.onnx", layers=4, width=1024, rows=2)
    search = SMALL["search"] | {"precision": "int8_dynamic", "reduce_range": True}
    baseline = {"intra_threads": 1, "disable_prepacking": True}
    said = cli("run", scenario(model=model, **COSINE, baseline=baseline, search=search, budget="6s"))
    run = bench.load(next(tmp_path.glob("results/*")))
    assert (run.verdict, run.best.changes) == ("improved", {"disable_prepacking": False})
    assert (run.run_dir / "deploy/model/m.onnx").read_bytes() == model.read_bytes()
    offer = run.result.opportunities[0]
    assert (offer.code, offer.unproven, offer.gain.low > 1) == ("int8", "accuracy_unproven", True)
    assert "generated inputs" in offer.price and "`data`" in offer.next_step and offer.price in said.out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rare", "last_line", "found"),
    [
        (1, "", "In 100 calls of the command: worst cosine"),
        (1e4, "", "in the command, largest error"),
        (1, "print(y)", "the command prints the same in every run as it is, and something else"),
    ],
)
@pytest.mark.parametrize("call", ["session.run(None, {'x': x})", "bound(x)"])
def test_every_call_of_a_program_is_compared(set_up, scenario, tmp_path, monkeypatch, call, rare, last_line, found):
    """Its inputs differ from run to run unless it prints, and only one of its calls is unlike the samples."""
    monkeypatch.chdir(tmp_path)
    keys = {"data": cases.samples(tmp_path, 32, cases.rows), "accuracy": {"max_error": 0.5}}
    setup = set_up(scenario(model=models.matmuls(tmp_path / "m.onnx"), **keys, baseline=LOSSY))
    body = f"""
def bound(x):
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("h1")
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()
rng = np.random.default_rng({0 if last_line else None})
for n in range(100):
    x = rng.standard_normal((32, 128), "f") * np.float32({rare} if n == 57 else 1)
    (y,) = {call}
{last_line}"""
    job, check = setup.job, setup.check
    facts, scratch = setup.prepared.facts(job.source), setup.tuner.executor.scratch
    command = cases.program(tmp_path, body)
    in_program = ProgramCheck(UserCommand(command, facts, job.machine, scratch, 60), check, job.progress, False)
    replayed = check.check(setup.baseline)
    quality = in_program(setup.baseline, replayed)
    assert replayed.is_shown and found in str(quality)
    assert quality.is_shown == (rare == 1 and not last_line)
