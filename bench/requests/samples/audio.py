"""Audio as samples."""

import math
import re
from collections import Counter

import numpy as np
import soundfile
from PIL import Image
from scipy.signal import resample_poly

from bench.core import limits
from bench.core.errors import BenchError
from bench.requests.samples.items import Item, unreadable
from bench.requests.samples.processor import as_input, find_processor, origin, other_inputs
from bench.requests.samples.reader import Arrays, Destination, Reader, tally
from bench.scenario.model import ModelInput
from bench.scenario.schema import LEAST_RATE, MOST_RATE, Preprocess
from bench.scenario.values import SAMPLE_RATE, Array, dtype_of

USUAL_RATE = 16_000
# In these, `do_normalize` is what the scenario's `normalize` is. In others it scales the features.
NORMALIZE_WAVEFORMS = ("Wav2Vec2FeatureExtractor", "SpeechT5FeatureExtractor")
DRAWN = 240, 80


class Audio(Reader):
    def __init__(self, target: Destination) -> None:
        """Under `stream`, a recording is a stream, and gets a first axis of chunks."""
        self._target, self._asked = target, target.scenario.preprocess or Preprocess()
        self._processor = processor = find_processor(target.files, "audio")
        self._entry = (processor and target.open_input(processor.main)) or _audio_input(target)
        self._wanted = target.wanted(self._entry) or (None, None)
        self._origin, self._adjusted = origin(self._asked, processor), Counter[str]()
        self._others: list[str] = []
        self._rate_inputs = [entry for entry in target.inputs if re.search(SAMPLE_RATE, entry.name.lower())]
        self._rate = self._sample_rate()
        self._takes_features = False
        if not processor and any((size or 1) > 1 for size in self._wanted[1:-1]):
            raise target.refusal("audio", "an input for the waveform, or else the model's preprocessor_config.json")
        stream = target.scenario.stream
        self._is_stream = bool(stream)
        self._hop = round(stream.every * self._rate / 1e3) if stream and stream.every else self._wanted[-1]

    def _sample_rate(self) -> int:
        if self._asked.sample_rate:
            return self._asked.sample_rate
        if self._processor:
            rate = self._processor.settings.get("sampling_rate")
            if not isinstance(rate, int) or not LEAST_RATE <= rate <= MOST_RATE:
                problem = f"{self._processor.path} has no `sampling_rate` of {LEAST_RATE:,} to {MOST_RATE:,} Hz."
                raise BenchError("bad_data", f"{problem} Give `sample_rate` under `preprocess`.")
            return rate
        specs = [self._target.scenario.inputs.get(entry.name) for entry in self._rate_inputs]
        given = [spec.value[0] for spec in specs if spec and spec.value]
        return next((rate for rate in given if isinstance(rate, int)), USUAL_RATE)

    def read(self, item: Item) -> Arrays:
        rates = {entry.name: np.full([1] * len(entry.dims or ()), self._rate) for entry in self._rate_inputs}
        values, others = self._prepared(self._waveform(item), item)
        if self._is_stream:
            return rates | {self._entry.name: self._chunks(values, item)}
        if not self._takes_features and (length := self._wanted[-1]):
            had = values.shape[-1]
            self._adjusted["cut" if had > length else "padded"] += had != length
            values = _cut_or_padded(values, length)
            others = {key: _cut_or_padded(own, length) for key, own in others.items() if own.shape[-1:] == (had,)}
        others = other_inputs(self._target, others, item)
        self._others = list(others)
        return rates | {self._entry.name: self._fitted(values, item)} | others

    def _prepared(self, wave: Array, item: Item) -> tuple[Array, Arrays]:
        """The waveform or the features, and the processor's other outputs."""
        if self._asked.normalize:
            wave = (wave - wave.mean()) / math.sqrt(wave.var() + 1e-7)
        processor = self._processor
        if not processor:
            return wave, {}
        changed: dict[str, object] = {"sampling_rate": self._rate}
        if self._asked.normalize is not None and processor.name in NORMALIZE_WAVEFORMS:
            changed["do_normalize"] = False
        # Beside `input_ids`, an `attention_mask` is that of the text.
        has_text = any(entry.name == "input_ids" and entry.kind != "optional" for entry in self._target.inputs)
        options = {"return_attention_mask": True} if self._target.open_input("attention_mask") and not has_text else {}
        made = processor.prepare(wave, item.name, changed, **options)
        if has_text:
            made.pop("attention_mask", None)
        values = made.pop(processor.main)
        self._takes_features = processor.main != "input_values" or values.size != values.shape[-1]
        return (values if self._takes_features else values.ravel()), made

    def _chunks(self, wave: Array, item: Item) -> Array:
        """A chunk that is longer than its interval starts with the end of the one before."""
        if not self._hop or self._takes_features:
            raise BenchError("bad_data", "A stream of audio needs a waveform input and `stream.every`. Add that.")
        length = self._wanted[-1] or self._hop
        wave = np.pad(wave, (max(0, length - self._hop), max(0, length - len(wave))))
        chunks = np.lib.stride_tricks.sliding_window_view(wave, length)[:: self._hop]
        limits.require_within(limits.CHUNKS, len(chunks), item.name, "chunks", "Cut it into shorter recordings.")
        return np.stack([self._fitted(chunk, item) for chunk in chunks])

    def _waveform(self, item: Item) -> Array:
        try:
            with soundfile.SoundFile(item.file) as file:
                rate, seconds = file.samplerate, file.frames // file.samplerate
                limits.require_within(limits.AUDIO_SECONDS, seconds, item.name, "seconds", "Cut it into requests.")
                frames = file.read(dtype="float32", always_2d=True)
        except soundfile.LibsndfileError as error:
            raise unreadable(item, "audio", ValueError(error.error_string)) from None
        if not len(frames):
            raise unreadable(item, "audio", ValueError("it is empty"))
        self._adjusted["mixed down to mono"] += frames.shape[1] > 1
        self._adjusted[f"resampled from {rate:,} Hz"] += rate != self._rate
        return np.asarray(resample_poly(frames.mean(axis=1), self._rate, rate), np.float32)

    def _fitted(self, values: Array, item: Item) -> Array:
        if dtype_of(self._entry).kind == "i":
            values = (values * 32768).round().clip(-32768, 32767)
        return as_input(self._target, self._entry, np.atleast_2d(values), item)

    def steps(self) -> list[str]:
        done = [f"mono at {self._rate:,} Hz"]
        if self._asked.normalize:
            done.append("scaled to a mean of 0 and a variance of 1")
        if self._processor:
            done.append(f"transformers' {self._processor.name}")
        if self._is_stream:
            done.append(f"a chunk for every {self._hop or 0:,} values")
        names = ", ".join(f"'{name}'" for name in (self._entry.name, *self._others))
        return [f"To {names}{self._origin}: {'; '.join(done)}.", *tally("them", self._adjusted)]

    def describe(self, arrays: Arrays) -> str:
        return super().describe({self._entry.name: arrays[self._entry.name]})

    def draw(self, arrays: Arrays) -> Image.Image:
        """Draw the features, or the outline of the waveform."""
        values = arrays[self._entry.name].astype(np.float32)
        if self._takes_features:
            first = values.reshape(-1, *np.atleast_2d(values).shape[-2:])[0]
            shade = (first - values.min())[::-1] / (np.ptp(values) or 1)
        else:
            wave = np.abs(values.ravel() if self._is_stream else values.reshape(-1, values.shape[-1])[0])
            peaks = np.array([part.max(initial=0) for part in np.array_split(wave, DRAWN[0])])
            shade = np.abs(np.linspace(-1, 1, DRAWN[1]))[:, None] * (peaks.max() or 1) <= peaks
        return Image.fromarray((255 - 200 * shade).astype(np.uint8)).resize(DRAWN)


def _audio_input(target: Destination) -> ModelInput:
    for entry in target.open_inputs:
        is_other = re.search(f"{SAMPLE_RATE}|mask|state|len|ids$", entry.name.lower())
        if not is_other and dtype_of(entry).kind in "fi":
            return entry
    raise target.refusal("audio", "an input for the waveform")


def _cut_or_padded(values: Array, length: int) -> Array:
    padding = [(0, 0)] * (values.ndim - 1) + [(0, max(0, length - values.shape[-1]))]
    return np.pad(values[..., :length], padding)
