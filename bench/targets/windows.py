"""CPUs, caches, NUMA nodes and instruction sets, as Windows itself gives them."""

import ctypes
import struct
import sys
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import numpy as np

from bench.core.machine import Cpu, NumaNode

CORE, NODE, CACHE, PACKAGE, GROUP, EVERYTHING = 0, 1, 2, 3, 4, 0xFFFF
# The numbers of IsProcessorFeaturePresent, by Linux's names.
FEATURES = {"sse4_1": 37, "sse4_2": 38, "avx": 39, "avx2": 40, "avx512f": 41}
FEATURES |= {"asimd": 19, "asimddp": 43, "sve": 46, "sve2": 47, "i8mm": 66, "asimdhp": 67, "bf16": 68, "sme": 70}
# Windows has no number for these, and numpy has asked the CPU.
BY_NUMPY = {"fma": "FMA3", "f16c": "F16C", "avx512_vnni": "AVX512VNNI", "avx512_fp16": "AVX512FP16"}


def parse_topology(records: bytes) -> dict[str, Any]:
    """The fields of a Machine, from GetLogicalProcessorInformationEx. CPU ids run on across groups, as ORT's do."""
    found = [*_records(records)]
    groups = next(body for kind, body in found if kind == GROUP)
    sizes = [groups[25 + 48 * number] for number in range(struct.unpack_from("<H", groups, 2)[0])]
    firsts = [0, *accumulate(sizes)]

    def cpus_of(body: bytes, at: int = 24) -> list[int]:
        # Before Windows 11 a node and a cache have one mask, and no count of them.
        count = struct.unpack_from("<H", body, at - 2)[0] or 1
        masks = (struct.unpack_from("<QH", body, at + 16 * number) for number in range(count))
        return [firsts[group] + bit for mask, group in masks for bit in range(64) if mask >> bit & 1]

    cores = [(cpus_of(body), body[1]) for kind, body in found if kind == CORE]
    nodes = [(struct.unpack_from("<I", body)[0], cpus_of(body)) for kind, body in found if kind == NODE]
    sockets = [cpus_of(body) for kind, body in found if kind == PACKAGE]
    caches = sorted((body[0], cpus_of(body, 32)) for kind, body in found if kind == CACHE)
    node_of = {cpu: node for node, own in nodes for cpu in own}
    socket_of = {cpu: number for number, own in enumerate(sockets) for cpu in own}
    cache_of = {cpu: own[0] for _, own in caches for cpu in own}
    # A higher efficiency class is a faster core.
    fastest = max(efficiency_class for _, efficiency_class in cores)
    cpus = (
        Cpu(
            id=cpu,
            core=own[0],
            socket=socket_of.get(cpu, 0),
            node=node_of.get(cpu, 0),
            cache=cache_of.get(cpu, 0),
            performance=efficiency_class == fastest,
        )
        for own, efficiency_class in cores
        for cpu in own
    )
    return {
        "cpus": tuple(sorted(cpus, key=lambda cpu: cpu.id)),
        "nodes": tuple(NumaNode(id=node, cpus=tuple(own)) for node, own in nodes),
        "processor_groups": tuple(sizes),
    }


def _records(records: bytes) -> Iterator[tuple[int, bytes]]:
    start = 0
    while start < len(records):
        kind, size = struct.unpack_from("<II", records, start)
        yield kind, records[start + 8 : start + size]
        start += size


def read_windows() -> dict[str, Any]:
    if sys.platform != "win32":
        raise OSError("This is not Windows.")
    import winreg

    kernel, size = ctypes.WinDLL("kernel32", use_last_error=True), ctypes.c_uint32()
    kernel.GetLogicalProcessorInformationEx(EVERYTHING, None, ctypes.byref(size))
    records = ctypes.create_string_buffer(size.value)
    if not kernel.GetLogicalProcessorInformationEx(EVERYTHING, records, ctypes.byref(size)):
        raise ctypes.WinError(ctypes.get_last_error())
    with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, r"HARDWARE\DESCRIPTION\System\CentralProcessor\0") as key:
        model = " ".join(winreg.QueryValueEx(key, "ProcessorNameString")[0].split())
    sets = [name for name, number in FEATURES.items() if kernel.IsProcessorFeaturePresent(number)]
    sets += [name for name, own in BY_NUMPY.items() if np._core._multiarray_umath.__cpu_features__.get(own)]
    return parse_topology(records.raw[: size.value]) | {"cpu_model": model, "instruction_sets": tuple(sorted(sets))}
