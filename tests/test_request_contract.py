"""What every kind of request must do. A new kind needs an example here."""

import json
import sys
from dataclasses import replace

import numpy as np
import pytest
from pydantic import TypeAdapter

from bench.core.metric import Metric
from bench.core.result import Measured, Metrics
from bench.deploy.folder import write_deploy
from bench.explain.profile import take_trace
from bench.jobs.tuning.program_outputs import UserCommand
from bench.race.engine import run_race
from bench.race.heat import HeatSize
from bench.race.questions import Question
from bench.race.sizing import RaceSize
from bench.requests.call import Calls
from bench.requests.command import UNCHANGED, Command
from bench.requests.generation import Generation
from bench.requests.kinds import KINDS
from bench.requests.pipeline import Pipeline
from bench.requests.server import Served, ServedPipeline
from bench.requests.stored import AnyWorkload
from bench.requests.stream import Stream
from tests import models
from tests.deploy.test_session import inside
from tests.generation import decoders
from tests.generation.test_streams import recurrent
from tests.servers.serving import PLAIN, URL, write_service

EXAMPLES = {
    Calls: lambda folder: {"model": str(models.matmuls(folder / "a.onnx"))},
    Pipeline: lambda folder: {
        "models": {
            "a": {"model": str(models.matmuls(folder / "a.onnx"))},
            "b": {"model": str(models.lookup(folder / "b.onnx")), "calls": 2},
        }
    },
    Generation: lambda folder: {
        "model": str(decoders.with_past(folder / "export")),
        "generate": {"prompt_tokens": 4, "new_tokens": 3},
    },
    Stream: lambda folder: {"model": str(recurrent(folder / "a.onnx")), "stream": {"every": "20ms", "chunks": 4}},
}
SERVER = {"server": {"url": URL, "body": "requests.jsonl"}, "load": {"clients": 2}}
EXAMPLES[Served] = lambda folder: {"model": "model.onnx", **SERVER}
EXAMPLES[ServedPipeline] = lambda folder: {"models": {"a": {"model": "model.onnx"}}, **SERVER}
OWN_METRICS = {
    Generation: {Metric.TIME_TO_FIRST_TOKEN, Metric.TIME_PER_TOKEN, Metric.TOKEN_THROUGHPUT},
    Stream: {Metric.REAL_TIME_FACTOR},
}


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=[pytest.mark.slow] * kind.needs_command) for kind in (*KINDS, Command)]
)
def test_a_kind_is_raced_stored_checked_traced_and_deployed(kind, set_up, improved_run, tmp_path, monkeypatch):
    write_service(tmp_path)
    monkeypatch.chdir(tmp_path)
    keys = EXAMPLES[Calls if kind is Command else kind](tmp_path)
    (tmp_path / "s.json").write_text(json.dumps(keys | {"baseline": {"intra_threads": 1}}))
    setup = set_up(tmp_path / "s.json", command=PLAIN if kind.needs_command else ())
    executor, candidate = setup.tuner.executor, setup.tuner.enter("a", setup.baseline)
    facts = setup.prepared.facts(setup.job.source)
    if kind is Command:
        executor = UserCommand([sys.executable, "-c", ""], facts, executor.machine, tmp_path, 10).executor(candidate)
        candidate = replace(candidate, name=UNCHANGED, workload=Command())
    workload = candidate.workload
    assert type(workload) is kind

    evidence = run_race(executor, setup.tuner.log, [candidate], RaceSize(HeatSize(1), least=1, most=1), Question())
    figures = evidence.heats[0].figures[candidate.name]
    assert {Metric.LATENCY_P50, Metric.THROUGHPUT} <= figures.keys()
    assert {metric for metric in figures if metric.needs} == OWN_METRICS.get(kind, set())
    assert evidence.samples(candidate.name)[0].rejection is None
    if kind is Command:
        return  # It is never stored, and its models are checked, traced and deployed as their own kind.

    stored = TypeAdapter(AnyWorkload)
    assert stored.validate_json(stored.dump_json(workload)) == workload
    assert workload.files == {str(file) for file in (tmp_path / "inputs").iterdir()}
    assert workload.relocated(lambda file: f"{file}.moved").files == {f"{file}.moved" for file in workload.files}
    assert workload.parts.keys() == candidate.plan.sessions.keys()

    outputs = setup.tuner.executor.outputs(candidate, workload.checked_feeds)
    assert setup.check.spot(candidate, outputs.__getitem__) is None
    assert setup.check.spot(candidate, lambda feed: damaged(outputs[feed]))

    nodes = take_trace(setup.tuner.executor, candidate, runs=3).nodes
    stages = {call.stage for call in workload.traced_calls(workload.feeds[0])}
    assert (set(nodes["model"]) if workload.stage_noun else {"model"}) == stages

    best = Measured(name="a", config=candidate.config, plan=candidate.plan, metrics=Metrics())
    write_deploy(tmp_path / "deploy", improved_run.record.replace(model=facts, workload=workload), best)
    assert inside(tmp_path / "deploy", "print(json.dumps([*create_sessions()]))") == [*candidate.plan.sessions]


def damaged(outputs):
    return {name: np.negative(array) if array.dtype.kind == "f" else array for name, array in outputs.items()}
