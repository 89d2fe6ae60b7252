"""Run folders that are damaged, or that somebody else wrote."""

import json
import shutil
import sys
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bench
from bench.cli.summary import print_summary
from bench.core.provider import Stack, complete
from bench.deploy.stacks import export
from bench.deploy.trust import beyond_tuning
from bench.report.index import write_any
from bench.scenario.providers import Registry
from bench.targets.environments import is_official
from tests.fuzzing import ODD, changed, places
from tests.machines import NVIDIA, context, machine
from tests.store.test_run import STORED

RECORD = json.loads((STORED / "run.json").read_bytes())


def copy(factory):
    return shutil.copytree(STORED, factory.mktemp("run") / "run")


def open_every_way(folder, draw=True):
    """Each either works, or gives a BenchError."""
    ways = [
        lambda: json.dumps(bench.load(folder).summary(), allow_nan=False),
        lambda: bench.load(folder).result and print_summary(bench.load(folder)),
        lambda: bench.history(folder).model_dump_json(),
        lambda: bench.compare(STORED, folder, stored_only=True),
        lambda: export(bench.load(folder), Stack.CPP, folder / "export"),
        lambda: draw and write_any(folder),
    ]
    for way in ways:
        with suppress(bench.BenchError):
            way()


@settings(max_examples=40)
@given(st.sampled_from(places(RECORD)), ODD)
def test_any_value_in_a_record_is_read_or_refused(tmp_path_factory, path, value):
    folder = copy(tmp_path_factory)
    (folder / "run.json").write_text(changed(RECORD, path, value))
    open_every_way(folder)


@settings(max_examples=15)
@given(
    st.sampled_from(sorted(p.relative_to(STORED) for p in STORED.rglob("*.*") if "deploy" not in p.parts)), st.data()
)
def test_any_file_cut_or_overwritten_is_read_or_refused(tmp_path_factory, name, data):
    folder = copy(tmp_path_factory)
    content = (folder / name).read_bytes()
    at, noise = data.draw(st.integers(0, len(content))), data.draw(st.binary(max_size=4))
    (folder / name).write_bytes(content[:at] + noise + content[at + len(noise) :] * bool(noise))
    open_every_way(folder)


@pytest.mark.parametrize(
    ("path", "value", "said"),
    [
        (("launch", "environment"), {"LD_PRELOAD": "x.so"}, "environment variable LD_PRELOAD"),
        (("session", "preload_modules"), ["antigravity"], "imports antigravity"),
        (("session", "options", "optimized_model_filepath"), "x", "optimized_model_filepath"),
        (("session", "config_entries", "ep.context_enable"), "1", "ep.context_enable"),
        (("session", "providers", 0, "options"), {"backend_path": "x.so"}, "the path x.so"),
        (("session", "custom_ops"), ["x.so"], "loads a library"),
    ],
)
def test_a_plan_that_does_more_than_tune_is_not_run(tmp_path_factory, path, value, said):
    folder = copy(tmp_path_factory)
    (folder / "run.json").write_text(changed(RECORD, ("result", "best", "plan", *path), value))
    with pytest.raises(bench.BenchError, match=f"{said}.* --allow-code"):
        bench.compare(folder, folder / "deploy/model/model.onnx", runtimes=[sys.executable])


@pytest.mark.parametrize("provider", Registry().providers.values(), ids=lambda provider: provider.name)
def test_what_a_provider_asks_for_itself_needs_no_permission(provider):
    stored, here = bench.load(STORED), context(machine(nvidia=NVIDIA))
    run = bench.Run(STORED, stored.record.model_copy(update={"machine": here.machine}))
    config = complete(provider, {"openvino.cache": True})
    launch = stored.best.plan.launch.model_copy(update={"environment": provider.environment(config, here)})
    plan = stored.best.plan.with_each(session=provider.session(config, here)).replace(launch=launch)
    assert beyond_tuning(plan, config, run) is None


def test_a_folder_cannot_name_a_wheel_of_its_own_or_export_a_file_through_a_link(tmp_path_factory):
    assert (is_official("onnxruntime-gpu==1.24.1"), is_official("onnxruntime-helper==1.0")) == (True, False)
    folder = copy(tmp_path_factory)
    (folder / "deploy/model/key").symlink_to(__file__)
    with pytest.raises(bench.BenchError, match="is a link"):
        export(bench.load(folder), Stack.PYTHON, folder / "export")
