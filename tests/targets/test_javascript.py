"""Node and a real browser against Python's ORT, and their exports."""

import json
import shutil
import subprocess
import threading
from contextlib import closing
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import onnx
import onnxruntime as ort
import psutil
import pytest
from playwright.sync_api import sync_playwright

import bench
from bench.core.errors import BenchError
from bench.core.failure import Failure, WorkerFailure
from bench.core.metric import Metric
from bench.core.outputs import read_feed
from bench.core.progress import Progress
from bench.core.provider import Stack
from bench.core.result import Measured, Metrics
from bench.deploy.stacks import export, write_deployment
from bench.explain.profile import take_trace
from bench.race.heat import HeatSize
from bench.scenario.flags import Flags
from bench.search.job_spec import read_job
from bench.search.planners import Planners
from bench.search.preparer import Preparer
from bench.targets.browser.base import PACKAGE
from bench.targets.launcher import Launcher
from bench.targets.schedule import Timing
from tests import models
from tests.conftest import DEFAULTS
from tests.generation import decoders
from tests.models import node, tensor
from tests.targets.in_python import in_python
from tests.targets.javascript import JAVASCRIPT, family_of, in_javascript

BROWSER = "browser://chromium"
TYPES = ["bool", "uint8", "int8", "int32", "int64", "float16", "float32", "float64"]


@pytest.mark.parametrize("name", JAVASCRIPT)
def test_every_type_comes_back_as_it_went(name, planned, tmp_path):
    kinds = {own: onnx.helper.np_dtype_to_tensor_dtype(np.dtype(own)) for own in TYPES}
    ends = [[tensor(f"{end} {own}", [2, 3], kind) for own, kind in kinds.items()] for end in ("in", "out")]
    nodes = [node("Identity", [f"in {own}"], [f"out {own}"]) for own in TYPES]
    launcher, own, _ = planned(name, model=models.save(tmp_path / "50% #1?.onnx", nodes, *ends))
    feed = own.workload.feeds[0]
    got = launcher.outputs(own, [feed])[feed]
    for key, want in read_feed(own.workload.request(feed).calls[0]).items():
        np.testing.assert_array_equal(got[key.replace("in ", "out ")], want, strict=True)


@pytest.mark.parametrize("name", JAVASCRIPT)
@pytest.mark.parametrize("make", [decoders.with_past, decoders.merged_encoder_decoder])
def test_a_generation_gives_the_tokens_and_the_scores_of_python(name, make, planned, tmp_path):
    launcher, own, _ = planned(name, model=make(tmp_path / "export"), generate={"prompt_tokens": 6, "new_tokens": 8})
    feed = own.workload.feeds[0]
    with launcher.started(own) as replicas:
        got, request = replicas.outputs(feed), own.workload.request(feed)
        tokens = replicas.outputs_of(request.replace(settings=request.settings | {"with_tokens": True}))["generated"]
        assert replicas.warm_up(is_whole=True).tokens.shape[1] == 7
    want = in_python(own, tmp_path, feed)
    assert [*got] == [*want]
    for key in want:
        np.testing.assert_allclose(got[key], want[key], rtol=1e-4, atol=1e-4, strict=True)
    prompt = read_feed(request.calls[0])["input_ids"]
    assert tokens.tolist() == decoders.without_a_cache(tmp_path / "export", prompt, 8).tolist()


@pytest.mark.parametrize("name", JAVASCRIPT)
def test_the_level_and_config_entries_reach_ort(name, planned, tmp_path):
    launcher, own, _ = planned(name, model=models.foldable(tmp_path / "m.onnx", size=100))
    unfolded = own.plan.with_session(config_entries={"optimization.disable_specified_optimizers": "ConstantFolding"})
    plans = [own.plan, own.plan.with_options({"graph_optimization_level": "ORT_DISABLE_ALL"}), unfolded]
    traces = [take_trace(launcher, replace(own, plan=plan), runs=1) for plan in plans]
    assert ["Sin" in {*trace.nodes["op_type"]} for trace in traces] == [False, True, True]


