"""The reasons for which a comparison that finds no fault proves too little.

A change that one of them concerns is never recommended. It is offered as an opportunity, with the reason.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.core.accuracy import Gate
from bench.core.disk import hash_of
from bench.core.errors import BenchError, first_few
from bench.core.outputs import count_chunks
from bench.core.plan import Plan
from bench.core.progress import Notices
from bench.core.quality import Doubt
from bench.core.text import counted
from bench.core.variant import repairs_in
from bench.core.workload import Samples, Workload
from bench.quality.model_check import ModelCheck
from bench.quality.neighbors import ENOUGH_SAMPLES
from bench.quality.scoring import Scorer
from bench.quality.task_metrics import NearChance, near_chance, predictions
from bench.scenario.decoders import cache_outputs
from bench.scenario.loader import Source
from bench.scenario.model import Model
from bench.scenario.state import has_state

# Of the held-out samples. A few long streams are enough too, if they have this many chunks in all.
ENOUGH_HELD_OUT, ENOUGH_CHUNKS = 16, 500
# A sample that is batched with copies of itself cannot show that its answer depends on its neighbours.
ENOUGH_TO_BATCH, ENOUGH_GENERATED_TO_BATCH = 8, 2
GIVE_DATA = "Give real samples under `data`"
CHECK_DATA = "Check the samples and their preprocessing. If the values are small by design, lower `tolerance.atol`"
Filter = Callable[[Plan], bool]


def any_change(plan: Plan) -> bool:
    return True


def is_lossy(plan: Plan) -> bool:
    return plan.lossy


def has_batcher(plan: Plan) -> bool:
    return plan.call.batcher


@dataclass(frozen=True)
class Reservation:
    """A Doubt about some of the Plans that can change a model's answers."""

    doubt: Doubt
    concerns: Filter
    """Whether the doubt applies to a Plan, which is that of one model."""
    model: str | None = None
    """Under `models`, the one that it is about. None is all of them."""


def _reservation(code: str, reason: str, step: str, model: str | None, concerns: Filter = is_lossy) -> Reservation:
    return Reservation(Doubt(code=code, reason=reason, next_step=step), concerns, model)


def of_the_reference(check: ModelCheck, notices: Notices) -> Iterator[Reservation]:
    """Yield what the reference's own outputs say against trusting a comparison with them."""
    workload, model = check.workload, check.workload.model
    if varying := sorted(check.varying):
        reason = f"these outputs differ between identical calls, so they cannot be compared: {first_few(varying)}"
        step = "Export the model with its noise as an input, or at opset 11 or later, where bench can seed it"
        yield _reservation("outputs_vary", reason, step, model, any_change)
    if blank := _blank_outputs(check):
        reason = f"these outputs are empty, NaN or all near zero, so checking them proves little: {first_few(blank)}"
        step = CHECK_DATA if workload.has_data else f"The inputs may be unrealistic. {GIVE_DATA}"
        yield _reservation("unrealistic_inputs", reason, step, model, any_change)
    if workload.batching:
        enough = ENOUGH_TO_BATCH if workload.has_data else ENOUGH_GENERATED_TO_BATCH
        if (count := _count_distinct(check.all_feeds)) < enough:
            reason = f"batches are checked on only {counted(count, 'distinct sample')}"
            step = f"Give at least {ENOUGH_TO_BATCH} that differ"
            yield _reservation("few_samples", reason, step, model, has_batcher)
    if check.gate and workload.scored_feeds:
        chunks = count_chunks(map(check.reference.of, workload.held_out_feeds)) if workload.has_chunks else 0
        yield from _of_the_gate(check.gate, workload, chunks)
        scorer = Scorer(check.gate, check.structure, Samples((), ()))
        if scorer.finds_no_object(map(check.reference.of, workload.scored_feeds)) and not blank:
            reason = "the original finds no object in the samples, so no detection was compared"
            step = "Give pictures with objects under `data`, and check their preprocessing"
            yield _reservation("unrealistic_inputs", reason, step, model)
    if found := _near_chance(check, notices):
        reason = f"{model or 'the original model'} scores near chance, with {found.score}"
        step = "The preprocessing or the labels' order is probably wrong: look at the samples in the report"
        yield _reservation("near_chance", reason, found.shift or step, model)


def _count_distinct(feeds: Iterable[str]) -> int:
    return len({hash_of(Path(feed)) for feed in feeds})


def _blank_outputs(check: ModelCheck) -> list[str]:
    """The outputs that no sample gives a value. On real samples, one that is all 0 beside others is so by design."""
    state = {*check.workload.state.values()}
    blank, informative, not_all_zeros = set[str](), set(state), set[str]()
    for feed in [*check.spot_feeds, *check.all_feeds]:
        for name, array in check.spot_structure.tensors(check.reference.of(feed)).items():
            if check.tolerance.tells_from_zero(array):
                informative.add(name)
            else:
                blank.add(name)
            if not array.size or np.any(array != 0):
                not_all_zeros.add(name)
        if blank <= informative:
            return []
    if check.workload.has_data and informative - state:
        blank &= not_all_zeros
    return sorted(blank - informative)


