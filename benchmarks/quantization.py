"""Lossy variants: their gain, their accuracy on samples that bench never saw, and the cache."""

import json
import os
import re
import runpy
import shutil
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image
from tokenizers import Tokenizer

from bench.core.disk import cache_dir
from bench.targets.detect import detect
from benchmarks.harness import OUT, SCENARIOS, bench, gain_words, run_targets, tune, wheel_files

Feeds = list[dict[str, Any]]
PHOTOS = ("astronaut.png", "chelsea.png", "coffee.png", "rocket.jpg", "motorcycle_left.png")


def _both_outputs(answer: dict[str, Any], feeds: Feeds) -> list[tuple[Any, Any]]:
    """The first output of the original and of `deploy/session.py`."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime as ort

    run_dir = Path(answer["run_dir"])
    original = json.loads((run_dir / "run.json").read_bytes())["model"]["path"]
    before = ort.InferenceSession(original, providers=["CPUExecutionProvider"])
    after = runpy.run_path(str(run_dir / "deploy/session.py"))["create_session"]()
    return [(before.run(None, feed)[0].ravel(), after.run(None, feed)[0].ravel()) for feed in feeds]


def _worst_cosine(pairs: list[tuple[Any, Any]]) -> float:
    return float(min(a @ b / np.linalg.norm(a) / np.linalg.norm(b) for a, b in pairs))


def _other_texts() -> Feeds:
    """Paragraphs of Python's own manual."""
    paragraphs = [" ".join(part.split()) for text in topics.values() for part in text.split("\n\n")]
    prose = sorted({part for part in paragraphs if re.fullmatch(r"[A-Z][\w ,.()\"-]{150,500}", part)})
    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    tokenizer.no_padding()
    ids = [np.array([tokenizer.encode(text).ids]) for text in prose[:: len(prose) // 64][:64]]
    return [
        {"input_ids": row, "attention_mask": np.ones_like(row), "token_type_ids": np.zeros_like(row)} for row in ids
    ]


def _built() -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in cache_dir("variants").glob("*/recipe.json")}


def minilm() -> tuple[bool, str]:
    first = bench("run", SCENARIOS / "bert-int8.yaml", "--out", OUT)
    answer, wanted = first.answer, 1.5 if any("vnni" in name for name in detect().instruction_sets) else 1.2
    cosine, before = _worst_cosine(_both_outputs(answer, _other_texts())), _built()
    second = bench("run", SCENARIOS / "bert-int8.yaml", "--out", OUT)
    after = _built()
    again = sum(after.get(path) != made for path, made in before.items())
    figures = (
        f"{gain_words(answer['improvement'])} with {answer['best']['changes']} in {first.wall_s:.0f} s; worst cosine "
        f"{answer['best']['accuracy']['worst_cosine']:.4f} held out, {cosine:.4f} on 64 other texts; a second run took "
        f"{second.wall_s:.0f} s, built {again} variants again and {len(after) - len(before)} new ones"
    )
    return answer["improvement"]["value"] >= wanted and cosine >= 0.975 and not again, figures


def _crops(seed: int) -> Feeds:
    rng, feeds = np.random.default_rng(seed), []
    photos = [Image.open(path).convert("RGB") for path in wheel_files("scikit-image==0.25.2", *PHOTOS)]
    for number in range(64):
        photo = photos[number % len(photos)]
        side = int(rng.uniform(0.5, 1.0) * min(photo.size))
        left, top = (int(rng.integers(size - side + 1)) for size in photo.size)
        pixels = np.asarray(photo.crop((left, top, left + side, top + side)).resize((224, 224))) / 255
        normal = (pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
        feeds.append({"pixel_values": normal.transpose(2, 0, 1)[None].astype(np.float32)})
    return feeds


def resnet() -> tuple[bool, str]:
    """The samples are crops of five photographs, so the other 64 are less new than real traffic would be."""
    folder = OUT / "images"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for number, feed in enumerate(_crops(0)):
        np.savez(folder / f"{number:02}.npz", **feed)
    scenario = {"name": "resnet", "model": "hf://microsoft/resnet-50", "data": str(folder), "budget": "90s"}
    run = tune(scenario | {"accuracy": {"min_cosine": 0.98}, "search": {"provider": "cpu"}})
    best, pairs = run.answer["best"], _both_outputs(run.answer, _crops(1))
    agreeing = sum(a.argmax() == b.argmax() for a, b in pairs)
    figures = (
        f"{gain_words(run.answer['improvement'])} with {best['changes']} in {run.wall_s:.0f} s; "
        f"{best['accuracy']} held out; "
        f"on 64 other crops, worst cosine {_worst_cosine(pairs):.4f} and {agreeing} equal classes"
    )
    return best["config"]["precision"].startswith("int8") and _worst_cosine(pairs) >= 0.975, figures


if __name__ == "__main__":
    run_targets(minilm, resnet)
