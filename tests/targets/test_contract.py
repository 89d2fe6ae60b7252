"""What every Target must do. To hold a new one to it, add its name to NAMES."""

import sys
import time
from contextlib import closing
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import bench
from bench.core.candidate import Candidate
from bench.core.failure import WorkerFailure
from bench.core.metric import Metric
from bench.core.outputs import read_feed
from bench.core.plan import Launch, Plan, Replica, Session
from bench.core.progress import Progress
from bench.core.workload import Load
from bench.explain.profile import take_trace
from bench.race.executor import Executor
from bench.race.heat import HeatSize
from bench.scenario.loader import load_scenario
from bench.targets.connection import Connection
from bench.targets.loading import load_once
from bench.targets.registry import TARGETS, open_target
from bench.targets.schedule import Timing
from bench.targets.target import Ability
from bench.worker import protocol
from benchmarks.ssh_server import NAME as BOARD
from tests import models
from tests.conftest import DEFAULTS, prepare
from tests.targets.in_c import IN_C, OVER_SSH
from tests.targets.javascript import JAVASCRIPT
from tests.targets.sandbox import Sandbox

SANDBOX = "sandbox://{folder}"
NAMES = ["local", SANDBOX, pytest.param("native", marks=IN_C), pytest.param(BOARD, marks=OVER_SSH), *JAVASCRIPT]


@pytest.fixture(autouse=True)
def with_the_sandbox(monkeypatch):
    monkeypatch.setitem(TARGETS, "sandbox", Sandbox)


