"""The kind of request under `stream`: one chunk, with the state that the chunk before it left."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from textwrap import indent
from typing import Any, Self

from bench.core import limits
from bench.core.block import Block, count_requests
from bench.core.metric import Metric
from bench.core.outputs import Outputs, count_chunks
from bench.core.request import MAIN_SESSION, Request
from bench.core.text import counted, markdown_code
from bench.core.workload import DeployNotes, Load, Workload
from bench.requests.call import Calls, Models, Prepared
from bench.requests.feeds import Reading
from bench.requests.stream_chunks import Chunks, StreamLoop
from bench.scenario.loader import Source
from bench.scenario.schema import Scenario

KEEPING_STATE = """\
## Streams

Keep a state for each stream. After each chunk, these outputs are the inputs of its next one:

"""
BATCHING = """\
Take one chunk of each stream at most. Stack them and their states along these axes, and split the new state again:

"""


class Stream(Calls):
    """Each feed is a whole stream: its first state, and its chunks in a row."""

    kind: str = "stream"
    stream: StreamLoop

    is_one_call = False
    # The longest stream, in a graph that is not optimized.
    requests_in_a_check = 3 * limits.CHUNKS
    sample_noun = "stream"
    has_chunks = True

    @classmethod
    def is_asked_for(cls, scenario: Scenario) -> bool:
        return bool(scenario.stream)

    @classmethod
    def prepare(cls, source: Source, models: Models, folder: Path, reading: Reading) -> Prepared:
        chunks = Chunks(source, models[MAIN_SESSION], folder, reading)
        workload = cls.like(chunks.workload(), stream=chunks.loop())
        return Prepared(workload.under(workload.load), chunks.guesses)

    def request(self, feed: str) -> Request:
        return super().request(feed).replace(loop="stream", settings=self.stream.model_dump())

    def under(self, load: Load) -> Self:
        """Streams with a clock set the rate, and a rate sets their number."""
        if every_ms := self.stream.every_ms:
            streams = max(1, int(load.rate * every_ms / 1e3 + 1e-6)) if load.rate else load.streams or 1
            load = load.replace(streams=streams, rate=1e3 * streams / every_ms)
        return self.replace(load=load)

    def _work(self) -> dict[str, Any]:
        return {"state": sorted(self.state)}

    def own_figure(self, metric: Metric, blocks: Sequence[Block], busiest_share: float) -> float | None:
        """The time that the busiest caller spends on its streams, over the time that their chunks cover."""
        if metric is Metric.REAL_TIME_FACTOR and self.load.streams and self.load.rate:
            return self.load.rate * busiest_share * sum(block.busy_s for block in blocks) / count_requests(blocks)
        return None

    @property
    def deadline_ms(self) -> float | None:
        return self.stream.every_ms

    @property
    def state(self) -> dict[str, str]:
        return self.stream.state

    def extent(self, outputs: Iterable[Outputs]) -> str:
        return f" of {counted(count_chunks(outputs), 'chunk')} in all"

    def on_samples_of(self, other: Workload) -> Workload:
        return other.replace(stream=self.stream)

    def describe(self) -> list[str]:
        every = f", every {self.stream.every_ms:g} ms" if self.stream.every_ms else ""
        return [f"one chunk of a stream{every}"]

    def deploy_notes(self, has_runner: bool) -> DeployNotes:
        pairs = [f"    {markdown_code(output)} -> {markdown_code(name)}" for name, output in self.state.items()]
        return DeployNotes(
            loop=KEEPING_STATE + "\n".join(pairs),
            fed_back="state",
            dispatch="Spread the streams evenly over the replicas. Each stream stays with its replica.",
            batching=BATCHING + indent(markdown_code(self.stream.axes), "    "),
        )
