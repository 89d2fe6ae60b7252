import json

import numpy as np
import onnxruntime as ort
import pytest

from bench.core.errors import BenchError
from bench.scenario.decoder_config import UNKNOWN_LANGUAGE, read_config
from bench.scenario.decoder_export import export_task
from tests.generation import decoders
from tests.generation.test_generation import SHORT, arrays, prepared

START, TRANSLATE, TRANSCRIBE, NO_TIMESTAMPS = 3, 40, 41, 42
LANGUAGES = {f"<|{code}|>": token for token, code in enumerate(["en", "de", "fr", "hi", "ja", "pl", "sw", "tr"], 18)}
ENGLISH_ONLY = {"decoder_start_token_id": START, "no_timestamps_token_id": NO_TIMESTAMPS}
WHISPER = ENGLISH_ONLY | {"lang_to_id": LANGUAGES, "task_to_id": {"translate": TRANSLATE, "transcribe": TRANSCRIBE}}
DETECTING = WHISPER | {"forced_decoder_ids": [[1, None], [2, TRANSCRIBE]]}
IN_ENGLISH = {"decoder_start_token_id": START, "forced_decoder_ids": [[1, 18], [2, TRANSCRIBE], [3, NO_TIMESTAMPS]]}
WHISPERS = [
    (IN_ENGLISH, DETECTING, [START, UNKNOWN_LANGUAGE, TRANSCRIBE, NO_TIMESTAMPS]),
    ({}, DETECTING, [START, UNKNOWN_LANGUAGE, TRANSCRIBE, NO_TIMESTAMPS]),
    (IN_ENGLISH, WHISPER, [START, 18, TRANSCRIBE, NO_TIMESTAMPS]),
    ({}, WHISPER, [START, UNKNOWN_LANGUAGE, NO_TIMESTAMPS]),
    ({}, DETECTING | {"language": "de"}, [START, 19, TRANSCRIBE, NO_TIMESTAMPS]),
    ({}, DETECTING | {"language": "<|fr|>", "task": "translate"}, [START, 20, TRANSLATE, NO_TIMESTAMPS]),
    ({}, DETECTING | {"task": "translate", "return_timestamps": True}, [START, UNKNOWN_LANGUAGE, TRANSLATE]),
    ({}, ENGLISH_ONLY | {"forced_decoder_ids": [[1, NO_TIMESTAMPS]]}, [START, NO_TIMESTAMPS]),
]
OTHERS = [
    (IN_ENGLISH, None, [START, 18, TRANSCRIBE, NO_TIMESTAMPS]),
    ({"decoder_start_token_id": None, "decoder": {"decoder_start_token_id": 2, "bos_token_id": 0}}, None, [2]),
    ({"decoder_start_token_id": 5, "decoder": {"decoder_start_token_id": 2}}, None, [5]),
    ({"decoder_start_token_id": 2, "forced_bos_token_id": 0}, None, [2, 0]),
    ({"decoder_start_token_id": 7}, {"decoder_start_token_id": 2, "forced_bos_token_id": 0}, [2, 0]),
    ({"decoder_start_token_id": 0, "bos_token_id": 1}, {"eos_token_id": 1}, [0]),
    ({"bos_token_id": 1}, None, [1]),
]


def config_of(folder, config, generation_config):
    (folder / "config.json").write_text(json.dumps(config))
    if generation_config:
        (folder / "generation_config.json").write_text(json.dumps(generation_config))
    return read_config(folder / "config.json")


@pytest.mark.parametrize(("config", "generation_config", "tokens"), WHISPERS + OTHERS)
def test_start_tokens_come_from_the_generation_config_and_then_the_model(config, generation_config, tokens, tmp_path):
    assert config_of(tmp_path, config, generation_config).start.tokens() == tokens


