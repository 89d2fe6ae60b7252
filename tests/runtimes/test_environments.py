"""Real uv, on a small wheel made here."""

import json
import os
import signal
import subprocess
import sys
import time
import zipfile

import pytest

from bench.core.errors import BenchError
from bench.core.progress import Progress
from bench.targets import environments
from bench.targets.runtimes import open_runtime


@pytest.fixture
def wheels(tmp_path, monkeypatch):
    monkeypatch.setenv("BENCH_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "wheels").mkdir()
    with zipfile.ZipFile(tmp_path / "wheels/tiny-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "")
        wheel.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        wheel.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("tiny-1.0.dist-info/RECORD", "")
    return tmp_path / "wheels"


def prepare(wheels):
    command = [sys.executable, "-m", "bench", "runtimes", "prepare", "tiny==1.0", "--from", wheels, "--json"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True)


def works(python):
    return subprocess.run([python, "-c", "import tiny"], check=False).returncode == 0


def test_two_at_once_make_one_that_is_listed_and_removed(wheels, cli):
    answers = [json.loads(process.communicate()[0]) for process in [prepare(wheels), prepare(wheels)]]
    assert answers[0]["runtimes"][0]["python"] == answers[1]["runtimes"][0]["python"]
    assert works(answers[0]["runtimes"][0]["python"])
    assert [entry["requirements"] for entry in cli("runtimes", "list", "--json").json["runtimes"]] == [["tiny==1.0"]]
    assert cli("runtimes", "remove", "tiny==1.0").code == 0
    assert environments.installed() == []


@pytest.mark.skipif(sys.platform == "win32", reason="kills a process group")
def test_a_killed_install_is_never_taken_for_an_environment(wheels, tmp_path):
    with prepare(wheels) as process:
        while process.poll() is None and not list(tmp_path.glob("cache/runtimes/.bench-tiny*")):
            time.sleep(0.001)
        os.killpg(process.pid, signal.SIGKILL)
    assert environments.installed() == []
    assert works(environments.ensure(["tiny==1.0"], True, Progress(), wheels).python)
    assert not list(tmp_path.glob("cache/runtimes/.bench-tiny*"))


def test_offline_downloads_nothing(wheels):
    with pytest.raises(BenchError, match="--offline") as caught:
        open_runtime("onnxruntime==1.24.1", True, Progress())
    assert caught.value.exit_code == 3


@pytest.mark.parametrize(("spec", "said"), [("onnxruntime", "DIST==VERSION"), ("onnxruntime==1.10.0", "older")])
def test_a_bad_runtime_is_bad_input(spec, said):
    with pytest.raises(BenchError, match=said):
        open_runtime(spec, True, Progress())


@pytest.mark.network
@pytest.mark.slow
def test_the_worker_runs_on_the_oldest_release(cli, scenario):
    said = cli("measure", scenario(), "--runtime", "onnxruntime==1.17.3", "--json").json
    assert said["plan"]["launch"]["runtime"]["version"] == "1.17.3"
    assert said["metrics"]["latency_p50_ms"]["value"] > 0
