"""Open the tokenizer that a scenario names."""

from pathlib import Path
from typing import Any

from bench.core.errors import BenchError, could_not_run


def open_tokenizer(path: Path, as_saved: bool = False, lowers_case: bool | None = None) -> Any:
    """Open a tokenizer.json, or BERT's vocab.txt. Unless `as_saved`, it neither pads nor truncates."""
    try:
        from tokenizers import BertWordPieceTokenizer, Tokenizer
    except ImportError:
        raise could_not_run("missing_extra", "Text samples need `ortbench[text]`. Install it.") from None
    try:
        if path.suffix == ".txt":
            tokenizer = BertWordPieceTokenizer(str(path))
            is_cased = tokenizer.token_to_id("The") is not None if lowers_case is None else not lowers_case
            tokenizer = BertWordPieceTokenizer(str(path), lowercase=False) if is_cased else tokenizer
        else:
            tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # The library raises nothing narrower.
        raise BenchError("bad_data", f"{path} is not a tokenizer.json ({error}). Check `tokenizer`.") from None
    if not as_saved:
        tokenizer.no_padding()
        tokenizer.no_truncation()
    return tokenizer
