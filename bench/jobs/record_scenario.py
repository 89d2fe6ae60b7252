"""The scenario of a recording, as text."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from bench.core.config import Config, Value, show
from bench.core.progress import Notices
from bench.core.request import CallOptions
from bench.jobs.record_baseline import Settings, baseline_of, settings_of_session
from bench.jobs.record_log import RecordedSession, Recording, busy_ns, in_flight
from bench.jobs.record_models import KeptModel
from bench.jobs.record_requests import typical_requests
from bench.scenario.template import quoted
from bench.targets.detect import detect
from bench.targets.environments import is_official

SCENARIO = "scenario.yaml"
HEAD = """\
# Written by `bench record`. This folder holds your data: the program's models, and real inputs of their calls.
# `bench run` on this file tunes a replay of those calls. With `-- COMMAND` it confirms the result on the program."""


class RecordedLoad(NamedTuple):
    lines: list[str]
    baseline: Config
    search: Config
    """What the baseline and the search must say of processes."""
    budget: str = "120s"


LoadOf = Callable[[pd.DataFrame, bool], RecordedLoad]
"""From the calls, and whether they are of several models."""


def scenario_text(
    name: str, recording: Recording, models: Mapping[str, KeptModel], load_of: LoadOf, notices: Notices
) -> str:
    is_joint, first = len(models) > 1, next(iter(models.values()))
    sessions = {name: own.session for name, own in models.items()}
    settings = {name: settings_of_session(own, recording.ways_of(own), is_joint) for name, own in sessions.items()}
    replayed = {key for own in models.values() for key in recording.keys_like(own.session)}
    calls = recording.calls[recording.calls["session"].isin(replayed)]
    lines = [HEAD, "version: 1", f"name: {quoted(name)}", f"runtime: {quoted(runtime_of(first.session))}", ""]
    if is_joint:
        lines.append("models:")
    for model, own in models.items():
        keys = _model_lines(model, own, settings[model])
        lines += [f"  {quoted(model)}:", *(f"    {line}" for line in keys)] if is_joint else keys
    if left_out := [notice.message for notice in notices.all if notice.code in ("not_recorded", "not_replayed")]:
        lines += ["", "unrecorded:  # so a change to a model is recommended only with `-- COMMAND`"]
        lines += [f"  - {quoted(message)}" for message in left_out]
    load, baseline, search, budget = load_of(calls, is_joint)
    baseline = baseline_of(settings) | baseline
    for each in settings.values():
        search |= each.required
    if not replayed.issuperset(recording.counts.index):
        # These would also change the sessions that are left as they are.
        search |= {"affinity": "none", "numa": "none"}
        if is_joint and not baseline.get("global_thread_pool"):
            search["global_thread_pool"] = False
    if baseline:
        lines += ["", "baseline:  # what the program uses today", *_entries(baseline)]
    lines += ["", "search:  # what the program cannot change. Its next input can have another shape"]
    lines += [*_entries(search), "", *load]
    lines += ["# accuracy: {min_cosine: 0.99}  # allows int8, which is calibrated on the samples", f"budget: {budget}"]
    if is_joint:
        lines += ["", "requests:  # typical ones. Before a call, the program computes for `work` and sleeps for `wait`"]
        lines += _request_lines(typical_requests(calls), models)
    return "\n".join([*lines, ""])


def runtime_of(session: RecordedSession) -> str:
    """Name the wheel where anybody can install it, and otherwise the program's interpreter."""
    label = f"{next(iter(session.distributions), 'another')}=={session.version}"
    return label if is_official(label) else session.python


def _model_lines(name: str, model: KeptModel, settings: Settings) -> list[str]:
    origin = f"a copy of {quoted(model.session.path)}" if model.session.path else "the program gave it as bytes"
    lines = [f"model: {quoted(model.file)}  # {origin}", f"data: samples/{name}"]
    if model.session.custom_ops:
        lines.append(f"custom_ops: [{', '.join(map(quoted, model.session.custom_ops))}]")
    if settings.session_config:
        lines += ["session_config:", *_entries(settings.session_config)]
    if settings.provider_options:
        lines.append("provider_options:")
        lines += [f"  {quoted(provider)}: {_mapping(own)}" for provider, own in settings.provider_options.items()]
    if model.fed:
        lines += ["inputs:  # initializers that the program feeds", *(f"  {quoted(name)}: {{}}" for name in model.fed)]
    if model.has_other_sessions:
        lines.append(f"only_session: {model.session.fingerprint}  # apply() leaves the model's other sessions alone")
    return lines + _call_lines(model.calls)


def _call_lines(calls: Mapping[str, CallOptions]) -> list[str]:
    """Write what most of the samples' calls had, and then each call that differs."""
    usual = max(calls.values(), key=[*calls.values()].count)
    others = [f"  {file}: {{{', '.join(_call_keys(own))}}}" for file, own in calls.items() if own != usual]
    return [*_call_keys(usual), "sample_calls:", *others] if others else _call_keys(usual)


def _call_keys(options: CallOptions) -> list[str]:
    keys = []
    if options.outputs:
        keys.append(f"outputs: [{', '.join(map(quoted, options.outputs))}]")
    if options.run_options:
        keys.append(f"run_options: {_mapping(options.run_options)}")
    return keys


def _mapping(values: Mapping[str, str]) -> str:
    return "{" + ", ".join(f"{quoted(key)}: {quoted(value)}" for key, value in values.items()) + "}"


def observed_load(calls: pd.DataFrame, is_joint: bool) -> RecordedLoad:
    callers, cpus = round(in_flight(calls)), len(detect().allowed)
    processes = round(sum(busy_ns(own) for _, own in calls.groupby("process")) / max(1, busy_ns(calls)))
    replicas = max(1, min(processes, callers, cpus))
    search: Config = {"replicas": replicas, "fixed_dims": False}
    if calls["process"].nunique() > 1:
        # Each process would take the CPUs of the first, and a pool from before a fork has no threads after it.
        search |= {"affinity": "none", "numa": "none"}
        if is_joint:
            search["global_thread_pool"] = False
    load = []
    if callers > 1:
        load = ["objective: throughput", f"load: {{clients: {callers}}}  # the calls that ran at one time"]
    return RecordedLoad(load, {"replicas": replicas} if replicas > 1 else {}, search)


def _entries(values: Mapping[str, Value]) -> list[str]:
    return [f"  {quoted(key)}: {quoted(v) if isinstance(v, str) else show(v)}" for key, v in values.items()]


def _request_lines(requests: Sequence[pd.DataFrame], models: Mapping[str, KeptModel]) -> list[str]:
    """A call gets the sample that is nearest to it in size, and of those the one that was used least."""
    names = {own.session.samples: name for name, own in models.items()}
    used, lines = Counter[tuple[str, str]](), []
    for request in requests:
        lines.append("  - calls:")
        for key, size, work_ms, wait_ms in request[["model", "size", "work_ms", "wait_ms"]].itertuples(index=False):
            name = names[key]
            sample = min((abs(own - size), used[name, file], file) for file, own in models[name].sizes.items())[2]
            used[name, sample] += 1
            gaps = "".join(f", {word}: {ms:.3g}ms" for word, ms in (("work", work_ms), ("wait", wait_ms)) if ms)
            lines.append(f"      - {{model: {quoted(name)}, sample: {sample}{gaps}}}")
    return lines
