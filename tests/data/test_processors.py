"""A model's processor file gives the arrays that transformers gives."""

import gc
import json
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import psutil
import pytest
import soundfile
from onnx import TensorProto, helper
from PIL import Image

from bench.core.errors import BenchError
from bench.core.progress import Progress
from bench.fleet.job_files import FileCollector
from bench.requests.samples import processor
from bench.scenario.flags import Flags
from bench.store.suite import Subject
from tests.conftest import prepare
from tests.data.reading import read, taking
from tests.data.test_audio import tone
from tests.data.test_images import picture, saved
from tests.models import INT64

pytestmark = pytest.mark.xdist_group("processors")

FILE, NESTED, CONFIG = "preprocessor_config.json", "processor_config.json", "config.json"
ANY_SIZE = ["n", 3, "h", "w"]
NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (75, 131, 3), np.uint8))
WITHOUT_PYTORCH = (
    "import runpy, sys; sys.modules.update(torch=None, torchvision=None, torchaudio=None); "
    "del sys.argv[0]; runpy.run_path(sys.argv[0])"
)


def images(family, **settings):
    return {"image_processor_type": f"{family}ImageProcessor", **settings}


def audio(family, rate=16000, **settings):
    return {"feature_extractor_type": f"{family}FeatureExtractor", "sampling_rate": rate, **settings}


@pytest.fixture(scope="module", autouse=True)
def one_process_for_all():
    server = processor.server_without(processor.PYTORCH)
    yield
    server.stop()


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))


