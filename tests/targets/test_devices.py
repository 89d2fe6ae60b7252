"""A device behind a real SSH server on loopback, and behind a fake `adb`."""

import os
import random
import shutil
import threading
import time
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import bench
from bench.core.errors import BenchError
from bench.core.failure import Failure, WorkerFailure
from bench.core.outputs import read_feed
from bench.core.progress import Progress
from bench.core.provider import Stack
from bench.core.result import Sustained
from bench.deploy.stacks import export
from bench.jobs import cache_device
from bench.jobs.doctor import diagnose
from bench.jobs.tuning import sustained
from bench.race.heat import HeatSize
from bench.search.layouts import Layout, suggested
from bench.targets.device import agent, folder, link, thermal
from bench.targets.loading import load_once
from bench.targets.registry import open_target
from bench.targets.schedule import BlockSpec, Timing
from benchmarks.emulated import ARM_LIBRARIES, QEMU, emulated_arm
from benchmarks.ssh_server import NAME
from tests import models
from tests.conftest import DEFAULTS
from tests.targets.in_c import OVER_SSH
from tests.targets.in_python import in_python

pytestmark = OVER_SSH
ONE = {"baseline": {"intra_threads": 1}}
ODD = "a b'c\"$(touch x);*\n模"


class Heard(Progress):
    def __init__(self):
        self.said = []

    def stage(self, text):
        self.said.append(text)

    note = stage


@pytest.fixture
def device(board):
    with closing(open_target(NAME)) as target:
        yield target


def files_on(board):
    return {str(path.relative_to(board.home)) for path in board.home.rglob("*") if path.is_file()}


def wait_until(is_so):
    deadline = time.monotonic() + 20
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_files_are_copied_once_into_one_private_folder_and_can_all_be_removed(board, planned, tmp_path):
    (board.home / ODD).mkdir()
    (board.home / ODD / "theirs").write_text("kept")
    name, before = f"{NAME}/~/{ODD}", files_on(board)
    assert (cache_device.entries(name, Progress()), files_on(board)) == ([], before)
    model, sent = models.matmuls(tmp_path / "a b'c\"$(touch x)模.onnx", width=512), []
    for _ in range(2):
        start = board.received_bytes
        with closing(open_target(name)) as target:
            launcher, own, _ = planned(target, model=model, **ONE)
            feed = own.workload.feeds[0]
            np.testing.assert_array_equal(
                launcher.outputs(own, [feed])[feed]["h1"], in_python(own, tmp_path, feed)["h1"]
            )
        sent.append(board.received_bytes - start)
        shutil.rmtree(tmp_path / "inputs")
    assert sent[1] < model.stat().st_size / 10 < sent[0]
    own_folder = board.home / ODD / ".ortbench"
    assert own_folder.stat().st_mode & 0o777 == 0o700
    # No sample, profile or folder of a job is left, and nothing was written elsewhere.
    left = sorted(path.rpartition("/")[2] for path in files_on(board) - before)
    assert (
        left == [model.name, "bench-worker", "libonnxruntime.so"] == sorted(own.name for own in own_folder.glob("*/*"))
    )
    assert sorted(entry.holds for entry in cache_device.entries(name, Progress())) == left
    assert cache_device.prune(name, 3600, False, Progress()) == []
    assert len(cache_device.prune(name, 0, False, Progress())) == 3
    assert (files_on(board), own_folder.exists()) == (before, False)


def test_a_file_that_was_cut_short_on_the_device_is_copied_again(board, device, tmp_path):
    model = models.matmuls(tmp_path / "short.onnx")
    device.receive(model, ())
    device.close()
    (copy,) = board.home.glob(".ortbench/*/short.onnx")
    copy.write_bytes(b"")
    device.receive(model, ())
    assert copy.read_bytes() == model.read_bytes()


def test_the_users_host_checks_apply(board, monkeypatch):
    known = board.folder / "known_hosts"
    true_key = known.read_text()
    known.write_text(f"board {(board.folder / 'user_key.pub').read_text()}")
    try:
        with pytest.raises(BenchError, match="Host key verification failed") as refusal:
            open_target(NAME)
    finally:
        known.write_text(true_key)
    assert refusal.value.code == "device_refused"


def test_a_folder_that_is_missing_or_a_link_is_not_written_to(board):
    (board.home / "linked").mkdir()
    (board.home / "linked" / ".ortbench").symlink_to(board.home)
    before = files_on(board)
    for place in ("missing", "linked"):
        with pytest.raises(BenchError, match="cannot write in"):
            open_target(f"{NAME}/~/{place}")
    assert (files_on(board), (board.home / "missing").exists()) == (before, False)


