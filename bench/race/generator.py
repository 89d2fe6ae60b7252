"""How much of a server's figures the load generator could explain. It runs on the same CPUs."""

from collections.abc import Sequence
from typing import NamedTuple

from bench.core.block import Block

# The generator is one thread. One that is this busy makes requests wait for it.
LIMITING_CORES = 0.8
# Where it and the server together use this share of the CPUs, the server would have used what it took, or may have.
FULL_SHARE, NEARLY_FULL_SHARE = 0.95, 0.8


def generator_cores(blocks: Sequence[Block]) -> float:
    return sum(block.generator_s for block in blocks) / sum(block.wall_s for block in blocks)


def is_the_limit(blocks: Sequence[Block]) -> bool:
    return generator_cores(blocks) > LIMITING_CORES


class Slowdown(NamedTuple):
    """By how much a server would have been faster with its requests sent from another machine."""

    least: float = 1.0
    most: float = 1.0


def slowdown_by_generator(blocks: Sequence[Block], cpus: int) -> Slowdown:
    if not any(block.generator_s for block in blocks):
        return Slowdown()
    own = generator_cores(blocks)
    server = max(0.01, sum(block.cpu_s or 0.0 for block in blocks) / sum(block.wall_s for block in blocks))
    if own > LIMITING_CORES:
        return Slowdown(most=max(cpus, server + own) / server)
    taken, used = (server + own) / server, (server + own) / cpus
    return Slowdown(taken if used > FULL_SHARE else 1.0, taken if used > NEARLY_FULL_SHARE else 1.0)
