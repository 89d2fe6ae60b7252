"""CPUs, caches and instruction sets, from macOS's `sysctl`."""

import subprocess
from typing import Any

from bench.core.machine import Cpu

# Under `hw.optional`, by Linux's names.
FEATURES = {name: name for name in ("sse4_1", "sse4_2", "fma", "f16c", "avx512f")} | {"avx": "avx1_0", "avx2": "avx2_0"}
FEATURES |= {"asimd": "neon", "asimddp": "arm.FEAT_DotProd", "asimdhp": "arm.FEAT_FP16", "i8mm": "arm.FEAT_I8MM"}
FEATURES |= {"bf16": "arm.FEAT_BF16", "sme": "arm.FEAT_SME", "sme2": "arm.FEAT_SME2"}


def read_macos() -> dict[str, Any]:
    asked = subprocess.run(["/usr/sbin/sysctl", "hw", "machdep.cpu"], capture_output=True, text=True, check=False)
    return parse_sysctl(asked.stdout)


def parse_sysctl(text: str) -> dict[str, Any]:
    """Turn the output of `sysctl` into the fields of a Machine."""
    values = {key: value.strip() for key, _, value in (line.partition(":") for line in text.splitlines())}
    sets = [name for name, key in FEATURES.items() if values.get(f"hw.optional.{key}") == "1"]
    if "AVX512VNNI" in values.get("machdep.cpu.leaf7_features", ""):
        sets.append("avx512_vnni")
    # Level 0 is the fastest kind of core, and the slowest are numbered first.
    levels = [f"hw.perflevel{level}" for level in range(int(values.get("hw.nperflevels", 0)))] or ["hw"]
    per_socket, cpus = int(values["hw.logicalcpu"]) // int(values.get("hw.packages", 1)), list[Cpu]()
    for level in reversed(levels):
        logical, first = int(values[f"{level}.logicalcpu"]), len(cpus)
        per_core = logical // int(values[f"{level}.physicalcpu"])
        per_cache = int(values.get(f"{level}.cpusperl3") or values.get(f"{level}.cpusperl2") or per_socket)
        cpus += [
            Cpu(
                id=first + number,
                core=first + number - number % per_core,
                socket=(first + number) // per_socket,
                cache=first + number - number % per_cache,
                performance=level == levels[0] or values.get(f"{level}.name") == "Performance",
            )
            for number in range(logical)
        ]
    model = values.get("machdep.cpu.brand_string", "")
    return {"cpus": tuple(cpus), "cpu_model": model, "instruction_sets": tuple(sorted(sets))}