def test_a_model_too_large_for_the_disk_or_the_memory_fails_with_that_reason(device, planned, monkeypatch, tmp_path):
    launcher, own, _ = planned(device, model=models.matmuls(tmp_path / "m.onnx", width=600, seed=5), **ONE)
    with monkeypatch.context() as patch:
        patch.setattr(folder, "SPARE_BYTES", 1e18)
        with pytest.raises(WorkerFailure, match=r"m\.onnx does not fit on the device's disk: it needs"):
            launcher.outputs(own, [])
    monkeypatch.setattr(device.kernel, "free_memory_mb", lambda: 2.0)
    device.claim()
    with pytest.raises(
        WorkerFailure, match="does not fit in the device's memory: its files have 3 MB, and 2 MB are free"
    ):
        launcher.outputs(own, [])


def test_a_worker_that_the_kernel_kills_is_told_from_a_lost_connection(board, device, planned):
    launcher, own, _ = planned(device, **ONE)
    with launcher.started(own) as replicas, pytest.raises(WorkerFailure, match="lack of memory") as failure:
        wait_until(lambda: [process.status() for process in board.processes()].count("stopped") == 1)
        next(process for process in board.processes() if process.status() == "stopped").kill()
        replicas.warm_up()
    assert failure.value.kind is Failure.KILLED


def test_a_worker_that_hangs_times_out(device, planned, tmp_path):
    launcher, own, _ = planned(device, model=models.looping(tmp_path / "m.onnx", 10**9), **ONE)
    with pytest.raises(WorkerFailure, match="timed out"), launcher.started(own, Timing(call_timeout_s=0.2)):
        pass


def test_a_delay_of_the_link_is_in_no_figure(board, planned):
    with closing(open_target(NAME)) as target:
        launcher, own, _ = planned(target, load={"rate": 50}, baseline={"intra_threads": 1, "replicas": 2})
        board.delay_s = 0.1
        target.agent.link().time_round_trip()
        assert target.pace.round_trip_s > 0.2
        with launcher.started(own) as replicas:
            replicas.warm_up()
            block = replicas.run_block(BlockSpec(0, 0.4, long=True))
    assert (len(block.latency_ms), block.unserved, np.median(block.latency_ms) < 50) == (20, 0, True)


@contextmanager
def cutting(board, count, pause_s):
    """Cut the connection at random moments, each some time after an agent has started."""
    cuts, is_over, rng = [], threading.Event(), random.Random(0)

    def cut():
        while len(cuts) < count and not is_over.wait(0.05):
            if board.processes() and not is_over.wait(rng.uniform(0, pause_s)):
                board.cut()
                cuts.append(time.monotonic())

    thread = threading.Thread(target=cut)
    thread.start()
    try:
        yield cuts
    finally:
        is_over.set()
        thread.join()


def test_a_worker_that_is_cut_off_is_taken_over_and_its_heat_is_repeated(board, device, planned, tmp_path):
    launcher, own, _ = planned(device, **ONE)
    feed = own.workload.feeds[0]
    with launcher.started(own) as replicas:
        board.cut()
        np.testing.assert_array_equal(replicas.outputs(feed)["h1"], in_python(own, tmp_path, feed)["h1"])
        assert replicas.sample.is_spoiled
    rounds = []

    def cut_once(samples):
        rounds.append(len(samples["a"].blocks))
        if len(rounds) == 1:
            board.cut()

    with closing(launcher):
        heat = launcher.heat([replace(own, name=name) for name in "ab"], HeatSize(3, 0), should_stop=cut_once)
    assert (rounds, [(len(own.blocks), own.is_spoiled) for own in heat.samples.values()]) == (
        [1, 1, 2],
        [(3, False)] * 2,
    )


def test_a_link_that_goes_silent_leaves_no_worker_and_fails_no_trial(board, planned, monkeypatch):
    monkeypatch.setattr(link, "PATIENCE_S", 2)
    with closing(open_target(NAME)) as target:
        launcher, own, _ = planned(target, **ONE)
        with launcher.started(own, Timing(call_timeout_s=0.3)) as replicas:
            board.is_silent = True
            threading.Timer(1.0, setattr, (board, "is_silent", False)).start()
            old = board.processes()
            assert len(replicas.warm_up().latency_ms)
            wait_until(lambda: not any(process in old for process in board.processes()))
    assert list(board.home.glob(".ortbench/job-*")) == []


