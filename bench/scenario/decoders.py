"""Recognize a decoder with a cache from its inputs and outputs, and read what its configuration file says."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from bench.core.errors import BenchError
from bench.core.record import Record
from bench.core.request import CacheTensor, Generation
from bench.scenario.model import Model, ModelInput
from bench.scenario.values import dtype_of

# The inputs that the loop makes for each step, beside the cache.
OF_THE_LOOP = ("input_ids", "attention_mask", "position_ids", "cache_position", "use_cache_branch")
FROM_THE_ENCODER = ("encoder_hidden_states", "encoder_attention_mask")
EXPORT_IT = "Export it with a KV cache, as with Optimum's task text-generation-with-past, or name its checkpoint."


class DecoderConfig(Record):
    context: int | None = None
    """The most tokens that the decoder can hold."""
    encoder_context: int | None = None
    vocabulary: int | None = None
    heads: int | None = None
    head_size: int | None = None
    in_place: bool = False
    start_tokens: tuple[int, ...] = (0,)
    """Of the decoder of an encoder-decoder."""
    end_tokens: tuple[int, ...] = ()


def read_config(path: Path | None) -> DecoderConfig:
    """Of a genai_config.json, or of the config.json of a checkpoint."""
    if path is None:
        return DecoderConfig()
    try:
        written = json.loads(path.read_bytes())
        fields = _of_genai(written) if "search" in written else _of_checkpoint(written)
        return DecoderConfig(**{key: value for key, value in fields.items() if value not in (None, [])})
    except OSError as error:
        raise BenchError("bad_model", f"Cannot read {path}: {error.strerror}. Check `generate.config`.") from None
    except (ValidationError, ValueError, TypeError, KeyError, AttributeError, IndexError):
        message = f"{path} is neither a model's config.json nor a genai_config.json. Name one as `generate.config`."
        raise BenchError("bad_model", message) from None


def _of_genai(written: dict[str, Any]) -> dict[str, Any]:
    model, decoder = written["model"], written["model"]["decoder"]
    return {
        "context": model.get("context_length"),
        "vocabulary": model.get("vocab_size"),
        "heads": decoder.get("num_key_value_heads"),
        "head_size": decoder.get("head_size"),
        "in_place": written["search"].get("past_present_share_buffer"),
    }


def _of_checkpoint(written: dict[str, Any]) -> dict[str, Any]:
    def first(*keys: str) -> Any:
        return next((written[key] for key in keys if written.get(key) is not None), None)

    width, heads = first("hidden_size", "n_embd", "d_model"), first("num_attention_heads", "n_head", "num_heads")
    # T5 has relative positions, and its `n_positions` limits nothing.
    absolute = ["n_positions"] * ("relative_attention_num_buckets" not in written)
    start, end = first("decoder_start_token_id", "bos_token_id"), first("eos_token_id")
    forced = [token for _, token in first("forced_decoder_ids") or () if token is not None]
    return {
        "context": first("max_target_positions", "max_position_embeddings", *absolute),
        "encoder_context": first("max_position_embeddings"),
        "vocabulary": first("vocab_size"),
        "heads": first("num_key_value_heads") or heads,
        "head_size": first("head_dim", "d_kv") or (width and heads and width // heads),
        "start_tokens": [] if start is None else [start, *forced],
        "end_tokens": [end] if isinstance(end, int) else end,
    }


def cache_outputs(model: Model) -> dict[str, str]:
    """Each input that is part of a cache, to the name that its output has."""
    past = [entry.name for entry in model.inputs if re.match(r"past.*(key|value)|past[._]\d", entry.name)]
    names, found = {each.name for each in model.outputs}, {}
    for name in past:
        same = name.replace("past", "present", 1)
        found[name] = same if same in names else re.sub("^past(_key_values)?", "present", name)
    return found


@dataclass(frozen=True)
class Decoder:
    models: Mapping[str, Model]
    """By the name of their session."""
    config: DecoderConfig

    def generation(self, new_tokens: int) -> Generation:
        """Raises ValueError where these models cannot generate."""
        encoder, first, step = self._roles()
        cache = {name: self._tensor(step, name, output) for name, output in cache_outputs(self.models[step]).items()}
        for session, needed in ((step, [*filter(lambda own: own.grows, cache.values())]), (first, [*cache.values()])):
            made = {each.name for each in self.models[session].outputs}
            for name in (name for name in ("logits", *(own.output for own in needed)) if name not in made):
                raise ValueError(f"{self.models[session].path.name} has no output '{name}'. {EXPORT_IT}")
        in_place = self.config.in_place and "GroupQueryAttention" in self.models[step].operators
        return Generation(
            new_tokens=new_tokens, encoder=encoder, first=first, step=step, cache=cache, in_place=in_place
        )

    def _roles(self) -> tuple[str | None, str, str]:
        steps = [name for name, model in self.models.items() if cache_outputs(model)]
        others = [name for name in self.models if name not in steps]
        firsts = [name for name in others if any(each.name == "logits" for each in self.models[name].outputs)]
        encoders = [name for name in others if name not in firsts]
        if not steps:
            raise ValueError(f"no input is a KV cache, such as past_key_values.0.key. {EXPORT_IT}")
        if steps[1:] or firsts[1:] or encoders[1:]:
            raise ValueError("`models` can hold one encoder, one decoder and one decoder with a past. Remove the rest.")
        first, file = (firsts or steps)[0], self.models[(firsts or steps)[0]].path.name
        taken = {entry.name: entry for entry in self.models[first].inputs}
        if "input_ids" not in taken:
            raise ValueError(f"{file} has no input `input_ids`, so bench cannot give it tokens. Export it with one.")
        if (FROM_THE_ENCODER[0] in taken or any(".encoder." in name for name in taken)) != bool(encoders):
            problem = "does not take the encoder's output" if encoders else "needs its encoder"
            raise ValueError(f"{file} {problem}. Name the folder that holds all the files of one export.")
        if not firsts and "use_cache_branch" not in taken and (encoders or (taken["input_ids"].dims or ())[1:] == (1,)):
            raise ValueError(
                f"{file} cannot produce the first token. Name the folder that also holds decoder_model.onnx."
            )
        return next(iter(encoders), None), first, steps[0]

    def _tensor(self, session: str, name: str, output: str) -> CacheTensor:
        entry = next(entry for entry in self.models[session].inputs if entry.name == name)
        if len(entry.dims or ()) != 4 or isinstance((entry.dims or ())[2], int):
            problem = "is not [batch, heads, tokens, size] with a dynamic number of tokens"
            raise ValueError(f"the cache input '{name}' {problem}. {EXPORT_IT}")
        heads, size = _fixed(entry, 1, self.config.heads), _fixed(entry, 3, self.config.head_size)
        return CacheTensor(
            output=output, heads=heads, size=size, dtype=dtype_of(entry).name, grows=".encoder." not in name
        )


def _fixed(entry: ModelInput, axis: int, configured: int | None) -> int:
    declared = (entry.dims or ())[axis]
    if size := declared if isinstance(declared, int) else configured:
        return size
    step = "Put its genai_config.json or config.json beside it, or name that as `generate.config`."
    raise ValueError(f"the model gives no size for axis {axis} of '{entry.name}'. {step}")
