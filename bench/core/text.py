"""Small rules for text that messages, pages and files share."""

import html
import re
from pprint import pformat

# Those of a terminal, and those that reverse the order in which text is shown.
CONTROL_CODES = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def counted(count: float, noun: str, plural: str | None = None) -> str:
    """Write a number with its noun, such as "1 trial" and "1,200 trials"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def printable(text: str) -> str:
    """Spell out control codes, so that a user's text cannot command a terminal. Line feeds stay."""
    return CONTROL_CODES.sub(lambda found: ascii(found[0])[1:-1], text)


def markdown_text(text: str) -> str:
    """Make one line in which nothing starts markup, HTML, a link or a mention."""
    return _escaped(printable(" ".join(text.split())))


def markdown_prose(sentence: object) -> str:
    """Escape as `markdown_text` does, but leave what stands between backticks as code, unless it holds HTML."""
    parts = re.split(r"(`[^`<>|]+`)", printable(" ".join(str(sentence).split())))
    return "".join(part if number % 2 else _escaped(part) for number, part in enumerate(parts))


def _escaped(text: str) -> str:
    marked = re.sub(r"([\\`*_\[\]|~#!$])", r"\\\1", text)
    return html.escape(marked, quote=False).replace("@", "@\N{WORD JOINER}")


def markdown_code(value: object) -> str:
    """A Python literal for a code block. Not every viewer escapes those, and to Python `\\x3c` is the same as `<`."""
    return printable(pformat(value, width=100, sort_dicts=False)).replace("<", r"\x3c")
