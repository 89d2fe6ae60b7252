"""An operator that only took over the work of others is not named as the cause of a slowdown."""

from xml.etree import ElementTree

import pandas as pd
import pytest

import bench
from bench.core.result import Difference
from bench.jobs.compare_traces import compare_traces
from bench.report import ci, markdown, verdicts
from bench.store.comparison import Bisection
from tests.store.test_run import STORED

UNFUSED = [("conv", "Conv", 5.0), ("relu", "Relu", 1.0), ("norm", "LRN", 1.0)]


def slower(old, new):
    def table(rows):
        return pd.DataFrame(rows, columns=["node", "op_type", "self_ms"]).assign(provider="CPU", timing="cpu", calls=1)

    found = bench.compare(STORED, STORED, stored_only=True)
    return found.replace(verdict=Difference.SLOWER, **compare_traces(table(old), table(new)))


def with_a_fusion_and_a_slower_lrn():
    return slower(UNFUSED, [("fused", "FusedConv", 5.5), ("norm", "LRN", 3.0)])


def named(comparison):
    return [[row[0] for row in rows] for _, rows in verdicts.time_change_tables(comparison)]


def title(comparison):
    run = bench.load(STORED)
    found = Bisection(distribution="onnxruntime", last_good="1", first_bad="2", comparison=comparison)
    return markdown.bug_report(found, "1", run.record.machine, run.record.model, run.workload).splitlines()[0]


def test_a_fusion_is_shown_net_and_the_slower_operator_is_named_everywhere():
    found = with_a_fusion_and_a_slower_lrn()
    assert (found.replacement.added, found.replacement.removed) == (("FusedConv",), ("Conv", "Relu"))
    assert found.replacement.delta_ms == pytest.approx(-0.5)
    assert named(found) == [["LRN"], ["norm (LRN)"]]
    assert title(found) == "## LRN is slower in onnxruntime 2 than in 1"
    for text in (
        markdown.pull_request_summary([found]),
        ElementTree.fromstring(ci.junit([found])).findtext(".//system-out"),
    ):
        assert "The largest slowdown is in LRN: +2.00 ms per inference." in text
        assert "FusedConv instead of Conv, Relu: 5.50 ms against 6.00 ms, a net change of -0.500 ms." in text


def test_a_replacement_that_costs_more_is_named_with_what_it_replaced():
    found = slower(UNFUSED, [("fused", "FusedConv", 8.0), ("norm", "LRN", 1.0)])
    assert verdicts.time_change_tables(found)[0][1] == [
        ["FusedConv (instead of Conv, Relu)", "6.00", "8.00", "+2.00", "2 to 1"]
    ]
    assert title(found).startswith("## FusedConv (instead of Conv, Relu) is slower")


def test_a_fusion_of_only_some_nodes_is_net_too():
    old = [("a", "MatMul", 4.0), ("b", "MatMul", 4.0), ("c", "Gemm", 1.0), ("norm", "LRN", 1.0)]
    new = [("a", "MatMul", 4.0), ("b2", "Gemm", 4.0), ("c", "Gemm", 1.0), ("norm", "LRN", 2.0)]
    assert named(slower(old, new)) == [["LRN"], ["norm (LRN)"]]


def test_a_renamed_node_is_not_a_new_cost_but_an_added_one_is():
    new = [("conv_1", "Conv", 5.0), *UNFUSED[1:], ("wave", "Sin", 1.0)]
    found = slower(UNFUSED, new)
    assert (found.replacement, named(found)) == (None, [["Sin"], ["wave (Sin)"]])


def test_a_fusion_that_keeps_the_type_of_its_nodes_is_net_too():
    found = slower(UNFUSED, [("conv_nchwc", "Conv", 6.0), ("norm", "LRN", 1.8)])
    assert (found.replacement.op_type, named(found)) == ("Conv (instead of Relu)", [["LRN"], ["norm (LRN)"]])
