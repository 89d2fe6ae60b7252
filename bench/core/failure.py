"""The failure of a worker, which costs one trial and is recorded with its cause."""

import re
from enum import Enum, auto


class Failure(Enum):
    RAISED = auto()
    CRASHED = auto()
    """It crashed, hung, or did not start."""
    KILLED = auto()
    """It was killed from outside, which says little of its Plan."""


class WorkerFailure(Exception):
    """`owner` names the candidate that the worker ran for."""

    def __init__(self, cause: str, owner: str = "", log: str = "", kind: Failure = Failure.RAISED) -> None:
        super().__init__(cause)
        self.cause, self.owner, self.log, self.kind = cause, owner, log, kind

    @property
    def last_words(self) -> str:
        """What a process printed before it died. It is never in `cause`, which is stored."""
        return self.log if self.kind is not Failure.RAISED else ""


def gist(message: str) -> str:
    """Shorten a message to one line, without the source locations and C++ signatures before ORT's reason."""
    text = " ".join(message.split())
    text = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : ", "", text)
    text = re.sub(
        r"\S+\.(?:cc|h|cpp):\d+ (?:[^()]*\((?:[^()]|\([^()]*\))*\)(?: const)?(?: \[with [^\]]*\])?|\w+) ", "", text
    )
    return text if len(text) <= 600 else f"{text[:300]} ... {text[-300:]}"
