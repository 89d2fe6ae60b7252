"""The one check of a Plan's answers. Every command that runs a changed model asks it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

from bench.core.accuracy import Gate, Score
from bench.core.candidate import Candidate
from bench.core.failure import WorkerFailure
from bench.core.outputs import Outputs
from bench.core.plan import Plan
from bench.core.progress import Notices, Progress, filling_cache
from bench.core.quality import Doubt, Quality
from bench.core.text import counted
from bench.core.workload import Workload
from bench.quality.doubts import Reservation, of_the_reference
from bench.quality.model_check import ModelCheck, OutputsOf
from bench.quality.source import OutputSource
from bench.quality.tolerance import Tolerance
from bench.targets.launcher import Launcher

# Running the samples comes on top of the budget where it takes longer than this, or it would leave the search no time.
LONG_S = 2.0
CANNOT_BE_SEEDED = Doubt(
    code="outputs_vary",
    reason="the model has random operators, and bench cannot seed them in this file",
    next_step="Use `format: onnx` or `format: optimized`",
)


@dataclass(frozen=True)
class Standard:
    """What outputs are held to."""

    tolerance: Tolerance
    gate: Gate | None = None
    compares_two: bool = False
    """Whether the reference is the old side of a comparison. Every model may then have changed, and is gated."""
    against: str = "the original's"


class QualityCheck:
    """A change that should be exact must stay within the tolerance of the reference. A lossy one must pass the gate."""

    def __init__(
        self, launcher: Launcher, reference: Candidate, standard: Standard, progress: Progress, is_piloted: bool = False
    ) -> None:
        """Raises WorkerFailure. With `is_piloted`, the reference's Pilot is its own, and saves a process."""
        self._launcher, self._standard, self._progress = launcher, standard, progress
        self._workload, self._pilot = reference.workload, reference.pilot
        self.reference = OutputSource(launcher, reference, True, reference.pilot.outputs if is_piloted else None)
        self._accepted: AbstractContextManager[OutputSource | None] = nullcontext()
        self.trusted = reference.plan
        """A Plan that computes the same changes no answer."""
        self.stops_early = False
        """Whether the full check ends at a clear failure. Who asks about one model wants its figures on all samples."""
        self.reservations: list[Reservation] = []
        self.on_the_command: Callable[[Candidate, Quality], Quality] | None = None
        """A further comparison, in the user's own program."""
        self._spotted: dict[str, Quality] = {}
        self._screened: dict[str, Score] = {}
        self._checked: dict[tuple[str, bool], Quality] = {}
        """These three are keyed by a Plan's arithmetic, and the last also by whether the gate was set aside."""
        self.models = [self._check_of(own) for own in self._workload.separate_models]
        with self.reference:
            is_repeated = is_piloted and not self.reference.is_seeded
            for model in self.models:
                model.learn_what_varies(reference.pilot.repeated.__getitem__ if is_repeated else self.reference.run)

    def _check_of(self, own: Workload) -> ModelCheck:
        whole, standard = self._workload, self._standard
        spot_feeds = [feed for feed in whole.checked_feeds if whole.part_of(feed).model == own.model]
        gate = standard.gate.of(own.model) if standard.gate and standard.gate.covers(own.model) else None
        return ModelCheck(own, spot_feeds, self.reference, standard.against, standard.tolerance, gate)

    def accept(self, candidate: Candidate, known: Mapping[str, Outputs] | None = None) -> None:
        """From now on its outputs pass too, since they are what is deployed today."""
        self._accepted = OutputSource(self._launcher, self._on_the_samples(candidate), True, known)

    def look_for_doubts(self, notices: Notices) -> None:
        """Look for doubts in what the reference returns. It runs the samples that a gate or the labels need."""
        scored = [feed for own in self.models if own.gate or own.workload.task for feed in own.workload.scored_feeds]
        self.original_outputs(scored)
        with self.reference:
            self.reservations += [each for model in self.models for each in of_the_reference(model, notices)]

    def running(self, feeds: Sequence[str]) -> AbstractContextManager[None]:
        """Return a context that stops the budget's clock if these feeds take long to run."""
        is_long = len(feeds) * self._pilot.call_s > LONG_S or (self._workload.has_chunks and self._workload.has_data)
        return filling_cache(self._progress, "Running the samples") if feeds and is_long else nullcontext()

    def changed(self, plan: Plan) -> list[ModelCheck]:
        """The models whose answers the Plan can change. Thread and memory options cannot."""
        if self._standard.compares_two:
            return self.models
        return [own for own in self.models if own.part_of(plan).computation != own.part_of(self.trusted).computation]

    def gated(self, plan: Plan) -> list[ModelCheck]:
        """The models that the gate judges, and not the tolerance."""
        having = [model for model in self.models if model.gate and model.workload.scored_feeds]
        if self._standard.compares_two:
            return having
        return [own for own in having if own.part_of(plan).lossy or own.part_of(plan).keeps_reduced_precision]

    def doubt(self, plan: Plan, by_tolerance: bool = False) -> Doubt | None:
        """Why no comparison could show that this Plan gives the same answers."""
        for model in self.changed(plan):
            part = model.part_of(plan)
            if self._standard.compares_two:
                part = part.with_each(lossy=not by_tolerance)
            for reservation in self.reservations:
                if reservation.model in (None, model.workload.model) and reservation.concerns(part):
                    return reservation.doubt
        return None

    def spot(self, candidate: Candidate, outputs_of: OutputsOf) -> str | None:
        """How the outputs of a timed process differ, on one request of each shape. Its noise is not seeded."""
        return None if self.reference.is_seeded else self._spot_check(candidate.plan, outputs_of)

    def spot_alone(self, candidate: Candidate, known: Mapping[str, Outputs] | None = None) -> str | None:
        """Make that check in a process of its own, in which random operators are seeded. Raises WorkerFailure."""
        with self._outputs(candidate, known) as source:
            if self.reference.seeded_models - source.seeded_models:
                return None
            return self._spot_check(candidate.plan, source.of)

    def _spot_check(self, plan: Plan, outputs_of: OutputsOf) -> str | None:
        exact = [model for model in self.models if model not in self.gated(plan)]
        if not exact:
            return None
        with self.reference, self._accepted as accepted:
            found = [model.within_tolerance(plan, outputs_of, accepted, is_spot=True) for model in exact]
        quality = self._joined(found, exact)
        if len(exact) == len(self.models) and not quality.problem:
            self._spotted[plan.arithmetic] = quality
        return quality.problem

    def screen(self, candidate: Candidate) -> Score | None:
        """Score by the gate, on the tuning samples and only up to the first clear failure. Raises WorkerFailure."""
        key, gate = candidate.plan.arithmetic, self._standard.gate
        tuning = {model: model.workload.scored(held_out=False) for model in self.gated(candidate.plan)}
        if gate and tuning and key not in self._screened:
            feeds = [feed for samples in tuning.values() for feed in samples.feeds]
            with self.running(feeds), self._outputs(candidate) as source, self.reference:
                scores = [model.score(source.of, own, gate.of(model.workload.model)) for model, own in tuning.items()]
            self._screened[key] = max(scores, key=gate.used)
        return self._screened.get(key)

    def glance(self, candidate: Candidate, known: Mapping[str, Outputs] | None = None) -> Score:
        """How far it strays on one request of each shape, whatever the gate. Raises WorkerFailure."""
        with self._outputs(candidate, known) as source:
            scores = [model.spot_score(source.of) for model in self.models]
        return max(scores, key=lambda score: (bool(score.problem), score.distortion))

    def check(
        self,
        candidate: Candidate,
        known: Mapping[str, Outputs] | None = None,
        own_feeds: Mapping[str, str] | None = None,
        by_tolerance: bool = False,
    ) -> Quality:
        """The full check, on every sample. It is for what could be recommended, and for what a user asks about.

        `known` are outputs that a process of the candidate gave. `own_feeds` maps the reference's feeds to the
        candidate's, where each side has prepared the same samples in its own way. `by_tolerance` sets the gate aside.
        """
        plan = candidate.plan
        if (key := (plan.arithmetic, by_tolerance)) not in self._checked:
            try:
                found = self._compare(candidate, [] if by_tolerance else self.gated(plan), known, own_feeds)
            except WorkerFailure as failure:
                found = self._after_failure(candidate, failure)
            found = found.replace(unproven=self.doubt(plan, by_tolerance) or found.unproven)
            if self.on_the_command and found.is_shown and self.changed(plan):
                found = self.on_the_command(candidate, found)
            self._checked[key] = found
        return self._checked[key]

    def checked(self, plan: Plan) -> Quality | None:
        """What the full check found, if the Plan has had one."""
        return self._checked.get((plan.arithmetic, False))

    def withhold(self, candidate: Candidate, doubt: Doubt) -> None:
        """Mark a candidate as unproven, for a reason that came up after its full check."""
        self._checked[candidate.plan.arithmetic, False] = self.check(candidate).replace(unproven=doubt)

    def _compare(
        self,
        candidate: Candidate,
        gated: Sequence[ModelCheck],
        known: Mapping[str, Outputs] | None,
        own_feeds: Mapping[str, str] | None,
    ) -> Quality:
        changed, compares_two = self.changed(candidate.plan), self._standard.compares_two
        with_more_feeds = [model for model in changed if len(model.all_feeds) > len(model.spot_feeds)]
        in_full = [model for model in self.models if model in gated or model in with_more_feeds]
        if not in_full and candidate.plan.arithmetic in self._spotted:
            return self._spotted[candidate.plan.arithmetic]
        source = OutputSource(self._launcher, candidate if own_feeds else self._on_the_samples(candidate), False, known)
        if self.reference.seeded_models - source.seeded_models and not compares_two:
            return nothing_compared(self._standard).replace(unproven=CANNOT_BE_SEEDED)

        def outputs_of(feed: str) -> Outputs:
            return source.of(own_feeds[feed] if own_feeds else feed)

        feeds = [feed for model in in_full for feed in model.all_feeds]
        # First, so that two sessions of a large model need not fit in memory together.
        self.original_outputs(feeds)
        found = []
        with self.running(feeds), source, self.reference, self._accepted as accepted:
            for model in self.models:
                if model in gated:
                    found.append(model.by_the_gate(outputs_of, not compares_two, self.stops_early))
                else:
                    found.append(model.within_tolerance(candidate.plan, outputs_of, accepted, model not in in_full))
        return self._joined(found, self.models)

    def _after_failure(self, candidate: Candidate, failure: WorkerFailure) -> Quality:
        if failure.owner != self.reference.candidate.name or candidate.name == failure.owner:
            return nothing_compared(self._standard).replace(problem=f"it fails on a sample: {failure.cause}")
        reason = f"{failure.owner} fails on a sample: {failure.cause}"
        doubt = Doubt(code="no_reference", reason=reason, next_step="Mend or remove that sample")
        return nothing_compared(self._standard).replace(unproven=doubt)

    def _joined(self, found: Sequence[Quality], models: Sequence[ModelCheck]) -> Quality:
        """Join the results of several models, with the figures of the one that came nearest to failing."""
        if models[0].workload.model is None:
            return found[0]

        def badness(pair: tuple[Quality, ModelCheck]) -> tuple[bool, bool, float]:
            own, gate = pair[0], pair[1].gate
            return bool(own.problem), bool(own.unproven), gate.used(own.score) if gate and own.score else -1.0

        pairs = [*zip(found, models, strict=True)]
        worst, model = max(pairs, key=badness)
        samples = sum(own.samples for own in found)
        are_alike = len({own.worst for own in found}) == 1 and not worst.problem
        name = "" if worst.score or are_alike else f" for {model.workload.model}"
        return worst.replace(
            outputs=tuple(f"{each.workload.model}/{output}" for own, each in pairs for output in own.outputs),
            samples=samples,
            extent=f"{counted(samples, 'call')} of {counted(len(pairs), 'model')}",
            worst=worst.worst + name,
            problem=worst.problem + name if worst.problem else None,
        )

    def _on_the_samples(self, candidate: Candidate) -> Candidate:
        return replace(candidate, workload=candidate.workload.on_samples_of(self._workload), pilot=self._pilot)

    def _outputs(self, candidate: Candidate, known: Mapping[str, Outputs] | None = None) -> OutputSource:
        return OutputSource(self._launcher, self._on_the_samples(candidate), False, known)

    def original_outputs(self, feeds: Sequence[str]) -> list[Outputs]:
        with self.running(feeds), self.reference:
            return [*map(self.reference.of, feeds)]

    def outputs_of(self, candidate: Candidate, feeds: Sequence[str]) -> Iterator[Outputs]:
        """Yield a candidate's outputs one at a time. Raises WorkerFailure."""
        with self.running(feeds), self._outputs(candidate) as source:
            yield from map(source.of, feeds)


def nothing_compared(standard: Standard) -> Quality:
    return Quality(outputs=(), against=standard.against, samples=0, extent="", worst="")
