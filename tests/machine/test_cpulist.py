import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.core.cpulist import format_list, parse_list, parse_mask


@given(st.sets(st.integers(0, 300)))
def test_any_set_survives_both_notations(ids):
    assert parse_list(format_list(ids)) == parse_mask(f"{sum(1 << n for n in ids):x}") == tuple(sorted(ids))


@given(st.text("0123456789-, \n", max_size=14))
def test_any_text_is_refused_or_holds_each_number_in_it(text):
    try:
        ids = parse_list(text)
    except ValueError:
        return
    assert {int(word) for word in text.replace("-", " ").replace(",", " ").split()} <= set(ids)


@pytest.mark.parametrize("text", ["3-1", "0-99999999999", "-1", "1-", "1_0"])
def test_what_the_kernel_would_not_write_is_refused(text):
    with pytest.raises(ValueError, match="rising range"):
        parse_list(text)
