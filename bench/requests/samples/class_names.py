"""Which of a model's classes a label names."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable


def plain(name: str) -> str:
    """Normalize what no reader can see: the kind and the number of spaces, and how an accent is encoded."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


def loose(name: str) -> str:
    """Also drop case, a full stop at the end, and the difference between a space, `_` and `-` between words.

    Other punctuation stays, since it is all that tells `<=50K` from `>50K`, or `C` from `C++`.
    """
    text = unicodedata.normalize("NFKC", plain(name)).casefold()
    return re.sub(r"(?<=\w)[ _-]+(?=\w)", " ", re.sub(r"(?<=\w)\.$|(?<=\d)\.0+$", "", text))


class ClassNames:
    def __init__(self, names: Iterable[tuple[str, str]]) -> None:
        """Each pair is a name, and its class as a Task has it."""
        self.exact, self._loose = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
        for name, own in dict.fromkeys(names):
            self.exact[plain(name)].append(own)
            self._loose[loose(name)].append(own)

    def find(self, label: str) -> list[str]:
        """The classes of exactly this name, or else those that are spelled like it."""
        return [*dict.fromkeys(self.exact.get(plain(label)) or self._loose.get(loose(label), []))]
