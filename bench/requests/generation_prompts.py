"""The requests of a scenario with `generate`: a prompt each, and the tokens along which outputs are checked."""

import re
import shutil
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from bench.core import limits
from bench.core.errors import BenchError, suggest
from bench.core.metric import Metric, figure
from bench.core.workload import Workload
from bench.requests.feeds import GENERATED_SAMPLES, Feed, Feeds, Filled, Group, Reading, named
from bench.requests.samples.reader import Arrays
from bench.scenario.decoder_config import read_config
from bench.scenario.decoders import CACHE_NAME, FROM_THE_ENCODER, OF_THE_LOOP, Decoder, cache_outputs
from bench.scenario.loader import Source
from bench.scenario.model import Model, ModelInput
from bench.scenario.schema import MixEntry
from bench.scenario.values import Array

PROMPT_TOKENS, NEW_TOKENS, BATCH = SIZES = ("prompt_tokens", "new_tokens", "batch")
USUAL_PROMPT = 128
# A request takes long, so texts of many lengths are timed on a few that span them.
TIMED_LENGTHS = 3
# The tokens of a sample that are scored, and of those, how many are decoded with the cache. Both are more where more
# new tokens are timed.
SCORED_TOKENS, STEPPED_TOKENS = 256, 32
# Where nothing says how large the vocabulary is.
SAFE_VOCABULARY = 16

# In the feed of a generation: the tokens that follow the prompt where outputs are checked, whatever the model picks.
CONTINUATION = "continuation"


def size_names(models: Mapping[str, Model]) -> list[str]:
    """What `dims` can set. The models' own names for the batch stand for `batch`."""
    fed = [entry for model in models.values() for entry in model.inputs if entry.dims and entry.dims[1:]]
    own = [dim for entry in fed for dim in (entry.dims or ())[: None if _is_signal(entry) else 1]]
    return [*dict.fromkeys([*SIZES, *(dim for dim in own if isinstance(dim, str))])]


def _is_signal(entry: ModelInput) -> bool:
    """Whether the input holds a signal such as audio, whose sizes do not count tokens."""
    return entry.name not in (*OF_THE_LOOP, *FROM_THE_ENCODER) and not re.match(CACHE_NAME, entry.name)


