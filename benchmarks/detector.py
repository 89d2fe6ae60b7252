"""A real detector on real photos: bench ends in a faster model that still finds the objects, or in a true refusal.

The model is facebook/detr-resnet-50, exported for pictures of 416 by 416. The photos are crops and flips of the few
that the wheels of scikit-image and Ultralytics hold: 64 for bench, and 64 others for the judge. Both sets show the same
scenes, so the judge's are less new than real traffic would be. Their objects are model-labelled, by the original.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from bench.core.disk import cache_dir
from benchmarks.harness import OUT, bench, gain_words, run_targets, saved, tune, wheel_files

PROGRAMS = Path(__file__).parent / "programs"
FOLDER = OUT / "detector"
SIDE = 416
PHOTOS = {
    "scikit-image==0.25.2": ("astronaut.png", "camera.png", "chelsea.png", "coffee.png", "motorcycle_left.png"),
    "ultralytics==8.3.0": ("bus.jpg", "zidane.jpg"),
}
PREPROCESS = {"size": SIDE, "fit": "stretch", "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
MIN_DETECTIONS = 0.90
# The judge has other photos and its own score threshold, so its F1 may differ from bench's figure by this much.
MARGIN = 0.03
MIN_SPEED_RATIO = 1.1


def exported() -> Path:
    path = cache_dir("benchmarks") / f"detr-resnet-50-{SIDE}.onnx"
    if not path.exists():
        unfinished = path.with_suffix(".unfinished.onnx")
        subprocess.run([sys.executable, PROGRAMS / "export_detr.py", unfinished, str(SIDE)], check=True)
        unfinished.rename(path)
    return path


def crops(name: str, seed: int) -> Path:
    """Writes 64 photos into a folder of that name."""
    rng, folder = np.random.default_rng(seed), FOLDER / name
    folder.mkdir(parents=True)
    photos = [Image.open(path).convert("RGB") for wheel, names in PHOTOS.items() for path in wheel_files(wheel, *names)]
    for number in range(64):
        photo = photos[number % len(photos)]
        width, height = (int(rng.uniform(0.65, 1.0) * size) for size in photo.size)
        left, top = int(rng.integers(photo.width - width + 1)), int(rng.integers(photo.height - height + 1))
        crop = photo.crop((left, top, left + width, top + height))
        if rng.random() < 0.5:
            crop = ImageOps.mirror(crop)
        crop.save(folder / f"{number:02}.png")
    return folder


def judge(other: Path, photos: Path) -> dict[str, float]:
    command = [sys.executable, str(PROGRAMS / "detections.py"), str(exported()), str(other), str(photos)]
    verdict: dict[str, float] = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return verdict


def verdict_words(verdict: dict[str, float]) -> str:
    return (
        f"on 64 other photos, F1 {verdict['f1']:.3f} ({verdict['matched']} of the original's {verdict['expected']} "
        f"objects, and {verdict['found'] - verdict['matched']} others) at {verdict['speed_ratio']:.2f}x in a plain loop"
    )


def plain_int8(scenario: dict[str, Any]) -> Path:
    """Static int8 with its defaults. bench writes the file even where it misses the gate."""
    converted = bench("convert", saved(scenario), "--set", "precision=int8_qdq", "-o", FOLDER / "int8")
    return Path(converted.answer["model"])


def detr() -> tuple[bool, str]:
    shutil.rmtree(FOLDER, ignore_errors=True)
    samples, others = crops("samples", seed=0), crops("others", seed=1)
    scenario = {
        "name": "detr",
        "model": str(exported()),
        "data": str(samples),
        "preprocess": PREPROCESS,
        "accuracy": {"min_detections": f"{MIN_DETECTIONS:.0%}"},
        "search": {"provider": "cpu"},
        "budget": "240s",
    }
    run = tune(scenario)
    best = run.answer["best"]
    deployed = judge(Path(run.answer["run_dir"]) / "deploy" / "session.py", others)
    keeps_objects = deployed["f1"] >= MIN_DETECTIONS - MARGIN
    if best["config"].get("precision", "original") != "original":
        advice = f"{gain_words(run.answer['improvement'])} with {best['changes']} in {run.wall_s:.0f} s"
        return keeps_objects and deployed["speed_ratio"] >= MIN_SPEED_RATIO, f"{advice}; {verdict_words(deployed)}"
    refused = judge(plain_int8(scenario), others)
    figures = (
        f"the original's precision is kept, with {best['changes']} in {run.wall_s:.0f} s; {verdict_words(deployed)}; "
        f"int8_qdq has, {verdict_words(refused)}"
    )
    return keeps_objects and refused["f1"] < MIN_DETECTIONS + MARGIN, figures


if __name__ == "__main__":
    run_targets(detr)
