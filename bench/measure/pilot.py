"""The first look at a model: does it load and run, what does it return, and what does it cost."""

import re
from dataclasses import dataclass, replace

import numpy as np

from bench.core.errors import BenchError, Exit
from bench.core.workload import Load
from bench.measure.process import WorkerFailure
from bench.measure.sample import Entrant
from bench.measure.track import Track


@dataclass(frozen=True)
class Pilot:
    load_s: float
    call_s: float
    ready_s: float
    memory_mb: float


def run_pilot(track: Track, entrant: Entrant, input_hint: str) -> Pilot:
    """Run the original model, and teach the track's output check what it returns."""
    workload = entrant.workload.model_copy(update={"load": Load()})
    with track.crew(replace(entrant, workload=workload)) as crew:
        try:
            crew.await_ready()
            load_s = crew.load()
        except WorkerFailure as failure:
            raise cannot_load(failure, entrant) from None
        try:
            first_s = crew.first_call()
            warm = crew.warm_up()
            crew.read_back()
            for feed in workload.checked_feeds:
                track.check.learn(feed, crew.outputs(feed), crew.outputs(feed))
            for feed in {*workload.accuracy_feeds, *workload.held_out_feeds} - {*workload.checked_feeds}:
                track.check.expected[feed] = crew.outputs(feed)
        except WorkerFailure as failure:
            raise cannot_call(failure, input_hint) from None
    medians = [np.median(warm.latency_ms[warm.shape == shape]) for shape in range(len(workload.shapes))]
    call_s = float(np.average(medians, weights=workload.weights)) / 1e3
    return Pilot(load_s, call_s, crew.sample.ready_s + load_s + first_s + warm.wall_s, crew.sample.peak_memory_mb)


def cannot_call(failure: WorkerFailure, input_hint: str) -> BenchError:
    if odd := re.search(r"No corresponding Numpy type for Tensor Type\. (\w+)", failure.cause):
        input_hint = f"An output is of type {odd[1].lower()}, which ORT cannot hand to Python. Cast it in the model."
    return BenchError("trial_call_failed", f"The trial call failed: {failure.cause.rstrip('.')}.\n{input_hint}")


def cannot_load(failure: WorkerFailure, entrant: Entrant) -> BenchError:
    cause = f"{entrant.plan.launch.runtime.label} cannot load the model: {failure.cause.rstrip('.')}."
    if failure.cause.startswith(("crashed", "timed out", "cannot start")):
        return BenchError(
            "load_failed", f"{cause} Check the free memory, or try another --runtime.", Exit.COULD_NOT_RUN
        )
    if re.search("opset|IR version", failure.cause, re.IGNORECASE) and "support" in failure.cause:
        return BenchError(
            "model_too_new", f"{cause} Export it for an older opset and IR version, or pass a newer --runtime."
        )
    if "Failed to load library" in failure.cause:
        return BenchError(
            "bad_library", f"{cause} Check `custom_ops`, and that the library was built for this machine."
        )
    if "not a registered function/op" in failure.cause:
        return BenchError("bad_model", f"{cause} Name the library that holds this operator under `custom_ops`.")
    return BenchError("bad_model", f"{cause} Export it again, or try another --runtime.")