@pytest.mark.slow
def test_whispers_start_tokens_are_those_of_transformers(tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    sizes = {f"{part}_{key}": 1 for part in ("encoder", "decoder") for key in ("layers", "attention_heads", "ffn_dim")}
    model = transformers.WhisperForConditionalGeneration(transformers.WhisperConfig(d_model=4, **sizes))
    heard = torch.zeros(1, 80, 3000)
    for config, settings, _ in [*WHISPERS, ({}, WHISPER | {"language": "Hindi"}, None)]:
        model.config.forced_decoder_ids = config.get("forced_decoder_ids")
        theirs = transformers.GenerationConfig(**{"return_timestamps": False} | settings)
        expected = model._retrieve_init_tokens(heard, 1, theirs, model.config, 3000, {})[0].tolist()
        tokens = config_of(tmp_path, config, settings).start.tokens()
        if UNKNOWN_LANGUAGE in tokens:
            tokens[1] = int(model.detect_language(heard, generation_config=theirs))
        assert tokens == expected


def test_each_samples_language_is_the_one_that_the_model_finds_likeliest(scenario, tmp_path):
    folder = decoders.encoder_decoder(tmp_path / "export")
    decoders.tokenizer(folder)
    config_of(folder, IN_ENGLISH, DETECTING)
    path = scenario(model=folder, generate={"new_tokens": 4}, data=str(decoders.texts(tmp_path / "texts.txt", 12)))
    workload, among, found = prepared(path, tmp_path)[1].workload, [*LANGUAGES.values()], set()
    encoder, decoder = (ort.InferenceSession(folder / f"{part}_model.onnx") for part in ("encoder", "decoder"))
    for feed in (arrays(workload, file) for file in [*workload.feeds, *workload.scored_feeds]):
        (hidden,) = encoder.run(None, {"input_ids": feed["input_ids"]})
        (logits,) = decoder.run(["logits"], {"input_ids": np.array([[START]]), "encoder_hidden_states": hidden})
        found.add(language := among[logits[0, 0, among].argmax()])
        assert feed["decoder_input_ids"].tolist() == [[START, language, TRANSCRIBE, NO_TIMESTAMPS]]
    assert len(found) > 1


def test_the_users_own_start_tokens_hold(scenario, tmp_path):
    folder = decoders.encoder_decoder(tmp_path / "export")
    config_of(folder, {}, DETECTING | {"task": "sing"})
    with pytest.raises(BenchError, match=r"no token for its task 'sing'.*decoder_input_ids"):
        prepared(scenario(model=folder, generate=SHORT), tmp_path)
    inputs = {"decoder_input_ids": {"shape": [1, 2], "value": [START, 17]}}
    workload = prepared(scenario(model=folder, generate=SHORT, inputs=inputs), tmp_path)[1].workload
    assert arrays(workload, workload.feeds[0])["decoder_input_ids"].tolist() == [[START, 17]]


def test_sizes_and_end_tokens_are_those_of_the_decoders_section(tmp_path):
    decoder = {"d_model": 64, "decoder_attention_heads": 4, "max_position_embeddings": 512, "eos_token_id": 2}
    found = config_of(tmp_path, {"encoder": {"hidden_size": 96}, "decoder": decoder, "eos_token_id": None}, None)
    assert (found.head_size, found.context, found.encoder_context, found.end_tokens) == (16, 512, None, (2,))
    assert config_of(tmp_path, {"eos_token_id": 2}, {"eos_token_id": [5, 6]}).end_tokens == (5, 6)


def test_a_broken_generation_config_is_named(tmp_path):
    with pytest.raises(BenchError, match=r"generation_config\.json does not hold"):
        config_of(tmp_path, {}, ["no settings"])


@pytest.mark.parametrize(
    ("model_type", "task"),
    [
        ("vision-encoder-decoder", "image-to-text"),
        ("pix2struct", "image-to-text"),
        ("whisper", "automatic-speech-recognition"),
        ("moonshine", "automatic-speech-recognition"),
        ("bart", "text2text-generation"),
    ],
)
def test_an_encoder_decoder_is_exported_for_what_its_encoder_takes(model_type, task):
    assert export_task({"model_type": model_type, "is_encoder_decoder": True}) == f"{task}-with-past"
