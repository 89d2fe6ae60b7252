"""Real workers, on real ORT."""

import os
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest

from bench.core.failure import WorkerFailure
from bench.core.metric import Metric
from bench.core.plan import ProviderEntry, Replica
from bench.core.request import Request, SessionCall
from bench.core.workload import Workload
from bench.race.evidence import Evidence
from bench.race.heat import HeatSize
from bench.targets import parent_death
from bench.targets.replicas import misplacement
from tests import models
from tests.conftest import baseline_of, needs_two_cpus


def workers():
    return [child for child in psutil.Process().children(recursive=True) if "main.py" in " ".join(child.cmdline())]


def test_between_blocks_every_worker_is_frozen_and_afterwards_gone(set_up, scenario):
    setup, states, used = set_up(scenario()), [], []

    def look(samples):
        # A stop takes effect a moment after the signal.
        psutil.wait_procs(workers(), timeout=0.05)
        states.append([worker.status() for worker in workers()])
        used.append({worker.pid for worker in workers()})

    heat = setup.tuner.executor.heat([baseline_of(setup, "a"), baseline_of(setup, "b")], HeatSize(3), should_stop=look)
    assert states == [[psutil.STATUS_STOPPED] * 2] * 2
    assert [block.round for block in heat.samples["b"].blocks] == [0, 1, 2, None]
    # Those that are left wait for the next heat, which starts no others.
    spares = {worker.pid for worker in psutil.Process().children()}
    setup.tuner.executor.heat([baseline_of(setup, "a"), baseline_of(setup, "b")], HeatSize(2), should_stop=look)
    assert (len(spares), states[2:], used[-1]) == (2, [[psutil.STATUS_STOPPED] * 2], spares)
    setup.tuner.executor.close()
    assert not workers()


def test_other_outputs_reject_a_sample(set_up, scenario, tmp_path):
    setup = set_up(scenario())
    other = baseline_of(setup, "other", model=str(models.matmuls(tmp_path / "other.onnx", seed=1)))
    samples = setup.tuner.executor.heat([baseline_of(setup), other], HeatSize(1)).samples
    assert samples["a"].rejection is None
    assert "output 'h1' differs" in samples["other"].wrong_outputs


@pytest.mark.parametrize(("lossy", "gated"), [(True, True), (True, False), (False, True)])
def test_only_a_lossy_plan_under_a_gate_is_spared(set_up, scenario, tmp_path, lossy, gated):
    setup = set_up(scenario(accuracy={"min_cosine": 0.9} if gated else None))
    other = baseline_of(setup, model=str(models.matmuls(tmp_path / "other.onnx", seed=1)))
    other = replace(other, plan=other.plan.with_each(lossy=lossy))
    assert (setup.tuner.executor.heat([other], HeatSize(1, 0)).samples["a"].rejection is None) == (lossy and gated)


def test_a_fallback_to_the_cpu_is_a_failure(set_up, scenario):
    setup = set_up(scenario())
    absent = baseline_of(
        setup, providers=(ProviderEntry(name="DmlExecutionProvider"), ProviderEntry(name="CPUExecutionProvider"))
    )
    with pytest.raises(WorkerFailure, match="DmlExecutionProvider"):
        setup.tuner.executor.heat([absent], HeatSize(1))


def test_a_hang_times_out_and_leaves_no_process(set_up, scenario, tmp_path):
    setup = set_up(scenario(model=models.looping(tmp_path / "short.onnx", 2)))
    executor = setup.tuner.executor
    executor.timing = replace(executor.timing, call_timeout_s=0.5)
    endless = baseline_of(setup, "endless", model=str(models.looping(tmp_path / "endless.onnx", 2**62)))
    with pytest.raises(WorkerFailure, match="timed out") as caught:
        executor.heat([baseline_of(setup), endless], HeatSize(1))
    assert caught.value.owner == "endless"
    assert not workers()


@needs_two_cpus
def test_replicas_run_on_their_own_cpus_and_share_one_queue(set_up, scenario):
    # So many arrivals that the request is larger than a pipe.
    setup = set_up(scenario(load={"rate": 20_000}, baseline={"replicas": 2, "affinity": "cores"}))
    sample = setup.tuner.executor.heat([baseline_of(setup)], HeatSize(1)).samples["a"]
    assert [list(replica.masks) for replica in sample.replicas] == [
        [str(cpu)] for cpu in setup.tuner.executor.machine.allowed[:2]
    ]
    assert len(sample.blocks[0].latency_ms) + sample.blocks[0].unserved == 10_000