@in_javascript
def test_a_page_has_its_download_and_both_starts(planned):
    launcher, own, _ = planned(BROWSER, baseline={"intra_threads": 2})
    with closing(replace(launcher, timing=Timing(times_imports=True))) as executor:
        figures = executor.heat([own], HeatSize(1, 0)).figures[own.name]
    dist = PACKAGE.folder(own.plan.launch.runtime.version) / "dist"
    files = [dist / "ort.wasm.min.mjs", *dist.glob("ort-wasm-simd-threaded.[mw]*"), own.plan.session.model]
    gzipped = subprocess.run(["gzip", "--stdout", *files], capture_output=True, check=True).stdout
    assert figures[Metric.DOWNLOAD] == pytest.approx(len(gzipped) / 1e6, rel=0.01)
    assert figures[Metric.COLD_START] > figures[Metric.STARTUP] > 0
    assert figures[Metric.WARM_START] > 0


@in_javascript
def test_a_convolution_in_ort_format_loads_in_a_page_and_its_note_says_who_saved_it(targets, scenario, tmp_path):
    ends, weights = [[tensor(name, [1, 16, 4, 4])] for name in "xy"], {"w": np.ones((16, 16, 1, 1), "f")}
    model = models.save(tmp_path / "m.onnx", [node("Conv", ["x", "w"], ["y"])], *ends, weights)
    job = read_job(scenario(model=model, baseline={"format": "ort"}), Flags(), Progress(), target=targets(BROWSER))
    prepared, launcher = job.prepare_model(tmp_path / "inputs"), Launcher(job.target, tmp_path, Timing())
    own = Planners(job, prepared, tmp_path).baseline()
    (note,) = Preparer(launcher, prepared.models, None, 0.0, Progress()).variants(own)
    assert f"{ort.__version__} saved the model file, at level ORT_ENABLE_EXTENDED" in note
    feed = own.workload.feeds[0]
    (want,) = ort.InferenceSession(model).run(None, read_feed(own.workload.request(feed).calls[0]))
    np.testing.assert_allclose(launcher.outputs(own, [feed])[feed]["y"], want, rtol=1e-5)


@in_javascript
def test_a_killed_tab_is_named_and_leaves_no_process(planned):
    launcher, own, _ = planned(BROWSER)
    with pytest.raises(WorkerFailure, match="its tab was killed") as failure, launcher.started(own) as replicas:
        (page,) = replicas._workers
        processes = family_of(page)
        for tab in (each for each in processes if "--type=renderer" in " ".join(each.cmdline())):
            tab.kill()
        replicas.warm_up()
    psutil.wait_procs(processes, timeout=0.3)
    assert (failure.value.kind, family_of(page)) == (Failure.KILLED, [])


@in_javascript
def test_what_does_not_fit_in_webassembly_says_so(planned, tmp_path):
    shape = {"shape": np.array([2, 600_000_000])}
    nodes = [node("Expand", ["x", "shape"], ["a"]), node("Neg", ["a"], ["b"]), node("Add", ["a", "b"], ["y"])]
    model = models.save(tmp_path / "large.onnx", nodes, [tensor("x", [1])], [tensor("y", None)], shape)
    launcher, own, _ = planned(BROWSER)
    own = replace(own, plan=own.plan.with_session(model=str(model)))
    np.savez(own.workload.feeds[0], np.ones(1, "f"))
    with pytest.raises(WorkerFailure, match="does not fit in WebAssembly's memory"):
        launcher.outputs(own, own.workload.feeds)

    onnx.save(onnx.load(models.matmuls(model)), model, save_as_external_data=True, location="weights")
    with (tmp_path / "weights").open("ab") as sparse:
        sparse.truncate(5 << 30)
    with pytest.raises(WorkerFailure, match=r"its files have 5\.0 GB"):
        launcher.outputs(own, own.workload.feeds)


