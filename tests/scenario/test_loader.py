import json
import math
from contextlib import suppress
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from bench.core.errors import BenchError
from bench.core.progress import Notices, Progress
from bench.scenario import units
from bench.scenario.json_schema import json_schema
from bench.scenario.loader import load_scenario
from bench.scenario.providers import Registry
from bench.search.requested import read_requested
from tests.machines import machine
from tests.models import SCENARIOS


def read(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "s.yaml"
    path.write_bytes(text.encode(encoding))
    source = load_scenario(path)
    notices = Notices(Progress())
    return source.scenario, read_requested(source, machine(), notices), notices.all


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("bugdet: 60s", "bugdet: unknown key. Did you mean 'budget'?"),
        ("constraints: {latency_p99: 25}", "25 has no unit. Write it like 25ms"),
        ("objective: latency", "latency_p50"),
        ("model: again.onnx", "duplicate key"),
        ("\tbudget: 1s", "tab"),
        ("name:\xa0x: y\xa0z: 1", "no-break space"),
        ("```", "code fence"),
        ("table: {decimal: comma}", "table.decimal"),
        ("dims: {n: -1}", "dims.n"),
        ("dims: {n: 1,000}", "a comma starts a new key"),
        ("inputs: {x: {shape: 1,3,224,224}}", "a comma starts a new key"),
        ('data: "new\\table"', "single quotes"),
        ('data: "C:\\Users"', "single quotes"),
        ("tolerance: {rtol: true}", "expected a number"),
        ("name: !!python/object/apply:os.system [x]", "the tag"),
        ("--- {model: b.onnx}", "a second document"),
        ("budget: 60", "no unit"),
        ("search: {intra_thread: 2}", "Did you mean 'intra_threads'?"),
        ("search: {provider: [cpu, cudaa]}", "Did you mean 'cuda'?"),
        ("search: {replicas: 64}", "64 replicas need a CPU each, and this process may use only 2"),
        ("search: {openvino.precision: bf16}", "Allow that with `accuracy"),
        ("search: {max_batch: 4}", "batch.sizes"),
        ("baseline: {cuda.device_id: 1}", "needs `provider: cuda`"),
        ("baseline: {intra_threads: 8, affinity: cores}", "8 pinned threads need a CPU each"),
        ("baseline: {numa: local}", "there is one node"),
    ],
)
def test_a_mistake_gets_its_line_and_a_way_out(tmp_path, line, said):
    with pytest.raises(BenchError) as caught:
        read(tmp_path, f"# comment\nmodel: m.onnx\n{line}\n")
    assert "line 3" in caught.value.message
    assert said in caught.value.message
    assert caught.value.exit_code == 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it(tmp_path, encoding):
    lines = [
        "model: m.onnx",
        "budget: 2 min",
        "objective: Memory",
        "dims: {n: '4'}",
        "tolerance: {rtol: 1e-3}",
        "inputs: {x: {shape: '1,3,8,8'}}",
        "search: {provider: CUDAExecutionProvider, spinning: off, graph_optimization: [ORT_ENABLE_ALL]}",
    ]
    scenario, requested, _ = read(tmp_path, "\r\n".join(lines), encoding)
    assert (scenario.budget, scenario.dims, scenario.tolerance.rtol) == (120, {"n": 4}, 0.001)
    assert scenario.inputs["x"].shape == (1, 3, 8, 8)
    assert requested.limits == {"cuda": {"spinning": (False,), "graph_optimization": ("all",)}}


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("budget: 90 s", "budget: 1.5min"),
        ("data: sub\\samples", "data: sub/samples"),
        ("data: ~/samples", f"data: '{Path.home() / 'samples'}'"),
        ("name: 1.10", "name: '1.10'"),
        ("dims: {007: 1e3}", "dims: {'007': 1000}"),
        ("inputs:\n  x:\n    shape: 0x3", "inputs: {x: {shape: [0, 3]}}"),
        ("inputs:\n  x:\n    shape: 1,3,224,224", "inputs: {x: {shape: [1, 3, 224, 224]}}"),
        ("workloads: {dims: {n: 2}}", "workloads: [{dims: {n: 2}}]"),
        ("batch: {dim: n, sizes: '4'}", "batch: {dim: n, sizes: [4]}"),
        ("objective: Latency-P99\nio: Device", "objective: latency_p99\nio: device"),
        ("command: tools\\make.exe 'a\\b' c\\ d", "command: ['tools\\make.exe', 'a\\b', c d]"),
        ("inputs: {a: &one {value: 1}, b: {<<: *one, shape: 2}}", "inputs: {a: {value: 1}, b: {value: 1, shape: 2}}"),
    ],
)
def test_what_is_typed_means_what_was_meant(tmp_path, typed, clean):
    assert read(tmp_path, f"model: m.onnx\n{typed}")[0] == read(tmp_path, f"model: m.onnx\n{clean}")[0]


