import os
import threading

import psutil
import pytest

from bench.core.errors import BenchError
from bench.core.plan import Device
from bench.core.progress import Progress
from bench.jobs.cache import prune
from bench.targets.detect import detect
from bench.targets.turns import Turn, holders
from tests.commands import await_line, eventually, started

GPUS = [Device(kind="accelerator", name=f"GPU {n}", nvml_uuid=f"GPU-{n}") for n in range(2)]


class Job(Progress):
    """Takes its turn in a thread, and keeps it until it is ended."""

    def __init__(self, name, cpus, *devices):
        self.said, self.has_turn, self._ended = [], threading.Event(), threading.Event()
        self._turn = Turn(cpus, name, self)
        self._thread = threading.Thread(target=self._run, args=(devices,), daemon=True)
        self._thread.start()
        eventually(lambda: self.said or self.has_turn.is_set())

    def _run(self, devices):
        with self._turn:
            self._turn.take(devices)
            self.has_turn.set()
            self._ended.wait()

    def stage(self, text):
        self.said.append(text)

    def end(self):
        self._ended.set()
        self._thread.join(20)


def test_only_jobs_that_share_a_cpu_or_a_gpu_wait_and_they_keep_their_order():
    first, apart = Job("first", (0, 1), GPUS[0]), Job("apart", (2,), GPUS[1])
    second, third, same_gpu = Job("second", (1,)), Job("third", (1,)), Job("same GPU", (3,), GPUS[0])
    assert [job.has_turn.is_set() for job in (first, apart, second, third, same_gpu)] == [True, True] + [False] * 3
    assert second.said[0].startswith(f"Waiting for first (process {os.getpid()} of ")
    assert (second.said[0].endswith("on CPU 1"), same_gpu.said[0].endswith("on GPU-0")) == (True, True)
    with pytest.raises(BenchError, match="in use by first"):
        prune((), 0.0, dry_run=False)
    first.end()
    assert second.has_turn.wait(10) and same_gpu.has_turn.wait(10)
    assert eventually(lambda: third.said[1:])[0].startswith("Waiting for second")
    assert not third.has_turn.is_set()
    for job in (apart, second, third, same_gpu):
        job.end()
    assert not holders()


@pytest.mark.slow
def test_a_second_run_waits_until_the_first_is_killed(scenario, tmp_path):
    path = scenario(name="overnight", budget="10min")
    with started("run", path, "--out", tmp_path / "first") as first:
        await_line(first, "Trying the model")
        with started("measure", path, env={"BENCH_CACHE_DIR": str(tmp_path / "other cache")}) as second:
            assert f"Waiting for overnight (process {first.pid} " in await_line(second, "Waiting")
            assert not psutil.Process(second.pid).children()
            first.kill()
            await_line(second, "Trying the model")


@pytest.mark.slow
def test_converting_does_not_wait_for_a_run(scenario, cli):
    with Turn(detect().allowed, "overnight", Progress()) as turn:
        turn.take()
        said = cli("convert", scenario(), "--set", "format=optimized", "-o", "out")
    assert (said.code, "Waiting" in said.err) == (0, False)
