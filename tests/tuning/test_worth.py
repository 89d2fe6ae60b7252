"""What each option is worth, with the real races on a simulated machine."""

import pytest

from bench.core.provider import complete
from bench.jobs.tuning.confirmation import race_finalists, size_for
from bench.jobs.tuning.trials import Trials
from bench.jobs.tuning.worth import weigh_options
from benchmarks.simulated.runs import CPU, Simulation


@pytest.mark.parametrize("load", [0, 0.25])
@pytest.mark.parametrize("rider", [{"denormal_as_zero": True}, {"spinning": False}])
def test_an_option_that_gains_nothing_or_only_by_the_load_is_dropped(load, rider):
    simulation = Simulation(lambda config: 10.0 if config["memory_arena"] else 3.0).under(
        load=load, process=0.005, block=0.005
    )
    space = simulation.space()
    tuner = simulation.tuner(60, 0)
    trials = Trials(tuner)
    _, winner = (trials.screen(space.candidate(complete(CPU, own))) for own in ({}, {"memory_arena": False} | rider))
    confirmed = race_finalists(tuner, trials, [winner], size_for(tuner, trials, [winner], 20))
    assert len(confirmed.best.changes) == 2

    result = weigh_options(tuner, trials, confirmed, {"cpu": space})
    worth = {each.option: each for each in result.worth}
    assert 2.5 < worth["memory_arena"].gain.low < 10 / 3 < worth["memory_arena"].gain.high
    assert (worth["memory_arena"].dropped, worth[min(rider)].dropped) == (False, True)
    assert (result.verdict, result.best.changes) == ("improved", {"memory_arena": False})


def test_a_gain_names_the_options_that_were_set_back_with_it():
    simulation = Simulation(lambda config: 3.0 if config["affinity"] == "cores" else 10.0)
    space, tuner = simulation.space(), simulation.tuner(60, 0)
    trials, pinned = Trials(tuner), {"intra_threads": 1, "affinity": "cores"}
    _, winner = (trials.screen(space.candidate(complete(CPU, own))) for own in ({}, pinned))
    confirmed = race_finalists(tuner, trials, [winner], size_for(tuner, trials, [winner], 20))
    notes = {each.option: each.note for each in weigh_options(tuner, trials, confirmed, {"cpu": space}).worth}
    assert notes == {"intra_threads": "together with affinity", "affinity": None}
