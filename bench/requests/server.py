"""The kind of request under `server`: one HTTP request to the user's own server.

Its feeds are the calls that the server made of its models. Workers replay those to check and to profile a Plan, while
the times come from `bench.jobs.tuning.server`.
"""

from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from bench.core.config import Config
from bench.core.plan import Call
from bench.core.request import MAIN_SESSION
from bench.core.workload import Load, Shape
from bench.requests.batching import batching_of
from bench.requests.call import Calls, Models, Prepared
from bench.requests.feeds import Reading
from bench.requests.pipeline import Pipeline
from bench.scenario.loader import Source
from bench.scenario.schema import Scenario, ServerSpec

# Enough to keep every worker busy, however the server spreads its connections.
CLIENTS_PER_CPU, LEAST_CLIENTS, MOST_CLIENTS = 4, 16, 512
BATCH_SIZES = (4, 16)


class Served(Calls):
    kind: str = "server"
    endpoint: str
    """The method and the path. Headers, bodies and the query are never stored."""
    usual_clients: int

    needs_command = True
    replicas_per_cpu = 2

    @classmethod
    def is_asked_for(cls, scenario: Scenario) -> bool:
        return bool(scenario.server)

    @classmethod
    def prepare(cls, source: Source, models: Models, folder: Path, reading: Reading) -> Prepared:
        scenario = source.scenario
        assert scenario.server
        calls, guesses = (Pipeline if scenario.models else Calls).prepare(source, models, folder, reading)
        if not (scenario.models or scenario.batch):
            calls = calls.replace(batching=batching_of(calls, models[MAIN_SESSION], BATCH_SIZES))
        return Prepared(served(calls, scenario.server, len(reading.target.machine.allowed)), guesses)

    @classmethod
    def dim_names(cls, source: Source, models: Models) -> list[str]:
        """The bodies decide the sizes."""
        return []

    def under(self, load: Load) -> Self:
        return super().under(load if load.rate or load.clients else load.replace(clients=self.usual_clients))

    @property
    def least_block_s(self) -> float:
        """A block opens new connections, and under a rate it starts with an empty queue."""
        return 2.0 if self.load.rate else 0.5

    def conflict(self, config: Config, call: Call) -> str | None:
        return "a server's next request can have another shape than `fixed_dims`" if config["fixed_dims"] else None

    def describe(self) -> list[str]:
        return [self.endpoint]

    def _work(self) -> dict[str, Any]:
        return {"server": self.endpoint}


class ServedPipeline(Served, Pipeline):
    kind: str = "server_pipeline"

    @classmethod
    def is_asked_for(cls, scenario: Scenario) -> bool:
        return bool(scenario.server and scenario.models)


def served(calls: Calls, server: ServerSpec, cpus: int) -> Served:
    """Make the calls of one or several models those of a server. Its requests are one mix, and so have one Shape."""
    has_options = any(shape.options for shape in calls.shapes)
    options = tuple(map(calls.options_of, calls.feeds)) if has_options else ()
    shape = Shape(label="HTTP request", inputs=calls.shapes[0].inputs, feeds=tuple(calls.feeds), options=options)
    path = urlsplit((server.url or "").replace("{port}", "0")).path or "/"
    clients = min(MOST_CLIENTS, max(LEAST_CLIENTS, CLIENTS_PER_CPU * cpus))
    own = {"shapes": (shape,), "endpoint": f"{server.verb} {path}", "usual_clients": clients}
    fields = {name: value for name, value in calls if name != "kind"} | own
    workload = (ServedPipeline if isinstance(calls, Pipeline) else Served)(**fields)
    # A preview would show what a body held.
    return workload.with_each_model(lambda part: part.replace(previews=())).under(calls.load)
