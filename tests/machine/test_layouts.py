import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.search.layouts import Layout, place, sensible, suggested
from tests.machines import machine

SERVER = machine(48, nodes=8, smt=2, per_cache=3)


def test_replicas_get_cores_of_their_own_within_a_node_and_its_memory():
    threads, replicas = place(Layout(8, 6, "cores", "local"), SERVER)
    assert threads == 6
    assert [replica.cpus for replica in replicas] == [tuple(range(6 * n, 6 * n + 6)) for n in range(8)]
    assert [replica.memory.nodes for replica in replicas] == [(n,) for n in range(8)]
    assert replicas[1].pins == (7, 8, 9, 10, 11)


def test_a_quota_suggests_its_own_count_first_and_pins_nothing():
    container = machine(16, quota=3.5)
    assert suggested(container, 1)[0] == Layout(1, 3)
    assert {(layout.affinity, layout.replicas * layout.intra_threads <= 4) for layout in sensible(container, 16)} == {
        ("none", True)
    }


def test_performance_cores_alone_are_suggested():
    plain = machine(8)
    hybrid = plain.model_copy(
        update={"cpus": tuple(c.model_copy(update={"performance": c.id >= 5}) for c in plain.cpus)}
    )
    assert Layout(1, 3, "performance") in suggested(hybrid, 1)
    assert place(Layout(1, 0, "performance"), hybrid)[1][0].cpus == (5, 6, 7)


@given(st.sets(st.integers(0, 95), min_size=1), st.integers(1, 96))
def test_every_layout_stays_within_any_mask(allowed, most):
    masked = SERVER.model_copy(update={"allowed": tuple(sorted(allowed))})
    layouts = sensible(masked, most)
    assert 0 < len(layouts) < 100
    for layout in layouts:
        threads, replicas = place(layout, masked)
        assert threads > 0 or not masked.restricted
        assert len(replicas) <= most
        assert {cpu for replica in replicas for cpu in (*replica.cpus, *replica.pins)} <= allowed
        if layout.affinity == "cores":
            assert len({cpu for replica in replicas for cpu in replica.cpus}) == threads * len(replicas)


def test_an_os_without_masks_gets_no_pinning():
    mac = machine(8, os="macos", can_pin=False)
    assert {layout.affinity for layout in sensible(mac, 8)} == {"none"}
    with pytest.raises(ValueError, match="cannot pin"):
        place(Layout(1, 2, "cores"), mac)
