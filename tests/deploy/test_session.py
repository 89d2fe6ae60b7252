"""Generated code, run in a process that cannot import bench."""

import ast
import json
import os
import shutil
import subprocess
import sys

import pytest

from bench.core.plan import MemoryPolicy, ProviderEntry, Replica
from bench.core.result import Measured, Metrics
from bench.deploy.folder import write_deploy
from bench.deploy.readme import launch_lines
from tests import models
from tests.conftest import needs_two_cpus

PRELUDE = """
import json, os, sys
sys.modules["bench"] = None
import numpy as np
from session import *
def masks():
    return sorted(sorted(os.sched_getaffinity(int(thread))) for thread in os.listdir("/proc/self/task"))
"""


def inside(folder, code, prefix=()):
    command = [*prefix, sys.executable, "-c", PRELUDE + code]
    done = subprocess.run(
        command, cwd=folder, capture_output=True, text=True, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    )
    return json.loads(done.stdout) if done.returncode == 0 else done.stderr.strip().splitlines()[-1]


@pytest.fixture
def deploy(set_up, scenario, improved_run, tmp_path):
    """The folder for a baseline, with changes to its Plan that this machine could not have measured."""

    def write(change=lambda plan: plan, **keys):
        setup = set_up(scenario(**keys))
        baseline = setup.baseline
        setup.tuner.preparer.build(setup.tuner.enter("a", baseline))
        best = Measured(name="a", config=baseline.config, plan=change(baseline.plan), metrics=Metrics())
        record = improved_run.record.model_copy(update={"model": setup.prepared.facts(setup.job.source)})
        write_deploy(tmp_path / "deploy", record, best)
        return tmp_path / "deploy"

    return write


def within(part, **fields):
    return lambda plan: getattr(plan, f"with_{part}")(**fields)


def test_a_runs_folder_can_be_moved(improved_run, tmp_path):
    moved = shutil.copytree(improved_run.run_dir / "deploy", tmp_path / "elsewhere")
    code = """s = create_session()
print(json.dumps([s.get_session_options().intra_op_num_threads, s.run(None, {"in:0": np.zeros(8, "f")})[0].size]))"""
    assert inside(moved, code) == [1, 8]
    assert (moved / "requirements.txt").read_text() == f"onnxruntime=={improved_run.best.plan.launch.runtime.version}\n"


def test_every_option_is_set_as_it_was_measured(deploy):
    options = {"intra_threads": 3, "execution_mode": "parallel", "inter_threads": 2, "spinning": False}
    folder = deploy(baseline=options | {"graph_optimization": "basic", "memory_arena": False})
    code = """o = create_session().get_session_options()
print(json.dumps([o.intra_op_num_threads, o.inter_op_num_threads, o.execution_mode.name,
    o.graph_optimization_level.name, o.enable_cpu_mem_arena,
    o.get_session_config_entry("session.inter_op.allow_spinning")]))"""
    assert inside(folder, code) == [3, 2, "ORT_PARALLEL", "ORT_ENABLE_BASIC", False, "0"]


@pytest.mark.slow
def test_ort_format_and_external_weights_are_handed_over(deploy, tmp_path):
    model = models.matmuls(tmp_path / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    code = """print(json.dumps(create_session().run(None, {"x": np.ones((32, 128), "f")})[0].sum().item()))"""
    plain = inside(deploy(model=model), code)
    shutil.rmtree(tmp_path / "deploy")
    folder = deploy(model=model, baseline={"format": "ort"})
    assert (folder / "model/model.ort").read_bytes()[4:8] == b"ORTM"
    assert inside(folder, code) == pytest.approx(plain, rel=1e-4)


@needs_two_cpus
def test_replicas_are_placed_and_refused_where_they_do_not_fit(deploy):
    first, second = sorted(os.sched_getaffinity(0))[:2]
    folder = deploy(baseline={"replicas": 2, "intra_threads": 1, "affinity": "cores"})
    assert inside(folder, "create_session(); create_session(replica=1); print(masks())") == [[second]]
    assert "no replica 2" in inside(folder, "create_session(replica=2)")
    assert f"needs CPUs [{second}]" in inside(folder, "create_session(replica=1)", ["taskset", "-c", str(first)])
    assert f"taskset -c {second} ./your-server" in (folder / "README.md").read_text()


def test_a_missing_numa_node_is_refused(deploy):
    change = within(
        "launch",
        replicas=(Replica(cpus=tuple(os.sched_getaffinity(0)), memory=MemoryPolicy(mode="bind", nodes=(900,))),),
    )
    folder = deploy(change)
    assert "needs NUMA nodes [900]" in inside(folder, "create_session(replica=0)")
    assert inside(folder, "create_session(); print(masks())") == [sorted(os.sched_getaffinity(0))]
    assert "--membind=900" in (folder / "README.md").read_text()


def test_another_provider_than_the_measured_one_raises(deploy):
    providers = (ProviderEntry(name="DmlExecutionProvider"), ProviderEntry(name="CPUExecutionProvider"))
    assert "DmlExecutionProvider" in inside(deploy(within("session", providers=providers)), "create_session()")


def test_a_bound_call_comes_with_its_runner(deploy):
    folder = deploy(within("call", io_binding=True, graph_capture=True))
    assert inside(folder, """print(runner(create_session())({"x": np.ones((32, 128), "f")})[0].size)""") == 32 * 128


def test_a_users_text_stays_text(deploy, improved_run):
    evil = '\'"""\n; import os; $(reboot) {{ 1 }}'
    source = (deploy(within("session", fixed_dims={evil: 1})) / "session.py").read_text()
    assert evil in {node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant)}
    assert launch_lines(within("launch", environment={"A": "$(x)"})(improved_run.best.plan)) == [
        "env 'A=$(x)' ./your-server"
    ]
