"""A Request is what a user waits for, and so what is timed."""

import math
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, model_validator

from bench.core.record import Record

# The name of the session of a scenario that has one model.
MAIN_SESSION = "model"
# It names folders and functions, and stands before a dot in an option's name.
MODEL_NAME = r"[A-Za-z][A-Za-z0-9_-]{0,63}"
ModelName = Annotated[str, Field(pattern=f"^{MODEL_NAME}$")]
# In the feed of a generation: the tokens that follow the prompt where outputs are checked, whatever the model picks.
CONTINUATION = "continuation"
# In the outputs of that check, for each position: the likeliest token and its logit, the negative log likelihood of the
# true token, or NaN beyond the text, and the number of the decoding step, which is 0 in the prompt.
TOP_TOKEN, TOP_LOGIT, TOKEN_LOSS, TOKEN_STEP = "top_token", "top_logit", "token_loss", "token_step"
# Beside them where there are labels: the tokens that the model writes by itself.
GENERATED = "generated"


class EarlierOutput(Record):
    call: int
    """Its position in the Request."""
    name: str


class CallOptions(Record):
    """What a timed call is given beside its inputs. A call whose outputs are checked asks for all, with no options."""

    outputs: tuple[str, ...] = ()
    """Empty for all."""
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


class CacheTensor(Record):
    """One tensor of a decoder's cache: the keys or values of attention, or a convolution's or a recurrence's state."""

    output: str
    shape: tuple[int | Literal["batch", "tokens"], ...]
    """A state has no axis of tokens, and starts as zeros."""
    dtype: str
    is_constant: bool = False
    """Those of the attention to an encoder are made once, with the first token."""

    @model_validator(mode="before")
    @classmethod
    def _from_heads(cls, stored: Any) -> Any:
        """Run folders from before there were states give the heads and their size."""
        if not (isinstance(stored, dict) and "heads" in stored):
            return stored
        shape = ("batch", stored["heads"], "tokens", stored.get("size"))
        return stored | {"shape": shape, "is_constant": not stored.get("grows", True)}

    @property
    def grows(self) -> bool:
        return "tokens" in self.shape and not self.is_constant

    @property
    def unit_bytes(self) -> int:
        """For one sequence, and for one token where it has that axis."""
        return math.prod(size for size in self.shape if isinstance(size, int)) * np.dtype(self.dtype).itemsize


class Generation(Record):
    """One prompt, and then greedy decoding with the cache fed back."""

    new_tokens: int = Field(ge=1)
    encoder: ModelName | None = None
    first: ModelName = MAIN_SESSION
    step: ModelName = MAIN_SESSION
    """The sessions that make the first token, and each further one."""
    cache: dict[str, CacheTensor]
    """By the name of its input."""
    in_place: bool = False
    """Whether past and present keys and values are one buffer, as GroupQueryAttention allows."""
    masks_past: bool = True
    """Whether `attention_mask` covers the tokens in the cache too, and not only the new ones."""
    position_axes: tuple[int, ...] = ()
    """The sizes of any axes that `position_ids` has before the batch. In a text, all their rows are equal."""

    @property
    def sessions(self) -> list[str]:
        return [*dict.fromkeys(filter(None, (self.encoder, self.first, self.step)))]

    @property
    def bytes_per_token(self) -> int:
        """By which the cache of one sequence grows."""
        return sum(own.unit_bytes for own in self.cache.values() if own.grows)

    @property
    def state_bytes(self) -> int:
        """Of the part of one sequence's cache that does not depend on its length."""
        return sum(own.unit_bytes for own in self.cache.values() if "tokens" not in own.shape)


class Stream(Record):
    """A call takes one chunk, and the state that the chunk before it left."""

    state: dict[str, str]
    """An input to the output that feeds it."""
    every_ms: float | None = None
    """None for a recurrent model with no clock."""
    axes: dict[str, int] = Field(default_factory=dict)
    """Along which the inputs of several streams are stacked."""
    changes_shape: bool = False
    """Whether the state does. The feeds that are timed then hold a state that the original model reached."""
    grows: bool = False
    """Whether it never stops. Each timed feed is then one chunk, whose state is given again at every call."""


class Request(Record):
    """Its calls run in order, and its outputs are those of the last."""

    calls: tuple[SessionCall, ...] = Field(min_length=1)
    generation: Generation | None = None
    """Its one call then gives the prompt, and its feed also holds the tokens that CONTINUATION names."""
    with_tokens: bool = False
    """Whether the outputs of that check also hold GENERATED."""
    stream: Stream | None = None
    """Its one call is then made for each chunk. The inputs that are not state have a first axis of chunks."""


def folded(name: str) -> str:
    """Names of models that are equal in this form would share a folder or a function."""
    return name.lower().replace("-", "_")
