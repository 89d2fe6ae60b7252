"""What a decoder's configuration files say of its sizes and its special tokens."""

import json
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from bench.core.errors import BenchError
from bench.core.record import Record

# It holds the place of Whisper's language token until the model has heard the recording.
UNKNOWN_LANGUAGE = -1
NAME_THEM = "Give the start tokens as `inputs: {decoder_input_ids: {shape: [1, N], value: [...]}}`."
GENERATION_CONFIG = "generation_config.json"
# Where transformers looks for the decoder of a model that has several parts.
DECODER_SECTIONS = ("decoder", "generator", "text_config")

Settings = dict[str, Any]


class StartSettings(Record):
    """The keys of a generation config that decide the start tokens, under transformers' names."""

    decoder_start_token_id: int | None = None
    bos_token_id: int | None = None
    forced_bos_token_id: int | None = None
    forced_decoder_ids: tuple[tuple[int, int | None], ...] | None = None
    """Positions with their tokens. This and the rest are Whisper's."""
    language: str | None = None
    task: str | None = None
    lang_to_id: dict[str, int] | None = None
    task_to_id: dict[str, int] | None = None
    no_timestamps_token_id: int | None = None
    return_timestamps: bool | None = None

    def tokens(self) -> list[int]:
        """The start tokens. The second is UNKNOWN_LANGUAGE where transformers would detect the language."""
        first = self.decoder_start_token_id
        if first is None:
            first = self.bos_token_id or 0
        if self.forced_bos_token_id is not None:
            return [first, self.forced_bos_token_id]
        return [first, *self._with_timestamps_token(self._language_and_task())]

    def _language_and_task(self) -> list[int]:
        if self.language:
            return [self._language_token(self.language), *self._task_token(self.task or "transcribe")]
        detected = [UNKNOWN_LANGUAGE] if self.lang_to_id else []
        if self.task:
            return [*detected, *self._task_token(self.task)]
        forced = dict(self.forced_decoder_ids or ())
        if 1 not in forced:
            return detected
        tokens = [token for token in forced.values() if token is not None]
        return detected + tokens if forced[1] is None else tokens

    def _with_timestamps_token(self, tokens: list[int]) -> list[int]:
        if self.no_timestamps_token_id is None:
            return tokens
        others = [token for token in tokens if token != self.no_timestamps_token_id]
        return others if self.return_timestamps else [*others, self.no_timestamps_token_id]

    def _task_token(self, task: str) -> list[int]:
        if not self.task_to_id:
            return []
        if task not in self.task_to_id:
            raise BenchError("bad_model", f"The generation config has no token for its task {task!r}. {NAME_THEM}")
        return [self.task_to_id[task]]

    def _language_token(self, language: str) -> int:
        """A language is written as its token, its code or its English name."""
        known, language = self.lang_to_id or {}, language.lower()
        token = language if language in known else f"<|{language}|>"
        if token not in known:
            token = f"<|{_code_of(language)}|>"
        if token not in known:
            message = f"The generation config has no token for its language {language!r}. {NAME_THEM}"
            raise BenchError("bad_model", message)
        return known[token]


def _code_of(language: str) -> str | None:
    try:
        from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE
    except ImportError:
        problem = f"The generation config names the language {language!r}, and only transformers knows its code."
        raise BenchError("bad_model", f"{problem} Install transformers, or write the code there, as in 'en'.") from None
    code: str | None = TO_LANGUAGE_CODE.get(language)
    return code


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
