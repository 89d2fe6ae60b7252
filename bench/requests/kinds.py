"""The kinds of request that a scenario can ask for."""

from bench.requests.call import Calls
from bench.requests.generation import Generation
from bench.requests.pipeline import Pipeline
from bench.requests.server import Served, ServedPipeline
from bench.requests.stream import Stream
from bench.scenario.schema import Scenario

# A scenario gets the first kind that it asks for.
KINDS: list[type[Calls]] = [ServedPipeline, Served, Generation, Stream, Pipeline, Calls]


def kind_of(scenario: Scenario) -> type[Calls]:
    return next(kind for kind in KINDS if kind.is_asked_for(scenario))
