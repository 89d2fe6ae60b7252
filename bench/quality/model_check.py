"""Compare one model of a scenario with the reference: within a tolerance, or by a gate."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bench.core.accuracy import Gate, Score
from bench.core.errors import BenchError
from bench.core.outputs import Outputs, count_chunks
from bench.core.plan import Plan
from bench.core.progress import Notices
from bench.core.quality import Quality
from bench.core.text import counted
from bench.core.workload import Samples, Workload
from bench.quality import doubts
from bench.quality.doubts import Reservation
from bench.quality.scoring import Scorer
from bench.quality.source import OutputSource
from bench.quality.structure import Structure, spread
from bench.quality.task_metrics import NearChance, near_chance, predictions
from bench.quality.tensors import base_name
from bench.quality.tolerance import Tolerance, largest_difference

OutputsOf = Callable[[str], Outputs]
"""From a feed to what one Plan returns for it."""


@dataclass(eq=False)
class ModelCheck:
    """The models of a generation need each other, and count as one. Call it while `reference` is open."""

    workload: Workload
    """The model's own."""
    spot_feeds: Sequence[str]
    """The few that are checked in every process that is timed."""
    reference: OutputSource
    against: str
    """The reference's outputs, in words."""
    tolerance: Tolerance
    gate: Gate | None
    varying: frozenset[str] = frozenset()

    def part_of(self, plan: Plan) -> Plan:
        """The Plan of this model alone."""
        return plan.parts.get(self.workload.model, plan) if self.workload.model else plan

    def learn_what_varies(self, again: OutputsOf) -> None:
        """`again` repeats a call of the reference."""
        found = (self.tolerance.varying(self.reference.of(feed), again(feed)) for feed in self.spot_feeds)
        self.varying = frozenset[str]().union(*found)

    @cached_property
    def all_feeds(self) -> list[str]:
        return [*dict.fromkeys([*self.workload.scored_feeds, *self.workload.feeds, *self.spot_feeds])]

    @property
    def has_more_feeds(self) -> bool:
        return len(self.all_feeds) > len(self.spot_feeds)

    def on_the_spot(self) -> "ModelCheck":
        """One that knows only the few feeds, and so runs no other sample."""
        shapes = (self.workload.shapes[0].replace(feeds=tuple(self.spot_feeds)),)
        return replace(self, workload=self.workload.without_scored().replace(shapes=shapes))

    @cached_property
    def structure(self) -> Structure:
        return self._structure_of(spread(self.workload.scored_feeds or self.all_feeds))

    @cached_property
    def _spot_structure(self) -> Structure:
        return self._structure_of(self.spot_feeds)

    def _structure_of(self, feeds: Sequence[str]) -> Structure:
        return Structure([*map(self.reference.of, feeds)], self.workload, self.varying)

    def within_tolerance(self, plan: Plan, outputs_of: OutputsOf, accepted: OutputsOf | None, is_spot: bool) -> Quality:
        """A sample whose outputs are not the reference's passes if they are the `accepted` ones."""
        feeds = self.spot_feeds if is_spot else self.all_feeds
        structure = self._spot_structure if is_spot else self.structure
        tolerance = self.tolerance.of(self.part_of(plan), self.part_of(self.reference.candidate.plan))
        largest, problem, seen, against = 0.0, None, 0, self.against
        for feed in feeds:
            seen, actual = seen + 1, outputs_of(feed)
            want, got = structure.pair(self.reference.of(feed), actual)
            problem = tolerance.difference(want, got, structure.request_parts)
            if problem and accepted:
                want, got = structure.pair(accepted(feed), actual)
                if not self.tolerance.of(self.part_of(plan)).difference(want, got, structure.request_parts):
                    problem, against = None, "the baseline's"
            if problem:
                break
            largest = max(largest, largest_difference(want, got))
        worst = f"the largest difference is {largest:.2g}, within the tolerance" if largest else "they are equal"
        return self._quality(feeds[:seen], worst, problem).replace(against=against)

    def score(self, outputs_of: OutputsOf, samples: Samples, gate: Gate) -> Score:
        """Up to the first clear failure."""
        return self._scores(outputs_of, [samples], gate, stops_early=True)[0]

    def by_the_gate(self, outputs_of: OutputsOf, holds_out: bool, stops_early: bool) -> Quality:
        """On every sample. A variant that was chosen on some must, with `holds_out`, also pass on the rest alone."""
        gate, workload = self.gate, self.workload
        assert gate
        sets = [workload.samples(), workload.scored(held_out=True)] if holds_out else [workload.samples()]
        scores = self._scores(outputs_of, sets, gate, stops_early)
        problem = next(filter(None, map(gate.miss, scores)), None)
        if not next(self.structure.examples()):
            problem = "every output differs between identical calls, so accuracy cannot be checked"
        return self._quality(sets[0].feeds[: scores[0].samples], str(scores[0]), problem).replace(
            score=scores[0],
            held_out=scores[-1] if holds_out and scores[-1].samples else None,
            unproven=None if problem else doubts.of_the_interval(scores[-1], gate),
        )

    def _scores(self, outputs_of: OutputsOf, sets: Sequence[Samples], gate: Gate, stops_early: bool) -> list[Score]:
        """In one pass over the first set, which holds the others."""
        scorers = [(Scorer(gate, self.structure, samples), {*samples.feeds}) for samples in sets]
        for feed in sets[0].feeds:
            expected, actual = self.reference.of(feed), outputs_of(feed)
            given = [scorer for scorer, feeds in scorers if feed in feeds]
            for scorer in given:
                scorer.add(expected, actual)
            if stops_early and any(scorer.has_failed for scorer in given):
                break
        return [scorer.score().replace(model=self.workload.model) for scorer, _ in scorers]

    def _quality(self, feeds: Sequence[str], worst: str, problem: str | None) -> Quality:
        names = [name.removesuffix(".values").removesuffix(".keys") for name in next(self._spot_structure.examples())]
        outputs = tuple(dict.fromkeys(base_name(name) for name in names if name not in self.workload.exact_outputs))
        return Quality(
            outputs=outputs,
            against=self.against,
            samples=len(feeds),
            extent=self._extent(feeds),
            worst=worst,
            problem=problem,
        )

    def _extent(self, feeds: Sequence[str]) -> str:
        workload, noun = self.workload, self.workload.sample_noun
        if not workload.has_data:
            noun = f"generated {'input' if noun == 'sample' else noun}"
        extent = counted(len(feeds), noun) + workload.extent(map(self.reference.of, feeds))
        return f"{extent}, with the random operators seeded" if self.reference.is_seeded else extent

    def reservations(self, notices: Notices) -> Iterator[Reservation]:
        """What the reference's own outputs say against trusting a comparison with them."""
        workload = self.workload
        if self.varying:
            yield doubts.of_varying(sorted(self.varying), workload.model)
        if blank := self._blank_outputs():
            yield doubts.of_blank(blank, workload)
        if self.gate and workload.scored_feeds:
            chunks = count_chunks(map(self.reference.of, workload.held_out_feeds)) if workload.has_chunks else 0
            yield from doubts.of_the_gate(self.gate, workload, chunks)
            if self._finds_no_object(self.gate) and not blank:
                yield doubts.of_no_detections(workload)
        if found := self._near_chance(notices):
            yield doubts.of_near_chance(found, workload.model)

    def _blank_outputs(self) -> list[str]:
        """Those that no sample gives a value. On real samples, one that is exactly 0 beside others is so by design."""
        state = self.workload.state.values()
        blank, only_zeros, telling = set[str](), dict[str, bool](), set[str](state)
        for feed in [*self.spot_feeds, *self.all_feeds]:
            for name, array in self._spot_structure.pair(*[self.reference.of(feed)] * 2)[0].items():
                (telling if self.tolerance.tells_from_zero(array) else blank).add(name)
                only_zeros[name] = only_zeros.get(name, True) and bool(array.size) and not np.any(array != 0)
            if blank <= telling:
                return []
        is_by_design = self.workload.has_data and telling - {*state}
        return sorted(name for name in blank - telling if not (is_by_design and only_zeros[name]))

    def _finds_no_object(self, gate: Gate) -> bool:
        scorer = Scorer(gate, self.structure, Samples((), ()))
        return scorer.is_for_a_detector and not any(
            scorer.finds_an_object(self.reference.of(feed)) for feed in self.workload.scored_feeds
        )

    def _near_chance(self, notices: Notices) -> NearChance | None:
        task = self.workload.task
        if task is None:
            return None
        try:
            return near_chance(task, predictions(task, map(self.reference.of, self.workload.scored_feeds)))
        except BenchError as error:
            if task.is_asked_for:
                raise
            notices.add("labels_not_used", f"There is no task metric. {error.message}")
            return None
