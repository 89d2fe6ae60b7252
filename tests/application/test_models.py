"""Scenarios with `models`, written by hand."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import bench
from bench.core.errors import BenchError
from bench.core.progress import Progress
from bench.core.provider import Stack
from bench.core.result import Measured, Metrics
from bench.deploy.folder import write_deploy
from bench.deploy.stacks import export
from bench.fleet.job_files import FileCollector
from bench.jobs.tuning.search import open_spaces
from bench.race.heat import HeatSize
from bench.scenario.flags import Flags
from bench.search.job_spec import read_job
from bench.store.suite import Subject
from tests import models
from tests.application.programs import HEAD
from tests.conftest import DEFAULTS
from tests.deploy.test_session import inside
from tests.quality import cases

SHARING = {"force_spinning_stop": False, "global_thread_pool": False, "shared_arena": False}
FIXED = DEFAULTS | SHARING | {"provider": "cpu", "intra_threads": 1}


@pytest.fixture
def joint(tmp_path):
    """Writes a scenario whose second model is much the costlier."""
    models.matmuls(tmp_path / "a.onnx", rows="rows")
    models.matmuls(tmp_path / "b.onnx", layers=12, seed=1)

    def write(a=None, b=None, **keys):
        own = {"a": {"model": "a.onnx", "dims": {"rows": 4}} | (a or {}), "b": {"model": "b.onnx"} | (b or {})}
        scenario = {"models": own, "budget": "1s", "search": {"provider": "cpu"}} | keys
        (tmp_path / "joint.json").write_text(json.dumps(scenario, indent=1))
        return tmp_path / "joint.json"

    return write


def test_a_request_is_the_calls_in_order_and_each_model_has_its_own_options(joint, set_up):
    baseline = {"intra_threads": 2, "spinning": False, "b.intra_threads": 1, "a.memory_arena": "off"}
    setup = set_up(joint(b={"calls": 3}, baseline=baseline, dims={"a.rows": 6}, session_config={"x.y": True}))
    (request,) = setup.baseline.workload.requests.values()
    a, b = (part.session for part in setup.baseline.plan.parts.values())
    assert [call.session for call in request.calls] == ["a", "b", "b", "b"]
    assert np.load(request.calls[0].feed)["arr_0"].shape == (6, 128)
    assert a.options == {"intra_op_num_threads": 2, "enable_cpu_mem_arena": False}
    assert a.config_entries == {"x.y": "1", "session.intra_op.allow_spinning": "0"}
    assert (b.options, b.config_entries) == ({"intra_op_num_threads": 1}, {"x.y": "1"})

    (space,) = open_spaces(setup)
    owners = [space.provider.options[name].model for name in space.axes]
    assert [*dict.fromkeys(owners)] == [None, "b", "a"]
    assert space.changes(space.moved(setup.baseline.config, "b.intra_threads", "shared")) == {
        "b.intra_threads": "shared"
    }
    assert (space.axes["format"], "ort" in space.axes["b.format"], space.axes["b.precision"]) == (
        ("onnx",),
        True,
        ("shared",),
    )


def test_shapes_take_turns_by_their_weights(joint, set_up):
    mix = [{"dims": {"rows": 2}, "weight": 3}, {"dims": {"rows": 8}}]
    workload = set_up(joint(a={"dims": {}, "workloads": mix, "calls": 2})).baseline.workload
    assert sorted(
        len(np.load(call.feed)["arr_0"])
        for own in workload.requests.values()
        for call in own.calls
        if call.session == "a"
    ) == [2, 2, 2, 8]


def test_sessions_really_share_one_pool_and_the_outputs_of_each_are_checked(joint, set_up, tmp_path):
    setup = set_up(joint(baseline={"intra_threads": 4}))
    (space,), executor = open_spaces(setup), setup.tuner.executor

    def sample(**settings):
        candidate = setup.tuner.enter("c", space.candidate(setup.baseline.config | settings))
        return executor.heat([candidate], HeatSize(1, 0)).samples["c"]

    own, shared = sample(), sample(global_thread_pool=True, shared_arena=True)
    assert (own.rejection, shared.rejection) == (None, None)
    if sys.platform == "linux":
        assert sum(own.replicas[0].masks.values()) - sum(shared.replicas[0].masks.values()) == 3
    other = str(models.matmuls(tmp_path / "other.onnx", rows="rows", seed=5))
    plan = own.candidate.plan.mapped(lambda name, part: part.with_session(model=other) if name == "a" else part)
    wrong = executor.heat([replace(own.candidate, plan=plan)], HeatSize(1, 0)).samples["c"]
    assert "output 'h1' differs" in wrong.wrong_outputs
    assert wrong.wrong_outputs.endswith(" for a")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"model": "a.onnx"}, "model: this key describes one model"),
        ({"models": {"a": {"dims": {}}}}, "models.a.model: this is required"),
        ({"models": {"a.b": {"model": "a.onnx"}}}, "start a name with a letter"),
        ({"models": {"A": {"model": "a.onnx"}, "a": {"model": "a.onnx"}}}, "differs only in case"),
        ({"models": {"cpu": {"model": "a.onnx"}}}, "Choose another"),
        ({"a": {"dims": {"row": 1}}}, r"line \d+: models.a.dims.row: .* Did you mean 'rows'"),
        ({"a": {"command": "true"}}, "models.a.command: this names code"),
        ({"runtime": "/bin/sh"}, "runtime: this names code"),
        ({"dims": {"b.rows": 1}}, "none of the models has this"),
        ({"search": {"a.intra_thread": 1}}, "Did you mean 'a.intra_threads'"),
        ({"search": {"a.replicas": 1}}, "applies to the whole process"),
        ({"search": {"a.precision": "int8_dynamic"}, "b": {"accuracy": {"min_cosine": 0.9}}}, "Allow that"),
        ({"baseline": {"global_thread_pool": True, "a.intra_threads": 2}}, "needs a per-session thread pool"),
        ({"requests": [{"calls": [{"model": "c"}]}]}, "`models` has no 'c'"),
        ({"requests": [{"calls": [{"model": "a"}]}]}, "models.b: nothing under `requests` calls it"),
        ({"requests": [{"calls": [{"model": "a", "sample": "1.npz"}, {"model": "b"}]}]}, "has no such file"),
    ],
)
def test_a_mistake_is_named(joint, keys, words, tmp_path):
    with pytest.raises(BenchError, match=words):
        bench.run(joint(**keys), out=tmp_path)


@pytest.mark.parametrize("command", [bench.inspect, bench.layers])
def test_a_command_for_one_model_says_so(joint, command):
    with pytest.raises(BenchError, match=r"takes one model. Name its file, such as a\.onnx"):
        command(joint())


@pytest.fixture
def deploy(joint, set_up, improved_run, tmp_path):
    def write(**baseline):
        setup = set_up(joint(baseline=baseline))
        best = Measured(name="a", config=setup.baseline.config, plan=setup.baseline.plan, metrics=Metrics())
        record = improved_run.record.replace(model=setup.prepared.facts(setup.job.source))
        write_deploy(tmp_path / "deploy", record, best)
        return tmp_path / "deploy"

    return write


def applied(folder, body):
    code = f"import sys; sys.modules['bench'] = None\nfrom deploy.session import apply\napply()\n{HEAD}\n{body}"
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip(), done.stderr


@pytest.mark.slow
def test_apply_knows_models_by_content_and_leaves_the_rest_alone(deploy, tmp_path):
    folder = deploy(**{"a.intra_threads": 3, "b.intra_threads": 2, "force_spinning_stop": True})
    code = "print(json.dumps({n: s.get_session_options().intra_op_num_threads for n, s in create_sessions().items()}))"
    assert inside(folder, code) == {"a": 3, "b": 2}
    (tmp_path / "a.onnx").rename(tmp_path / "renamed.bin")
    models.matmuls(tmp_path / "a.onnx", seed=9)
    said, logged = applied(
        tmp_path,
        """
