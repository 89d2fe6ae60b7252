"""The replay does what the program does, and apply() changes nothing that was not replayed."""

import os
import subprocess
import threading
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest

import bench
from bench.core.plan import Call
from bench.core.progress import Progress
from bench.deploy.python import session_source
from bench.requests.command_process import hooked
from bench.scenario.flags import Flags
from bench.search.job_spec import read_job
from bench.search.planner import Planner
from bench.worker.caller import Caller
from bench.worker.calls import CallLoop
from tests import models
from tests.application.programs import program
from tests.machines import NVIDIA, RUNTIME, context, machine

SHRINK = "memory.enable_memory_arena_shrinkage"
CUDA, TENSORRT, OPENVINO, CPU = (f"{name}ExecutionProvider" for name in ("CUDA", "Tensorrt", "OpenVINO", "CPU"))
# In place of a GPU: ORT makes each session on the CPU, and says that it got the providers that were asked for.
PRETEND = """
create = ort.InferenceSession._create_inference_session
def pretend(session, providers, options, *_):
    pairs = zip(providers, options) if options else providers
    session.given = [each if isinstance(each, tuple) else (each, {}) for each in pairs]
    create(session, ["CPUExecutionProvider"], None)
    session._providers = [*dict.fromkeys([*dict(session.given), "CPUExecutionProvider"])]
ort.InferenceSession._create_inference_session = pretend
"""


