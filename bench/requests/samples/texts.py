"""Text as samples: through a tokenizer, or as it is for an input of strings."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bench.core.errors import BenchError
from bench.core.text import counted
from bench.requests.samples.items import Item
from bench.requests.samples.model_files import TOKENIZER_CONFIG
from bench.requests.samples.reader import Arrays, Destination, Reader, as_request
from bench.requests.samples.tensors import fit
from bench.scenario.model import ModelInput
from bench.scenario.tokenizer import open_tokenizer
from bench.scenario.values import dtype_of

# The names that exporters give to what a tokenizer makes.
FIELDS = {
    "input_ids": "ids",
    "attention_mask": "attention_mask",
    "input_mask": "attention_mask",
    "token_type_ids": "type_ids",
    "segment_ids": "type_ids",
}
LONGEST = 512
Texts = Callable[[Item], Sequence[str]]
"""Gives the text of a sample, or its pair of texts."""


def takes_text(target: Destination) -> bool:
    return any(entry.name == "input_ids" or dtype_of(entry).kind == "U" for entry in target.open_inputs)


def text_reader(target: Destination, texts: Texts) -> Reader:
    if any(entry.name == "input_ids" and len(entry.dims or ()) == 2 for entry in target.inputs):
        return Tokens(target, texts)
    if strings := [entry for entry in target.open_inputs if dtype_of(entry).kind == "U"]:
        return Strings(target, strings, texts)
    raise target.refusal("texts", "an input of strings, or `input_ids` of rank 2")


class Strings(Reader):
    def __init__(self, target: Destination, inputs: list[ModelInput], texts: Texts) -> None:
        self._target, self._inputs, self._texts = target, inputs, texts

    def read(self, item: Item) -> Arrays:
        texts = self._texts(item)
        if len(texts) != len(self._inputs):
            raise self._target.refusal(f"{counted(len(texts), 'text')} per sample", "as many string inputs")
        return {
            entry.name: fit(as_request(np.array(text), self._target.wanted(entry)), entry, item.name)
            for entry, text in zip(self._inputs, texts, strict=True)
        }

    def steps(self) -> list[str]:
        return [f"The text goes to {' and '.join(repr(entry.name) for entry in self._inputs)} as it is."]


class Tokens(Reader):
    """Where the sequence has a size, each text is padded or truncated to it. A prompt always keeps its own length."""

    def __init__(self, target: Destination, texts: Texts) -> None:
        self._fed = [entry for entry in target.inputs if entry.name in FIELDS and len(entry.dims or ()) == 2]
        self._texts, self._cut, self._is_prompt = texts, 0, bool(target.scenario.generate)
        ids = next(entry for entry in self._fed if entry.name == "input_ids")
        self._batch, self._length = (None, None) if self._is_prompt else target.wanted(ids) or (None, None)
        if (path := target.files.tokenizer()) is None:
            problem = "text needs a tokenizer, and the model's folder has none. Name a tokenizer.json as `tokenizer`."
            raise target.files.source.origin.error(("data",), problem)
        settings = target.files.settings(TOKENIZER_CONFIG) if path.suffix == ".txt" else {}
        self.tokenizer = open_tokenizer(path, not self._is_prompt, settings.get("do_lower_case"))
        self._source, self._vocabulary = target.scenario.tokenizer or f"the model's {path.name}", ids.index_limit
        if not self._is_prompt:
            _set_length(self.tokenizer, self._length)

    def read(self, item: Item) -> Arrays:
        found = self.tokenizer.encode(*self._texts(item))
        self._cut += bool(found.overflowing)
        if self._vocabulary and max(found.ids, default=0) >= self._vocabulary:
            problem = f"{item.name[-80:]!r} has token {max(found.ids)}, beyond the vocabulary of {self._vocabulary:,}."
            raise BenchError("bad_data", f"{problem} Give the model's own `tokenizer`.")
        rows = {entry: [getattr(found, FIELDS[entry.name])] * (self._batch or 1) for entry in self._fed}
        return {entry.name: np.array(own, dtype_of(entry)) for entry, own in rows.items()}

    def steps(self) -> list[str]:
        sized = f", and padded or truncated to {self._length:,} tokens" if self._length else ""
        cut = f" Truncated to {self._length or LONGEST:,} tokens: {counted(self._cut, 'text')}." if self._cut else ""
        return [f"Tokenized by {self._source}{sized}.{cut}"]

    def describe(self, arrays: Arrays) -> str:
        tokens = [self.tokenizer.id_to_token(int(token)) or "?" for token in arrays["input_ids"][0]]
        text = " ".join(tokens[:48])
        return f"{text} ... ({len(tokens):,} tokens)" if len(tokens) > 48 else text


def _set_length(tokenizer: Any, length: int | None) -> None:
    padding = tokenizer.padding or {}
    tokenizer.enable_truncation(length or LONGEST)
    tokenizer.no_padding()
    if length:
        named = (tokenizer.token_to_id(token) for token in ("[PAD]", "<pad>"))
        tokenizer.enable_padding(length=length, pad_id=padding.get("pad_id", next(filter(None, named), 0)))
