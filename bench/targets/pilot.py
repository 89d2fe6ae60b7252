"""The first look at a model: does it load and run, what does it return, and what does it cost."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from bench.core.candidate import Candidate, Pilot
from bench.core.errors import BenchError, could_not_run
from bench.core.failure import Failure, WorkerFailure
from bench.core.secrets import with_output
from bench.core.workload import Load
from bench.targets.launcher import Launcher
from bench.targets.replicas import Replicas
from bench.worker.protocol import SessionTimes


def run_pilot(launcher: Launcher, candidate: Candidate, input_hint: str) -> Pilot:
    workload = candidate.workload.replace(load=Load())
    for file in sorted(workload.files):
        if not Path(file).exists():
            raise BenchError("bad_run", f"{file} is missing. Copy the whole run folder again, or start a new run.")
    with first_use(launcher, replace(candidate, workload=workload), input_hint) as (replicas, load_s):
        warm = replicas.warm_up(is_whole=True)
        replicas.read_back()
        seconds = {}
        if candidate.plan.has_names:
            seconds = workload.seconds_by_session(warm) or replicas.ask("time_sessions", SessionTimes)["seconds"]
        outputs, repeated = ({feed: replicas.outputs(feed) for feed in workload.checked_feeds} for _ in range(2))
    medians = [np.median(warm.latency_ms[warm.shape == shape]) for shape in range(len(workload.shapes))]
    call_s = float(np.average(medians, weights=workload.weights)) / 1e3
    sample = replicas.sample
    # In a race Python starts beside other work.
    ready_s = sample.ready_s / 2 + sample.startup_ms / 1e3 + warm.wall_s - warm.tokens[:, 1:].sum() / 1e3
    shares = {name: seconds[name] / sum(seconds.values()) for name in sorted(seconds, key=lambda name: -seconds[name])}
    return Pilot(load_s, call_s, ready_s, sample.peak_memory_mb, outputs=outputs, repeated=repeated, shares=shares)


@contextmanager
def first_use(launcher: Launcher, candidate: Candidate, input_hint: str) -> Iterator[tuple[Replicas, float]]:
    """Yield workers that have been called once, and their load time. Any failure becomes an error for the user."""
    with launcher.launch(candidate) as replicas:
        try:
            replicas.await_ready()
            load_s = replicas.load()
        except WorkerFailure as failure:
            raise with_output(_cannot_load(failure, candidate), failure.last_words) from None
        try:
            replicas.first_call()
            yield replicas, load_s
        except WorkerFailure as failure:
            raise with_output(cannot_call(failure, input_hint), failure.last_words) from None


def cannot_call(failure: WorkerFailure, input_hint: str) -> BenchError:
    if odd := re.search(r"No corresponding Numpy type for Tensor Type\. (\w+)", failure.cause):
        input_hint = f"An output is of type {odd[1].lower()}, which ORT cannot return to Python. Cast it in the model."
    return BenchError("trial_call_failed", f"The first inference failed: {failure.cause.rstrip('.')}.\n{input_hint}")


def _cannot_load(failure: WorkerFailure, candidate: Candidate) -> BenchError:
    """Explain why the model did not load. ORT has one error code for all causes, so its text tells them apart."""
    cause = f"{candidate.plan.launch.runtime.label} cannot load the model: {failure.cause.rstrip('.')}."
    if failure.kind is not Failure.RAISED:
        return could_not_run("load_failed", f"{cause} Check the free memory, or try another --runtime.")
    if re.search("opset|IR version", failure.cause, re.IGNORECASE) and "support" in failure.cause:
        return BenchError("model_too_new", f"{cause} Export it for an older opset or IR, or pass a newer --runtime.")
    if "the device's disk" in failure.cause:
        return could_not_run("no_room", f"{cause} Or name another folder after the address, as in ssh://HOST/mnt/data.")
    if re.search("WebAssembly's memory|the device's memory|bad_alloc", failure.cause):
        return BenchError("model_too_large", f"{cause} Use a smaller model, or quantize it with `bench convert`.")
    if "com.microsoft.nchwc" in failure.cause:
        return BenchError("bad_model", f"{cause} It was saved at level `all` for one kind of CPU. Use the original.")
    lacks_operator = re.search("not a registered function/op|Could not find an implementation", failure.cause)
    if lacks_operator and candidate.plan.launch.runtime.is_own_build:
        return BenchError("bad_model", f"{cause} This build lacks that operator. Build it with the model's operators.")
    if lacks_operator and candidate.plan.launch.runtime.is_javascript:
        return BenchError("bad_model", f"{cause} This package lacks that operator. Export the model without it.")
    if "Failed to load library" in failure.cause:
        return BenchError("bad_library", f"{cause} Check `custom_ops`, and that the library is built for this machine.")
    if "not a registered function/op" in failure.cause:
        return BenchError("bad_model", f"{cause} Name the library that holds this operator under `custom_ops`.")
    return BenchError("bad_model", f"{cause} Export it again, or try another --runtime.")
