"""What a name means, and what a repair must leave in the model."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

import bench
from bench.core.variant import REPAIRS
from bench.model.repair_registry import apply_repair, find_patterns
from bench.scenario.weights import bytes_read
from tests.repairs import patterns
from tests.repairs.generated import run

X = np.float32([9, 16])


def parsed(text, ir_version=8):
    return onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["": 17, "own": 1]> {text}')


def branches(then_weight="float e = {0.5}", else_weight="float e = {-2}"):
    return parsed(f"""
        main (float[2] x, bool flag) => (float[2] y) {{
            y = If (flag) <
                then_branch = first () => (float[2] p) <{then_weight}> {{ p = Pow (x, e) }},
                else_branch = second () => (float[2] p) <{else_weight}> {{ p = Pow (x, e) }}
            >
        }}""")


def test_each_branch_keeps_its_own_constant():
    model = branches()
    assert "2 places" in apply_repair(model, "constant_power")
    results = run(model, [{"x": X, "flag": np.array(flag)} for flag in (True, False)])
    np.testing.assert_allclose(results, [[3, 4], [1 / 81, 1 / 256]], rtol=1e-6)
    onnx.checker.check_model(model, full_check=True)


DEFAULT = """
    main (float[2] x, float e, float unread) => (float[2] y, float[2] z) <float e = {0.5}, float unread = {1}> {
        y = Pow (x, e)
        four = Constant <value_float = 4.0> ()
        z = Pow (x, four)
    }"""


def test_a_default_can_still_be_overridden_or_left_out():
    model = parsed(DEFAULT)
    assert "1 place" in apply_repair(model, "constant_power")
    assert [tensor.name for tensor in model.graph.initializer] == ["e", "unread"]
    assert run(model, [{"x": X}])[0].tolist() == [3, 4]
    assert run(model, [{"x": X, "e": np.array(2, np.float32)}])[0].tolist() == [81, 256]


def test_a_listed_weight_is_a_constant_before_ir_version_4():
    model = parsed(DEFAULT, ir_version=3)
    assert "2 places" in apply_repair(model, "constant_power")
    assert run(model, [{"x": X}])[0].tolist() == [3, 4]


def test_only_what_the_repair_leaves_unread_is_removed():
    model = parsed("""
        main (float[2] x) => (float[2] y, float kept) <float kept = {4}, float gone = {-1}, float spare = {1}> {
            logged = own.Log (x)
            p = Pow (x, kept)
            y = Pow (p, gone)
        }""")
    apply_repair(model, "constant_power")
    assert [tensor.name for tensor in model.graph.initializer] == ["kept", "spare"]
    assert model.graph.node[0].op_type == "Log"


@pytest.mark.parametrize("name", sorted(REPAIRS.keys() - {"weights_as_inputs", "denormal_weights"}))
def test_a_function_or_a_custom_operator_with_the_same_name_is_not_matched(name):
    custom, local = getattr(patterns, name)(), getattr(patterns, name)()
    for graph in (custom.graph, *(each.g for node in custom.graph.node for each in node.attribute)):
        for node in graph.node:
            node.domain = "own"
    called = {(node.domain, node.op_type) for node in local.graph.node} | {("", "Pow")}
    local.functions.extend(onnx.FunctionProto(domain=domain, name=op_type) for domain, op_type in called)
    assert find_patterns(custom, Path()) == find_patterns(local, Path()) == []


def test_a_diff_and_an_inspection_see_the_weight_of_each_branch(tmp_path):
    onnx.save(branches(), tmp_path / "old.onnx")
    for changed in (branches(then_weight="float e = {nan}"), branches(else_weight="float e = {nan}")):
        onnx.save(changed, tmp_path / "new.onnx")
        changes = bench.diff(tmp_path / "old.onnx", tmp_path / "new.onnx").summary()["changes"]
        assert [change["kind"] for change in changes] == ["weight"]
        assert "nan_weights" in [each.code for each in bench.inspect(tmp_path / "new.onnx", static=True).findings]


def test_weights_of_one_name_in_two_branches_are_both_counted():
    assert bytes_read(branches(then_weight="float[2] e = {1, 2}").graph) == 12
