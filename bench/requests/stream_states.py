"""How the shapes of a stream's state change from chunk to chunk."""

import math
from dataclasses import dataclass

from bench.core.metric import figure
from bench.core.text import counted
from bench.scenario.shapes import format_shape
from bench.scenario.values import Array

# A generated stream whose state grows is this long, unless the state would then have more elements than this.
LONG_STREAM, MOST_STATE_ELEMENTS = 500, 16_000_000


@dataclass(frozen=True)
class Course:
    """What the original model's state did in one stream. Chunks are numbered from 1."""

    shapes: list[dict[str, tuple[int, ...]]]
    """The shapes of the state that each chunk takes."""
    states: dict[int, dict[str, Array]]
    """That state itself, for some chunks."""
    failure: str | None = None
    """Why the last of those chunks could not be served."""

    @property
    def changes(self) -> bool:
        return any(each != self.shapes[0] for each in self.shapes)

    @property
    def growing(self) -> list[str]:
        """The states that are larger in the second half than ever before. A placeholder or a full window is not."""
        half = (len(self.shapes) + 1) // 2
        sizes = {name: [math.prod(each[name]) for each in self.shapes] for name in self.shapes[0]}
        return [name for name, own in sizes.items() if max(own[half:], default=0) > max(own[:half])]

    def long_stream(self) -> int:
        """The number of chunks in a stream that shows what the growth costs. It is the same on every machine."""
        count, half = len(self.shapes), len(self.shapes) // 2
        middle, last = (sum(map(math.prod, self.shapes[index].values())) for index in (half - 1, -1))
        further = (MOST_STATE_ELEMENTS - last) * (count - half) // max(1, last - middle)
        return max(count, min(LONG_STREAM, count + further))

    def growth(self) -> str:
        """Describe the growth, from the first state that was kept to the last."""
        first, last = min(self.states), max(self.states)
        name, *others = self.growing
        early, late = (format_shape(self.states[number][name].shape) for number in (first, last))
        before, after = (sum(array.nbytes for array in self.states[number].values()) for number in (first, last))
        said = f"The state '{name}' grows, from {early} at chunk {first:,} to {late} at chunk {last:,}"
        if others:
            said += f", along with {counted(len(others), 'other state')}"
        return f"{said}: a stream holds {figure((after - before) / (last - first) / 1e3)} kB more with each chunk."


def timed_chunks(count: int) -> dict[str, int]:
    """The chunks that stand for a stream of this length. The first is left out, as its state may be a placeholder."""
    return {"early": 2, "middle": count // 2 + 1, "late": count}
