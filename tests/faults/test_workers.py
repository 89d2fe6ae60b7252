"""Workers that misbehave, through a site hook in their own environment."""

import sys
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from bench.core.failure import WorkerFailure
from bench.jobs.tuning.trials import Trials
from bench.race.engine import run_race
from bench.race.heat import HeatSize
from bench.race.questions import Question
from bench.race.sizing import RaceSize
from bench.targets.local_worker import LocalWorker
from tests.commands import are_gone

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

FLOOD = """
import os, onnxruntime
def flood(*_):
    while True:
        os.write(1, b"x" * 65536)
onnxruntime.InferenceSession.run = flood
"""
DIES_ONCE = """
import os, pathlib
mark = pathlib.Path(__file__).with_name("died")
if not mark.exists():
    mark.touch()
    os.kill(os.getpid(), 9)
"""


def hooked(candidate, folder, code):
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(code)
    launch = candidate.plan.launch.model_copy(update={"environment": {"PYTHONPATH": str(folder)}})
    return replace(candidate, plan=candidate.plan.model_copy(update={"launch": launch}))


def test_a_flood_and_a_crash_cost_a_trial_each_and_one_kill_costs_no_baseline_and_no_race(set_up, scenario, tmp_path):
    setup = set_up(scenario())
    tuner, baseline = setup.tuner, setup.baseline
    trials, usual = Trials(tuner), tuner.executor.timing
    trials.screen(hooked(baseline, tmp_path / "a", DIES_ONCE))
    trials.screen(hooked(baseline, tmp_path / "b", "import ctypes; ctypes.string_at(0)"))
    tuner.executor.timing, before = replace(usual, call_timeout_s=1), psutil.Process().memory_info().rss
    trials.screen(hooked(baseline, tmp_path / "c", FLOOD))
    assert psutil.Process().memory_info().rss < before + 50e6
    assert [trial.cause for trial in trials.all] == [
        None,
        "crashed: Segmentation fault",
        "timed out: no answer in 1 s",
    ]

    tuner.executor.timing = usual
    unlucky = tuner.enter("unlucky", hooked(baseline, tmp_path / "d", DIES_ONCE))
    assert len(run_race(tuner.executor, tuner.log, [unlucky], RaceSize(HeatSize(1, 0), least=1), Question()).heats) >= 1
    assert (tmp_path / "d/died").exists()


def test_the_kernel_is_told_to_kill_a_worker_first_and_its_children_end_with_it(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import subprocess; print('x' * 10**6); subprocess.Popen(['sleep', '60'])"
    )
    with LocalWorker(sys.executable, {"PYTHONPATH": str(tmp_path)}) as worker:
        assert Path(f"/proc/{worker.await_greeting()}/oom_score_adj").read_text() == "1000\n"
        children = psutil.Process(worker.await_greeting()).children()
        with pytest.raises(WorkerFailure, match="nothing"):
            worker.ask("nothing", dict, 10)
    assert children and are_gone(children)