def with_sample(folder, files, rate=None):
    write(folder, files)
    if rate:
        noise = np.random.default_rng(0).normal(0.1, 0.05, rate // 2)
        soundfile.write(folder / "a.wav", tone(rate, 0.5) + noise, rate, "FLOAT")
    else:
        NOISE.save(folder / "a.png")
    return folder


def ask_transformers(folders, *python_options):
    script = Path(__file__).with_name("auto_processors.py")
    subprocess.run([sys.executable, *python_options, script, *folders], check=True, capture_output=True)


def assert_same_as_theirs(folder, is_static=False, tolerance=0.0):
    """For a model that has an input for each of the processor's outputs."""
    assert not (folder / "failure.txt").exists(), (folder / "failure.txt").read_text()
    theirs = dict(np.load(folder / "theirs.npz"))
    inputs = {
        name: (
            list(array.shape) if is_static else [f"{name}_{axis}" for axis in range(array.ndim)],
            helper.np_dtype_to_tensor_dtype(array.dtype),
        )
        for name, array in theirs.items()
    }
    found = read(taking(folder, **inputs), data=next(folder.glob("a.*")).name)
    assert not found.warnings, folder.name
    for name, array in theirs.items():
        np.testing.assert_allclose(
            found.feeds[0][name], array, rtol=0, atol=tolerance, strict=True, err_msg=f"{folder.name}: {name}"
        )


def test_files_of_every_style_give_what_transformers_gives(tmp_path):
    of_images = {
        "divided twice": {FILE: images("EfficientNet", size=32, include_top=True)},
        "padded": {FILE: images("Sam", size={"longest_edge": 64}, pad_size={"height": 64, "width": 64})},
        "old": {FILE: {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 56, "crop_pct": 0.875}},
        "old with a mask": {FILE: {"feature_extractor_type": "DetrFeatureExtractor", "size": 40, "max_size": 60}},
        "no type": {FILE: {"size": 40, "crop_size": 32}, CONFIG: {"model_type": "mobilevit"}},
        "fast": {FILE: {"image_processor_type": "CLIPImageProcessorFast", "size": 40, "crop_size": 40}},
        "nested first": {NESTED: {"image_processor": images("Levit", size=32, crop_size=32)}, FILE: images("ViT")},
        "not nested": {NESTED: {"patch_size": 14}, FILE: images("ViT", size=24)},
        "patches": {FILE: images("Siglip2", max_num_patches=16)},
    }
    of_audio = {
        "nested waveform": {NESTED: {"feature_extractor": audio("Wav2Vec2", do_normalize=True)}},
        "nested features": {NESTED: {"feature_extractor": audio("Whisper", chunk_length=1)}},
        "features and a mask": {FILE: audio("SeamlessM4T")},
        "audio of no type": {FILE: {"do_normalize": True}, CONFIG: {"model_type": "hubert"}},
    }
    folders = [with_sample(tmp_path / name, files) for name, files in of_images.items()]
    folders += [with_sample(tmp_path / name, files, 16000) for name, files in of_audio.items()]
    # Equal to the last bit, whether or not PyTorch is installed beside bench.
    ask_transformers(folders, "-c", WITHOUT_PYTORCH)
    for folder in folders:
        assert_same_as_theirs(folder)
        assert_same_as_theirs(folder, is_static=True)


IMAGE_FAMILIES = """Aria Beit Bit Blip BridgeTower CLIP Chameleon ChineseCLIP ConditionalDetr ConvNext DPT DeepseekVL
    DeepseekVLHybrid DeformableDetr DeiT Detr Donut EfficientNet Flava GLPN Gemma3 GotOcr2 GroundingDino Idefics2 Janus
    Levit Llava LlavaNext LlavaOnevision Mllama MobileNetV1 MobileNetV2 MobileViT Nougat OwlViT Owlv2 Perceiver Pixtral
    PoolFormer PromptDepthAnything Pvt Qwen2VL RTDetr Sam SegGpt Segformer Siglip Siglip2 SuperPoint Swin2SR TextNet Tvp
    ViT VideoMAE Vilt Vivit Yolos"""
OLD_FAMILIES = "Beit CLIP ConvNext DPT DeiT Detr Donut Levit MobileNetV2 MobileViT PoolFormer Segformer ViT Yolos"
MODEL_TYPES = "beit clip convnext deit dinov2 mobilenet_v2 regnet resnet segformer swin vit"
AUDIO_FAMILIES = {"Clvp": 22050, "Dac": 16000, "Encodec": 24000, "Gemma3nAudio": 16000, "SeamlessM4T": 16000}
AUDIO_FAMILIES |= {"Speech2Text": 16000, "SpeechT5": 16000, "Wav2Vec2": 16000, "Whisper": 16000}


@pytest.mark.slow
def test_many_families_give_what_transformers_gives(tmp_path):
    files = {family: {FILE: images(family)} for family in IMAGE_FAMILIES.split()}
    for family in OLD_FAMILIES.split():
        files[f"old {family}"] = {FILE: {"feature_extractor_type": f"{family}FeatureExtractor", "size": 96}}
    for model_type in MODEL_TYPES.split():
        files[f"type {model_type}"] = {FILE: {"size": 96}, CONFIG: {"model_type": model_type}}
    rates = dict(AUDIO_FAMILIES)
    if find_spec("torch"):
        files |= {family: {FILE: images(family)} for family in ("Mask2Former", "MaskFormer", "ZoeDepth", "Pix2Struct")}
        rates |= {"AST": 16000, "Clap": 48000}
    of_images = [with_sample(tmp_path / name, own) for name, own in files.items()]
    of_audio = [with_sample(tmp_path / name, {FILE: audio(name, rate)}, rate) for name, rate in rates.items()]
    ask_transformers(of_images + of_audio)
    # The families that need PyTorch share a process too.
    with_torch = processor.server_without(processor.PYTORCH - {"torch"})
    for folder in of_images:
        assert_same_as_theirs(folder)
    for folder in of_audio:
        # Where PyTorch is installed, transformers computes some spectra with it.
        assert_same_as_theirs(folder, tolerance=1e-3)
    with_torch.stop()


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({FILE: {"config": {"size": 8}}}, "names no processor for images"),
        ({FILE: {"config": {"size": 8}}, CONFIG: {"model_type": "vit"}}, r"knows none of its keys \(config\)"),
        ({FILE: images("ViT", config={"size": 8})}, "knows none of its keys"),
        ({NESTED: {"processor_class": "CLIPProcessor"}, CONFIG: {"model_type": "clip"}}, "holds no settings"),
        ({FILE: images("Homemade", size=8)}, "has no HomemadeImageProcessor"),
        ({FILE: {"image_processor_type": "pipeline"}}, "has no pipeline"),
        ({FILE: audio("Whisper")}, "has no WhisperFeatureExtractor for images"),
        ({FILE: images("ViT", size={"side": 8})}, "size must have"),
        ({FILE: images("ViT", image_mean=[1, 2])}, r"cannot prepare .*a\.png"),
        ({FILE: images("ViT", size=100_000)}, "the limit is 8,192"),
    ],
)
def test_a_file_that_cannot_be_used_is_an_error_that_names_it(tmp_path, files, cause):
    with pytest.raises(BenchError, match=cause) as raised:
        read(taking(with_sample(tmp_path, files), x=ANY_SIZE), data="a.png")
    assert "processor_config.json" in raised.value.message


