import json
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import bench
from bench.core.progress import Progress
from bench.scenario.flags import Flags
from bench.scenario.loader import load_scenario
from bench.search.job_spec import read_job
from bench.worker import call_log
from tests import models
from tests.application.programs import program
from tests.commands import await_line, started


@pytest.fixture
def record(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda body, **more: bench.record(program(tmp_path, body), tmp_path / "rec", **more)


def counts(found):
    return {model.name: model.calls for model in found.models}


def samples(found, name):
    return [dict(np.load(file)) for file in sorted(Path(found.scenario).parent.glob(f"samples/{name}/*"))]


def test_the_scenario_has_the_programs_options_order_gaps_and_inputs(record, tmp_path):
    found = record("""
        options = ort.SessionOptions()
        options.enable_cpu_mem_arena, options.intra_op_num_threads = False, 1
        first = make("a.onnx", options)
        options.intra_op_num_threads = 2
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.add_session_config_entry("session.disable_prepacking", "1")
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        second = make(open("b.onnx", "rb").read(), options)
        os.remove("a.onnx")
        for number in range(6):
            first.run(None, feed(number))
            time.sleep(0.02)
            second.run(None, input_feed=feed())
            binding = second.io_binding()
            binding.bind_cpu_input("x", feed(-1)["x"])
            binding.bind_output("h2")
            second.run_with_iobinding(binding)
    """)
    assert counts(found) == {"a": 6, "model": 12}
    assert 0 < found.ort_share == pytest.approx(sum(model.share for model in found.models)) and found.ort_share < 0.5
    assert [sample["x"][0, 0] for sample in samples(found, "a")] == [*range(6)]
    assert {sample["x"][0, 0] for sample in samples(found, "model")} == {1, -1}
    assert found.warnings == ()

    job = read_job(found.scenario, Flags(), Progress())
    scenario = job.source.scenario
    own = {"a.intra_threads": 1, "model.intra_threads": 2, "model.disable_prepacking": True}
    assert scenario.baseline == own | {"spinning": False, "memory_arena": False}
    assert scenario.models["model"].session_config == {"session.disable_quant_qdq": ["1"]}
    assert job.runtimes == [sys.executable]
    (request,) = job.prepare_model(tmp_path / "inputs").workload.requests.values()
    assert [call.session for call in request.calls] == ["a", "model", "model"]
    assert request.calls[0].wait_ms == 0 and request.calls[1].wait_ms >= 19


def test_one_model_with_external_weights_gives_a_plain_scenario_with_real_data(record, tmp_path):
    models.matmuls(tmp_path / "big.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    found = record("""
        session, array = make("big.onnx"), feed(7)["x"]
        binding = session.io_binding()
        binding.bind_input("x", "cpu", 0, np.float32, array.shape, array.ctypes.data)
        binding.bind_output("h1")
        session.run_with_iobinding(binding)
        session.run_with_ort_values(None, {"x": ort.OrtValue.ortvalue_from_numpy(feed(8)["x"])})
    """)
    scenario = load_scenario(found.scenario).scenario
    assert (scenario.models, scenario.model, scenario.data.name) == ({}, "models/big/big.onnx", "big")
    assert (tmp_path / "rec/models/big/w.bin").read_bytes() == (tmp_path / "w.bin").read_bytes()
    assert [sample["x"].mean() for sample in samples(found, "big")] == [7, 8]


@pytest.mark.skipif(sys.platform == "win32", reason="forks")
def test_threads_forks_and_child_processes_all_count(record):
    found = record("""
        import subprocess, threading
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        session = make("a.onnx", options)
        def work():
            for _ in range(50):
                session.run(None, feed())
        work()
        if sys.argv[1:] or not os.fork():
            work()
            os._exit(0)
        os.wait()
        subprocess.run([sys.executable, __file__, "child"], check=True)
        threads = [threading.Thread(target=work) for _ in range(8)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    """)
    assert counts(found) == {"a": 50 + 50 + 100 + 8 * 50}
    assert load_scenario(found.scenario).scenario.search["affinity"] == ["none"]


def test_a_long_run_is_counted_whole_and_sampled_throughout(record, tmp_path):
    models.save(
        tmp_path / "t.onnx", [models.node("Neg", ["file"], ["y"])], *([models.tensor(n, [1])] for n in ("file", "y"))
    )
    calls = 2 * call_log.MOST_CALLS + 5
    found = record(f"""
        session = make("t.onnx")
        for number in range({calls}):
            session.run(None, {{"file": np.full(1, number, np.float32)}})
            if number == {calls // 2}:
                time.sleep(2)  # Saving samples gets a share of the time.
    """)
    kept = [sample["file"][0] for sample in samples(found, "t")]
    assert counts(found) == {"t": calls}
    assert call_log.FIRST_SAMPLES <= len(kept) <= call_log.MOST_SAMPLES and max(kept) > calls / 2


def test_large_inputs_get_fewer_samples(tmp_path, monkeypatch):
    monkeypatch.setattr(call_log, "SAMPLE_BYTES", 3000)
    monkeypatch.setattr(call_log, "LARGEST_SAMPLE", 5000)
    reservoir = call_log.Samples(tmp_path)
    for _ in range(20):
        reservoir.save(lambda: {"x": np.zeros(1000, np.uint8)})
    assert len([*tmp_path.iterdir()]) == 3
    with pytest.raises(ValueError, match="limit of 5,000 bytes"):
        reservoir.save(lambda: {"x": np.zeros(5001, np.uint8)})


def test_the_programs_output_exit_code_and_own_start_up_hook_are_as_without_bench(cli, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("print('own hook')")
    command = program(tmp_path, "make('a.onnx').run(None, feed()); print(sys.argv[1:]); sys.exit(7)")
    command = ["sh", "-c", 'PYTHONPATH="$PYTHONPATH:site" "$@"', "sh", *command, "--json", "--out"]
    said = cli("record", "--out", "plain", "--", *command)
    assert (said.code, said.out) == (7, "own hook\n['--json', '--out']\n")
    assert "holds your data" in said.err and "ended with code 7" in said.err
    said = cli("record", "--out", "json", "--json", "--", *command)
    assert (said.code, said.json["scenario"], "own hook" in said.err) == (7, str(tmp_path / "json/scenario.yaml"), True)
    assert [(each["name"], each["calls"]) for each in said.json["models"]] == [("a", 1)]


@pytest.mark.parametrize(
    ("command", "code", "words"),
    [
        (["no-such-program"], "bad_command", "Check the words"),
        (["app.py"], "bad_command", "python app.py"),
        (["true"], "not_python", "started no Python"),
        ([sys.executable, "-I", "-c", "pass"], "not_python", "-I"),
        ([sys.executable, "-c", "pass"], "no_session", "no InferenceSession"),
        ([sys.executable, "-c", "raise SystemExit(4)"], "command_failed", "code 4"),
        (
            [sys.executable, "-c", f"import onnxruntime as o; o.InferenceSession({str(models.RANKER)!r})"],
            "no_calls",
            "never",
        ),
        ([], "usage", "after --"),
    ],
)
def test_a_command_that_gives_nothing_is_named_and_leaves_nothing(command, code, words, tmp_path):
    with pytest.raises(bench.BenchError, match=words) as raised:
        bench.record(command, tmp_path / "rec")
    assert (raised.value.code, (tmp_path / "rec").exists()) == (code, False)


def test_a_folder_that_holds_something_is_left_alone(tmp_path):
    (tmp_path / "mine").write_text("kept")
    with pytest.raises(bench.BenchError, match="new or empty"):
        bench.record(["true"], tmp_path)
    assert (tmp_path / "mine").read_text() == "kept"


SERVER = """
    import signal
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(42))
    session = make("a.onnx")
    session.run(None, feed())
    print("serving", file=sys.stderr, flush=True)
    try:
        while True:
            session.run(None, feed())
            time.sleep(0.01)
    except KeyboardInterrupt:
        sys.exit(41)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.slow
@pytest.mark.parametrize(("sent", "code"), [("SIGINT", 41), ("SIGTERM", 42), (None, 0)])
def test_a_server_is_recorded_until_a_signal_or_its_duration(sent, code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = ["--json", "--out", "rec", *([] if sent else ["--duration", "4"])]
    with started("record", *flags, "--", *program(tmp_path, SERVER), prefix=["setsid"]) as process:
        await_line(process, "serving")
        if sent:
            process.send_signal(getattr(signal, sent))
        found = json.loads(process.stdout.read())
        assert (process.wait(), found["ends"], found["warnings"]) == (code, False, [])
    assert load_scenario(found["scenario"]).scenario.model == "models/a/a.onnx"
