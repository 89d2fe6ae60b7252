"""Faults in real workers cost one trial."""

import threading
from dataclasses import replace

import psutil
import pytest

from bench.jobs.tuning.trials import Trials
from tests import models
from tests.conftest import baseline_of


@pytest.mark.race
def test_a_crash_a_hang_and_a_wrong_answer_are_recorded_and_the_search_goes_on(set_up, scenario, tmp_path):
    setup = set_up(scenario(model=models.looping(tmp_path / "m.onnx", 2)))
    setup.tuner.executor.timing = replace(setup.tuner.executor.timing, call_timeout_s=2)
    trials = Trials(setup.tuner)
    endless = baseline_of(setup, model=str(models.looping(tmp_path / "endless.onnx", 2**62)))
    trials.screen(setup.baseline)
    trials.screen(baseline_of(setup, model=str(models.looping(tmp_path / "other.onnx", 3))))
    setup.tuner.executor.spares.close()
    kept = set(psutil.Process().children())

    def kill_the_new_worker():
        while not (new := set(psutil.Process().children()) - kept):
            threading.Event().wait(0.3)
        new.pop().kill()

    killer = threading.Thread(target=kill_the_new_worker)
    killer.start()
    trials.screen(endless)
    killer.join()
    trials.screen(endless)
    trials.screen(baseline_of(setup, options={"enable_mem_pattern": False}))

    assert [trial.state for trial in trials.all[:4]] == ["complete", "rejected", "failed", "failed"]
    assert [trial.cause.split()[0] for trial in trials.all[1:4]] == ["output", "crashed:", "timed"]
    assert trials.all[4].ratio > 0
