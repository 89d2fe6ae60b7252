"""The kind of request under `generate`: a prompt, and then greedy decoding with the cache fed back."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from pprint import pformat
from typing import Any, Self

import numpy as np

from bench.core.accuracy import Gate
from bench.core.block import Block, Floats, per_second
from bench.core.candidate import Candidate
from bench.core.config import Config
from bench.core.errors import BenchError
from bench.core.metric import Metric
from bench.core.outputs import Outputs, read_feed
from bench.core.plan import Call, Plan
from bench.core.quality import Doubt
from bench.core.request import Request, SessionCall
from bench.core.result import Decoding, Measured
from bench.core.task import GENERATED
from bench.core.text import counted, markdown_code
from bench.core.variant import STATIC, file_of
from bench.core.workload import DeployNotes, TracedCall, Workload
from bench.requests import rehearsal
from bench.requests.call import Calls, Models, Prepared
from bench.requests.feeds import Reading
from bench.requests.generation_prompts import CONTINUATION, Prompts, size_names
from bench.requests.generation_scores import TOKEN_LOSS, TOKEN_STEP, TOP_LOGIT, TOP_TOKEN, TokenScores
from bench.requests.samples.model_files import ModelFiles
from bench.scenario.decoder_config import read_config
from bench.scenario.decoders import DecoderLoop
from bench.scenario.loader import Source
from bench.scenario.model import parse_model
from bench.scenario.schema import Scenario
from bench.scenario.tokenizer import open_tokenizer
from bench.scenario.weights import bytes_read
from bench.targets.launcher import Launcher
from bench.worker.protocol import Bandwidth

# The end of the prompt that is shown, in tokens.
SHOWN_PROMPT = 24
# More than any processor's caches hold, so that a larger read would be no slower.
MOST_READ_BYTES = 2_000_000_000

EXAMPLE = """\
```python
from session import create_sessions, generate

sessions = create_sessions()
feed = {{{feed}}}
for tokens in generate(sessions, feed, new_tokens={new_tokens}):
    print(tokens[0])
```