options = ort.SessionOptions()
options.intra_op_num_threads, options.enable_cpu_mem_arena, options.logid = 5, False, "mine"
options.add_session_config_entry("my.entry", "kept")
options.add_session_config_entry("session.intra_op.allow_spinning", "0")
made = [make(model, options).get_session_options() for model in ("renamed.bin", open("b.onnx", "rb").read(), "a.onnx")]
kept = {(o.logid, o.get_session_config_entry("my.entry")) for o in made}
print([(o.intra_op_num_threads, o.enable_cpu_mem_arena) for o in made], kept)
""",
    )
    assert said == "[(3, True), (2, True), (5, False)] {('mine', 'kept')}"
    first, second, third = logged.splitlines()
    assert third.startswith("Left a session as it is")
    assert first.startswith("Tuned the session of a: ") and second.startswith("Tuned the session of b: ")
    for change in (
        "intra_op_num_threads=3",
        "session.force_spinning_stop=1",
        "session.intra_op.allow_spinning=default",
    ):
        assert change in first


@pytest.mark.slow
def test_under_a_global_pool_another_model_still_loads(deploy, tmp_path):
    deploy(global_thread_pool=True, shared_arena=True)
    models.matmuls(tmp_path / "c.onnx", seed=9)
    said, logged = applied(tmp_path, "print([make(m).run(None, feed())[0].shape for m in ('c.onnx', 'b.onnx')])")
    assert (said, "joins the global thread pool" in logged) == ("[(32, 128), (32, 128)]", True)


@pytest.mark.slow
@pytest.mark.race
def test_each_model_has_its_own_variant_and_gate_through_to_every_export(joint, cli, tmp_path):
    models.matmuls(tmp_path / "b.onnx", layers=4, width=1024, rows=1)
    search = FIXED | {"b.precision": ["shared", "int8_dynamic"]}
    keys = {"baseline": {"intra_threads": 1}, "search": search, "budget": "12s"}
    strict = bench.run(joint(b={"accuracy": {"max_error": 0}}, **keys), out=tmp_path)
    assert strict.best.changes == {} and strict.trial_records[1].cause.endswith("is above 0 for b")

    data = cases.samples(tmp_path, 32, lambda rng: {"x": rng.normal(size=(1, 1024))})
    run = bench.run(joint(b={"accuracy": {"min_cosine": 0.9}, "data": data}, **keys), out=tmp_path)
    assert (run.best.changes, run.best.accuracy.model) == ({"b.precision": "int8_dynamic"}, "b")
    assert run.record.findings[0].cause.startswith("A request's time goes to b (")
    before = run.profile[run.profile["name"] == "baseline"]
    assert before.groupby("model")["calls"].sum().to_dict() == {"a": 2, "b": 4}
    assert "By model" in (run.run_dir / "report.html").read_text()
    assert cli("verify", run.run_dir, "--budget", "2s", "--json").json["problems"] == []
    assert bench.compare(strict.run_dir, run.run_dir, budget=3).verdict == "faster"

    written = {stack: export(run, stack, tmp_path / stack) for stack in {*Stack} - {Stack.AZUREML, Stack.WEB}}
    assert {"tuned_a/session.hpp", "tuned_b/session.hpp", "model/b/model.onnx"} <= {*written[Stack.CPP]}
    assert {"a/config.pbtxt", "a/1/a.onnx", "b/1/model.onnx"} <= {*written[Stack.TRITON]}
    assert "package tuned_b;" in (tmp_path / "java/tuned_b/TunedSession.java").read_text()
    with pytest.raises(BenchError, match="several models behind one endpoint"):
        export(run, Stack.AZUREML, tmp_path / "azureml")


@pytest.mark.slow
def test_the_other_commands_take_it_like_any_scenario(joint, cli, tmp_path):
    path = joint(baseline={"intra_threads": 1}, search=FIXED)
    for label in ("1", "2"):
        said = cli("measure", path, "--set", "b.memory_arena=false", "--label", label, "--out", "runs", "--json")
        assert said.json["metrics"]["latency_p50_ms"]["value"] > 0
    assert "joint" in cli("history", "runs").out
    assert bench.compare(path, path, budget=1).outputs.changed is False
    table = bench.sweep(path, {"a.rows": [1, 2048], "b.memory_arena": [False]}, out=None, budget=3)
    assert table["error"].isna().all() and table["latency_p50_ms"].is_monotonic_increasing
    limited = joint(baseline={"intra_threads": 1}, search=FIXED, constraints={"latency_p50": "1s"})
    assert bench.capacity(limited, out=tmp_path).result.capacity.steps


def test_a_host_of_a_fleet_gets_every_models_files(joint, tmp_path):
    (tmp_path / "samples").mkdir()
    np.savez(tmp_path / "samples/one.npz", x=np.ones((32, 128), np.float32))
    collector = FileCollector(Flags(), Progress())
    job = collector.collect(Subject(path=str(joint(b={"data": "samples"}))))
    for name, digest in job.files.items():
        (tmp_path / "host" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "host" / name).write_bytes(collector.paths[digest].read_bytes())
    opened = read_job(job.opened(tmp_path / "host"), Flags(), Progress())
    prepared = opened.prepare_model(tmp_path / "inputs")
    assert all(model.path.is_relative_to(tmp_path / "host") for model in prepared.models.values())
    assert opened.source.scenario.models["b"].data.is_relative_to(tmp_path / "host")
