"""A baseline has ORT's own defaults, and what keeps its precision loses nothing. No GPU takes part."""

from dataclasses import replace
from itertools import islice

import pytest

from bench import BenchError
from bench.core.progress import Progress
from bench.core.provider import complete
from bench.requests.pipeline import Pipeline
from bench.scenario.flags import Flags
from bench.search.job_spec import read_job
from bench.search.joint_planner import JointPlanner
from bench.search.planner import Planner
from bench.search.space import Space
from tests.machines import NVIDIA, WORKLOAD, context, machine
from tests.search.test_space import MODEL

HOST = context(machine(nvidia=NVIDIA), devices=("CPU", "GPU"))


def space_of(path, provider=None, lossy=()):
    requested = read_job(path, Flags(), Progress()).requested
    own = requested.registry.providers[provider] if provider else requested.baseline_provider
    planner = Planner(own, HOST, MODEL, baseline=requested.baseline)
    return Space(planner, requested.limits.get(own.name, {}), requested.baseline, 1, lossy)


def baseline_plan(path):
    planner = space_of(path).planner
    return planner.plan(planner.baseline)


def plans(space):
    return [found.plan for config in islice(space, 40) if (found := space.candidate(config))]


def has_tf32(plan):
    return "NVIDIA_TF32_OVERRIDE" not in plan.launch.environment and all(
        entry.options.get("use_tf32", 1) for entry in plan.session.providers
    )


@pytest.mark.parametrize("provider", ["cuda", "tensorrt", "tensorrt_rtx"])
@pytest.mark.parametrize("lossy", [(), [None]], ids=["exact", "gated"])
def test_tf32_is_on_in_a_baseline_and_in_all_that_is_tried_against_it(scenario, provider, lossy):
    path = scenario(baseline={"provider": provider})
    baseline, space = baseline_plan(path), space_of(path, lossy=lossy)
    assert (has_tf32(baseline), baseline.lossy, baseline.rounds_by_default) == (True, False, True)
    assert len({plan.key for plan in plans(space)}) > 1 and all(map(has_tf32, plans(space)))
    assert not any(space.candidate(start).plan.lossy for start in space.starts())
    assert lossy or not any(plan.lossy for plan in plans(space))


@pytest.mark.parametrize("baseline", [{}, {"provider": "cuda", "cuda.use_tf32": False}])
def test_against_exact_float_tf32_needs_accuracy(scenario, baseline):
    path = scenario(baseline=baseline)
    assert not any(map(has_tf32, plans(space_of(path, "cuda"))))
    gated = space_of(path, "cuda", lossy=[None])
    assert gated.candidate(gated.moved(gated.starts()[0], "cuda.use_tf32", True)).plan.lossy
    with pytest.raises(BenchError, match="reduces precision"):
        space_of(scenario(baseline=baseline, search={"cuda.use_tf32": True}))


def test_a_search_can_ask_for_exact_float_beside_the_baselines_tf32(scenario):
    space = space_of(
        scenario(baseline={"provider": "cuda"}, search={"provider": "cuda", "cuda.use_tf32": [False, True]})
    )
    assert space.axes["cuda.use_tf32"] == (True, False)


def test_a_further_reduction_is_still_a_loss(scenario):
    planner = space_of(scenario(baseline={"provider": "tensorrt"})).planner
    assert planner.plan(planner.baseline | {"tensorrt.precision": "fp16"}).lossy


@pytest.mark.parametrize(("device", "precision"), [("CPU", "f32"), ("GPU", "f16")])
def test_openvino_has_orts_precision_for_its_device(scenario, device, precision):
    plan = baseline_plan(scenario(baseline={"provider": "openvino", "openvino.device": device}))
    assert f'"{precision}"' in plan.session.providers[0].options["load_config"] and not plan.lossy


def test_each_of_several_models_keeps_its_own_precision(tmp_path, scenario):
    model = read_job(scenario(), Flags(), Progress()).source.scenario.model
    (tmp_path / "two.yaml").write_text(
        f"models: {{a: {{model: '{model}'}}, b: {{model: '{model}'}}}}\n"
        "baseline: {provider: cuda, a.cuda.use_tf32: false}"
    )
    requested = read_job(tmp_path / "two.yaml", Flags(), Progress()).requested
    both = replace(HOST, workload=Pipeline.like(WORKLOAD, models={"a": WORKLOAD, "b": WORKLOAD}, requests={}))
    own = {"models": {"a": MODEL, "b": MODEL}, "fallback": requested.registry.default, "baseline": requested.baseline}
    space = Space(JointPlanner(requested.baseline_provider, both, MODEL, **own), {}, requested.baseline, 1, ())
    for start in space.starts():
        plan = space.candidate(start).plan
        assert ([has_tf32(part) for part in plan.parts.values()], plan.lossy) == ([False, True], False)


def test_a_program_that_captures_a_graph_can_be_tuned_and_keeps_doing_so(scenario):
    planner = space_of(scenario(baseline={"provider": "cuda", "cuda.cuda_graph": True})).planner
    applied = replace(planner, is_applied=True)
    assert applied.plan(planner.baseline | {"cuda.prefer_nhwc": True}).call.graph_capture
    with pytest.raises(ValueError, match="cannot change how a program calls"):
        applied.plan(complete(planner.provider, {}))


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"cuda": {"sdpa_kernel": 1}}, "its name in ORT"),
        ({"CoreMLExecutionProvider": {"EnableOnSubgraphs": True}}, "in quotes"),
        ({"TensorrtExecutionProvider": {"trt_extra_plugin_lib_paths": "plugin.so"}}, "allow-code"),
    ],
)
def test_provider_options_that_would_mislead_or_load_code_are_refused(scenario, options, said):
    with pytest.raises(BenchError, match=said):
        read_job(scenario(provider_options=options), Flags(), Progress())
