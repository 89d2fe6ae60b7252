from dataclasses import replace
from pathlib import Path

import pytest

from bench.core.accuracy import Gate
from bench.core.metric import Metric
from bench.core.options import MARKS
from bench.core.provider import complete
from bench.core.result import Trial
from bench.race.ranking import ranked
from bench.scenario.model import Model
from bench.scenario.providers import Registry
from bench.search.planner import Planner
from bench.search.sampler import Goal
from bench.search.samplers import by_name
from bench.search.space import Space
from bench.search.study import ProviderStudy
from tests.machines import RUNTIME, context, machine

MODEL = Model(Path("m.onnx"), (), "0" * 64, 1.0, (), True, False)
CPU = Registry().default
SPECIAL = (
    "force_spinning_stop",
    "spin_backoff_max",
    "disable_prepacking",
    "gelu_approximation",
    "lut_gemm",
    "bf16_fast_math",
)
FIXED = {name: (option.default,) for name, option in CPU.options.items()}


def space_of(on=None, limits=None, baseline=None, provider=CPU, replicas=1, lossy=False, **facts):
    planner = Planner(provider, context(on, **facts), MODEL, Gate() if lossy else None)
    return Space(planner, limits or {}, complete(CPU, baseline or {}), replicas, [None] if lossy else [])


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


@pytest.mark.slow
def test_a_list_limits_an_option_to_exactly_its_values():
    fixed = {"memory_arena": (True,), "memory_pattern": (True,), "denormal_as_zero": (False,), "spinning": (True,)}
    space = space_of(machine(8), {"intra_threads": (3, 16), "graph_optimization": ("basic",), **fixed})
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


def test_options_are_searched_only_where_they_can_matter():
    def searched(on=None, lossy=False, **facts):
        planner = Planner(CPU, replace(context(on), **facts), MODEL, Gate() if lossy else None)
        planner = replace(
            planner, context=replace(planner.context, runtime=RUNTIME.replace(config_keys=tuple(MARKS.values())))
        )
        axes = Space(planner, {}, complete(CPU, {}), 1, [None] if lossy else []).axes
        return {name for name in SPECIAL if axes[name][1:]}

    dense, x86 = frozenset({"MatMul", "Erf"}), machine().replace(instruction_sets=("avx2",))
    assert searched(x86, operators=dense, weight_bits=frozenset({2})) == set()
    assert searched(operators=dense, wanted=(Metric.MEMORY,)) == {"disable_prepacking"}
    assert searched(operators=frozenset({"Relu"}), wanted=(Metric.MEMORY,)) == set()
    assert searched(wanted=(Metric.CPU_TIME,)) == {"force_spinning_stop", "spin_backoff_max"}
    assert searched(x86, True, operators=dense, weight_bits=frozenset({2})) == {"gelu_approximation", "lut_gemm"}
    arm = machine().replace(arch="aarch64", instruction_sets=("bf16",))
    assert searched(arm, True, operators=frozenset({"MatMul"}), weight_bits=frozenset({4})) == {"bf16_fast_math"}


def test_int8_starts_with_7_bit_weights_only_where_sums_can_saturate():
    def first(*instruction_sets):
        space = space_of(
            machine().replace(instruction_sets=instruction_sets), lossy=True, operators=frozenset({"MatMul"})
        )
        configs = (trial.config for trial in search(space, lambda config: 1.0, most=5))
        config = next(config for config in configs if config["precision"] != "original")
        return config["precision"], config["reduce_range"]

    assert [first("avx2"), first("avx2", "avx_vnni")] == [("int8_dynamic", True), ("int8_dynamic", False)]


def test_a_lossy_entry_is_other_arithmetic_and_a_spin_count_is_not():
    space = space_of()
    plan = space.candidate(space.starts()[0]).plan
    lossy, spun = (plan.with_session(config_entries={MARKS[name]: "1"}) for name in ("lut_gemm", "spin_backoff_max"))
    assert lossy.arithmetic != plan.arithmetic == spun.arithmetic
