import pytest

from bench.search import confirm
from bench.search.confirm import Confirmation
from bench.search.screen import Screening
from bench.search.wishes import complete
from bench.search.worth import weigh
from tests.conftest import BEYOND_LUCK


@pytest.mark.race
def test_an_option_that_rode_along_is_dropped_even_under_other_load(workshop, scenario, improved_run, monkeypatch):
    monkeypatch.setattr(confirm, "is_disturbed", lambda heats: True)
    baseline = {"graph_optimization": "disabled", "intra_threads": 1}
    shop = workshop(scenario(model=improved_run.record.model.path, baseline=baseline, threshold=BEYOND_LUCK))
    (space,) = shop.spaces()
    screening = Screening(shop.rig, lambda trial: None)
    screening.screen(shop.baseline())
    winner = screening.screen(space.candidate(complete(space.provider, {"intra_threads": 1, "denormal_as_zero": True})))

    result = weigh(shop.rig, screening, Confirmation(shop.rig, screening, [winner]).run(0, 5), {"cpu": space})
    worth = {each.option: each for each in result.worth}
    assert worth["graph_optimization"].gain.low > 2
    assert (worth["graph_optimization"].dropped, worth["denormal_as_zero"].dropped) == (False, True)
    assert (result.verdict, result.best.changes) == ("improved", {"graph_optimization": "all"})
