"""What the original's outputs are like, learned from a few samples: their parts, their boxes, and what varies."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from bench.core.outputs import Outputs
from bench.core.workload import Workload
from bench.quality.box_layouts import Layout, find_layout
from bench.quality.detections import detect, lowest_score, rows_of
from bench.quality.parts import Part, PartFinder
from bench.quality.tensors import Tensors, paired

T = TypeVar("T")
MOST_EXAMPLES, CHUNKS_OF_AN_EXAMPLE = 32, 16
# Of the examples that are in memory together, to look for boxes in.
MOST_BYTES = 32_000_000
# A picture or a sound has more distinct values than this, and a map of classes has fewer.
MANY_LEVELS = 64


def spread(items: Sequence[T], most: int = MOST_EXAMPLES) -> list[T]:
    """Pick at most this many items, evenly from the first to the last."""
    places = np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)
    return [items[place] for place in places]


class Structure:
    def __init__(self, examples: Sequence[Outputs], workload: Workload, varying: Collection[str]) -> None:
        """`varying` are the outputs that differ between identical calls, and so cannot be compared."""
        self._examples, self.workload = examples, workload
        self._ignored = {*varying, *workload.scored_outputs}

    def pair(self, expected: Outputs, actual: Outputs) -> tuple[Tensors, Tensors]:
        """The tensors of one request that are compared."""
        want, got = paired(expected, actual, self._ignored)
        for side in (want, got):
            side.update({name: side[name].astype(np.float32) for name in self._measures & side.keys()})
        return want, got

    def tensors(self, outputs: Outputs) -> Tensors:
        return self.pair(outputs, outputs)[0]

    @cached_property
    def _measures(self) -> set[str]:
        """The integer outputs that hold pixels or sound, and not classes."""
        levels = defaultdict[str, list[int]](list)
        for outputs in self._examples:
            for name, array in outputs.items():
                if array.dtype == np.int16 or (array.dtype == np.uint8 and array.ndim > 2):
                    levels[name].append(len(np.unique(array)))
        return {name for name, counts in levels.items() if np.median(counts) > MANY_LEVELS}

    def examples(self) -> Iterator[Tensors]:
        """Yield the tensors of each example. Those of a stream have only some of its chunks."""
        for outputs in self._examples:
            tensors = self.tensors(outputs)
            if self.workload.has_chunks:
                tensors = {name: own[spread(range(len(own)), CHUNKS_OF_AN_EXAMPLE)] for name, own in tensors.items()}
            yield tensors

    @cached_property
    def parts(self) -> dict[str, list[Part]]:
        """The parts of each float output of one call."""
        finders = defaultdict[str, PartFinder](PartFinder)
        for example in self.examples():
            for name, array in example.items():
                if array.dtype.kind == "f":
                    for call in array if self.workload.has_chunks else [array]:
                        finders[name].add(np.asarray(call))
        return {name: finder.parts() for name, finder in finders.items()}

    @cached_property
    def request_parts(self) -> dict[str, list[Part]]:
        """The parts of the outputs of a whole request. Those of a stream have an axis of chunks in front."""
        if not self.workload.has_chunks:
            return self.parts
        return {
            name: [part if part.axis is None else replace(part, axis=part.axis + 1) for part in parts]
            for name, parts in self.parts.items()
        }

    @cached_property
    def varying_axes(self) -> dict[str, int]:
        """The axis of each output whose size depends on the inputs' values, where all inputs have one shape."""
        workload, shapes = self.workload, defaultdict[str, set[tuple[int, ...]]](set)
        if not workload.is_one_call or workload.bounds.keys() != workload.fixed_shapes.keys():
            return {}
        for example in self.examples():
            for name, array in example.items():
                shapes[name].add(array.shape)
        axes = {
            name: [axis for axis, sizes in enumerate(zip(*seen, strict=False)) if len({*sizes}) > 1]
            for name, seen in shapes.items()
        }
        return {name: own[0] for name, own in axes.items() if len(own) == 1}

    @cached_property
    def layout(self) -> Layout | None:
        """Where a detector keeps its boxes, or None for any other model."""
        return None if self.workload.scores else find_layout(self._held_together())

    @cached_property
    def threshold(self) -> float:
        assert self.layout
        return lowest_score(self.layout, self._held_together())

    @cached_property
    def detection_parts(self) -> dict[str, list[Part]]:
        """The parts of the detections' rows, in each output that has a row for each box."""
        assert self.layout
        finders = defaultdict[str, PartFinder](PartFinder)
        for example in self.examples():
            for name, rows in rows_of(self.layout, example, detect(self.layout, example).rows).items():
                if rows.dtype.kind == "f":
                    finders[name].add(rows)
        # The number of detections can be the same in every example, and is still no axis of channels.
        return {name: [part for part in own.parts() if part.axis != 0] for name, own in finders.items()}

    def _held_together(self) -> list[Tensors]:
        held, size = [], 0
        for example in self.examples():
            held.append(example)
            size += sum(array.nbytes for array in example.values())
            if size > MOST_BYTES:
                break
        return held
