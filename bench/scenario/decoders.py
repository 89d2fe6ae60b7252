"""Recognize a decoder with a cache from its inputs and outputs."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field

from bench.core.record import Record
from bench.core.request import MAIN_SESSION, ModelName
from bench.scenario.decoder_config import DecoderConfig
from bench.scenario.model import Model, ModelInput
from bench.scenario.values import dtype_of

# The inputs that the loop makes for each step, beside the cache.
OF_THE_LOOP = ("input_ids", "attention_mask", "position_ids", "cache_position", "use_cache_branch")
FROM_THE_ENCODER = ("encoder_hidden_states", "encoder_attention_mask")
EXPORT_IT = "Export it with a KV cache, as with Optimum's task text-generation-with-past, or name its checkpoint."

# onnxruntime-genai writes past.0.conv, transformers.js past_conv.0, and Optimum cache_params.past.conv.0.
CACHE_NAME = r"(cache_params\.)?past(.*(key|value)|[._]\d|[._](conv|ssm|recurrent)\w*[._]\d)"
STATE_NAME = r"conv|ssm|recurrent|state"


class CacheTensor(Record):
    """One tensor of a decoder's cache: the keys or values of attention, or a convolution's or a recurrence's state."""

    output: str
    shape: tuple[int | Literal["batch", "tokens"], ...]
    """A state has no axis of tokens, and starts as zeros."""
    dtype: str
    is_constant: bool = False
    """Whether it is made once, with the first token, as those of cross-attention are."""

    @property
    def grows(self) -> bool:
        return "tokens" in self.shape and not self.is_constant

    @property
    def unit_bytes(self) -> int:
        """Its size for one sequence, and for one token where it has that axis."""
        return math.prod(size for size in self.shape if isinstance(size, int)) * np.dtype(self.dtype).itemsize


class DecoderLoop(Record):
    """One prompt, and then greedy decoding with the cache fed back."""

    new_tokens: int = Field(ge=1)
    encoder: ModelName | None = None
    first: ModelName = MAIN_SESSION
    step: ModelName = MAIN_SESSION
    """The sessions that make the first token, and each further one."""
    cache: dict[str, CacheTensor]
    """The tensors of the cache, by the name of their input."""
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
        """The bytes by which each token makes the cache of one sequence grow."""
        return sum(own.unit_bytes for own in self.cache.values() if own.grows)

    @property
    def state_bytes(self) -> int:
        """The size of the part of one sequence's cache that does not depend on its length."""
        return sum(own.unit_bytes for own in self.cache.values() if "tokens" not in own.shape)


def cache_outputs(model: Model) -> dict[str, str]:
    """Map each input that is part of a cache to the name of its output."""
    past = [entry.name for entry in model.inputs if re.match(CACHE_NAME, entry.name)]
    names, found = {each.name for each in model.outputs}, {}
    for name in past:
        same = name.replace("past", "present", 1)
        found[name] = same if same in names else re.sub("past(_key_values)?", "present", name, count=1)
    return found


