"""`auto_processors.py FOLDER...` saves in each what transformers' Auto classes make of its sample, as `theirs.npz`.

It shares no code with bench. A folder whose processor fails gets no file.
"""

import sys
import traceback
from pathlib import Path

import numpy as np
import soundfile
import transformers
from PIL import Image


def outputs(folder):
    if (folder / "a.png").exists():
        processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
        return processor(Image.open(folder / "a.png"), return_tensors="np")
    wave, rate = soundfile.read(folder / "a.wav", dtype="float32")
    return transformers.AutoFeatureExtractor.from_pretrained(folder)(wave, sampling_rate=rate, return_tensors="np")


for folder in map(Path, sys.argv[1:]):
    np.random.seed(0)
    try:
        np.savez(folder / "theirs.npz", **{key: own for key, own in outputs(folder).items() if hasattr(own, "shape")})
    except Exception:
        (folder / "failure.txt").write_text(traceback.format_exc())
