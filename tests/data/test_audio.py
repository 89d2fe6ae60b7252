import numpy as np
import pytest
import soundfile

from bench.core.errors import BenchError
from tests import models
from tests.data.reading import read, taking
from tests.models import INT64, node, tensor


def tone(rate, seconds=0.25, hertz=440):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(int(rate * seconds)) / rate)


def test_stereo_and_other_rates_give_the_same_waveform(tmp_path):
    (tmp_path / "clips").mkdir()
    soundfile.write(tmp_path / "clips/a.wav", tone(16000), 16000)
    # The second channel also has a tone that 16 kHz cannot hold, and that must not fold back.
    stereo = np.stack([1.5 * tone(44100), 0.5 * tone(44100) + tone(44100, hertz=12000)], axis=1)
    soundfile.write(tmp_path / "clips/b.FLAC", stereo, 44100, format="FLAC")
    soundfile.write(tmp_path / "clips/c.wav", tone(8000), 8000)
    found = read(taking(tmp_path, audio=["n", "t"], sr=([], INT64)), data="clips")
    assert len(found.feeds) == 3
    for feed in found.feeds:
        np.testing.assert_allclose(feed["audio"][0, 50:-50], tone(16000)[50:-50], atol=0.01)
        assert feed["sr"] == 16000
    assert "1 mixed down to mono, 1 resampled from 44,100 Hz" in found.said


def test_the_scenario_gives_the_rate_and_the_model_the_length(tmp_path):
    soundfile.write(tmp_path / "a.wav", tone(16000), 16000)
    keys = {"sample_rate": 8000, "normalize": True}
    (wave,) = read(taking(tmp_path, audio=[1, 1, 3000]), data="a.wav", preprocess=keys).arrays[0][0]
    assert (wave[:2000].std(), np.abs(wave[2000:]).max()) == (pytest.approx(1, abs=1e-3), 0)


def test_a_recording_is_a_stream_whose_chunks_can_overlap(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.arange(64) / 64, 1000, "FLOAT")
    nodes = [node("Identity", ["x"], ["y"]), node("Identity", ["state"], ["stateN"])]
    outputs = [tensor("y", [1, 20]), tensor("stateN", [1, 2])]
    model = models.save(tmp_path / "m.onnx", nodes, [tensor("state", [1, 2]), tensor("x", [1, 20])], outputs)
    (feed,) = read(model, data="a.wav", stream={"every": "16ms"}, preprocess={"sample_rate": "1kHz"}).feeds
    assert (64 * feed["x"][:, 0, [0, -1]]).tolist() == [[0, 15], [12, 31], [28, 47], [44, 63]]


def test_an_unreadable_recording_is_named(tmp_path):
    (tmp_path / "a.wav").write_bytes(b"RIFF")
    with pytest.raises(BenchError, match=r"Cannot read .*a\.wav as audio"):
        read(taking(tmp_path, audio=["n", "t"]), data="a.wav")
