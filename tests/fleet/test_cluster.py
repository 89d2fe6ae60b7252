"""A real scheduler and real workers on loopback, over TLS. Each worker has its own CPU and its own cache."""

import json
import os
import signal
import socket
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import psutil
import pytest
from distributed import Security

import bench
from bench.core.progress import Progress
from bench.core.provider import Stack
from bench.deploy.stacks import export
from bench.fleet import cluster as coordinator
from bench.fleet import dispatch, host
from bench.fleet.access import Access, Where
from bench.fleet.suites import resume_suite
from bench.scenario.flags import Flags
from benchmarks.clusters import loopback
from tests import models
from tests.commands import are_gone, await_line, eventually, started
from tests.conftest import SMALL, needs_two_cpus
from tests.scenario.test_sources import EXTERNAL

pytestmark = [needs_two_cpus, pytest.mark.xdist_group("cluster")]
CPUS = sorted(os.sched_getaffinity(0))[:2] if sys.platform == "linux" else []


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder, made = tmp_path_factory.mktemp("cluster"), Security.temporary()
    tls = {name: folder / name for name in ("ca-file", "cert", "key")}
    for file, text in zip(tls.values(), (made.tls_ca_file, made.tls_client_cert, made.tls_client_key), strict=True):
        file.write_text(text)
    with loopback(folder, tls) as running:
        running.flags, running.access = (
            ["--cluster", running.address, *running.tls_flags],
            Access(running.address, *tls.values()),
        )
        yield running


def with_workers(cluster, *names):
    for name in set(cluster.processes) - {"scheduler", *names}:
        cluster.kill(name)
    for name in (name for name in names if name not in cluster.processes):
        cluster.start_worker(name, CPUS["ab".index(name)], ["--nanny" if name == "a" else "--no-nanny"])
    with cluster.client() as client:
        eventually(lambda: len(client.nthreads()) == len(names))


@pytest.fixture
def suite(tmp_path):
    """Two scenarios of one model that has external weights, samples and a tensor's file."""
    folder = tmp_path / "suite"
    (folder / "samples").mkdir(parents=True)
    models.matmuls(tmp_path / "m.onnx", width=1100, layers=1, rows=1, **EXTERNAL)
    np.savez(folder / "samples/a.npz", x=np.ones((1, 1100), np.float32))
    np.save(folder / "x.npy", np.full((1, 1100), 2, np.float32))
    for name, inputs in (("one", {"data": "samples"}), ("two", {"inputs": {"x": {"file": "x.npy"}}})):
        (folder / f"{name}.json").write_text(json.dumps({"model": "../m.onnx", **inputs, **SMALL}))
    return folder


