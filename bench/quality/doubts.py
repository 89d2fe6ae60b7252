"""The reasons for which a comparison that finds no fault proves too little.

A change that one of them concerns is never recommended. It is offered as an opportunity, with the reason.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from bench.core.accuracy import Gate, Score
from bench.core.errors import first_few
from bench.core.plan import Plan
from bench.core.progress import Notices
from bench.core.quality import Doubt
from bench.core.task import TASK_METRICS
from bench.core.text import counted
from bench.core.variant import repairs_in
from bench.core.workload import Workload
from bench.quality.neighbors import ENOUGH_SAMPLES
from bench.quality.task_metrics import NearChance
from bench.scenario.decoders import cache_outputs
from bench.scenario.loader import Source
from bench.scenario.model import Model
from bench.scenario.state import has_state

# Of the held-out samples. A few long streams are enough too, if they have this many chunks in all.
ENOUGH_HELD_OUT, ENOUGH_CHUNKS = 16, 500
# Where two models agree on every sample, the interval of their difference is about this many samples wide each way.
WIDTH_IN_SAMPLES = 3
GIVE_DATA = "Give real samples under `data`"


def any_change(plan: Plan) -> bool:
    return True


def is_lossy(plan: Plan) -> bool:
    return plan.lossy


@dataclass(frozen=True)
class Reservation:
    """A Doubt about some of the Plans that can change a model's answers."""

    doubt: Doubt
    concerns: Callable[[Plan], bool]
    """It is given the Plan of one model."""
    model: str | None = None
    """Under `models`, the one that it is about. None is all of them."""


def _reservation(code: str, reason: str, step: str, concerns: Callable[[Plan], bool], model: str | None) -> Reservation:
    return Reservation(Doubt(code=code, reason=reason, next_step=step), concerns, model)


def _about_lossy(code: str, reason: str, step: str, model: str | None = None) -> Reservation:
    return _reservation(code, reason, step, is_lossy, model)


def of_varying(names: list[str], model: str | None) -> Reservation:
    reason = f"these outputs differ between identical calls, so they cannot be compared: {first_few(names)}"
    step = "Export the model with its noise as an input, or at opset 11 or later, where bench can seed it"
    return _reservation("outputs_vary", reason, step, any_change, model)


def of_blank(names: list[str], workload: Workload) -> Reservation:
    reason = f"these outputs are empty, NaN or all near zero, so checking them proves little: {first_few(names)}"
    step = f"The inputs may be unrealistic. {GIVE_DATA}"
    if workload.has_data:
        step = "Check the samples and their preprocessing. If the values are small by design, lower `tolerance.atol`"
    return _reservation("unrealistic_inputs", reason, step, any_change, workload.model)


def of_no_detections(workload: Workload) -> Reservation:
    reason = "the original finds no object in the samples, so no detection was compared"
    step = "Give pictures with objects under `data`, and check their preprocessing"
    return _about_lossy("unrealistic_inputs", reason, step, workload.model)


def of_near_chance(found: NearChance, model: str | None) -> Reservation:
    reason = f"{model or 'the original model'} scores near chance, with {found.score}"
    step = found.shift or "The preprocessing or the labels' order is probably wrong: look at the samples in the report"
    return _about_lossy("near_chance", reason, step, model)


def of_the_gate(gate: Gate, workload: Workload, held_out_chunks: int) -> Iterator[Reservation]:
    """Whether the gate and its samples can show what a lossy model loses."""
    model, held_out = workload.model, len(workload.held_out_feeds)
    if not workload.has_data:
        reason = "accuracy is measured on generated inputs, which do not predict real ones"
        yield _about_lossy("accuracy_unproven", reason, GIVE_DATA, model)
    elif held_out < ENOUGH_HELD_OUT and held_out_chunks < ENOUGH_CHUNKS:
        reason = f"accuracy is checked on only {counted(held_out, 'held-out sample')}"
        step = f"Give at least {2 * ENOUGH_HELD_OUT} samples in all, and preferably 64"
        yield _about_lossy("few_samples", reason, step, model)
    elif gate.min_neighbors is not None and len(workload.scored_feeds) < ENOUGH_SAMPLES:
        reason = f"among {len(workload.scored_feeds)} samples, any model finds most of the ten nearest neighbours"
        yield _about_lossy("few_samples", reason, f"Give at least {ENOUGH_SAMPLES}, and preferably hundreds", model)
    if doubt := workload.doubt_about(gate):
        yield Reservation(doubt, is_lossy)


