"""The tokens with which transformers' `generate` starts the decoder of an encoder-decoder."""

from bench.core.errors import BenchError
from bench.core.record import Record

# It holds the place of Whisper's language token until the model has heard the recording.
UNKNOWN_LANGUAGE = -1
NAME_THEM = "Give the start tokens as `inputs: {decoder_input_ids: {shape: [1, N], value: [...]}}`."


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
