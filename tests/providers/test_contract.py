"""What every provider must do, checked on a made-up machine that can serve it."""

import json
from itertools import islice

import pytest
from packaging.requirements import Requirement

from bench.core.plan import Plan
from bench.core.provider import Provider, complete
from bench.scenario.providers import Registry
from tests.machines import GPU, NVIDIA, machine
from tests.search.test_space import space_of

PROVIDERS = Registry().providers
HOSTS = [machine(4, os=os, nvidia=NVIDIA, instruction_sets=("amx_bf16",)) for os in ("linux", "windows")]
HOSTS += [machine(4, os="macos"), machine(4, accelerators=("amd", "qualcomm"))]
HOSTS += [machine(4, nvidia=NVIDIA.replace(gpus=(GPU.replace(name="RTX Test"),)))]

pytestmark = pytest.mark.parametrize("provider", PROVIDERS.values(), ids=PROVIDERS)


def space_for(provider, lossy=False):
    host = next(host for host in HOSTS if not provider.ruled_out(host))
    return space_of(host, provider=provider, lossy=lossy, devices=("CPU", "GPU"))


def plans(space):
    return [found.plan for config in islice(space, 150) if (found := space.candidate(config))]


def test_its_options_carry_its_name_and_take_their_own_values(provider):
    common = Provider().options
    choices = provider.choices(space_for(provider).planner.context)
    assert set(choices) <= set(provider.options)
    for name, option in provider.options.items():
        assert name in common or name.startswith(f"{provider.name}.")
        assert option.default not in option.lossy
        assert all(option.parse(value) == value for value in (option.default, *choices.get(name, ())))


def test_every_plan_is_plain_json_and_puts_the_provider_first(provider):
    found = plans(space_for(provider, lossy=True))
    assert len({plan.key for plan in found}) > 2
    for plan in found:
        assert plan.provider == provider.ort_name
        assert Plan.model_validate(json.loads(plan.model_dump_json())).key == plan.key


def test_precision_is_reduced_only_by_permission(provider):
    assert not any(plan.lossy for plan in plans(space_for(provider)))


def test_every_searched_option_changes_the_plan(provider):
    space = space_for(provider, lossy=True)
    start = complete(provider, {})
    keys = {
        name: {c.plan.key for v in axis if (c := space.candidate(space.moved(start, name, v)))}
        for name, axis in space.axes.items()
    }
    assert all(len(keys[name]) == len(axis) for name, axis in space.axes.items() if name in start)


def test_it_names_its_wheel_and_a_remedy(provider):
    for host in HOSTS:
        wheels = [Requirement(text) for text in provider.requirements(host)]
        assert not wheels or wheels[0].name.startswith("onnxruntime")
        assert provider.remedy("anything", host).endswith(".")