def test_after_a_reboot_the_files_are_there_again_and_the_old_job_is_gone(board, device, planned):
    launcher, own, _ = planned(device, **ONE)
    with launcher.started(own) as replicas:
        board.is_down = True
        next(process for process in board.processes() if "agent" in process.cmdline()).kill()
        wait_until(lambda: not board.processes())
        (old_job,) = board.home.glob(".ortbench/job-*")
        for copy in board.home.glob(".ortbench/*/model.onnx"):
            copy.unlink()
        threading.Timer(0.5, setattr, (board, "is_down", False)).start()
        assert len(replicas.warm_up().latency_ms)
    assert not old_job.exists()


def test_a_device_that_stays_away_is_an_error_and_no_failed_trial(board, device, planned, monkeypatch):
    monkeypatch.setattr(agent, "RETURN_S", 0.3)
    launcher, own, _ = planned(device, **ONE)
    with launcher.started(own) as replicas, pytest.raises(BenchError, match="did not come back.*--resume"):  # noqa: RUF043
        board.is_down = True
        board.cut()
        replicas.warm_up()


def test_two_jobs_take_turns_on_a_device(device):
    heard = Heard()
    with closing(open_target(NAME, heard)) as other:
        device.claim()
        waiting = threading.Thread(target=other.claim)
        waiting.start()
        wait_until(lambda: any("Waiting for another job" in text for text in heard.said))
        assert waiting.is_alive()
        device.close()
        waiting.join()


def test_a_whole_run_goes_through_cuts_and_ends_in_a_true_verdict(board, scenario, tmp_path, monkeypatch):
    monkeypatch.setattr(sustained, "SHORTEST_S", 0)
    model, baseline = models.foldable(tmp_path / "m.onnx"), {"intra_threads": 1, "graph_optimization": "disabled"}
    search = DEFAULTS | baseline | {"graph_optimization": "all", "format": ["onnx", "ort"]}
    with cutting(board, 5, 4.0) as cuts:
        run = bench.run(scenario(model=model, baseline=baseline, search=search), target=NAME, out=tmp_path / "results")
    assert (len(cuts) > 2, run.verdict, run.best.changes["graph_optimization"]) == (True, "improved", "all")
    assert ({*run.trials["state"]} <= {"complete", "pruned"}, run.damage) == (True, [])
    assert (run.record.machine.engine, "Sin" in {*run.profile["op_type"]}) == ("ORT's C API", True)
    assert run.baseline.sustained.last > 3 * run.best.sustained.last
    assert "without a pause, the recommendation went from" in (run.run_dir / "report.html").read_text()
    assert list(board.home.glob(".ortbench/job-*")) == []

    deploy = run.run_dir / "deploy"
    assert "ORT_" in (deploy / "session.hpp").read_text()
    with pytest.raises(BenchError, match="Name the device to check it on"):
        bench.verify(deploy)
    assert not bench.verify(deploy, target=NAME, budget="1s").problems
    assert "TunedSession.java" in export(run, Stack.JAVA, tmp_path / "java")
    assert {"session.py", "requirements.txt"} <= {*export(run, Stack.PYTHON, tmp_path / "python")}


@pytest.fixture
def phone(device, tmp_path):
    """Gives the device the kernel files of a phone with six little and two big cores. Returns what changes them."""
    root = tmp_path / "root"

    def write(files):
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / f"{name}.new").write_text(f"{text}\n")
            (root / f"{name}.new").replace(root / name)

    cpu, zones = "sys/devices/system/cpu", "sys/class/thermal"
    write({f"{cpu}/online": "0-7", "proc/meminfo": "MemTotal: 4000000 kB\nMemAvailable: 1000000 kB"})
    write({"proc/cpuinfo": "Features: fp asimd asimddp\nCPU part: 0xd05", "sys/devices/soc0/machine": "SM7325"})
    for number in range(8):
        capacity, khz = (1024, 2400000) if number > 5 else (400, 1800000)
        write({f"{cpu}/cpu{number}/cpu_capacity": capacity, f"{cpu}/cpu{number}/cpufreq/cpuinfo_max_freq": khz})
    write({f"{zones}/thermal_zone0/type": "battery", f"{zones}/thermal_zone0/temp": 99000})
    write({f"{zones}/thermal_zone1/type": "soc", f"{zones}/thermal_zone1/temp": 100})
    write({f"{zones}/thermal_zone2/type": "cpu-1-0", f"{zones}/thermal_zone2/temp": 40000})
    write({f"{zones}/thermal_zone2/trip_point_0_type": "passive", f"{zones}/thermal_zone2/trip_point_0_temp": 70000})
    write({f"{cpu}/cpufreq/policy6/scaling_max_freq": 2400000})
    device.kernel.root = str(root)
    return write


