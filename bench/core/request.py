"""A Request is what a user waits for, and so what is timed."""

from typing import Annotated, Any

from pydantic import Field

from bench.core.record import Record

# The name of the session of a scenario that has one model.
MAIN_SESSION = "model"
# It names folders and functions, and stands before a dot in an option's name.
MODEL_NAME = r"[A-Za-z][A-Za-z0-9_-]{0,63}"
ModelName = Annotated[str, Field(pattern=f"^{MODEL_NAME}$")]


class EarlierOutput(Record):
    call: int
    """Its position in the Request."""
    name: str


class CallOptions(Record):
    """What a timed call is given beside its inputs. A call whose outputs are checked asks for all, with no options."""

    outputs: tuple[str, ...] = ()
    """The outputs that it asks for. Empty means all."""
    run_options: dict[str, str] = Field(default_factory=dict)
    """The config entries of its RunOptions, and `only_execute_path_to_fetches` as 1 or 0."""


class SessionCall(Record):
    session: str = MAIN_SESSION
    feed: str
    """An .npz whose arrays are in the order of `inputs`."""
    inputs: tuple[str, ...]
    earlier: dict[str, EarlierOutput] = Field(default_factory=dict)
    """The inputs that are outputs of earlier calls."""
    options: CallOptions = CallOptions()
    work_ms: float = 0.0
    wait_ms: float = 0.0
    """How long the caller computes, and then sleeps, between the call before and this one."""


class Request(Record):
    """Its calls run in order, and its outputs are those of the last."""

    calls: tuple[SessionCall, ...] = Field(min_length=1)
    loop: str = "calls"
    """The worker's loop that makes the request out of those calls, as `bench.worker.loops` names it."""
    settings: dict[str, Any] = Field(default_factory=dict)
    """What that loop needs to know."""


def folded(name: str) -> str:
    """Names of models that are equal in this form would share a folder or a function."""
    return name.lower().replace("-", "_")
