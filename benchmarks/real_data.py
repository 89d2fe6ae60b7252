"""From a folder of JPEGs and from a CSV to a gated int8 model, and what a script of its own makes of the scores."""

import csv
import json
import random
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.harness import OUT, Outcome, bench, gain_words, run_targets, saved, tune, wheel_files

# All labels here are model-labelled, and the texts model-written.
PHOTOS = {
    "chelsea.png": "Egyptian cat",
    "coffee.png": "espresso",
    "motorcycle_left.png": "motor scooter",
}
SUBJECTS = "film|hotel|soup|keyboard|concert|novel|flight|lecture|jacket|app|museum|bicycle|sequel|breakfast|update"
OPENINGS = "The|Honestly, the|I waited a month, and the|Say what you like, the"
OPINIONS = {
    "positive": "was a delight|is worth every penny|was not bad at all|beat all my hopes|is hard to fault|"
    "grew on me slowly|left nothing to complain about|is plain, but it does the job|never once let me down|"
    "was better than its reviews",
    "negative": "was a mess|is a waste of money|was not good at all|fell short of my hopes|is hard to like|"
    "wore thin quickly|left much to be desired|is pretty, but it fails at the job|let me down again|"
    "was better in the advertisement",
}
RESNET, DISTILBERT = "microsoft/resnet-50", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def photos(count: int) -> Path:
    """Crops of three photographs from scikit-image, in a folder for each."""
    folder, rng = OUT / f"photos-{count}", np.random.default_rng(0)
    shutil.rmtree(folder, ignore_errors=True)
    for path, label in zip(wheel_files("scikit-image==0.25.2", *PHOTOS), PHOTOS.values(), strict=True):
        photo = Image.open(path).convert("RGB")
        (folder / label).mkdir(parents=True)
        for number in range(count // len(PHOTOS)):
            width, height = (int(rng.uniform(0.6, 1.0) * side) for side in photo.size)
            left, top = rng.integers(photo.width - width + 1), rng.integers(photo.height - height + 1)
            photo.crop((int(left), int(top), int(left) + width, int(top) + height)).save(
                folder / label / f"{number}.jpg"
            )
    return folder


def reviews() -> Path:
    rows = [
        (f"{opening} {subject} {opinion}.", label)
        for label, opinions in OPINIONS.items()
        for opening, subject, opinion in product(OPENINGS.split("|"), SUBJECTS.split("|"), opinions.split("|"))
    ]
    OUT.mkdir(parents=True, exist_ok=True)
    with (OUT / "reviews.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "label"), *random.Random(0).sample(rows, len(rows))])
    return OUT / "reviews.csv"


def _gated(name: str, repo: str, data: Path, max_drop: str) -> tuple[bool, str]:
    keys: dict[str, Any] = {"name": name, "model": f"hf://{repo}", "data": str(data), "budget": "120s"}
    run = tune(keys | {"accuracy": {"metric": "accuracy", "max_drop": max_drop}, "search": {"provider": "cpu"}})
    best, scores = run.answer["best"], run.answer["task_metric"]
    script = [sys.executable, str(Path(__file__).parent / "programs/scores.py"), run.answer["run_dir"], repo, str(data)]
    theirs = json.loads(subprocess.run(script, check=True, capture_output=True).stdout)
    agrees = all(abs(scores[key] - theirs[key]) <= 1.01 / scores["samples"] for key in theirs)
    figures = (
        f"{gain_words(run.answer['improvement'])} with {best['changes']} in {run.wall_s:.0f} s; accuracy on "
        f"{scores['samples']} samples from {scores['original']:.4f} to {scores['recommended']:.4f}, and by the script "
        f"from {theirs['original']:.4f} to {theirs['recommended']:.4f}; {[w['code'] for w in run.answer['warnings']]}"
    )
    return best["config"]["precision"].startswith("int8") and agrees, figures


def resnet() -> tuple[bool, str]:
    return _gated("resnet-jpegs", RESNET, photos(600), "2%")


def distilbert() -> tuple[bool, str]:
    return _gated("distilbert-csv", DISTILBERT, reviews(), "1%")


def memory() -> tuple[bool, str]:
    """Of bench's own process, which prepares and scores every sample."""

    def measured(count: int) -> Outcome:
        keys = {"name": "memory", "model": f"hf://{RESNET}", "data": str(photos(count)), "budget": "5s"}
        return bench("measure", saved(keys))

    few, many = measured(120), measured(1200)
    return many.peak_mb <= 1.05 * few.peak_mb, f"{few.peak_mb:.0f} MB for 120 images, and {many.peak_mb:.0f} for 1,200"


if __name__ == "__main__":
    run_targets(resnet, distilbert, memory)