def test_a_models_own_code_is_never_run(tmp_path, monkeypatch):
    for name in ("own.py", "transformers.py"):
        (tmp_path / name).write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    monkeypatch.chdir(tmp_path)
    own = {"auto_map": {"AutoImageProcessor": "own.Own"}, "size": 8}
    model = taking(with_sample(tmp_path, {FILE: own, CONFIG: {"model_type": "vit"}}), x=ANY_SIZE)
    with pytest.raises(BenchError, match="own code, which bench never runs"):
        read(model, data="a.png")
    write(tmp_path, {FILE: own | images("ViT")})
    assert read(model, data="a.png").arrays[0].shape == (1, 3, 8, 8)
    assert not (tmp_path / "ran").exists()


def test_a_missing_library_is_named_and_enough_keys_need_none(tmp_path, monkeypatch):
    model = taking(with_sample(tmp_path, {FILE: images("DINOv3ViT")}), x=ANY_SIZE)
    monkeypatch.setattr(processor, "find_spec", lambda name: name == "transformers")
    with pytest.raises(BenchError, match="needs `torch` and `torchvision`"):
        read(model, data="a.png")
    monkeypatch.setattr(processor, "find_spec", lambda name: None)
    with pytest.raises(BenchError, match=r"needs `ortbench\[processors\]`"):
        read(model, data="a.png")
    found = read(model, data="a.png", preprocess={"size": 8, "mean": 0, "std": 1})
    assert (found.arrays[0].shape, "by `preprocess` alone" in found.said) == ((1, 3, 8, 8), True)


def test_the_scenarios_keys_override_the_file_one_by_one(tmp_path):
    write(tmp_path, {FILE: images("ViT", size=8, image_mean=[0.1, 0.2, 0.3], image_std=0.5)})
    name, pixels = saved(tmp_path / "a.png", picture()), np.asarray(picture())

    def prepared(**keys):
        return read(taking(tmp_path, x=[1, 8, 8, 3]), data=name, preprocess=keys).arrays[0][0]

    np.testing.assert_allclose(prepared(mean=0.4), (pixels / 255 - 0.4) / 0.5, atol=1e-6)
    np.testing.assert_allclose(prepared(mean=100, std=50), (pixels - 100.0) / 50, atol=1e-6)
    np.testing.assert_allclose(prepared(channels="bgr"), (pixels[..., ::-1] / 255 - [0.1, 0.2, 0.3]) / 0.5, atol=1e-6)
    plain = read(taking(tmp_path, x=([8, 8, 3], TensorProto.UINT8)), data=name)
    assert np.array_equal(plain.arrays[0], pixels)
    assert np.array_equal(Image.open(plain.workload.previews[0].image), pixels)
    write(tmp_path, {FILE: images("GLPN", size_divisor=8)})
    with pytest.raises(BenchError, match=r"preprocess\.mean: GLPNImageProcessorPil has no `image_mean`"):
        prepared(mean=0.4)