def test_the_devices_own_cores_clocks_and_memory_are_read(device, phone):
    machine = device.machine
    assert [(cpu.id, cpu.max_mhz) for cpu in machine.cpus if cpu.performance] == [(6, 2400), (7, 2400)]
    assert (machine.cpu_model, machine.instruction_sets) == ("SM7325, Arm part 0xd05", ("asimd", "asimddp"))
    assert (machine.memory_mb, device.free_memory_mb(), device.temperature_c()) == (4096, 1024, 40)
    assert Layout(1, 2, "performance", "none") in suggested(machine, 1)
    assert device.other_load_meter([0], float) is None


def test_it_waits_only_while_a_sensor_shows_the_need_and_the_device_cools(device, phone, monkeypatch):
    temperature, cap = "sys/class/thermal/thermal_zone2/temp", "sys/devices/system/cpu/cpufreq/policy6/scaling_max_freq"
    heard, falling = Heard(), iter(range(66000, 0, -3000))
    device.agent.progress = heard
    monkeypatch.setattr(thermal, "POLL_S", 0.01)
    monkeypatch.setattr(thermal, "STALL_S", 0.2)
    device.cool_down()
    assert (heard.said, device._thermal.throttling()) == ([], None)

    phone({temperature: 69000, cap: 1200000})
    assert device._thermal.throttling()
    with monkeypatch.context() as patch:
        patch.setattr(
            heard, "stage", lambda text: (heard.said.append(text), phone({temperature: next(falling), cap: 2400000}))
        )
        device.cool_down()
    assert (device.temperature_c(), heard.said[0]) == (60, "Letting the device cool, from 69 °C")

    # One that is as warm when it is idle is waited for once.
    phone({temperature: 65000})
    device.cool_down()
    heard.said.clear()
    device.cool_down()
    assert heard.said == []


def test_a_gain_that_throttling_takes_away_is_told():
    baseline, *others = (
        Sustained(metric="latency_p50", first=a, last=b, seconds=9) for a, b in ((10, 11), (6, 12), (6, 9))
    )
    assert [sustained._loses_its_lead(best, baseline) for best in others] == [True, False]


def test_adb_is_asked_for_a_shell_with_no_terminal_and_its_errors_are_passed_on(board, monkeypatch, tmp_path):
    """`adb help` gives `-s SERIAL`, and `shell [-e ESCAPE] [-n] [-Tt] [-x] [COMMAND...]`, where -T is no terminal."""
    script = f"""#!/bin/sh
    [ "$2" = R58M ] || {{ echo "adb: device '$2' not found" >&2; exit 1; }}
    [ "$*" = "-s R58M shell -T -e none sh" ] && exec env -i HOME={board.home} PATH={board.folder}/bin sh
    """
    (tmp_path / "adb").write_text(script)
    (tmp_path / "adb").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    found = diagnose([], False, Progress(), "adb://R58M").summary()["providers"]
    assert {name: own["usable"] for name, own in found.items()} == {"cpu": True, "nnapi": False, "xnnpack": False}
    with pytest.raises(BenchError, match="device 'other' not found. Check that `adb devices` works"):  # noqa: RUF043
        open_target("adb://other")


@pytest.mark.skipif(not (QEMU and ARM_LIBRARIES.is_dir()), reason="needs tests/platforms/sshd.sh")
def test_the_arm_worker_gives_right_outputs_and_saves_a_graph_for_its_own_cpu(board, planned, tmp_path):
    with closing(emulated_arm(NAME, tmp_path / "root")) as target:
        launcher, own, _ = planned(target, model=models.CONVNET, **ONE)
        assert (target.machine.arch, "asimddp" in target.machine.instruction_sets) == ("aarch64", True)
        feed = own.workload.feeds[0]
        (got,) = launcher.outputs(own, [feed])[feed].values()
        saving = own.plan.with_options({"optimized_model_filepath": str(tmp_path / "saved.onnx")})
        load_once(target, own.plan.launch, saving.session)
    (want,) = ort.InferenceSession(models.CONVNET).run(None, read_feed(own.workload.request(feed).calls[0]))
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)
    assert "com.microsoft.nchwc" not in {node.domain for node in onnx.load(tmp_path / "saved.onnx").graph.node}
