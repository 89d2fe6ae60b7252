"""Machines that the test host is not."""

from bench.core.machine import Cpu, Gpu, Machine, NumaNode, Nvidia
from bench.core.plan import Runtime
from bench.core.provider import Context
from bench.core.workload import InputNote, Shape, Workload

RUNTIME = Runtime(
    python="python",
    distribution="onnxruntime",
    version="1.32.0",
    config_keys=("session.intra_op.spin_duration_us", "session.dynamic_block_base", "session.set_denormal_as_zero"),
)
WORKLOAD = Workload(
    shapes=(Shape(label="1x8", inputs=(InputNote(name="x", dtype="float32", shape=(1, 8), values=""),), feeds=("x",)),),
    bounds={"x": ((1, 8), (1, 8))},
    constant_dims={"batch": 1},
)
GPU = Gpu(index=0, name="Test GPU", uuid="GPU-0", memory_mb=16e3, compute_capability=(8, 6))
NVIDIA = Nvidia(gpus=(GPU,), driver="580.1", cuda_major=13)


def machine(cores=2, nodes=1, smt=1, per_cache=None, **facts):
    """A core's second CPU is `cores` after its first, as on most servers."""
    per_node = cores // nodes
    per_cache = per_cache or per_node
    cpus = tuple(
        Cpu(id=n, core=n % cores, node=n % cores // per_node, socket=2 * (n % cores) // cores if nodes > 1 else 0,
            cache=n % cores // per_cache * per_cache)
        for n in range(cores * smt)
    )  # fmt: skip
    usual = {
        "os": "linux",
        "arch": "x86_64",
        "allowed": tuple(range(cores * smt)),
        "nodes": tuple(NumaNode(id=n, cpus=tuple(cpu.id for cpu in cpus if cpu.node == n)) for n in range(nodes)),
        "allowed_nodes": tuple(range(nodes)),
        "memory_policy_problem": None if nodes > 1 else "there is one node",
    }
    return Machine(cpus=cpus, **usual | facts)


def context(on=None, workload=WORKLOAD, runtime=RUNTIME, **facts):
    return Context(on or machine(), runtime, workload, **facts)
