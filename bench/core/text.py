"""Small rules for text that messages, pages and files share."""

import re


def counted(count: float, noun: str, plural: str | None = None) -> str:
    """Such as "1 trial" and "1,200 trials"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def printable(text: str) -> str:
    """With control codes spelt out, so that a user's text cannot command a terminal. Line feeds stay."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], text)