def test_words_for_on_and_off(tmp_path):
    text = "model: m.onnx\nsearch: {provider: CPU, spinning: [yes, Off], affinity: off, graph_optimization: no}"
    limits = {"spinning": (True, False), "affinity": ("none",), "graph_optimization": ("disabled",)}
    assert read(tmp_path, text)[1].limits == {"cpu": limits}


def test_json_with_tabs_and_escapes(tmp_path):
    written = {"model": "a\\b.onnx", "name": "模型 \N{ROCKET}", "tolerance": {"rtol": 1e-7}}
    scenario = read(tmp_path, json.dumps(written, indent="\t"))[0]
    assert (scenario.model, scenario.name, scenario.tolerance.rtol) == ("a\\b.onnx", written["name"], 1e-7)


def test_numa_on_one_node_is_left_out_with_a_word(tmp_path):
    _, requested, notices = read(tmp_path, "model: m.onnx\nsearch: {provider: cpu, numa: [none, local]}")
    assert requested.limits["cpu"]["numa"] == ("none",)
    assert [notice.code for notice in notices] == ["no_numa"]


TIMES = {"us": 1e-6, "ms": 1e-3, "s": 1, "secs": 1, "m": 60, "min": 60, "h": 3600, "hours": 3600, "days": 86400}


@given(st.floats(1e-3, 1e6), st.sampled_from(sorted(TIMES)), st.sampled_from(["", " "]))
def test_any_time_is_read(number, unit, gap):
    assert units.seconds(f"{number!r}{gap}{unit}") == pytest.approx(number * TIMES[unit])


@given(st.lists(st.integers(0, 9999), max_size=5), st.sampled_from(["x", ",", ", ", " x ", "X"]))
def test_any_shape_is_read(sizes, between):
    assert units.shape(between.join(map(str, sizes))) == units.shape(sizes) == tuple(sizes)


@given(st.text(alphabet="model: {}[],-&*!|>'\"#\n\t0s%", max_size=40))
def test_any_text_is_a_scenario_or_a_clear_error(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.yaml"
    path.write_text(f"model: m.onnx\n{text}")
    try:
        assert load_scenario(path).scenario.model
    except BenchError as error:
        assert "any.yaml" in error.message


@given(st.text("0123456789.,e-+_ x%/msMBGi[]٣²", max_size=12) | st.text(max_size=8))
def test_any_text_is_a_quantity_or_a_shape_or_is_refused(text):
    for parse in (units.seconds, units.megabytes, units.per_second, units.share):
        with suppress(ValueError):
            assert 0 < parse(text) < math.inf
            assert "," not in text
    with suppress(ValueError):
        assert all(size >= 0 for size in units.shape(text))
        assert "." not in text and "-" not in text


def test_the_json_schema_is_current_and_strict():
    schema = json_schema(Registry().providers.values())
    assert json.loads((SCENARIOS / "scenario.schema.json").read_bytes()) == schema
    for path in SCENARIOS.glob("*.yaml"):
        jsonschema.validate(YAML(typ="safe").load(path), schema)
    for wrong in ({"bugdet": "1s"}, {"search": {"affinity": "core"}}, {"baseline": {"intra_thread": 1}}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate({"model": "m.onnx", **wrong}, schema)
