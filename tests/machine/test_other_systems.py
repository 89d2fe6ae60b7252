"""What Windows and macOS answer, made up in their own formats."""

import struct

from bench.search.layouts import sensible
from bench.targets.macos import parse_sysctl
from bench.targets.windows import CACHE, CORE, GROUP, NODE, PACKAGE, parse_topology
from tests.machines import machine


def record(kind, head, at, *masks):
    body = head.ljust(at - 2, b"\0") + struct.pack("<H", len(masks)) + b"".join(struct.pack("<QH6x", *m) for m in masks)
    return struct.pack("<II", kind, 8 + len(body)) + body


def groups(*sizes):
    body = struct.pack("<HH20x", len(sizes), len(sizes)) + b"".join(struct.pack("BB46x", size, size) for size in sizes)
    return struct.pack("<II", GROUP, 8 + len(body)) + body


def test_windows_tells_fast_cores_from_slow_ones_and_the_last_cache_from_the_others():
    cores = [record(CORE, b"\1\1", 24, (0b11, 0)), *(record(CORE, b"\0\0", 24, (bit, 0)) for bit in (4, 8))]
    caches = [record(CACHE, b"\3", 32, (0b1111, 0)), record(CACHE, b"\2", 32, (0b1100, 0))]
    cpus = parse_topology(b"".join([*cores, *caches, groups(4)]))["cpus"]
    assert [(c.core, c.performance, c.cache) for c in cpus] == [
        (0, True, 0),
        (0, True, 0),
        (2, False, 0),
        (3, False, 0),
    ]


def test_cpu_ids_run_on_across_processor_groups():
    parts = [groups(2, 2)]
    for group in (0, 1):
        parts += [record(CORE, b"", 24, (bit, group)) for bit in (1, 2)]
        parts += [record(NODE, struct.pack("<I", group), 24, (3, group)), record(PACKAGE, b"", 24, (3, group))]
    facts = parse_topology(b"".join(parts))
    assert [(cpu.id, cpu.node, cpu.socket) for cpu in facts["cpus"]] == [(0, 0, 0), (1, 0, 0), (2, 1, 1), (3, 1, 1)]
    assert facts["processor_groups"] == (2, 2)


APPLE = """hw.logicalcpu: 10
hw.physicalcpu: 10
hw.nperflevels: 2
hw.perflevel0.logicalcpu: 8
hw.perflevel0.physicalcpu: 8
hw.perflevel0.cpusperl2: 4
hw.perflevel1.logicalcpu: 2
hw.perflevel1.physicalcpu: 2
hw.perflevel1.cpusperl2: 2
hw.optional.neon: 1
hw.optional.arm.FEAT_DotProd: 1
hw.optional.arm.FEAT_BF16: 0
machdep.cpu.brand_string: Apple M1 Pro"""


def test_a_mac_has_a_name_kinds_of_cores_and_a_layout_for_the_fast_ones():
    facts = parse_sysctl(APPLE)
    assert (facts["cpu_model"], facts["instruction_sets"]) == ("Apple M1 Pro", ("asimd", "asimddp"))
    assert [(cpu.performance, cpu.cache) for cpu in facts["cpus"][1:7:2]] == [(False, 0), (True, 2), (True, 2)]
    mac = machine(10, os="macos", can_pin=False).replace(**facts)
    assert 8 in {layout.intra_threads for layout in sensible(mac, 1)}


def test_an_intel_mac_pairs_its_siblings():
    cpus = parse_sysctl("hw.logicalcpu: 4\nhw.physicalcpu: 2\nhw.packages: 1")["cpus"]
    assert [cpu.core for cpu in cpus] == [0, 0, 2, 2]
