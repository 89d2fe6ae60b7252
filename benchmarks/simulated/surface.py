"""What a Config costs on a SIMULATED server of two sockets, 8 NUMA nodes, 48 cores and 96 CPUs.

The formulas are Amdahl's law with barriers, remote memory and a node's bandwidth. They are fitted to no real machine.
"""

import math
import random
from functools import cache

from bench.core.config import Config
from bench.core.machine import Cpu, Machine, NumaNode
from bench.core.metric import Metric
from bench.race.criteria import Criteria
from bench.search.layouts import Layout, layout_of, place
from benchmarks.simulated.runs import Simulation

CORES, NODES, PER_CACHE = 48, 8, 3
CPUS = tuple(
    Cpu(id=n, core=core, node=core * NODES // CORES, socket=2 * core // CORES, cache=core // PER_CACHE)
    for n, core in enumerate([*range(CORES)] * 2)
)
SERVER = Machine(
    os="linux",
    arch="x86_64",
    cpus=CPUS,
    allowed=tuple(range(len(CPUS))),
    nodes=tuple(NumaNode(id=n, cpus=tuple(cpu.id for cpu in CPUS if cpu.node == n)) for n in range(NODES)),
    allowed_nodes=tuple(range(NODES)),
    memory_policy_problem=None,
)
SECOND_CPU_GAIN = 0.2
THREADS_THAT_FILL_A_NODE = 4


class Surface:
    """One made-up model. Most of its options do nothing, and a few gain or lose some percent."""

    def __init__(self, seed: int) -> None:
        rng = random.Random(seed)

        def spread(low: float, high: float) -> float:
            return math.exp(rng.uniform(math.log(low), math.log(high)))

        def rare() -> float:
            return rng.choice([1.0, 1.0, rng.uniform(0.9, 1.1)])

        self.work_ms, self.load_s = spread(3, 300), spread(0.05, 0.4)
        self._serial, self._memory_bound = spread(0.01, 0.25), rng.uniform(0.05, 0.5)
        self._barriers_ms, self._wake = spread(50, 400) * spread(0.3e-3, 1e-3), spread(4, 20)
        self._wandering, self._imbalance = rng.uniform(0.02, 0.15), rng.uniform(0, 0.2)
        extended = rng.choice([1.0, rng.uniform(0.92, 1.3)])
        self._effects: dict[tuple[str, object], float] = {
            ("graph_optimization", "extended"): extended,
            ("graph_optimization", "basic"): extended * rng.uniform(1.0, 1.4),
            ("graph_optimization", "disabled"): extended * rng.uniform(1.4, 1.8),
            ("execution_mode", "parallel"): rng.uniform(0.9, 2.5),
            ("inter_threads", 2): rng.uniform(0.92, 1.0),
            ("denormal_as_zero", True): min(1.0, rare()),
            ("memory_arena", False): max(rare(), 0.97),
            ("memory_pattern", False): rare(),
        }
        self._threaded = cache(self._threaded_ms)

    def latency_ms(self, config: Config) -> float:
        """Of one call, while every replica is busy."""
        spin_us = int(config.get("spin_duration_us", 0))
        asleep = 1.0 if config.get("spinning") is False else {0: 0.0, 1000: 0.02, 100: 0.2}[spin_us]
        options = math.prod(self._effects.get(item, 1.0) for item in config.items())
        return options * self._threaded(layout_of(config), asleep, bool(config.get("dynamic_block_base")))

    def cost(self, config: Config) -> float:
        return self.latency_ms(config) / int(config["replicas"])

    def simulation(self, objective: Metric) -> Simulation:
        return Simulation(self.latency_ms, Criteria(objective, 0.02), machine=SERVER, load_s=self.load_s)

    def _threaded_ms(self, layout: Layout, asleep: float, dynamic: bool) -> float:
        asked, replicas = place(layout, SERVER)
        threads, own = asked or CORES, [CPUS[n] for n in replicas[0].cpus] or CPUS
        busy = threads * len(replicas)
        cores = min(threads, len({cpu.core for cpu in own}), CORES / len(replicas))
        speed = cores + SECOND_CPU_GAIN * min(cores, threads - cores)
        caches, nodes, sockets = (len({getattr(cpu, key) for cpu in own}) for key in ("cache", "node", "socket"))
        distance = 6.0 if sockets > 1 else 3.5 if nodes > 1 else 2.0 if caches > 1 else 1.0

        # Without a policy, memory lies on the node that first touched it.
        memory = replicas[0].memory
        homes = min(NODES, len(replicas) * (len(memory.nodes) if memory else 1))
        remote = 1 - 1 / max(nodes, len(memory.nodes) if memory else 1.1)
        crowding = max(1.0, busy / (THREADS_THAT_FILL_A_NODE * homes)) ** 0.6
        stalled = 1 + self._memory_bound * ((1 + 0.7 * remote) * crowding - 1)

        uneven = self._imbalance * (1 - 1 / threads) * (0.3 if dynamic else 1.0)
        compute = self.work_ms * (self._serial + (1 - self._serial) * stalled * (1 + uneven) / speed)
        waiting = self._barriers_ms * math.log2(threads) * (distance * (1.3 if dynamic else 1.0) + asleep * self._wake)
        return float(compute + waiting) * (1 + self._wandering * (bool(asked) and not replicas[0].cpus))