class Replay:
    """A recorded program, and its scenario as a run reads it."""

    def __init__(self, folder, body):
        nodes = [models.node("Mul", ["x", "gain"], ["y"]), models.node("Neg", ["x"], ["z"])]
        x, y, z = (models.tensor(name, [32, 128]) for name in "xyz")
        models.save(folder / "g.onnx", nodes, [x, models.tensor("gain", [])], [y, z], {"gain": np.float32(3)})
        self.folder, self.command = folder, program(folder, body)
        self.found = bench.record(self.command, folder / "rec")
        self.job = read_job(self.found.scenario, Flags(allow_code=True), Progress())
        self.scenario, self.baseline = self.job.source.scenario, self.job.requested.baseline
        self.prepared = self.job.prepare_model(folder / "inputs")
        self.workload = self.prepared.workload

    def plan(self, **changes):
        runtime = RUNTIME.replace(version=ort.__version__)
        host = context(machine(1, nvidia=NVIDIA), self.workload, runtime, devices=("CPU", "GPU"))
        planner = Planner(self.job.requested.baseline_provider, host, self.prepared.model, baseline=self.baseline)
        return planner.plan(self.baseline | changes)

    def run_tuned(self, task="apply", **changes):
        """What the program prints, and the folder of the hook."""
        hook, facts = self.folder / task, self.prepared.facts(self.job.source)
        (hook / "pairs").mkdir(parents=True)
        plan = self.plan(**changes).with_session(preload_cuda=False)
        (hook / "session.py").write_text(session_source(plan, self.baseline | changes, machine(1), facts, hook))
        done = subprocess.run(self.command, env=os.environ | hooked(hook, task), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip(), hook


@pytest.fixture
def replay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda body: Replay(tmp_path, body)


def timed_calls(replay, way):
    """What the worker's timed function of each sample returns."""
    session = ort.InferenceSession(replay.prepared.model.path, providers=[CPU])
    caller, results = CallLoop(Caller({"model": session}, {"model": way.model_dump()}, {"model": threading.Lock()})), []
    for file in replay.workload.feeds:
        request = replay.workload.request(file).model_dump()
        feed = dict(zip(request["calls"][0]["inputs"], np.load(file).values(), strict=True))
        results.append([float(output[0, 0]) for output in caller.bind(request, [feed])()])
        assert [*caller.outputs(request, [feed])] == ["y", "z"]
    return results


def test_each_call_is_replayed_with_its_outputs_run_options_and_initializers(replay):
    found = replay(f"""
        session, options, array = make("g.onnx"), ort.RunOptions(), feed(5)["x"]
        options.add_run_config_entry("{SHRINK}", "cpu:0")
        options.only_execute_path_to_fetches = True
        session.run(["y"], feed(1) | {{"gain": np.array(7, np.float32)}}, options)
        session.run(["y"], feed(2), run_options=options)
        session.run(None, feed(4))
        binding = session.io_binding()
        binding.bind_input("x", "cpu", 0, 1, array.shape, array.ctypes.data)
        binding.bind_output("z")
        session.run_with_iobinding(binding, options)
    """)
    assert (found.found.warnings, found.scenario.search["memory_arena"]) == ((), [True])
    for way in (Call(), Call(io_binding=True), Call(io_binding=True, graph_capture=True, one_at_a_time=True)):
        assert timed_calls(found, way) == [[7], [6], [12, -4], [-5]]
    given = {SHRINK: "cpu:0", "only_execute_path_to_fetches": "1"}
    assert [found.workload.options_of(file).run_options for file in found.workload.feeds] == [given, given, {}, given]

    options = ort.SessionOptions()
    options.enable_cpu_mem_arena = False
    session = ort.InferenceSession(found.prepared.model.path, options, providers=[CPU])
    caller = CallLoop(Caller({"model": session}, {"model": Call().model_dump()}, {"model": None}))
    request = found.workload.request(found.workload.feeds[0]).model_dump()
    with pytest.raises(Exception, match="arena"):
        caller.bind(request, [{"x": np.ones((32, 128), np.float32)}])()

    _, hook = found.run_tuned("compare", graph_optimization="basic")
    assert ((hook / "equal").stat().st_size, (hook / "unread").exists()) == (4, False)


@pytest.mark.slow
def test_the_calls_of_several_models_keep_their_outputs(replay):
    found = replay("""
        first, second = make("g.onnx"), make("a.onnx")
        first.run(["z"], feed())
        second.run(["h1"], feed())
        first.run(["y"], feed())
    """)
    asked = {(call.session, call.options.outputs) for own in found.workload.requests.values() for call in own.calls}
    assert {("g", ("z",)), ("a", ())} <= asked <= {("g", ("z",)), ("a", ()), ("g", ("y",))}


def test_set_providers_is_recorded_and_apply_survives_it(replay):
    found = replay(f"""{PRETEND}
session = make("a.onnx")
session.set_providers(["{CUDA}"], [{{"prefer_nhwc": 1, "sdpa_kernel": 2}}])
session.run(None, feed())
print(session.given, session.get_session_options().enable_mem_pattern, os.environ.get("NVIDIA_TF32_OVERRIDE"))
session.set_providers(session._fallback_providers)
print(session.get_providers(), session.get_session_options().enable_mem_pattern)
""")
    assert found.scenario.baseline == {"provider": "cuda", "cuda.prefer_nhwc": True}
    said, hook = found.run_tuned("compare", memory_pattern=False, **{"cuda.prefer_nhwc": False})
    given = [(CUDA, {"sdpa_kernel": "2", "device_id": 0, "use_tf32": 1}), (CPU, {})]
    assert said.splitlines() == [f"{given} False None", f"{[CPU]} True"]
    assert (hook / "equal").stat().st_size == 1


@pytest.mark.parametrize(
    ("providers", "baseline", "replayed"),
    [
        pytest.param([CUDA], {"provider": "cuda"}, [{"device_id": 0, "use_tf32": 1}, {}], marks=pytest.mark.slow),
        pytest.param(
            [(CUDA, {"enable_cuda_graph": True, "use_tf32": 0, "gpu_mem_limit": 12345})],
            {"provider": "cuda", "cuda.cuda_graph": True, "cuda.use_tf32": False},
            [{"device_id": 0, "use_tf32": 0, "enable_cuda_graph": 1, "gpu_mem_limit": "12345"}, {}],
            marks=pytest.mark.slow,
        ),
        (
            [(TENSORRT, {"trt_fp16_enable": True, "trt_sparsity_enable": True}), (CUDA, {"use_tf32": 0})],
            {"provider": "tensorrt", "tensorrt.precision": "fp16"},
            [{"trt_fp16_enable": True, "trt_sparsity_enable": "True"}, {"use_tf32": "0"}, {}],
        ),
        pytest.param(
            [TENSORRT], {"provider": "tensorrt", "tensorrt.cuda_fallback": False}, [{}, {}], marks=pytest.mark.slow
        ),
        (
            [(OPENVINO, {"device_type": "GPU", "precision": "FP32", "num_of_threads": 3})],
            {
                "provider": "openvino",
                "openvino.device": "GPU",
                "openvino.precision": "f32",
                "openvino.size_pool": False,
            },
            [{"device_type": "GPU", "num_of_threads": "3"}, {}],
        ),
        pytest.param(
            [("CoreMLExecutionProvider", {"EnableOnSubgraphs": True, "RequireStaticInputShapes": 1})],
            {"provider": "coreml", "coreml.RequireStaticInputShapes": "1"},
            [{"EnableOnSubgraphs": "True", "RequireStaticInputShapes": "1"}, {}],
            marks=pytest.mark.slow,
        ),
    ],
)
def test_the_baseline_gives_its_providers_the_programs_options(replay, providers, baseline, replayed):
    found = replay(f"{PRETEND}\nort.InferenceSession('a.onnx', providers={providers}).run(None, feed())")
    assert (found.scenario.baseline, found.found.warnings, found.plan().lossy) == (baseline, (), False)
    for entry, options in zip(found.plan().session.providers, replayed, strict=True):
        assert {key: entry.options[key] for key in options} == options


def test_a_session_that_cannot_be_replayed_is_named_and_left_as_it_is(replay):
    found = replay("""
        odd, other = ort.SessionOptions(), ort.SessionOptions()
        odd.add_free_dimension_override_by_name("n", 1)
        other.intra_op_num_threads = 1
        sessions = [make("a.onnx", odd), make("a.onnx"), make("a.onnx", other), make("b.onnx", odd)]
        for number in (0, 0, 0, 1, 1, 2, 3):
            sessions[number].run(None, feed(number))
        print([session.get_session_options().enable_mem_pattern for session in sessions])
    """)
    said = [each.message for each in found.found.warnings]
    assert [model.name for model in found.found.models] == ["a"] and found.scenario.unrecorded == said
    assert sum("add_free_dimension_override_by_name" in each for each in said) == 2
    assert len(said) == 3 and all(each.endswith("apply() leaves it as it is.") for each in said)
    assert {np.load(file)["x"][0, 0] for file in Path("rec/samples/a").iterdir()} == {1}
    assert found.scenario.search["affinity"] == ["none"]
    assert found.run_tuned(memory_pattern=False)[0] == "[True, False, True, True]"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("providers", "entry", "named"),
    [
        ([(CUDA, {"user_compute_stream": "140000"})], ("a", "b"), "user_compute_stream"),
        ([(OPENVINO, {"device_type": "AUTO:GPU,CPU"})], ("a", "b"), "device_type=AUTO"),
        ([CUDA, OPENVINO], ("a", "b"), f"{OPENVINO} behind {CUDA}"),
        ([CUDA], ("gpu_graph_id", "2"), "gpu_graph_id"),
    ],
)
def test_where_no_session_can_be_replayed_the_cause_is_named(replay, providers, entry, named):
    with pytest.raises(bench.BenchError, match=named):
        replay(f"""{PRETEND}
options = ort.RunOptions()
options.add_run_config_entry{entry}
ort.InferenceSession("a.onnx", providers={providers}).run(None, feed(), options)
""")


@pytest.mark.parametrize(
    ("keys", "said"), [({"outputs": "nothing"}, "has no output"), ({"sample_calls": {"a.npz": {}}}, "no such sample")]
)
def test_a_call_that_the_model_cannot_take_is_refused(scenario, tmp_path, keys, said):
    with pytest.raises(bench.BenchError, match=said):
        read_job(scenario(**keys), Flags(), Progress()).prepare_model(tmp_path / "inputs")