@dataclass(frozen=True)
class Decoder:
    models: Mapping[str, Model]
    config: DecoderConfig

    def generation(self, new_tokens: int) -> DecoderLoop:
        """Raises ValueError where these models cannot generate."""
        encoder, first, step = self._roles()
        cache = {name: self._tensor(step, name, output) for name, output in cache_outputs(self.models[step]).items()}
        renewed = [own for own in cache.values() if not own.is_constant]
        for session, needed in ((step, renewed), (first, [*cache.values()])):
            made = {each.name for each in self.models[session].outputs}
            for name in ("logits", *(own.output for own in needed)):
                if name not in made:
                    raise ValueError(f"{self.models[session].path.name} has no output '{name}'. {EXPORT_IT}")
        in_place = self.config.in_place and "GroupQueryAttention" in self.models[step].operators
        dims = {entry.name: entry.dims or () for entry in self.models[step].inputs}
        # Without attention, a mask that is as long as the tokens only blanks their padding.
        is_like_tokens = "attention_mask" in dims and dims["attention_mask"] == dims.get("input_ids")
        position_axes = dims.get("position_ids", ())[:-2]
        if not all(isinstance(dim, int) for dim in position_axes):
            raise ValueError("`position_ids` has a dynamic axis before its batch. Export it with that size fixed.")
        return DecoderLoop(
            new_tokens=new_tokens,
            encoder=encoder,
            first=first,
            step=step,
            cache=cache,
            in_place=in_place,
            masks_past=any(own.grows for own in renewed) or not is_like_tokens,
            position_axes=position_axes,
        )

    def _roles(self) -> tuple[str | None, str, str]:
        steps = [name for name, model in self.models.items() if cache_outputs(model)]
        others = [name for name in self.models if name not in steps]
        firsts = [name for name in others if any(each.name == "logits" for each in self.models[name].outputs)]
        encoders = [name for name in others if name not in firsts]
        if not steps:
            problem = "no input is a KV cache or a state, such as past_key_values.0.key or past_conv.0."
            raise ValueError(f"{problem} {EXPORT_IT}")
        if steps[1:] or firsts[1:] or encoders[1:]:
            raise ValueError("`models` can hold one encoder, one decoder and one decoder with a past. Remove the rest.")
        first = (firsts or steps)[0]
        file = self.models[first].path.name
        taken = {entry.name: entry for entry in self.models[first].inputs}
        if "input_ids" not in taken:
            raise ValueError(f"{file} has no input `input_ids`, so bench cannot give it tokens. Export it with one.")
        if (FROM_THE_ENCODER[0] in taken or any(".encoder." in name for name in taken)) != bool(encoders):
            problem = "does not take the encoder's output" if encoders else "needs its encoder"
            raise ValueError(f"{file} {problem}. Name the folder that holds all the files of one export.")
        if not firsts and "use_cache_branch" not in taken and (encoders or (taken["input_ids"].dims or ())[1:] == (1,)):
            step = "Name the folder that also holds decoder_model.onnx."
            raise ValueError(f"{file} cannot produce the first token. {step}")
        return next(iter(encoders), None), first, steps[0]

    def _tensor(self, session: str, name: str, output: str) -> CacheTensor:
        entry = next(entry for entry in self.models[session].inputs if entry.name == name)
        shape = self._state_shape(session, entry, output) if re.search(STATE_NAME, name) else self._kv_shape(entry)
        return CacheTensor(output=output, shape=shape, dtype=dtype_of(entry).name, is_constant=".encoder." in name)

    def _kv_shape(self, entry: ModelInput) -> tuple[int | Literal["batch", "tokens"], ...]:
        if len(entry.dims or ()) != 4 or isinstance((entry.dims or ())[2], int):
            problem = "is not [batch, heads, tokens, size] with a dynamic number of tokens"
            raise ValueError(f"the cache input '{entry.name}' {problem}. {EXPORT_IT}")
        return "batch", _fixed(entry, 1, self.config.heads), "tokens", _fixed(entry, 3, self.config.head_size)

    def _state_shape(self, session: str, entry: ModelInput, output: str) -> tuple[int | Literal["batch"], ...]:
        """A state keeps its shape, so its output can give a size that its input leaves open."""
        made = next((each.dims for each in self.models[session].outputs if each.name == output), None)
        dims = [*(entry.dims or ())]
        if made and len(made) == len(dims):
            dims = [size if isinstance(size, int) else dim for dim, size in zip(dims, made, strict=True)]
        dynamic = [axis for axis, dim in enumerate(dims) if not isinstance(dim, int)]
        batch = next((axis for axis in dynamic if "batch" in str(dims[axis]).lower()), 0)
        if not dims or set(dynamic) - {batch}:
            problem = f"the model does not give the sizes of the state '{entry.name}', which must start as zeros."
            raise ValueError(f"{problem} Export it with only its batch axis dynamic.")
        return tuple(dim if isinstance(dim, int) else "batch" for dim in dims)


def _fixed(entry: ModelInput, axis: int, configured: int | None) -> int:
    declared = (entry.dims or ())[axis]
    if size := (declared if isinstance(declared, int) else configured):
        return size
    step = "Put its genai_config.json or config.json beside it, or name that as `generate.config`."
    raise ValueError(f"the model gives no size for axis {axis} of '{entry.name}'. {step}")
