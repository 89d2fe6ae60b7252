"""Real workers, on real ORT."""

import os
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest

from bench.core.plan import ProviderEntry, Replica
from bench.measure import lifeline, metrics
from bench.measure.crew import misplacement
from bench.measure.process import WorkerFailure
from bench.measure.track import Design
from tests import models
from tests.conftest import needs_two_cpus


def workers():
    return [child for child in psutil.Process().children(recursive=True) if "main.py" in " ".join(child.cmdline())]


def entrant(shop, name="a", **session):
    made = shop.rig.entrant(name, shop.baseline())
    return replace(made, plan=made.plan.model_copy(update={"session": made.plan.session.model_copy(update=session)}))


def test_between_blocks_every_worker_is_frozen_and_afterwards_gone(workshop, scenario):
    shop, states = workshop(scenario()), []

    def look(samples):
        # A stop takes effect a moment after the signal.
        psutil.wait_procs(workers(), timeout=0.05)
        states.append([worker.status() for worker in workers()])

    heat = shop.rig.track.heat([entrant(shop, "a"), entrant(shop, "b")], Design(1, 3), hopeless=look)
    assert states == [[psutil.STATUS_STOPPED] * 2] * 2
    assert [block.round for block in heat.samples["b"].blocks] == [0, 1, 2, None]
    assert not workers()


def test_other_outputs_reject_a_sample(workshop, scenario, tmp_path):
    shop = workshop(scenario())
    other = entrant(shop, "other", model=str(models.matmuls(tmp_path / "other.onnx", seed=1)))
    samples = shop.rig.track.heat([entrant(shop), other], Design(1, 1)).samples
    assert samples["a"].rejection is None
    assert "output 'h1' differs" in samples["other"].rejection


def test_a_fallback_to_the_cpu_is_a_failure(workshop, scenario):
    shop = workshop(scenario())
    absent = entrant(
        shop, providers=(ProviderEntry(name="DmlExecutionProvider"), ProviderEntry(name="CPUExecutionProvider"))
    )
    with pytest.raises(WorkerFailure, match="DmlExecutionProvider"):
        shop.rig.track.heat([absent], Design(1, 1))


def test_a_hang_times_out_and_leaves_no_process(workshop, scenario, tmp_path):
    shop = workshop(scenario(model=models.looping(tmp_path / "short.onnx", 2)))
    track = shop.rig.track
    track.pace = replace(track.pace, call_timeout_s=0.5)
    endless = entrant(shop, "endless", model=str(models.looping(tmp_path / "endless.onnx", 2**62)))
    with pytest.raises(WorkerFailure, match="timed out") as caught:
        track.heat([entrant(shop), endless], Design(1, 1))
    assert caught.value.owner == "endless"
    assert not workers()


@needs_two_cpus
def test_replicas_run_on_their_own_cpus_and_share_one_queue(workshop, scenario):
    # So many arrivals that the request is larger than a pipe.
    shop = workshop(scenario(load={"rate": 20_000}, baseline={"replicas": 2, "affinity": "cores"}))
    sample = shop.rig.track.heat([entrant(shop)], Design(1, 1)).samples["a"]
    assert [list(replica.masks) for replica in sample.replicas] == [
        [str(cpu)] for cpu in shop.rig.track.machine.allowed[:2]
    ]
    assert len(sample.blocks[0].latency_ms) + sample.blocks[0].unserved == 10_000


def test_a_rate_that_cannot_be_held_has_no_latency(workshop, scenario):
    shop = workshop(scenario(model=models.CONVNET, load={"rate": 5000}))
    samples = [shop.rig.track.heat([entrant(shop)], Design(1, 1)).samples["a"] for _ in range(2)]
    assert metrics.overloaded(samples)
    assert metrics.summarize(samples).latency_p50_ms is None


@needs_two_cpus
def test_other_load_marks_a_heat_as_disturbed(workshop, scenario):
    shop = workshop(scenario(baseline={"intra_threads": 1}))
    burners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in os.sched_getaffinity(0)]
    try:
        assert shop.rig.track.heat([entrant(shop)], Design(1, 10)).disturbed
    finally:
        for burner in burners:
            burner.kill()
            burner.wait()


def test_what_was_only_requested_is_not_believed():
    asked = Replica(cpus=(2, 3), pins=(3,), memory={"mode": "bind", "nodes": (1,)})
    assert misplacement(asked, [[2, 3], [3]], "bind:1") is None
    assert "outside the mask" in misplacement(asked, [[0, 2, 3], [3]], "bind:1")
    assert "no thread was pinned" in misplacement(asked, [[2, 3], [2, 3]], "bind:1")
    assert "not bind:1" in misplacement(asked, [[2, 3], [3]], "default")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has job objects")
def test_the_watcher_for_macos_kills_a_frozen_process_when_its_owner_dies():
    with subprocess.Popen(["sleep", "60"]) as victim:
        psutil.Process(victim.pid).suspend()
        code = f"import os; from {lifeline.__name__} import watch; keep = watch({victim.pid}); os._exit(0)"
        subprocess.run([sys.executable, "-c", code], check=True)
        assert victim.wait(10) == -9
