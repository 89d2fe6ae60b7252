"""Faults in real workers cost one trial."""

import threading
from dataclasses import replace

import psutil
import pytest

from bench.search.screen import Screening
from tests import models


def variant(candidate, **session):
    return replace(
        candidate, plan=candidate.plan.model_copy(update={"session": candidate.plan.session.model_copy(update=session)})
    )


@pytest.mark.race
def test_a_crash_a_hang_and_a_wrong_answer_are_recorded_and_the_search_goes_on(workshop, scenario, tmp_path):
    shop = workshop(scenario(model=models.looping(tmp_path / "m.onnx", 2)))
    shop.rig.track.pace = replace(shop.rig.track.pace, call_timeout_s=2)
    screening, baseline = Screening(shop.rig, lambda trial: None), shop.baseline()
    endless = variant(baseline, model=str(models.looping(tmp_path / "endless.onnx", 2**62)))
    screening.screen(baseline)
    screening.screen(variant(baseline, model=str(models.looping(tmp_path / "other.onnx", 3))))
    kept = set(psutil.Process().children())

    def kill_the_new_worker():
        while not (new := set(psutil.Process().children()) - kept):
            threading.Event().wait(0.3)
        new.pop().kill()

    killer = threading.Thread(target=kill_the_new_worker)
    killer.start()
    screening.screen(endless)
    killer.join()
    screening.screen(endless)
    screening.screen(variant(baseline, options={"enable_mem_pattern": False}))

    assert [trial.state for trial in screening.trials[:4]] == ["complete", "rejected", "failed", "failed"]
    assert [trial.cause.split()[0] for trial in screening.trials[1:4]] == ["output", "crashed:", "timed"]
    assert screening.trials[4].ratio > 0
