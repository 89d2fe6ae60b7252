"""RapidOCR as it comes, on pages of text that this draws: `ocr.py NUMBER...`.

It prints the text of the pages with those numbers, and the time of a page to stderr.
"""

import statistics
import sys
import time

import cv2
import numpy as np
from rapidocr_onnxruntime import RapidOCR

WORDS = "invoice total amount delivery address order number payment within thirty days thank you for your custom"


def page(seed: int) -> np.ndarray:
    rng, image = np.random.default_rng(seed), np.full((736, 736, 3), 255, np.uint8)
    for line in range(6):
        text = " ".join(rng.choice(WORDS.split(), rng.integers(2, 5)))
        cv2.putText(image, text, (30, 50 + 55 * line), cv2.FONT_HERSHEY_SIMPLEX, 0.9, (0, 0, 0), 2)
    return image


engine, times = RapidOCR(), []
for seed in map(int, sys.argv[1:]):
    image, began = page(seed), time.perf_counter()
    print([text for _, text, _ in engine(image)[0]])
    times.append(time.perf_counter() - began)
print(statistics.mean(times[1:]), file=sys.stderr)
