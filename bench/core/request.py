"""A Request is what a user waits for, and so what is timed."""

from pydantic import Field

from bench.core.record import Record

# The name of the session of a scenario that has one model.
MAIN_SESSION = "model"


class EarlierOutput(Record):
    call: int
    """Its position in the Request."""
    name: str


class SessionCall(Record):
    session: str = MAIN_SESSION
    feed: str
    """An .npz whose arrays are in the order of `inputs`."""
    inputs: tuple[str, ...]
    earlier: dict[str, EarlierOutput] = Field(default_factory=dict)
    """The inputs that are outputs of earlier calls."""


class Request(Record):
    """Its calls run in order, and its outputs are those of the last."""

    calls: tuple[SessionCall, ...] = Field(min_length=1)
