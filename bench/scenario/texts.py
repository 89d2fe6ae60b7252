"""Lines of text as samples."""

from pathlib import Path
from typing import Any

import numpy as np

from bench.core.errors import BenchError, could_not_run
from bench.scenario.model import ModelInput
from bench.scenario.values import Array, dtype_of

# The names that exporters give to what a tokenizer makes.
FIELDS = {
    "input_ids": "ids",
    "attention_mask": "attention_mask",
    "input_mask": "attention_mask",
    "token_type_ids": "type_ids",
    "segment_ids": "type_ids",
}
LONGEST = 512


def read_lines(path: Path) -> list[str]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise BenchError("bad_data", f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise BenchError("bad_data", f"{path} is not UTF-8 text. Save it as UTF-8.")
    lines = [" ".join(line.split()) for line in text.split("\n") if line.strip()]
    if not lines:
        raise BenchError("bad_data", f"{path} is empty. Write one sample on each line.")
    return lines


def tokenize(
    lines: list[str], tokenizer: Path, inputs: tuple[ModelInput, ...], dims: dict[str, int]
) -> list[dict[str, Array]]:
    """Where the sequence has a size, each line is padded or cut to it. Otherwise it keeps its own length."""
    fed = [entry for entry in inputs if entry.name in FIELDS and len(entry.dims or ()) == 2]
    if not any(FIELDS[entry.name] == "ids" for entry in fed):
        names = ", ".join(entry.name for entry in inputs)
        raise BenchError(
            "bad_data", f"Text needs an input `input_ids` of rank 2, and the model has {names}. Use .npz files."
        )
    batch, length = (dim if isinstance(dim, int) else dims.get(dim or "") for dim in fed[0].dims or ())
    encodings = _sized(open_tokenizer(tokenizer, as_saved=True), length).encode_batch(lines)
    return [
        {entry.name: np.array([getattr(found, FIELDS[entry.name])] * (batch or 1), dtype_of(entry)) for entry in fed}
        for found in encodings
    ]


def open_tokenizer(path: Path, as_saved: bool = False) -> Any:
    """Unless `as_saved`, it neither pads nor cuts."""
    try:
        from tokenizers import Tokenizer
    except ImportError:
        raise could_not_run("missing_extra", "Text samples need `ortbench[text]`. Install it.") from None
    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # The library raises nothing narrower.
        raise BenchError("bad_data", f"{path} is not a tokenizer.json ({error}). Check `tokenizer`.") from None
    if not as_saved:
        tokenizer.no_padding()
        tokenizer.no_truncation()
    return tokenizer


def _sized(tokenizer: Any, length: int | None) -> Any:
    padding = tokenizer.padding or {}
    tokenizer.enable_truncation(length or LONGEST)
    tokenizer.no_padding()
    if length:
        named = (tokenizer.token_to_id(token) for token in ("[PAD]", "<pad>"))
        tokenizer.enable_padding(length=length, pad_id=padding.get("pad_id", next(filter(None, named), 0)))
    return tokenizer
