"""The keys of a scenario that need each other, or cannot go together."""

import re

from bench.core.errors import suggest
from bench.core.metric import Metric
from bench.core.request import MODEL_NAME, folded
from bench.scenario.fields import KeyProblem
from bench.scenario.schema import OF_THE_DATA, Scenario

OF_A_CALL = ("outputs", "run_options", "sample_calls")
# Beside `models`, the other keys of a model hold for each of them.
OF_THE_SOURCE = ("model", "command", "revision")
OF_ONE_MODEL = (*OF_THE_SOURCE, "workloads", "data", *OF_THE_DATA, *OF_A_CALL, "provider_options", "only_session")
# Under `generate` the models serve one request, and so have only these of their own.
OF_A_GENERATIONS_MODEL = {*OF_THE_SOURCE, "custom_ops", "session_config", "provider_options"}
NOT_WITH = {
    "server": ("generate", "stream"),
    "generate": ("stream", "batch", "workloads", "requests", *OF_A_CALL),
    "stream": ("models", "workloads", "tokenizer", "labels", *OF_A_CALL),
}
INSTEAD = {("generate", "batch"): "Use `generate.batch`.", ("generate", "workloads"): "Use `generate.prompt_tokens`."}


def check_together(scenario: Scenario) -> None:
    """Raise KeyProblem for the first key that lacks another, or conflicts with one."""
    if scenario.batch and scenario.models:
        raise KeyProblem((), "`batch` stacks the requests of one model, so it cannot go with `models`. Remove it.")
    if scenario.server and Metric.COLD_START in scenario.wanted:
        raise KeyProblem(("server",), "a server's `startup` runs to its first response. Use that for `cold_start`.")
    _check_metrics(scenario)
    _check_models(scenario)
    _check_requests(scenario)
    _check_excluded_keys(scenario)
    _check_streams(scenario)


def _check_metrics(scenario: Scenario) -> None:
    every = scenario.stream and scenario.stream.every
    if (scenario.load.rate or every) and any(metric.is_throughput for metric in scenario.wanted):
        under = "load.rate" if scenario.load.rate else "stream.every"
        raise KeyProblem((), f"under `{under}` the throughput is the rate. Remove it, or use `bench capacity`.")
    given = {None: True, "generate": scenario.generate, "stream.every": every}
    for metric in scenario.wanted:
        if not given[metric.needs]:
            path = ("objective",) if metric is scenario.objective else ("constraints", metric.value)
            problem = f"there is no {metric.label} without `{metric.needs}`. Add that key to the scenario."
            raise KeyProblem(path, problem)
    gates = [scenario.accuracy, *(own.accuracy for own in scenario.models.values())]
    if not scenario.generate and any(gate and gate.max_perplexity_rise for gate in gates):
        problem = "this key needs `generate`. Add `generate`, or remove this key."
        raise KeyProblem(("accuracy", "max_perplexity_rise"), problem)


def _check_models(scenario: Scenario) -> None:
    models = scenario.models
    shared = ("data", *OF_THE_DATA) if scenario.generate else ()
    for key in OF_ONE_MODEL:
        if models and getattr(scenario, key) and key not in shared:
            raise KeyProblem((key,), "this key describes one model. Move it under a name in `models`.")
    for name, entry in models.items():
        if not re.fullmatch(MODEL_NAME, name):
            raise KeyProblem(("models", name), "start a name with a letter, and use only letters, digits, _ and -.")
        if [*map(folded, models)].count(folded(name)) > 1:
            raise KeyProblem(("models", name), "another name differs only in case, or in _ and -. Rename one.")
        if scenario.generate and (misplaced := entry.model_fields_set - OF_A_GENERATIONS_MODEL):
            problem = "under `generate` this key applies to all models. Move it to the top level."
            raise KeyProblem(("models", name, min(misplaced)), problem)


def _check_requests(scenario: Scenario) -> None:
    for number, request in enumerate(scenario.requests):
        for index, call in enumerate(request.calls):
            if call.model not in scenario.models:
                problem = f"`models` has no '{call.model}'. {suggest(call.model, scenario.models)}"
                raise KeyProblem(("requests", number, "calls", index, "model"), problem)
    called = {call.model for request in scenario.requests for call in request.calls}
    for name, entry in scenario.models.items():
        if scenario.requests and "calls" in entry.model_fields_set:
            raise KeyProblem(("models", name, "calls"), "`requests` lists the calls. Keep one of the two.")
        if scenario.requests and name not in called:
            raise KeyProblem(("models", name), "nothing under `requests` calls it. Add a call, or remove it.")


def _check_excluded_keys(scenario: Scenario) -> None:
    for kind, excluded in NOT_WITH.items():
        for key in excluded:
            if getattr(scenario, kind) and getattr(scenario, key):
                raise KeyProblem((key,), f"this cannot go with `{kind}`. {INSTEAD.get((kind, key), 'Remove it.')}")
        if getattr(scenario, kind) and scenario.io == "device":
            raise KeyProblem(("io",), f"under `{kind}` each call needs the previous outputs on the host. Remove `io`.")


def _check_streams(scenario: Scenario) -> None:
    stream, load = scenario.stream, scenario.load
    if load.streams and not stream:
        raise KeyProblem(("load", "streams"), "this needs `stream`. Add that, or use `load.clients`.")
    if stream and load.rate and (stream.every or load.streams):
        raise KeyProblem(("load", "rate"), "`stream.every` sets the rate of a stream. Use `load.streams`.")
    if stream and scenario.batch and not stream.every:
        raise KeyProblem(("batch",), "chunks can be batched only if they arrive at an interval. Add `stream.every`.")