@pytest.fixture(params=NAMES, scope="module")
def opened(request, tmp_path_factory):
    if needed := {"native": "sanitized", BOARD: "running_board"}.get(request.param):
        request.getfixturevalue(needed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(TARGETS, "sandbox", Sandbox)
        target = open_target(request.param.format(folder=tmp_path_factory.mktemp("target") / "own"))
    return target, Launch(runtime=target.runtime(None, False, Progress()))


@pytest.fixture
def executor(opened):
    target, _ = opened
    with target.reserved("a test", Progress()) as (scratch, _), closing(Executor(target, scratch, Timing())) as made:
        yield made


@pytest.fixture
def candidate(opened, tmp_path):
    def of(model, name="a"):
        session = Session(model=str(model), options={"intra_op_num_threads": 1})
        workload = prepare(load_scenario(model), tmp_path / f"inputs-{name}").workload
        return Candidate(name, Plan.of_session(opened[1], session), workload)

    return of


def test_a_model_arrives_with_its_weights_and_gives_its_own_outputs(executor, candidate, tmp_path):
    model = tmp_path / "m.onnx"
    onnx.save(onnx.load(models.matmuls(model)), model, save_as_external_data=True, location="weights.bin")
    own = candidate(model)
    feed = own.workload.feeds[0]
    (expected,) = ort.InferenceSession(model).run(None, read_feed(own.workload.request(feed).calls[0]))
    np.testing.assert_allclose(executor.outputs(own, [feed])[feed]["h1"], expected, rtol=1e-5, atol=1e-6)


def test_a_figure_that_it_cannot_give_is_absent(executor, candidate, tmp_path):
    model, target = models.matmuls(tmp_path / "m.onnx"), executor.target
    heat = executor.heat([candidate(model, "a"), candidate(model, "b")], HeatSize(2))
    for figures in heat.figures.values():
        assert {Metric.LATENCY_P50, Metric.THROUGHPUT, Metric.MEMORY, Metric.STARTUP} <= figures.keys()
        assert (Metric.CPU_TIME in figures) is (Ability.CPU_TIME not in target.lacks)
        assert (Metric.DOWNLOAD in figures) is (Ability.PAGES not in target.lacks)
    assert (heat.foreign_cores is None) is (target.other_load_meter([0], float) is None)


def test_a_worker_that_cannot_be_frozen_never_holds_a_session_beside_another(executor, candidate, tmp_path):
    model, blocks = models.matmuls(tmp_path / "m.onnx"), []

    def between_rounds(samples):
        blocks.append([len(sample.blocks) for sample in samples.values()])

    heat = executor.heat([candidate(model, "a"), candidate(model, "b")], HeatSize(2, 0), should_stop=between_rounds)
    assert blocks == ([] if Ability.FREEZE in executor.target.lacks else [[1, 1]])
    assert [len(sample.blocks) for sample in heat.samples.values()] == [2, 2]


def test_replicas_start_together_and_share_one_queue(executor, candidate, tmp_path):
    if Ability.LOAD in executor.target.lacks:
        pytest.skip("a job that needs this is refused")
    own = candidate(models.matmuls(tmp_path / "m.onnx"))
    plan, workload = own.plan.with_launch(replicas=(Replica(), Replica())), own.workload.under(Load(rate=100))
    began = time.monotonic()
    heat = executor.heat([replace(own, plan=plan, workload=workload)], HeatSize(1, 0, block_s=0.3))
    (block,) = heat.samples["a"].blocks
    assert (len(block.latency_ms), block.unserved) == (30, 0)
    # A start on the wrong clock would be days early or late.
    assert 0.3 <= block.wall_s < time.monotonic() - began


def test_the_files_that_a_session_writes_come_back(executor, opened, candidate, tmp_path):
    model, saved = models.matmuls(tmp_path / "m.onnx"), tmp_path / "saved/optimized.onnx"
    saved.parent.mkdir()
    load_once(*opened, Session(model=str(model), options={"optimized_model_filepath": str(saved)}))
    assert len(onnx.load(saved).graph.node) == 2
    assert take_trace(executor, candidate(model), runs=3).nodes["op_type"].tolist() == ["MatMul"] * 2


def test_a_model_that_does_not_load_is_a_failure_with_its_cause(executor, candidate, tmp_path):
    own = candidate(models.matmuls(tmp_path / "m.onnx"))
    models.save(tmp_path / "m.onnx", [onnx.helper.make_node("Nonsense", ["x"], ["y"])], [], [])
    with pytest.raises(WorkerFailure, match="Load model|Nonsense|Invalid model") as failure:  # noqa: RUF043
        executor.heat([own], HeatSize(1))
    assert failure.value.owner == "a"


@pytest.mark.parametrize(
    ("version", "reply", "said"),
    [
        (protocol.VERSION + 1, "", "speaks version"),
        (protocol.VERSION, '{"seconds": "soon"}', "breaks the protocol: Expected `float`"),
        (protocol.VERSION, "Segmentation fault", "cannot be read"),
    ],
)
def test_a_worker_that_does_not_speak_the_protocol_is_told_apart(version, reply, said):
    code = f"""print('{{"bench_worker": {version}, "pid": 1}}', flush=True); input(); print('{reply}')"""
    with Connection([sys.executable, "-c", code], {}) as worker, pytest.raises(WorkerFailure, match=said):
        worker.ask("first_call", protocol.Duration, 10)


@pytest.mark.parametrize("asked", [{"objective": "cpu_time"}, {"command": [sys.executable, "-c", ""]}])
def test_what_a_target_cannot_do_is_refused(asked, scenario, tmp_path):
    with pytest.raises(bench.BenchError, match="The target sandbox:.* cannot") as refusal:  # noqa: RUF043
        bench.run(scenario(), target=f"sandbox://{tmp_path}/own", out=tmp_path / "results", **asked)
    assert refusal.value.code == "target_lacks"


@pytest.mark.slow
@pytest.mark.race
@pytest.mark.parametrize("name", [SANDBOX])
def test_a_whole_run_ends_in_a_true_verdict(name, scenario, tmp_path):
    """Folding the model's constants saves nearly all of its time, and the memory pattern saves none."""
    flags = {"target": name.format(folder=tmp_path / "own"), "out": tmp_path / "results"}
    model, baseline = models.foldable(tmp_path / "m.onnx"), {"intra_threads": 1, "graph_optimization": "disabled"}
    search = DEFAULTS | baseline
    run = bench.run(scenario(model=model, baseline=baseline, search=search | {"graph_optimization": "all"}), **flags)
    assert (run.verdict, run.best.changes, run.improvement.low > 10) == (
        "improved",
        {"graph_optimization": "all"},
        True,
    )
    assert (run.record.machine.hostname, run.best.metrics.cpu_ms_per_request) == ("sandbox", None)
    assert "load_unknown" in [warning.code for warning in run.warnings]
    assert "Sin" in set(run.profile["op_type"])
    assert (run.damage, (tmp_path / "own").exists()) == ([], False)
    assert bench.verify(run.run_dir / "deploy", target=flags["target"], budget="1s").holds

    search = DEFAULTS | {"intra_threads": 1, "memory_pattern": False, "format": ["onnx", "ort"]}
    run = bench.run(scenario(baseline={"intra_threads": 1}, search=search, threshold="20%"), **flags)
    assert (run.best.changes, set(run.trials["state"]) <= {"complete", "pruned"}) == ({}, True)
    assert "ort" in set(run.trials["format"])