The figures hold for a loop that leaves the cache where ONNX Runtime put it, as this one does."""

LOOP_CODE = '''\
def generate(sessions: dict[str, ort.InferenceSession], feed: dict[str, Any], new_tokens: int) -> Any:
    """Greedy decoding as it was measured. It yields an array with the next token of each sequence.

    `sessions` come from create_sessions(). No prompt may be padded. It does not stop at an end token: leave the loop.
    """
    return greedy_tokens(sessions, CALLS, GENERATION, feed, new_tokens)


GENERATION = '''


def _detokenizer(files: ModelFiles) -> Callable[[Sequence[int]], str]:
    """Without the library or the file, tokens are shown as their numbers."""
    if named := files.source.scenario.tokenizer:
        path = files.fetch(named)
        with suppress(BenchError):
            return partial(open_tokenizer(path).decode, skip_special_tokens=False)
    return lambda tokens: " ".join(map(str, tokens))


class Generation(Calls):
    """Each feed is a prompt, with the tokens along which its outputs are checked."""

    kind: str = "generation"
    generation: DecoderLoop

    is_one_call = False
    parts_run_alone = False
    is_bound_by_weights = True
    stage_noun = "stage"
    sample_noun = "prompt"
    token_inputs = (CONTINUATION, "input_ids", "decoder_input_ids")
    scores = TokenScores
    # These follow from the logits, and a near tie can change them.
    scored_outputs = (TOP_TOKEN, TOKEN_LOSS, TOKEN_STEP, GENERATED)
    exact_outputs = (TOP_LOGIT,)

    @classmethod
    def is_asked_for(cls, scenario: Scenario) -> bool:
        return bool(scenario.generate)

    @classmethod
    def prepare(cls, source: Source, models: Models, folder: Path, reading: Reading) -> Prepared:
        assert source.scenario.generate
        prompts, progress = Prompts(source, models, folder, reading), reading.files.progress
        workload = cls.like(prompts.workload(), generation=prompts.loop)
        config = read_config(source.scenario.generate.config)
        if languages := config.start.lang_to_id:
            rehearsal.detect_languages(models, workload, [*languages.values()], progress)
        if prompts.loop.encoder and (source.scenario.is_scored or workload.task):
            rehearsal.write_continuations(models, workload, config.end_tokens, progress)
        return Prepared(workload, prompts.guesses)

    @classmethod
    def check_names(cls, source: Source, models: Models) -> None:
        """Its sizes have names of their own, which are checked with the prompts."""

    @classmethod
    def dim_names(cls, source: Source, models: Models) -> list[str]:
        return size_names(models)

    @property
    def parts(self) -> Mapping[str, Workload]:
        return dict.fromkeys(self.generation.sessions, self)

    def request(self, feed: str) -> Request:
        """Where there are labels, its outputs also hold the tokens that the model writes by itself."""
        call = SessionCall(session=self.generation.sessions[0], feed=feed, inputs=(*self.input_names, CONTINUATION))
        settings = self.generation.model_dump() | {"with_predictions": True, "with_tokens": bool(self.task)}
        return Request(calls=(call,), loop="generation", settings=settings)

    def short_form(self) -> Self:
        """Two tokens call every session in every way."""
        return self.replace(generation=self.generation.replace(new_tokens=min(2, self.generation.new_tokens)))

    def conflict(self, config: Config, call: Call) -> str | None:
        if config["precision"] in STATIC:
            return "static int8 is not supported under `generate`"
        if call.graph_capture:
            return "a captured graph needs fixed shapes, and under `generate` the KV cache grows"
        return None

    def _work(self) -> dict[str, Any]:
        return {"new_tokens": self.generation.new_tokens}

    def times_ms(self, block: Block, metric: Metric) -> Floats | None:
        decoding_ms: Floats = block.tokens.sum(axis=1)
        if metric is Metric.TIME_TO_FIRST_TOKEN:
            return block.latency_ms - decoding_ms
        if metric is Metric.TIME_PER_TOKEN:
            return np.divide(decoding_ms, max(1, block.tokens.shape[1]))
        return super().times_ms(block, metric)

    def own_figure(self, metric: Metric, blocks: Sequence[Block], busiest_share: float) -> float | None:
        if metric is Metric.TOKEN_THROUGHPUT:
            return self.generation.new_tokens * max(1, self.items) * per_second(blocks)
        return None

    def seconds_by_session(self, block: Block) -> dict[str, float]:
        """The split is rough: an encoder counts as all of the first token's time."""
        loop, decoding_ms = self.generation, block.token_ms.sum()
        seconds = dict.fromkeys(loop.sessions, 0.0)
        seconds[loop.sessions[0]] += (block.latency_ms.sum() - decoding_ms) / 1e3
        seconds[loop.step] += decoding_ms / 1e3
        return seconds

    def traced_calls(self, feed: str) -> list[TracedCall]:
        loop = self.generation
        calls, further = [TracedCall(loop.first, "prompt")], "decoding"
        if loop.encoder:
            calls = [TracedCall(loop.encoder, "encoder"), TracedCall(loop.first, "first decoder step")]
            further = "further decoder steps"
        if loop.new_tokens > 1:
            calls.append(TracedCall(loop.step, further, loop.new_tokens - 1))
        return calls

    def extent(self, outputs: Iterable[Outputs]) -> str:
        steps = sum(int(own[TOKEN_STEP].max()) for own in outputs)
        return f" with {counted(steps, 'decoding step')} in all"

    def doubt_about(self, gate: Gate) -> Doubt | None:
        keys = (gate.min_top1, gate.max_perplexity_rise, gate.metric, gate.task_metric)
        if gate.is_empty or any(key is not None for key in keys):
            return None
        return Doubt(
            code="weak_gate",
            reason="a language model can keep a cosine similarity of 0.98 while a third of its tokens change",
            next_step="Add `max_perplexity_rise: 2%` or `min_top1: 95%` to `accuracy`",
        )

    def on_samples_of(self, other: Workload) -> Workload:
        return other.replace(generation=self.generation)

    def decoding(
        self, launcher: Launcher, shown: Measured, original: Candidate, files: ModelFiles, models: Models
    ) -> Decoding:
        plan, per_token = shown.plan, shown.metrics.of(Metric.TIME_PER_TOKEN)
        # A timed prompt fits the context with all its new tokens.
        request = self.request(self.feeds[0])
        request = request.replace(settings=request.settings | {"with_predictions": False, "with_tokens": True})
        read_mb, speed = self._read_mb(plan, models), None
        with launcher.started(Candidate(shown.name, plan, self).alone()) as replicas:
            tokens = replicas.outputs_of(request)[GENERATED][0].tolist()
            if per_token and plan.launch.device.kind == "cpu":
                threads = len(plan.launch.replicas[0].cpus or launcher.machine.allowed)
                size = max(threads, min(MOST_READ_BYTES, int(1e6 * read_mb)))
                speed = replicas.ask("bandwidth", Bandwidth, size=size, threads=threads)["bytes_per_s"] / 1e9
        decode, original_text = _detokenizer(files), None
        if plan.lossy:
            with launcher.started(original.alone()) as replicas:
                original_text = decode(replicas.outputs_of(request)[GENERATED][0].tolist())
        prompt = read_feed(request.calls[0]).get("input_ids", np.empty((1, 0)))
        return Decoding(
            prompt=decode(prompt[0, -SHOWN_PROMPT:].tolist()),
            text=decode(tokens),
            original_text=original_text,
            cache_mb_per_token=self.generation.bytes_per_token / 1e6,
            state_mb=self.generation.state_bytes / 1e6,
            read_mb_per_token=read_mb,
            bandwidth_gb_per_s=speed,
            bandwidth_share=read_mb / per_token.value / speed if speed and per_token else None,
        )

    def _read_mb(self, plan: Plan, models: Models) -> float:
        """What one step reads: the weights, and the cache as it is halfway through the average request."""
        loop = self.generation
        files = [file_of(stage) for stage in plan.sessions[loop.step].variant if stage.kind != "format"]
        lengths = [
            next((note.shape[1] for note in shape.inputs if note.name == "input_ids" and not loop.encoder), 0)
            for shape in self.shapes
        ]
        tokens = np.average(lengths, weights=self.weights) + loop.new_tokens / 2
        cache_bytes = (tokens * loop.bytes_per_token + loop.state_bytes) * max(1.0, self.items)
        graph = parse_model(files[-1] if files else models[loop.step].path).graph
        return float(bytes_read(graph) + cache_bytes) / 1e6

    def describe(self) -> list[str]:
        return [f"a prompt, and {self.generation.new_tokens} new tokens by greedy decoding"]

    @property
    def takes_run_options(self) -> bool:
        return False

    def deploy_notes(self, has_runner: bool) -> DeployNotes:
        feed = ", ".join(f"{markdown_code(name)}: ..." for name in self.input_names)
        example = EXAMPLE.format(feed=feed, new_tokens=self.generation.new_tokens)
        return DeployNotes(example=example, fed_back="cache")

    def loop_code(self) -> str:
        return LOOP_CODE + pformat(self.generation.model_dump(mode="json"), width=100, sort_dicts=False)