def of_the_interval(score: Score, gate: Gate) -> Doubt | None:
    """A task metric that passes can still have an interval that reaches beyond `max_drop`."""
    found, asked = score.task, gate.max_drop
    if not (found and gate.task_metric) or found.drop.high <= asked:
        return None
    drop = found.drop
    reason = (
        f"{counted(found.samples, 'sample')} are too few to show that {TASK_METRICS[found.name].label} is worse by no "
        f"more than {found.show(asked)}: it could be worse by {found.show(drop.high)}"
    )
    step = "Raise `max_drop`, which the drop is so near that no number of samples may settle it"
    if max(0.0, drop.value) < asked:
        # An interval narrows with the square root of the samples, and never beyond that of full agreement.
        needed = found.samples * ((drop.high - drop.value) / (asked - max(0.0, drop.value))) ** 2
        if not drop.value and found.name != "mae":
            needed = min(needed, 2 * WIDTH_IN_SAMPLES / asked)
        step = f"About {float(f'{math.ceil(needed):.2g}'):,.0f} held-out samples are needed; see `max_samples`"
    return Doubt(code="too_few_samples", reason=reason, next_step=step)


def of_the_scenario(
    source: Source, models: Mapping[str, Model], workload: Workload, notices: Notices, has_command: bool
) -> Iterator[Reservation]:
    """Where the requests that are compared may not be those that the model really gets."""
    scenario, codes = source.scenario, {notice.code for notice in notices.all}

    if "guessed_preprocessing" in codes:
        reason = "the preprocessing of the images was guessed, so the model may not see them as it does in production"
        yield _reservation("guessed_preprocessing", reason, "Give `preprocess` in the scenario", is_lossy, None)
    # With labels, a wrong order shows as a score near chance.
    if "guessed_columns" in codes and not workload.task:
        reason = "the order of the table's columns was guessed, so the model may not get them as it does in production"
        yield _about_lossy("guessed_columns", reason, "List them in the model's order under `columns`")
    if "guessed_shape" in codes:
        reason = "the model would take only the shapes that bench guessed"
        yield _reservation("guessed_shape", reason, "Give your sizes with --dim, or under `dims`", _fixes_shapes, None)
    if scenario.unrecorded and not has_command:
        reason = f"the replay is not all that the program does ({scenario.unrecorded[0].rstrip('.')})"
        step = "Add `-- COMMAND`, with one that ends, and bench compares the outputs in the program itself"
        yield _reservation("not_recorded", reason, step, any_change, None)
    for name, model in models.items():
        own, is_one_call = workload.parts[name].model, workload.parts[name].is_one_call
        if "weights_as_inputs" in model.patterns:
            reason = "callers can feed this model's weights, and the changed model may ignore or refuse that"
            step = "If no caller does, tune the model that `bench convert --set repair=weights_as_inputs` makes"
            yield _reservation("weights_as_inputs", reason, step, _may_freeze_weights, own)
        if cache_outputs(model) and is_one_call:
            reason = "single calls of a decoder were compared, and not a generation with its cache"
            yield _reservation("not_generating", reason, "Tune it with `generate` in a scenario", is_lossy, own)
        elif has_state(model) and is_one_call:
            reason = "single calls were compared, and error can build up in this model's state"
            yield _reservation("not_streaming", reason, "Tune it with `stream` in a scenario", is_lossy, own)


def _fixes_shapes(plan: Plan) -> bool:
    return any(stage.settings.get("fixed_dims") for stage in plan.variant)


def _may_freeze_weights(plan: Plan) -> bool:
    """Quantizers, fusions and onnxslim take any initializer for a constant, unless the user has said that it is one."""
    if any("weights_as_inputs" in repairs_in(stage.settings.get("repair", "")) for stage in plan.variant):
        return False
    return any(stage.kind == "precision" or stage.settings.get("rewrite", "none") != "none" for stage in plan.variant)
