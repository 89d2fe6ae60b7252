import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.core.cpulist import format_list, parse_list, parse_mask
from bench.core.metric import figure
from bench.core.provider import Provider

OPTIONS = Provider().options


@pytest.mark.parametrize(
    ("name", "typed", "meant"),
    [
        ("intra_threads", "4", 4),
        ("spinning", "off", False),
        ("spinning", "Yes", True),
        ("graph_optimization", "ORT_ENABLE_BASIC", "basic"),
        ("execution_mode", " Parallel ", "parallel"),
    ],
)
def test_options_as_typed(name, typed, meant):
    assert OPTIONS[name].parse(typed) == meant


@pytest.mark.parametrize(
    ("name", "typed", "said"),
    [
        ("intra_threads", -1, "out of range"),
        ("intra_threads", True, "whole number"),
        ("intra_threads", 1.5, "whole number"),
        ("replicas", 0, "out of range"),
        ("affinity", "core", "Did you mean 'cores'"),
    ],
)
def test_bad_values_say_why(name, typed, said):
    with pytest.raises(ValueError, match=said):
        OPTIONS[name].parse(typed)


@given(st.sets(st.integers(0, 300)))
def test_cpu_lists_and_masks_round_trip(cpus):
    assert parse_list(format_list(cpus)) == parse_mask(f"{sum(1 << cpu for cpu in cpus):x}") == tuple(sorted(cpus))


def test_figures_have_three_digits_and_no_exponent():
    assert [figure(v) for v in (0.00012345, 1.2345, 123456.7, 0)] == ["0.000123", "1.23", "123,457", "0.00"]