def _near_chance(check: ModelCheck, notices: Notices) -> NearChance | None:
    task = check.workload.task
    if task is None:
        return None
    try:
        return near_chance(task, predictions(task, map(check.reference.of, check.workload.scored_feeds)))
    except BenchError as error:
        if task.is_asked_for:
            raise
        notices.add("labels_not_used", f"There is no task metric. {error.message}")
        return None


def _of_the_gate(gate: Gate, workload: Workload, held_out_chunks: int) -> Iterator[Reservation]:
    """Yield the reasons why the gate and its samples cannot show what a lossy model loses."""
    model, held_out = workload.model, _count_distinct(workload.held_out_feeds)
    if not workload.has_data:
        reason = "accuracy is measured on generated inputs, which do not predict real ones"
        yield _reservation("accuracy_unproven", reason, GIVE_DATA, model)
    elif held_out < ENOUGH_HELD_OUT and held_out_chunks < ENOUGH_CHUNKS:
        reason = f"accuracy is checked on only {counted(held_out, 'held-out sample')}"
        if held_out < len(workload.held_out_feeds):
            reason += ", not counting copies"
        step = f"Give at least {2 * ENOUGH_HELD_OUT} samples in all, and preferably 64"
        yield _reservation("few_samples", reason, step, model)
    elif gate.min_neighbors is not None and len(workload.scored_feeds) < ENOUGH_SAMPLES:
        reason = f"among {len(workload.scored_feeds)} samples, any model finds most of the ten nearest neighbours"
        yield _reservation("few_samples", reason, f"Give at least {ENOUGH_SAMPLES}, and preferably hundreds", model)
    if doubt := workload.doubt_about(gate):
        yield Reservation(doubt, is_lossy)


def of_the_scenario(
    source: Source, models: Mapping[str, Model], workload: Workload, notices: Notices, has_command: bool
) -> Iterator[Reservation]:
    """Yield the reasons why the requests that are compared may not be those that the model really gets."""
    scenario, codes = source.scenario, {notice.code for notice in notices.all}

    if "guessed_preprocessing" in codes:
        reason = "the preprocessing of the images was guessed, so the model may not see them as it does in production"
        yield _reservation("guessed_preprocessing", reason, "Give `preprocess` in the scenario", None)
    # With labels, a wrong order shows as a score near chance.
    if "guessed_columns" in codes and not workload.task:
        reason = "the order of the table's columns was guessed, so the model may not get them as it does in production"
        yield _reservation("guessed_columns", reason, "List them in the model's order under `columns`", None)
    if "guessed_shape" in codes:
        reason = "the model would take only the shapes that bench guessed"
        yield _reservation("guessed_shape", reason, "Give your sizes with --dim, or under `dims`", None, _fixes_shapes)
    if scenario.unrecorded and not has_command:
        reason = f"the replay is not all that the program does ({scenario.unrecorded[0].rstrip('.')})"
        step = "Add `-- COMMAND`, with one that ends, and bench compares the outputs in the program itself"
        yield _reservation("not_recorded", reason, step, None, any_change)
    for name, model in models.items():
        own, is_one_call = workload.parts[name].model, workload.parts[name].is_one_call
        if "weights_as_inputs" in model.patterns:
            reason = "callers can feed this model's weights, and the changed model may ignore or refuse that"
            step = "If no caller does, tune the model that `bench convert --set repair=weights_as_inputs` makes"
            yield _reservation("weights_as_inputs", reason, step, own, _may_freeze_weights)
        if cache_outputs(model) and is_one_call:
            reason = "single calls of a decoder were compared, and not a generation with its cache"
            yield _reservation("not_generating", reason, "Tune it with `generate` in a scenario", own)
        elif has_state(model) and is_one_call:
            reason = "single calls were compared, and error can build up in this model's state"
            yield _reservation("not_streaming", reason, "Tune it with `stream` in a scenario", own)


def _fixes_shapes(plan: Plan) -> bool:
    return any(stage.settings.get("fixed_dims") for stage in plan.variant)


def _may_freeze_weights(plan: Plan) -> bool:
    """Quantizers, fusions and onnxslim take any initializer for a constant, unless the user has said that it is one."""
    if any("weights_as_inputs" in repairs_in(stage.settings.get("repair", "")) for stage in plan.variant):
        return False
    return any(stage.kind == "precision" or stage.settings.get("rewrite", "none") != "none" for stage in plan.variant)