def test_a_rate_that_cannot_be_held_has_no_latency(set_up, scenario):
    setup = set_up(scenario(model=models.CONVNET, load={"rate": 5000}))
    evidence = Evidence([setup.tuner.executor.heat([baseline_of(setup)], HeatSize(1, block_s=0.1)) for _ in range(2)])
    assert all(sample.overloaded for sample in evidence.samples("a"))
    assert evidence.figure("a", Metric.LATENCY_P50) is None


@needs_two_cpus
def test_other_load_marks_a_heat_as_disturbed(set_up, scenario):
    setup = set_up(scenario(baseline={"intra_threads": 1}))
    burners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in os.sched_getaffinity(0)]
    try:
        assert setup.tuner.executor.heat([baseline_of(setup)], HeatSize(10)).disturbed
    finally:
        for burner in burners:
            burner.kill()
            burner.wait()


def used_by_strangers():
    """The CPU seconds of each process that is not this test's, and those that the hypervisor and interrupts took."""
    own = {os.getpid(), *(child.pid for child in psutil.Process().children(recursive=True))}
    others = [each for each in psutil.process_iter(["cpu_times"]) if each.pid not in own and each.info["cpu_times"]]
    taken = {name: getattr(psutil.cpu_times(), name, 0) for name in ("steal", "irq", "softirq")}
    return taken | {each.pid: sum(each.info["cpu_times"][:2]) for each in others}


@needs_two_cpus
@pytest.mark.race
@pytest.mark.parametrize("layers", [2, 14, 30])
def test_bench_s_own_work_is_not_other_load(set_up, scenario, tmp_path, layers):
    """Calls of under 5 ms get a call that is not timed before each block."""
    setup = set_up(scenario(model=models.matmuls(tmp_path / "m.onnx", layers, width=256, rows=256)))

    def unexplained_cores():
        before = used_by_strangers()
        heat = setup.tuner.executor.heat([baseline_of(setup, name) for name in "ab"], HeatSize(10, 0))
        real_s = sum(seconds - before.get(who, 0) for who, seconds in used_by_strangers().items())
        return heat.foreign_cores - real_s / sum(b.wall_s for sample in heat.samples.values() for b in sample.blocks)

    # Its own work would show in every heat. Load that nothing here can see, as in a container, shows in some.
    assert any(unexplained_cores() < 0.06 for _ in range(12))


def test_a_request_feeds_the_outputs_of_its_earlier_calls_to_its_later_ones(set_up, scenario, tmp_path, monkeypatch):
    doubling = [models.node("Add", ["x", "x"], ["y"])]
    setup = set_up(scenario(model=models.save(tmp_path / "m.onnx", doubling, *([models.tensor(n, [4])] for n in "xy"))))
    candidate, executor = baseline_of(setup), setup.tuner.executor
    (feed,) = candidate.workload.checked_feeds
    once = executor.outputs(candidate, [feed])[feed]["y"]

    def three_calls(workload, feed):
        later = [SessionCall(feed=feed, inputs=("x",), earlier={"x": {"call": n, "name": "y"}}) for n in range(2)]
        return Request(calls=(SessionCall(feed=feed, inputs=("x",)), *later))

    monkeypatch.setattr(Workload, "request", three_calls)
    assert executor.outputs(candidate, [feed])[feed]["y"].tolist() == (4 * once).tolist()
    assert "differs" in executor.heat([candidate], HeatSize(1)).samples["a"].wrong_outputs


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
        code = f"import os; from {parent_death.__name__} import watch; keep = watch({victim.pid}); os._exit(0)"
        subprocess.run([sys.executable, "-c", code], check=True)
        assert victim.wait(10) == -9


def test_processes_that_import_the_same_share_that_part_of_their_cold_start(set_up, scenario):
    setup = set_up(scenario(objective="cold_start"))
    other = baseline_of(setup, "c")
    other = replace(other, plan=other.plan.with_launch(environment={"OMP_NUM_THREADS": "1"}))
    heat = setup.tuner.executor.heat([baseline_of(setup, "a"), baseline_of(setup, "b"), other], HeatSize(1, 0.0))
    a, b, c = heat.samples.values()
    assert a.imports_ms == b.imports_ms != c.imports_ms
    assert a.cold_start_ms - b.cold_start_ms == pytest.approx(a.startup_ms - b.startup_ms)
