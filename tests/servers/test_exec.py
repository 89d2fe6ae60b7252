"""`bench exec`, and the slots that the processes of a deployment share."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest

import bench
from tests import models
from tests.commands import started
from tests.conftest import needs_two_cpus

pytestmark = [needs_two_cpus, pytest.mark.xdist_group("slots")]
PROGRAM = """
import os, sys, onnxruntime as ort
session = ort.InferenceSession(os.environ["MODEL"], providers=["CPUExecutionProvider"])
print([session.get_session_options().intra_op_num_threads, sorted(os.sched_getaffinity(0)), os.getpid()], flush=True)
"""
WAITING = PROGRAM + "sys.stdin.read()"


@pytest.fixture(scope="module")
def deploy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pinned")
    model, settings = models.matmuls(folder / "m.onnx"), {"replicas": 2, "intra_threads": 1, "affinity": "cores"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MODEL", str(model))
        yield bench.measure(model, settings=settings, budget="1s", out=folder).run_dir / "deploy"


def places(deploy):
    return [replica["cpus"] for replica in json.loads((deploy / "plan.json").read_text())["launch"]["replicas"]]


def without_bench(deploy, program, prefix=()):
    environment = os.environ | {"PYTHONPATH": str(deploy / "hook")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([*prefix, sys.executable, "-c", program], env=environment, **pipes)


def test_the_program_takes_the_place_of_bench_with_its_signals_and_its_exit_code(deploy, cli):
    with started("exec", deploy.parent, "--", sys.executable, "-c", PROGRAM + "import time; time.sleep(60)") as process:
        assert json.loads(process.stdout.readline())[:3] == [1, places(deploy)[0], process.pid]
        process.terminate()
        assert process.wait() == -signal.SIGTERM
    assert cli("exec", deploy, "--", "sh", "-c", "exit 4{workers}", "--json").code == 42
    assert "Cannot start" in cli("exec", deploy, "--", "no-such-program").err


def test_each_process_takes_a_free_slot_and_one_too_many_is_not_pinned(deploy):
    with ExitStack() as stack:

        def one_more():
            process = stack.enter_context(without_bench(deploy, WAITING))
            return process, json.loads(process.stdout.readline())[1]

        (first, *masks), (_, second), (_, extra) = one_more(), one_more(), one_more()
        assert [*masks, second, extra] == [*places(deploy), sorted(os.sched_getaffinity(0))]
        first.kill(), first.wait()
        assert one_more()[1] == places(deploy)[0]


def test_on_other_cpus_nothing_is_pinned_and_a_child_does_not_inherit_its_parents(deploy):
    last = places(deploy)[1]
    with without_bench(deploy, PROGRAM, ["taskset", "-c", str(last[0])]) as process:
        assert json.loads(process.stdout.readline())[:2] == [1, last]
    with without_bench(
        deploy, f"{PROGRAM}import subprocess; subprocess.run([sys.executable, '-c', {PROGRAM!r}])"
    ) as process:
        assert [json.loads(line)[1] for line in process.stdout] == places(deploy)