def test_an_empty_cluster_a_closed_port_and_no_certificate_are_named(cluster, suite, tmp_path, monkeypatch):
    monkeypatch.setattr(coordinator, "CONNECT_S", 1)
    monkeypatch.setattr(coordinator, "FIRST_WORKER_S", 0)
    with_workers(cluster)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        closed = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        for access, said in (
            (cluster.access, "has no worker"),
            (closed, "Cannot reach"),
            (cluster.address, "--tls-cert"),
        ):
            with pytest.raises(bench.BenchError, match=said):
                bench.run_suite(suite, cluster=access, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_another_version_or_other_code_is_refused(cluster, suite, monkeypatch):
    with_workers(cluster, "a", "b")
    with monkeypatch.context() as patch, pytest.raises(bench.BenchError, match=r"has bench 0\..* and this is bench 9"):
        patch.setattr(coordinator, "own_version", lambda: "9")
        bench.run_suite(suite, cluster=cluster.access)
    monkeypatch.setattr(host, "code_digest", lambda: "other")
    with pytest.raises(bench.BenchError, match=f"has bench {metadata.version('ortbench')} built from different code"):
        bench.run_suite(suite, cluster=cluster.access)


def share_jobs(cluster):
    """As when both hosts mount one cache."""
    for name in "ab":
        (cluster.folder / name).mkdir(exist_ok=True)
    (cluster.folder / "a/jobs").mkdir(exist_ok=True)
    (cluster.folder / "b/jobs").symlink_to(cluster.folder / "a/jobs")


def measuring(cluster, name):
    below = psutil.Process(cluster.processes[name].pid).children(recursive=True)
    return [process for process in below if "worker/main.py" in " ".join(facts(process)["cmdline"])]


def facts(process):
    try:
        return {"cmdline": process.cmdline(), "environ": process.environ()}
    except psutil.Error:
        return {"cmdline": [], "environ": {}}


def timed_environment(cluster, name):
    return next((f["environ"] for f in map(facts, measuring(cluster, name)) if f["cmdline"][-1:] == [""]), None)


@pytest.mark.slow
def test_a_killed_workers_job_moves_despite_a_shared_cache_and_its_run_folder_comes_back_whole(
    cluster, suite, tmp_path
):
    with_workers(cluster, "a", "b")
    share_jobs(cluster)
    with started("run", suite, *cluster.flags, "--price", "a=3.6", "--out", tmp_path / "out", "--json") as process:
        next(line for line in process.stderr if line.startswith("[b] ") and "trial 0" in line)
        assert "MALLOC_TRIM_THRESHOLD_" not in eventually(lambda: timed_environment(cluster, "a"))
        doomed = measuring(cluster, "b")
        cluster.kill("b")
        (cluster.folder / "b/jobs").unlink()
        assert doomed and are_gone(doomed)
        said, answer = process.stderr.read(), json.loads(process.stdout.read())
    assert [(job["scenario"], job["host"], job["state"]) for job in answer["jobs"]] == [
        (n, "a", "done") for n in ("one", "two")
    ]
    assert ([kind["hosts"] for kind in answer["kinds"]], answer["warnings"][0]["code"]) == ([["a", "b"]], "worker_lost")
    # Its second job needs one new file, and not the model again.
    assert (said.count("Receiving"), "Receiving weights.bin" in said) == (1, False)

    run = bench.load(answer["jobs"][1]["run_dir"])
    assert (run.record.machine.allowed, run.record.model.source) == ((CPUS[0],), "../m.onnx")
    assert (np.load(run.workload.feeds[0])["arr_0"] == 2).all()
    assert answer["jobs"][1]["cost_per_million"]["value"] == pytest.approx(
        1000 / run.best.metrics.throughput_per_s.value
    )
    assert "model/weights.bin" in export(run, Stack.CPP, tmp_path / "cpp")
    assert (tmp_path / "cpp/model/weights.bin").read_bytes() == (tmp_path / "weights.bin").read_bytes()
    assert [series.name for series in bench.history(tmp_path / "out").series] == ["one", "two"]
    assert f"{run.run_dir.name}/report.html" in Path(answer["page"]).read_text(encoding="utf-8")
    assert not list((cluster.folder / "a/jobs").iterdir())


@pytest.mark.slow
def test_an_interrupted_run_resumes_and_a_host_that_is_gone_is_reported(cluster, suite, tmp_path, monkeypatch):
    with_workers(cluster, "a", "b")
    with started("run", suite / "one.json", *cluster.flags, "--each-host", "--out", tmp_path / "out") as process:
        next(line for line in process.stderr if line.startswith("[a] ") and "trial 0" in line)
        running = measuring(cluster, "a")
        process.send_signal(signal.SIGINT)
        assert f"bench run --cluster {cluster.address} " in await_line(process, "--resume")
        assert are_gone(running)
    (folder,) = (tmp_path / "out").iterdir()
    (trials,) = [file.read_bytes() for file in (cluster.folder / "a/jobs").glob("*/*/out/*/trials.jsonl")]

    with_workers(cluster, "a")
    monkeypatch.setattr(dispatch, "COMEBACK_S", 0.1)
    found = resume_suite(folder, "run", Flags(), Where(cluster.access), Progress())
    assert [(job.host, job.state) for job in found.jobs] == [("a", "done"), ("b", "not_done")]
    assert (found.exit_code, "No worker is left for b" in found.jobs[1].error.message) == (3, True)
    assert Path(found.jobs[0].run_dir, "trials.jsonl").read_bytes() == trials


@pytest.mark.slow
def test_a_comparison_is_raced_on_the_host_and_gates_there(cluster, cli, tmp_path):
    with_workers(cluster, "a")
    for name, layers in (("old", 1), ("new", 16)):
        models.matmuls(tmp_path / f"{name}.onnx", layers=layers)
    quick = ["--set", "intra_threads=1", "--budget", "1s"]
    said = cli("compare", "old.onnx", "new.onnx", *quick, *cluster.flags, "--junit", "j.xml", "--json")
    (kind,), (regression,) = said.json["kinds"], said.json["regressions"]
    assert (said.code, said.json["verdict"], said.json["comparisons"][0]["old"]["label"]) == (1, "slower", "old.onnx")
    assert (regression["kind"], regression["basis"], regression["ratio"]["value"] > 2) == (kind["name"], "race", True)
    assert f"new on {kind['name']}" in (tmp_path / "j.xml").read_text()
    assert "new is worse on" in Path(said.json["page"]).read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_scheduler_that_dies_is_named_with_the_way_to_go_on(cluster, suite, tmp_path):
    with_workers(cluster, "a")
    with started("run", suite, *cluster.flags, "--out", tmp_path / "out", "--json") as process:
        await_line(process, "Trying the model")
        cluster.kill("scheduler")
        error = json.loads(process.communicate(timeout=90)[0])["error"]
    assert (process.returncode, error["code"], "--resume" in error["message"]) == (3, "cluster_lost", True)