def test_another_size_than_the_processors(tmp_path):
    name = saved(tmp_path / "a.png", picture(16, 64))
    plain = {"do_normalize": False, "do_rescale": False}
    model = taking(tmp_path, x=ANY_SIZE, pixel_mask=(["n", "h", "w"], INT64))

    def corner(**keys):
        found = read(model, data=name, **keys)
        pixels = found.feeds[0]["x"]
        return pixels.shape[2:], pixels[0, :, 0, 0].tolist(), list(found.warnings)

    write(tmp_path, {FILE: images("ViT", size=8, **plain)})
    assert corner(dims={"h": 16, "w": 16}) == ((16, 16), [0, 255, 0], [])
    assert corner(preprocess={"fit": "pad"}) == ((8, 8), [114] * 3, [])
    write(tmp_path, {FILE: images("Detr", size={"shortest_edge": 8, "longest_edge": 64}, **plain)})
    assert corner(preprocess={"resize": 4}) == ((4, 16), [0, 255, 0], [])
    assert corner(preprocess={"size": 16}) == ((16, 16), [255, 0, 0], [])
    assert corner(dims={"h": 16, "w": 16}) == ((16, 16), [255, 0, 0], ["guessed_preprocessing"])
    assert corner(dims={"h": 16, "w": 16}, preprocess={"fit": "stretch"}) == ((16, 16), [0, 255, 0], [])
    (feed,) = read(model, data=name, inputs={"x": {"shape": "2x3x8x32"}}).feeds
    assert (feed["x"].shape, feed["pixel_mask"].shape) == ((2, 3, 8, 32), (2, 8, 32))


def test_a_waveform_and_its_mask_are_padded_to_the_models_length(tmp_path):
    soundfile.write(tmp_path / "a.wav", tone(16000), 16000)
    write(tmp_path, {FILE: audio("Wav2Vec2", 8000, do_normalize=True)})
    model = taking(tmp_path, audio=[1, 3000], attention_mask=([1, 3000], INT64))
    (feed,) = read(model, data="a.wav").feeds
    assert (feed["audio"][0, :2000].std(), np.abs(feed["audio"][0, 2000:]).max()) == (pytest.approx(1, abs=1e-3), 0)
    assert feed["attention_mask"][0].tolist() == [1] * 2000 + [0] * 1000
    (unscaled,) = read(model, data="a.wav", preprocess={"normalize": False}).arrays
    assert unscaled.max() == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize(("folder", "keys"), [(".", {}), ("other", {"preprocess": f"other/{NESTED}"})])
def test_a_host_of_a_fleet_gets_the_processors_files(tmp_path, scenario, folder, keys):
    model = taking(with_sample(tmp_path, {}), x=ANY_SIZE)
    write(tmp_path / folder, {NESTED: {"image_processor": {"size": 8}}, CONFIG: {"model_type": "vit"}})
    collector = FileCollector(Flags(), Progress())
    files = collector.collect(Subject(path=str(scenario(model=model, data="a.png", **keys))))
    for name, digest in files.files.items():
        (tmp_path / "host" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(collector.paths[digest], tmp_path / "host" / name)
    there = prepare(files.opened(tmp_path / "host"), tmp_path / "inputs")
    assert there.workload.shapes[0].inputs[0].shape == (1, 3, 8, 8)


@pytest.mark.slow
@pytest.mark.parametrize("data", ["a.png", "t.csv"])
def test_the_processors_process_ends_before_anything_is_timed(tmp_path, data):
    model = taking(with_sample(tmp_path, {FILE: images("ViT")}), x=ANY_SIZE)
    (tmp_path / "t.csv").write_text("file\na.png\n")
    processor.server_without(processor.PYTORCH).stop()
    before = psutil.Process().children()
    gc.disable()
    try:
        read(model, data=data)
        assert psutil.Process().children() == before
    finally:
        gc.enable()
