"""The names that people give to columns, and how a name is looked up."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

LABEL_COLUMNS = ("label", "labels", "target", "class")
# In a file of labels, and beside a column of audio files, these are labels too.
TRANSCRIPTS = ("transcript", "transcription", "text", "sentence")
FILE_COLUMNS = ("file", "file_name", "filename", "path", "file_path", "filepath", "image", "audio", "name", "id")
# The usual names of a pair of texts in their order, and of one text.
TEXT_COLUMNS = (
    *("text text_pair", "text1 text2", "text_a text_b", "sentence1 sentence2", "question1 question2"),
    *("premise hypothesis", "question context", "question sentence", "question passage", "question answer"),
    *("query passage", "query document", "text", "sentence", "prompt", "review", "content", "body"),
)
USUAL_NAMES = {*LABEL_COLUMNS, *TRANSCRIPTS, *FILE_COLUMNS, *" ".join(TEXT_COLUMNS).split()}


def folded(name: str) -> str:
    """A column's name without case and punctuation. Exporters write `_` for a space or a bracket."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", name).casefold()).strip("_")


def find_column(name: str, columns: Sequence[str]) -> str | None:
    """The column of exactly this name, or else the only one that differs from it in case and punctuation alone."""
    if name in columns:
        return name
    alike = [column for column in columns if folded(column) == folded(name)]
    return alike[0] if len(alike) == 1 else None


def first_column(names: Iterable[str], columns: Sequence[str]) -> str | None:
    return next(filter(None, (find_column(name, columns) for name in names)), None)


def is_id(column: str) -> bool:
    """Whether the column only tells rows apart."""
    return bool(re.fullmatch(r"(row_?|sample_?|passenger_?)?(id|idx|index)|uu?id", folded(column)))


def is_index(column: str) -> bool:
    """Whether pandas writes its index under this name."""
    return bool(re.fullmatch(r"|unnamed: \d+|__index_level_\d+__", column, re.IGNORECASE))
