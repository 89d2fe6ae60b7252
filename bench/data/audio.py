"""Audio as samples."""

import math
import re
from collections import Counter
from collections.abc import Callable

import numpy as np
import soundfile
from PIL import Image
from scipy.signal import resample_poly

from bench.core.errors import BenchError, could_not_run
from bench.data.items import Item, unreadable
from bench.data.preprocess import Preprocessing, read_preprocessing
from bench.data.reader import Arrays, Reader, Target, repeated
from bench.data.tensors import fit
from bench.files import limits
from bench.scenario.model import ModelInput
from bench.scenario.values import SAMPLE_RATE, Array, dtype_of

USUAL_RATE = 16_000
# The configuration of a model that takes the waveform itself names one of these, or none.
WAVEFORMS = ("", "Wav2Vec2FeatureExtractor")
DRAWN = 240, 80


class Audio(Reader):
    def __init__(self, target: Target) -> None:
        """Under `stream`, a recording is a stream, and gets a first axis of chunks."""
        self._entry, found = _audio_input(target), read_preprocessing(target.files)
        self._wanted, self._origin, self._adjusted = (
            target.wanted(self._entry) or (None, None),
            found.origin,
            Counter[str](),
        )
        self._rate_inputs = [entry for entry in target.inputs if re.search(SAMPLE_RATE, entry.name.lower())]
        given = [
            spec.value[0] for e in self._rate_inputs if (spec := target.scenario.inputs.get(e.name)) and spec.value
        ]
        self._rate = found.merged.sample_rate or next((rate for rate in given if isinstance(rate, int)), USUAL_RATE)
        self._family = "" if found.family in WAVEFORMS else found.family
        self._features = _feature_extractor(found) if self._family else None
        self._normalizes = bool(found.merged.normalize) and not self._family
        if not self._family and any((size or 1) > 1 for size in self._wanted[1:-1]):
            raise target.refusal("audio", "an input for the waveform, or else the model's preprocessor_config.json")
        stream = target.scenario.stream
        self._is_stream = bool(stream)
        self._hop = round(stream.every * self._rate / 1e3) if stream and stream.every else self._wanted[-1]
        if stream and (not self._hop or self._family):
            raise BenchError("bad_data", "A stream of audio needs a waveform input and `stream.every`. Add that.")

    def read(self, item: Item) -> Arrays:
        wave = self._waveform(item)
        if self._normalizes:
            wave = (wave - wave.mean()) / math.sqrt(wave.var() + 1e-7)
        rates = {entry.name: np.full([1] * len(entry.dims or ()), self._rate) for entry in self._rate_inputs}
        if self._features:
            return rates | {self._entry.name: self._fitted(self._features(wave), item)}
        if self._is_stream and self._hop:
            # A chunk that is longer than its interval starts with the end of the one before.
            length = self._wanted[-1] or self._hop
            wave = np.pad(wave, (max(0, length - self._hop), max(0, length - len(wave))))
            chunks = np.lib.stride_tricks.sliding_window_view(wave, length)[:: self._hop]
            limits.require_within(limits.CHUNKS, len(chunks), item.name, "chunks", "Cut it into shorter recordings.")
            return rates | {self._entry.name: np.stack([self._fitted(chunk, item) for chunk in chunks])}
        if length := self._wanted[-1] or 0:
            self._adjusted["cut" if len(wave) > length else "padded"] += len(wave) != length
            wave = np.pad(wave[:length], (0, max(0, length - len(wave))))
        return rates | {self._entry.name: self._fitted(wave, item)}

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
        values = values.reshape([1] * (len(self._wanted) - values.ndim) + [*values.shape])
        return fit(repeated(values, self._wanted[0] if self._wanted[1:] else None), self._entry, item.name)

    def steps(self) -> list[str]:
        done = [f"mono at {self._rate:,} Hz", *["scaled to a mean of 0 and a variance of 1"] * self._normalizes]
        done += [f"features by {self._family}"] * bool(self._family)
        done += [f"a chunk for every {self._hop or 0:,} values"] * self._is_stream
        adjusted = ", ".join(f"{count:,} {what}" for what, count in self._adjusted.items() if count)
        return [
            f"To '{self._entry.name}'{self._origin}: {'; '.join(done)}.",
            *[f"Of them, {adjusted}."] * bool(adjusted),
        ]

    def describe(self, arrays: Arrays) -> str:
        return super().describe({self._entry.name: arrays[self._entry.name]})

    def draw(self, arrays: Arrays) -> Image.Image:
        """The features, or the outline of the waveform."""
        values = arrays[self._entry.name].astype(np.float32)
        if self._features:
            shade = np.atleast_2d(values[0] - values.min())[::-1] / (np.ptp(values) or 1)
        else:
            wave = np.abs(values.ravel() if self._is_stream else values.reshape(-1, values.shape[-1])[0])
            peaks = np.array([part.max(initial=0) for part in np.array_split(wave, DRAWN[0])])
            shade = np.abs(np.linspace(-1, 1, DRAWN[1]))[:, None] * (peaks.max() or 1) <= peaks
        return Image.fromarray((255 - 200 * shade).astype(np.uint8)).resize(DRAWN)


def _audio_input(target: Target) -> ModelInput:
    for entry in target.open_inputs:
        is_other = re.search(f"{SAMPLE_RATE}|mask|state|len|ids$", entry.name.lower())
        if not is_other and dtype_of(entry).kind in "fi":
            return entry
    raise target.refusal("audio", "an input for the waveform")


def _feature_extractor(found: Preprocessing) -> Callable[[Array], Array]:
    """A model is tied to the exact filters that it was trained with, so these are its own."""
    try:
        import transformers
    except ImportError:
        raise could_not_run("missing_extra", f"{found.family} needs `ortbench[speech]`. Install it.") from None
    kind = getattr(transformers, found.family, None) if found.family.endswith("FeatureExtractor") else None
    if kind is None:
        raise BenchError("bad_data", f"transformers has no {found.family}. Save its features as .npy files.")
    extractor = kind.from_dict(found.config)

    def features(wave: Array) -> Array:
        made = extractor(wave, sampling_rate=extractor.sampling_rate, return_tensors="np")
        return np.asarray(made[extractor.model_input_names[0]])

    return features