class Prompts(Feeds):
    def __init__(self, source: Source, models: Mapping[str, Model], folder: Path, reading: Reading) -> None:
        scenario, self._error = source.scenario, source.origin.error
        self._room_mb = reading.target.room_for_workers_mb()
        assert scenario.generate
        asked, self._config, dims = scenario.generate, read_config(scenario.generate.config), dict(scenario.dims)
        for name in dims:
            if name not in size_names(models):
                raise self._error(("dims", name), f"under `generate` there is no such size. {suggest(name, SIZES)}")
        firsts = [entry.dims[0] for model in models.values() for entry in model.inputs if entry.dims and entry.dims[1:]]
        batch_names = [name for name in (BATCH, *firsts) if isinstance(name, str) and name in dims]
        self._batch = dims[batch_names[0]] if batch_names else asked.batch
        self._lengths = [dims[PROMPT_TOKENS]] if PROMPT_TOKENS in dims else [*dict.fromkeys(asked.prompt_tokens)]
        new_tokens = dims.get(NEW_TOKENS, asked.new_tokens)
        if not all([self._batch, new_tokens, *self._lengths]):
            raise self._error(("dims",), f"{', '.join(SIZES)} must each be 1 or more.")
        if new_tokens < 2 and Metric.TIME_PER_TOKEN in scenario.wanted:
            raise self._error(("generate", NEW_TOKENS), "time per token starts at the second token. Give 2 or more.")
        try:
            self.loop = Decoder(models, self._config).generation(new_tokens)
        except ValueError as error:
            raise self._error(("generate",), str(error)) from None
        self._models, self._weights_mb = models, sum(model.size_mb for model in models.values())
        self._vocabulary = self._limit("input_ids", self._config.vocabulary)
        self._context = self._limit("position_ids", self._config.context)
        own = {name: size for name, size in dims.items() if name not in (*SIZES, *batch_names)}
        source = replace(source, scenario=scenario.model_copy(update={"dims": own}))
        super().__init__(source, self._as_one_model(), folder, reading)
        self._own_lengths: list[int] = []
        self._firsts: dict[int, Arrays] = {}
        """The user's first sample of each length."""
        self._running: list[int] = []
        """The tokens of the first texts in a row, since a short one goes on with those after it."""
        self._has_tokens = any(entry.name == "input_ids" for entry in self._model.inputs)
        if self._lengths and not self._has_tokens:
            problem = f"the encoder takes `{self._model.inputs[0].name}` and no tokens. Remove this."
            raise self._error(("generate", PROMPT_TOKENS), problem)

    def _workload(self) -> Workload:
        workload = super()._workload().replace(bounds={}, constant_dims={})
        if not workload.task:
            return workload
        if (tokenizer := self._reading.files.tokenizer()) is None:
            problem = "text needs a tokenizer, and the model's folder has none. Name it as `tokenizer`."
            raise self._error(("labels",), problem)
        kept = shutil.copyfile(tokenizer, self._folder / f"tokenizer{tokenizer.suffix}")
        return workload.replace(task=workload.task.replace(tokenizer=str(kept), end_tokens=self._config.end_tokens))

    def _as_one_model(self) -> Model:
        """One model with the inputs that a request gives: the encoder's or the prompt, and any that the loop lacks."""
        own, found = self.loop, {}
        for session in own.sessions:
            model, made = self._models[session], {*FROM_THE_ENCODER, *OF_THE_LOOP} - {"input_ids"}
            for entry in model.inputs:
                if session != own.encoder and entry.name == "input_ids" and own.encoder:
                    found["decoder_input_ids"] = replace(entry, name="decoder_input_ids", dims=(BATCH, None))
                elif session == own.encoder or entry.name not in (*made, *cache_outputs(model)):
                    found.setdefault(entry.name, self._renamed(entry, session == own.encoder))
        return replace(self._models[own.sessions[0]], inputs=tuple(found.values()))

    def _renamed(self, entry: ModelInput, is_encoders: bool) -> ModelInput:
        dims = [*(entry.dims or ())]
        if not is_encoders and entry.name != "input_ids" and not all(isinstance(dim, int) for dim in dims):
            problem = f"the decoder takes '{entry.name}', and bench does not know what that holds at each step."
            raise self._error(("generate",), f"{problem} Export it without that input.")
        if dims[1:]:
            names = [BATCH, PROMPT_TOKENS] if len(dims) == 2 and not _is_signal(entry) else [BATCH, *dims[1:]]
            dims = [dim if isinstance(dim, int) else name for dim, name in zip(dims, names, strict=True)]
        limit = entry.index_limit
        if not limit and entry.name == "input_ids":
            limit = self._vocabulary or SAFE_VOCABULARY
        return replace(entry, dims=tuple(dims), index_limit=limit)

    def _limit(self, name: str, configured: int | None) -> int | None:
        """The size of the table that this input indexes."""
        tables = [entry.index_limit for entry in self._models[self.loop.step].inputs if entry.name == name]
        return min(filter(None, [*tables, configured]), default=None)

    def _samples(self) -> list[Feed]:
        """Each sample for accuracy is scored on its own tokens, so that no held-out one is seen before."""
        scenario, has_encoder, scored = self._source.scenario, bool(self.loop.encoder), []
        if not has_encoder and (scenario.labels or (scenario.accuracy and scenario.accuracy.task_metric)):
            problem = "a decoder is scored on its prompts, and not on labels. Use `max_perplexity_rise`."
            raise self._error(("accuracy",), problem)
        # A file may hold all that a tokenizer returns.
        others = (replace(entry, kind="optional") for entry in self._models[self.loop.sessions[0]].inputs)
        own = (replace(e, kind="optional") if e.name == "decoder_input_ids" else e for e in self._model.inputs)
        dataset = self._open(tuple({entry.name: entry for entry in (*others, *own)}.values()), has_encoder)
        for sample in dataset:
            arrays = self._prompt(sample.arrays, sample.name)
            self._own_lengths.append(length := _length(arrays))
            self._firsts.setdefault(length, arrays)
            if self._lengths and len(self._running) < max(self._lengths) + self.loop.new_tokens:
                self._running += arrays["input_ids"][0].tolist()
            if has_encoder or length > 1:
                scored.append(named(self._scored(arrays), sample))
        return scored if has_encoder else [*scored, *self._as_long_as_timed()]

    def _as_long_as_timed(self) -> list[Feed]:
        """One more sample, where the longest prompt that is timed is longer than any that is scored."""
        longest = max(self._firsts, default=0)
        if self._lengths and max(self._lengths) > min(longest, SCORED_TOKENS):
            tokens, cut = np.array([self._running]), min(max(self._lengths), len(self._running))
        elif not self._lengths and longest > SCORED_TOKENS:
            tokens, cut = self._firsts[longest]["input_ids"], longest
        else:
            return []
        sample = self._firsts[longest] | {"input_ids": tokens[:, : self._checked(cut)]}
        feed = self._feed(sample, 1, cut, tokens[:, cut : cut + self.loop.new_tokens])
        return [replace(feed, name="the longest prompt")] if cut > 1 else []

    def _prompt(self, sample: Arrays, name: str) -> Arrays:
        """The first row of a sample, without padding."""
        if self._has_tokens and not np.size(sample.get("input_ids", ())):
            step = "Save the prompt's tokens under that name, or give the model's own `tokenizer`."
            raise BenchError("bad_data", f"{name} holds no `input_ids`. {step}")
        if self._vocabulary and np.max(sample.get("input_ids", 0)) >= self._vocabulary:
            token = sample["input_ids"].max()
            problem = f"{name[:40]!r} has token {token}, beyond the vocabulary of {self._vocabulary:,}."
            raise BenchError("bad_data", f"{problem} Give the model's own `tokenizer`.")
        if "input_ids" in sample and "attention_mask" in sample:
            sample["input_ids"] = sample["input_ids"][:1, sample.pop("attention_mask")[0] > 0]
        fed = {entry.name for entry in self._model.inputs}
        return {name: array[:1] if array.ndim > 1 else array for name, array in sample.items() if name in fed}

    def _groups(self, samples: list[Feed]) -> list[Group]:
        firsts = self._firsts
        if not firsts:
            return [([self._timed({}, length)], 1.0) for length in self._lengths or [USUAL_PROMPT]]
        if self._lengths:
            prompts = [np.array([[*islice(cycle(self._running), self._checked(length))]]) for length in self._lengths]
            first = next(iter(firsts.values()))
            return [([self._timed(first | {"input_ids": prompt}, prompt.size)], 1.0) for prompt in prompts]
        weights = Counter[int]()
        for part in np.array_split(sorted(self._own_lengths), min(len(self._own_lengths), TIMED_LENGTHS)):
            weights[part[len(part) // 2]] += len(part)
        self._checked(max(firsts))
        # Equal weights keep a turn of the mix short, and the parts are about equal.
        shares = [round(weight / min(weights.values())) for weight in weights.values()]
        return [([self._timed(firsts[n], int(n))], share) for n, share in zip(weights, shares, strict=True)]

    def _labels(self, requests: list[Feed]) -> list[str]:
        lengths = [request.dims.get(PROMPT_TOKENS) for request in requests]
        return [f"{PROMPT_TOKENS}={n}" for n in lengths] if self._has_tokens else super()._labels(requests)

    def _generated_samples(self) -> list[Feed]:
        length = min([USUAL_PROMPT, *self._lengths]) + (0 if self.loop.encoder else 1)
        return [self._scored(self._arrays({}, 1, length)[0]) for _ in range(GENERATED_SAMPLES)]

    def _timed(self, sample: Arrays, length: int) -> Feed:
        """Make a feed to time. Its outputs are checked along random tokens."""
        self._checked(length)
        count, rng = max(1, self.loop.new_tokens - 1), np.random.default_rng(0)
        return self._feed(sample, self._batch, length, rng.integers(0, SAFE_VOCABULARY // 2, (self._batch, count)))

    def _scored(self, sample: Arrays) -> Feed:
        own, context = self.loop, self._context or limits.TOKENS
        if own.encoder:
            # The original's own text takes the place of these zeros, once it has been run.
            return self._feed(sample, 1, _length(sample), np.zeros((1, max(2, own.new_tokens)), np.int64))
        # The prompt and the steps can take different paths through the model, so each gets its share of the text.
        tokens = sample["input_ids"][:, : min(max(SCORED_TOKENS, 2 * own.new_tokens), context)]
        cut = tokens.size - min(max(STEPPED_TOKENS, own.new_tokens), tokens.size // 2)
        cut = max(1, min(cut, context - own.new_tokens))
        return self._feed(sample | {"input_ids": tokens[:, :cut]}, 1, cut, tokens[:, cut:])

    def _arrays(self, sample: Arrays, batch: int, length: int) -> Filled:
        rows = {name: np.repeat(array, batch, 0) if array.ndim > 1 else array for name, array in sample.items()}
        if self.loop.encoder and "decoder_input_ids" not in {*rows, *self._source.scenario.inputs}:
            rows["decoder_input_ids"] = np.array([self._config.start.tokens()] * batch)
        return self._fill(MixEntry(dims={BATCH: batch, PROMPT_TOKENS: length}), rows)

    def _feed(self, sample: Arrays, batch: int, length: int, continuation: Array) -> Feed:
        arrays, words, dims = self._arrays(sample, batch, length)
        if "decoder_input_ids" in words.keys() - sample.keys() - self._source.scenario.inputs.keys():
            words["decoder_input_ids"] = "the start tokens"
        return self._keep(arrays, words, dims, arrays | {CONTINUATION: continuation})

    def _checked(self, length: int) -> int:
        """Raises BenchError where a request with a prompt of this length cannot be served."""
        own, context = self.loop, self._context
        key = ("generate", PROMPT_TOKENS) if self._lengths or not self._firsts else ("data",)
        prompt = length
        if own.encoder:
            given = self._source.scenario.inputs.get("decoder_input_ids")
            prompt = (given.shape or (1,))[-1] if given else len(self._config.start.tokens())
        if context and prompt + own.new_tokens > context:
            problem = f"{prompt:,} tokens and {own.new_tokens:,} new ones are beyond the model's context of {context:,}"
            step = f"Give fewer `{PROMPT_TOKENS}` or `{NEW_TOKENS}`."
            raise self._error(("generate",) if own.encoder else key, f"{problem}. {step}")
        if own.encoder and self._has_tokens and length > (most := self._config.encoder_context or length):
            raise self._error(key, f"{length:,} tokens are beyond the encoder's context of {most:,}. Give fewer.")
        # Unless they share a buffer, the past and the present are both held.
        keys_and_values = own.bytes_per_token * (prompt + own.new_tokens) * (1 if own.in_place else 2)
        cache_mb = self._batch * (keys_and_values + 2 * own.state_bytes) / 1e6
        logits_mb = 4 * (self._vocabulary or 0) * self._batch * prompt / 1e6
        if cache_mb + logits_mb + self._weights_mb > self._room_mb:
            problem = (
                f"the KV cache would take {figure(cache_mb)} MB of memory, the prompt's logits {figure(logits_mb)} "
                f"and the weights {figure(self._weights_mb)}, and {figure(self._room_mb)} MB are free."
            )
            raise self._error(("generate",), f"{problem} Give fewer tokens, or a smaller `batch`.")
        return length


def _length(sample: Arrays) -> int:
    """The number of the sample's tokens, or else the size of what the encoder takes."""
    return int(sample["input_ids"].size if "input_ids" in sample else sum(array.size for array in sample.values()))