@in_javascript
def test_a_model_that_was_saved_for_a_cpu_is_refused_with_its_operator(tmp_path):
    conv = [node("Conv", ["x", "w"], ["y"], domain="com.microsoft.nchwc")]
    proto = onnx.load(
        models.save(
            tmp_path / "m.onnx",
            conv,
            [tensor("x", [1, 8, 4, 4])],
            [tensor("y", None)],
            {"w": np.ones((8, 8, 1, 1), "f")},
        )
    )
    proto.opset_import.append(onnx.helper.make_opsetid("com.microsoft.nchwc", 1))
    onnx.save(proto, tmp_path / "m.onnx")
    with pytest.raises(BenchError, match=r"nchwc:Conv.*saved at level `all`"):
        bench.measure(tmp_path / "m.onnx", target=BROWSER)


@in_javascript
def test_a_software_adapter_is_named_and_fp16_fails_there_with_its_reason(targets, scenario, tmp_path):
    half = [tensor(name, [4, 4], onnx.TensorProto.FLOAT16) for name in "xy"]
    model = models.save(tmp_path / "m.onnx", [node("MatMul", ["x", "x"], ["y"])], half[:1], half[1:])
    job = read_job(scenario(model=model, baseline={"provider": "webgpu"}), Flags(), Progress(), target=targets(BROWSER))
    if job.machine.accelerators:
        pytest.skip("this browser has a real GPU")
    own = Planners(job, job.prepare_model(tmp_path / "inputs"), tmp_path).baseline()
    assert [notice.code for notice in job.notices.all] == ["software_adapter"]
    with pytest.raises(WorkerFailure, match="shader-f16"):
        Launcher(job.target, tmp_path, Timing()).outputs(own, own.workload.feeds)


def deployed(name, planned, improved_run, folder):
    """Deploy a model whose weights lie beside it, and give the outputs that it must have for an input of ones."""
    model = folder / "my model.onnx"
    onnx.save(onnx.load(models.matmuls(model)), model, save_as_external_data=True, location="my weights.bin")
    _, own, facts = planned(name, model=model, baseline={"intra_threads": 2})
    best = Measured(name="a", config=own.config, plan=own.plan, metrics=Metrics())
    write_deployment(folder / "deploy", improved_run.record.replace(model=facts, workload=own.workload), best)
    return own.plan.launch.runtime, ort.InferenceSession(model).run(None, {"x": np.ones((32, 128), "f")})[0]


CALL = 'session.run({x: new ort.Tensor("float32", new Float32Array(4096).fill(1), [32, 128])})'


@in_javascript
def test_the_web_module_gives_the_right_outputs_when_it_is_served_as_its_readme_says(planned, improved_run, tmp_path):
    runtime, want = deployed(BROWSER, planned, improved_run, tmp_path)
    folder = tmp_path / "deploy"
    assert json.loads((folder / "package.json").read_bytes())["dependencies"] == {"onnxruntime-web": runtime.version}
    (folder / "node_modules").symlink_to(PACKAGE.folder(runtime.version).parent)
    example = (folder / "README.md").read_text().split("```")[1].removeprefix("html")
    shown = f"window.found = [ort.env.wasm.numThreads, [...(await {CALL}).h1.data]]; //"
    (folder / "index.html").write_text(example.replace("// const outputs", shown))
    headers = [line.strip().split(": ") for line in (folder / "_headers").read_text().splitlines()[1:]]

    class Host(SimpleHTTPRequestHandler):
        def end_headers(self):
            for header in headers:
                self.send_header(*header)
            super().end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Host, directory=folder)) as host, sync_playwright() as driver:
        threading.Thread(target=host.serve_forever, args=(0.01,), daemon=True).start()
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"http://127.0.0.1:{host.server_port}/")
        threads, got = page.wait_for_function("window.found").json_value()
        host.shutdown()
    assert threads == 2
    np.testing.assert_allclose(got, want.ravel(), rtol=1e-4, atol=1e-5)


