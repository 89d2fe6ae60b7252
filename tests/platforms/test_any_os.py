"""What must work on every OS and CPU. `make test-windows` and `make test-arm` run these under emulation."""

import json
import os
import platform
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from bench.targets.detect import detect
from bench.targets.parent_death import kill_with_parent
from tests import models
from tests.commands import await_line, eventually, started
from tests.conftest import DEFAULTS

pytestmark = pytest.mark.slow
ONE_THREAD = DEFAULTS | {"intra_threads": 1}
# On Windows, Ctrl-C goes to a console, and only a process that is attached to it can send one.
CTRL_C = """
import ctypes, sys
kernel = ctypes.windll.kernel32
kernel.FreeConsole()
assert kernel.AttachConsole(int(sys.argv[1])) and kernel.SetConsoleCtrlHandler(None, True)
assert kernel.GenerateConsoleCtrlEvent(0, 0)
"""


def press_ctrl_c(process):
    if sys.platform == "win32":
        subprocess.run([sys.executable, "-c", CTRL_C, str(process.pid)], check=True, capture_output=True)
    else:
        process.send_signal(signal.SIGINT)


def workers_of(process):
    return psutil.Process(process.pid).children(recursive=True)


def are_gone(processes):
    def is_gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return eventually(lambda: all(map(is_gone, processes)), 20)


def test_the_machine_is_read_from_its_os():
    machine = detect()
    assert len(machine.cpus) == os.cpu_count()
    assert machine.cpu_model not in ("", "arm", platform.machine())
    assert {"sse4_2", "avx", "asimd"} & set(machine.instruction_sets)
    assert not {"instruction sets", "cache domains", "core kinds"} & set(machine.unknown)


def test_a_run_in_an_awkward_folder_deploys_verifies_and_compares(cli, tmp_path):
    folder = tmp_path / "模型 (it's) & more"
    folder.mkdir()
    slow = models.foldable(folder / "m.onnx")
    keys = {"model": "m.onnx", "budget": "2s", "baseline": {"graph_optimization": "disabled", "intra_threads": 1}}
    (folder / "s.json").write_text(json.dumps(keys | {"search": ONE_THREAD | {"provider": "cpu"}}))
    answer = cli("run", folder / "s.json", "--out", folder, "--json").json
    assert (answer["verdict"], answer["best"]["changes"]) == ("improved", {"graph_optimization": "all"})
    run_dir = Path(answer["run_dir"])
    assert (run_dir / "report.html").stat().st_size > 1e5

    code = "from session import create_session; print(create_session().get_providers()[0])"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=run_dir / "deploy").startswith(b"CPU")
    assert cli("verify", run_dir / "deploy", "--json").json["holds"] is True
    said = cli("compare", slow, slow, "--set", "intra_threads=1", "--budget", "2s", "--json")
    assert said.json["verdict"] in ("same", "inconclusive")


def test_an_int8_variant_is_built_checked_and_timed(cli, scenario, tmp_path):
    (tmp_path / "data").mkdir()
    for number in range(32):
        np.savez(tmp_path / f"data/{number}.npz", x=np.random.default_rng(number).normal(size=(32, 128)))
    search = ONE_THREAD | {"precision": ["original", "int8_dynamic"], "reduce_range": True, "selective": False}
    path = scenario(data="data", accuracy={"min_cosine": 0.99}, baseline={"intra_threads": 1}, search=search)
    answer = cli("run", path, "--json").json
    trials = map(json.loads, (Path(answer["run_dir"]) / "trials.jsonl").read_bytes().splitlines())
    int8 = next(trial for trial in trials if trial["config"]["precision"] == "int8_dynamic")
    assert (answer["status"], int8["cause"]) == ("finished", None)
    assert 0.99 < int8["accuracy"]["worst_cosine"] < 1
    assert int8["ratio"] > 0


def test_an_interrupt_ends_the_workers_and_the_run_resumes(cli, scenario, tmp_path):
    path = scenario(budget="6s", search=ONE_THREAD | {"memory_arena": [True, False], "memory_pattern": [True, False]})
    with started("run", path, "--out", tmp_path / "out", "--json") as process:
        eventually(lambda: any(file.stat().st_size for file in tmp_path.glob("out/*/trials.jsonl")), 200)
        workers = eventually(lambda: workers_of(process))
        press_ctrl_c(process)
        said = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, said["error"]["code"]) == (130, "interrupted")
    assert are_gone(workers)
    assert cli("run", "--resume", next(tmp_path.glob("out/*/run.json")).parent, "--json").json["status"] == "finished"


def test_workers_end_when_bench_is_killed(scenario, tmp_path):
    with started("measure", scenario(budget="60s"), "--out", tmp_path) as process:
        await_line(process, "Measuring")
        workers = eventually(lambda: workers_of(process))
        process.kill()
    assert are_gone(workers)


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows has job objects")
def test_the_job_object_ends_even_a_suspended_process():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as child:
        close_job = kill_with_parent(child.pid)
        psutil.Process(child.pid).suspend()
        assert child.poll() is None
        close_job()
        assert child.wait(20) is not None


@pytest.mark.network
def test_another_release_is_installed_used_and_removed(cli, scenario):
    wheels, release = os.environ.get("BENCH_TEST_WHEELS"), "onnxruntime==1.24.1"
    assert cli("runtimes", "prepare", release, *["--from", wheels] * bool(wheels)).code == 0
    answer = cli("measure", scenario(), "--runtime", release, "--offline", "--json").json
    assert answer["plan"]["launch"]["runtime"]["version"] == "1.24.1"
    assert cli("runtimes", "remove", release).code == 0
    assert release not in cli("runtimes", "list").out
