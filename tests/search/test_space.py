from pathlib import Path

import pytest

from bench.core.accuracy import Gate
from bench.core.metric import Metric
from bench.core.provider import complete
from bench.core.result import Trial
from bench.prepare.planner import Planner
from bench.race.ranking import ranked
from bench.runtimes.registry import Registry
from bench.scenario.model import Model
from bench.search.sampler import Goal
from bench.search.samplers import by_name
from bench.search.space import Space
from bench.search.study import ProviderStudy
from tests.machines import RUNTIME, context, machine

MODEL = Model(Path("m.onnx"), (), "0" * 64, 1.0, (), True, False)
CPU = Registry().default
FIXED = {name: (option.default,) for name, option in CPU.options.items()}


def space_of(on=None, limits=None, baseline=None, provider=CPU, replicas=1, lossy=False, **facts):
    planner = Planner(provider, context(on, **facts), MODEL, Gate() if lossy else None)
    return Space(planner, limits or {}, complete(CPU, baseline or {}), replicas, [None] * lossy)


def search(space, cost, most=1000, sampler="bench"):
    """The real study and sampler, on a made-up response."""
    goal, trials = Goal([Metric.LATENCY_P50], 0.02), []
    study = ProviderStudy(space, goal, by_name(sampler), lambda plan, is_asked_for: True)

    def screen(found, prune):
        fields = {"config": found.config, "changes": found.changes, "plan_key": found.plan.key, "runtime": ""}
        trials.append(Trial(number=len(trials), state="complete", ratio=cost(found.config), **fields))
        return trials[-1]

    while len(trials) < most and study.screen_next(screen):
        pass
    return trials


@pytest.mark.parametrize(
    "sampler", ["bench", "TPE", "random", "grid", "BruteForceSampler", "qmc", "nsga-ii", "nsgaiii"]
)
def test_no_plan_is_tried_twice_and_the_search_ends(sampler):
    limits = FIXED | {"intra_threads": (1, 2), "spinning": (True, False), "inter_threads": (1, 2)}
    limits["execution_mode"] = ("sequential", "parallel")
    trials = search(space_of(limits=limits), lambda config: 1.0, sampler=sampler)
    # One thread has no pool to spin, and parallel with one inter-op thread is sequential.
    assert len({trial.plan_key for trial in trials}) == len(trials) == 3 + 4


def test_a_good_layout_and_option_are_found_on_a_large_machine():
    def cost(config):
        local = config["intra_threads"] == 6 and config["numa"] == "local"
        return (0.5 if local else 1.0) * (0.8 if config.get("dynamic_block_base") else 1.0)

    trials = search(space_of(machine(48, nodes=8, smt=2, per_cache=3)), cost, most=30)
    assert ranked(trials)[0].ratio == 0.4


def test_a_list_limits_an_option_to_exactly_its_values():
    space = space_of(machine(8), {"intra_threads": (3, 16), "graph_optimization": ("basic",)})
    assert {(config["intra_threads"], config["graph_optimization"]) for config in space} == {
        (3, "basic"),
        (16, "basic"),
    }


def test_under_a_mask_the_default_pool_is_not_searched():
    assert 0 not in {layout.intra_threads for layout in space_of(machine(8, allowed=(2, 3))).layouts}


def test_an_option_that_the_runtime_lacks_is_left_out():
    space = space_of(runtime=RUNTIME.model_copy(update={"config_keys": ()}))
    assert space.axes["spin_duration_us"] == (0,)
    with pytest.raises(ValueError, match="does not have `spin_duration_us`"):
        space.planner.plan(complete(CPU, {"spin_duration_us": 100}))


def test_the_defaults_set_nothing_and_ort_format_is_not_optimized_again():
    planner = space_of().planner
    session = planner.plan(complete(CPU, {})).session
    assert (session.options, session.config_entries) == ({}, {})
    converted = planner.plan(complete(CPU, {"format": "ort"})).session
    assert converted.model.endswith(".ort")
    assert converted.options == {"graph_optimization_level": "ORT_DISABLE_ALL"}


def test_a_change_can_be_taken_back():
    space = space_of(machine(4), baseline={"intra_threads": 8})
    config = complete(CPU, {"intra_threads": 2, "memory_arena": False})
    assert [space.changes(other) for other in space.reversions(config)] == [
        {"memory_arena": False},
        {"intra_threads": 2},
    ]


@pytest.mark.parametrize("sampler", ["bench", "tpe"])
def test_the_values_that_are_listed_come_first_each_where_it_has_an_effect(sampler):
    limits = {"graph_optimization": ("all", "extended", "basic"), "inter_threads": (2, 3), "intra_threads": (2, 5)}
    space = space_of(machine(8), limits)
    trials = search(space, lambda config: 1.0, most=6, sampler=sampler)
    tried = {item for trial in trials for item in trial.config.items()}
    assert {(name, value) for name, values in limits.items() for value in values} <= tried
    assert (space.untried(trials), ("graph_optimization", "basic") in space.untried(trials[:2])) == ({}, True)


def test_an_unknown_sampler_is_named():
    with pytest.raises(ValueError, match="Did you mean 'tpe'"):
        by_name("tpee")
