"""What a decoder's configuration files say of its sizes and its special tokens."""

import json
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from bench.core.errors import BenchError
from bench.core.record import Record
from bench.scenario.start_tokens import StartSettings

GENERATION_CONFIG = "generation_config.json"
# Where transformers looks for the decoder of a model that has several parts.
DECODER_SECTIONS = ("decoder", "generator", "text_config")

Settings = dict[str, Any]


class DecoderConfig(Record):
    context: int | None = None
    """The most tokens that the decoder can hold."""
    encoder_context: int | None = None
    vocabulary: int | None = None
    heads: int | None = None
    head_size: int | None = None
    in_place: bool = False
    start: StartSettings = StartSettings()
    """How the decoder of an encoder-decoder starts."""
    end_tokens: tuple[int, ...] = ()


def read_config(path: Path | None) -> DecoderConfig:
    """Read a genai_config.json or a checkpoint's config.json, and any generation_config.json beside it."""
    if path is None:
        return DecoderConfig()
    try:
        written = _given(json.loads(path.read_bytes()))
        if "search" in written:
            fields = _sizes_of_genai(written) | _special_tokens(written["model"], path)
        else:
            fields = _sizes_of_checkpoint(written) | _special_tokens(written, path)
        return DecoderConfig(**_given(fields))
    except OSError as error:
        message = f"Cannot read {error.filename}: {error.strerror}. Check `generate.config`."
        raise BenchError("bad_model", message) from None
    except (ValidationError, ValueError, TypeError, KeyError, AttributeError):
        message = f"{path} is neither a model's config.json nor a genai_config.json. Name one as `generate.config`."
        raise BenchError("bad_model", message) from None


def _given(settings: Settings) -> Settings:
    """Drop the nulls, which transformers writes for what is not set."""
    return {key: value for key, value in settings.items() if value is not None}


def _decoder_section(written: Settings) -> Settings:
    return next((_given(written[name]) for name in DECODER_SECTIONS if written.get(name)), {})


def _sizes_of_genai(written: Settings) -> Settings:
    model, decoder = written["model"], written["model"]["decoder"]
    return {
        "context": model.get("context_length"),
        "vocabulary": model.get("vocab_size"),
        "heads": decoder.get("num_key_value_heads"),
        "head_size": decoder.get("head_size"),
        "in_place": written["search"].get("past_present_share_buffer"),
    }


def _sizes_of_checkpoint(written: Settings) -> Settings:
    decoder, encoder = written | _decoder_section(written), written.get("encoder", written)

    def first(*keys: str) -> Any:
        return next((decoder[key] for key in keys if key in decoder), None)

    width = first("hidden_size", "n_embd", "d_model")
    heads = first("decoder_attention_heads", "num_attention_heads", "n_head", "num_heads")
    context = first("max_target_positions", "max_position_embeddings")
    # T5 has relative positions, and its `n_positions` limits nothing.
    if "relative_attention_num_buckets" not in decoder:
        context = context or first("n_positions")
    return {
        "context": context,
        "encoder_context": encoder.get("max_position_embeddings"),
        "vocabulary": first("vocab_size"),
        "heads": first("num_key_value_heads") or heads,
        "head_size": first("head_dim", "d_kv") or (width and heads and width // heads),
    }


def _special_tokens(written: Settings, path: Path) -> Settings:
    """As in transformers, generation_config.json comes first, then the model's own keys, and then its decoder's."""
    of_the_model = _decoder_section(written) | _given(written)
    beside = path.with_name(GENERATION_CONFIG)
    if not beside.is_file():
        return _tokens_in(of_the_model)
    try:
        settings = _given(json.loads(beside.read_bytes()))
        inherited = ["forced_decoder_ids", "eos_token_id"]
        if not settings.keys() & {"decoder_start_token_id", "bos_token_id"}:
            inherited += ["decoder_start_token_id", "bos_token_id"]
        return _tokens_in({key: of_the_model.get(key) for key in inherited} | settings)
    except (ValueError, AttributeError):
        message = f"{beside} does not hold a model's generation settings. Download it again, or remove it."
        raise BenchError("bad_model", message) from None


def _tokens_in(settings: Settings) -> Settings:
    end = settings.get("eos_token_id")
    return {"start": StartSettings.model_validate(settings), "end_tokens": [end] if isinstance(end, int) else end}