@in_javascript
def test_the_node_module_pins_what_was_measured(targets, planned, improved_run, tmp_path):
    runtime, want = deployed("node", planned, improved_run, tmp_path)
    folder = tmp_path / "deploy"
    assert json.loads((folder / "package.json").read_bytes())["dependencies"] == {"onnxruntime-node": runtime.version}
    (folder / "node_modules").symlink_to(targets("node")._package.folder(runtime.version).parent)
    program = f"""const ort = require("onnxruntime-node");
        require(".").createSession().then((session) => {CALL}).then(({{h1}}) => console.log(`[${{h1.data}}]`))"""
    done = subprocess.run(["node", "-e", program], cwd=folder, capture_output=True, check=True)
    assert not done.stderr
    np.testing.assert_allclose(json.loads(done.stdout), want.ravel(), rtol=1e-4, atol=1e-5)


@in_javascript
def test_a_run_in_node_is_exported_verified_there_and_set_beside_python(scenario, tmp_path):
    keys = {
        "model": models.foldable(tmp_path / "m.onnx"),
        "baseline": {"intra_threads": 1, "graph_optimization": "disabled"},
    }
    file = scenario(**keys, search=DEFAULTS | {"intra_threads": 1}, target="node")
    run = bench.run(file, out=tmp_path / "results")
    assert (run.verdict, run.record.machine.engine[:4], run.damage) == ("improved", "Node", [])
    assert "session.js" in export(run, Stack.NODE, tmp_path / "node")
    with pytest.raises(BenchError, match="cannot express what was measured in onnxruntime-node"):
        export(run, Stack.PYTHON, tmp_path / "python")
    with pytest.raises(BenchError, match="say nothing of the target local"):
        bench.verify(run.run_dir, target="local")
    found = bench.compare(file, target="local,node", budget="1s")
    assert ["-node" in side.runtime for side in (found.old, found.new)] == [False, True]
    assert (found.old.label, found.new.label, found.outputs.changed) == ("local", "node", False)


def test_what_was_measured_natively_is_not_exported_to_the_web(improved_run, tmp_path):
    with pytest.raises(BenchError, match="tune there: `bench run --target browser`"):
        export(improved_run, Stack.WEB, tmp_path / "web")


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ({"target": "node", "rate": 5}, "cannot serve a rate"),
        ({"target": "node", "command": ["python", "app.py"]}, "cannot run your command"),
        ({"target": "browser://link", "objective": "memory"}, "cannot read peak memory"),
        ({"objective": "download"}, "Add --target browser"),
        ({"target": "Chrome"}, "Write browser://chrome"),
        ({"target": "browser://chrom"}, "Did you mean 'chrome'"),
        ({"target": "browser://192.0.2.99"}, "not an address of this machine"),
        ({"target": "node,browser"}, "bench sweep --vary target="),
        ({"runtimes": ["onnxruntime-web==1.31.1"]}, "not a Python package. Add --target browser"),
        ({"target": "node"}, "There is no `node` on the PATH. Install Node"),
        ({"target": "browser://firefox"}, "found no firefox. Install one"),
    ],
)
def test_what_cannot_be_done_is_refused_before_anything_starts(asked, said, scenario, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BenchError, match=said):
        bench.run(scenario(), out=tmp_path / "results", **asked)


@pytest.mark.parametrize("typed", ["1.30.0", "v1.30.0", "onnxruntime-web@1.30.0", " ONNXRuntime-web == 1.30.0"])
def test_a_release_is_read_as_people_type_it(typed):
    assert PACKAGE.release(typed, offline=True) == "1.30.0"


@pytest.mark.parametrize("typed", ["onnxruntime==1.30.0", "1.30", "1.17.0", "--registry=x", "../1.30.0"])
def test_any_other_release_is_refused(typed):
    with pytest.raises(BenchError) as refusal:
        PACKAGE.release(typed, offline=True)
    assert refusal.value.code == "bad_runtime"
