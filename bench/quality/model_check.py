"""Compare one model of a scenario with the reference: within a tolerance, or by a gate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from bench.core.accuracy import Gate, Score
from bench.core.outputs import Outputs
from bench.core.plan import Plan
from bench.core.quality import Quality
from bench.core.text import counted
from bench.core.workload import Samples, Workload
from bench.quality.scoring import Scorer
from bench.quality.source import OutputSource
from bench.quality.structure import Structure, spread
from bench.quality.task_metrics import interval_doubt
from bench.quality.tensors import base_name
from bench.quality.tolerance import Tolerance, largest_difference

OutputsOf = Callable[[str], Outputs]
"""From a feed to what one Plan returns for it."""


@dataclass(eq=False)
class ModelCheck:
    """The models of a generation need each other, and count as one. Call it while `reference` is open."""

    workload: Workload
    """The part of the workload that is this model's."""
    spot_feeds: Sequence[str]
    """The few feeds that are checked in every process that is timed."""
    reference: OutputSource
    against: str
    """The reference's outputs, in words."""
    tolerance: Tolerance
    gate: Gate | None
    varying: frozenset[str] = frozenset()

    def part_of(self, plan: Plan) -> Plan:
        return plan.parts.get(self.workload.model, plan) if self.workload.model else plan

    def learn_what_varies(self, again: OutputsOf) -> None:
        """`again` repeats a call of the reference."""
        found = (self.tolerance.varying(self.reference.of(feed), again(feed)) for feed in self.spot_feeds)
        self.varying = frozenset[str]().union(*found)

    @cached_property
    def all_feeds(self) -> list[str]:
        return [*dict.fromkeys([*self.workload.scored_feeds, *self.workload.feeds, *self.spot_feeds])]

    def spot_score(self, outputs_of: OutputsOf) -> Score:
        """Score the few feeds with no gate. A copy that knows only those does it, so that no other sample runs."""
        shapes = (self.workload.shapes[0].replace(feeds=tuple(self.spot_feeds)),)
        few = replace(self, workload=self.workload.without_scored().replace(shapes=shapes))
        return few.score(outputs_of, Samples(self.spot_feeds, ()), Gate())

    @cached_property
    def structure(self) -> Structure:
        return self._structure_of(spread(self.workload.scored_feeds or self.all_feeds))

    @cached_property
    def spot_structure(self) -> Structure:
        return self._structure_of(self.spot_feeds)

    def _structure_of(self, feeds: Sequence[str]) -> Structure:
        return Structure([*map(self.reference.of, feeds)], self.workload, self.varying)

    def within_tolerance(self, plan: Plan, run: OutputsOf, accepted: OutputSource | None, is_spot: bool) -> Quality:
        """A sample whose outputs are not the reference's passes if they are the `accepted` ones."""
        feeds = self.spot_feeds if is_spot else self.all_feeds
        structure = self.spot_structure if is_spot else self.structure
        tolerance = self.tolerance.of(self.part_of(plan), self.part_of(self.reference.candidate.plan))
        largest, problem, seen, against = 0.0, None, 0, self.against
        for feed in feeds:
            seen += 1
            actual = run(feed)
            want, got = structure.pair(self.reference.of(feed), actual)
            problem = tolerance.difference(want, got, structure.request_parts)
            if problem and accepted:
                want, got = structure.pair(accepted.of(feed), actual)
                if not self.tolerance.of(self.part_of(plan)).difference(want, got, structure.request_parts):
                    problem, against = None, "the baseline's"
            if problem:
                break
            largest = max(largest, largest_difference(want, got))
        worst = f"the largest difference is {largest:.2g}, within the tolerance" if largest else "they are equal"
        return self._quality(feeds[:seen], worst, problem).replace(against=against)

    def score(self, outputs_of: OutputsOf, samples: Samples, gate: Gate) -> Score:
        """Score the samples, up to the first clear failure."""
        return self._scores(outputs_of, [samples], gate, stops_early=True)[0]

    def by_the_gate(self, outputs_of: OutputsOf, holds_out: bool, stops_early: bool) -> Quality:
        """Judge every sample. A variant that was chosen on some must, with `holds_out`, also pass on the rest alone."""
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
            unproven=None if problem else interval_doubt(scores[-1], gate),
        )

    def _scores(self, outputs_of: OutputsOf, sets: Sequence[Samples], gate: Gate, stops_early: bool) -> list[Score]:
        """Score each set in one pass over the first, which holds the others."""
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
        names = [name.removesuffix(".values").removesuffix(".keys") for name in next(self.spot_structure.examples())]
        outputs = tuple(dict.fromkeys(base_name(name) for name in names if name not in self.workload.exact_outputs))
        extent = self._extent(feeds)
        return Quality(
            outputs=outputs, against=self.against, samples=len(feeds), extent=extent, worst=worst, problem=problem
        )

    def _extent(self, feeds: Sequence[str]) -> str:
        workload, noun = self.workload, self.workload.sample_noun
        if not workload.has_data:
            noun = f"generated {'input' if noun == 'sample' else noun}"
        extent = counted(len(feeds), noun) + workload.extent(map(self.reference.of, feeds))
        return f"{extent}, with the random operators seeded" if self.reference.is_seeded else extent
