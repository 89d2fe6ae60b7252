"""A program with two models, to try `bench run -- python examples/pipeline.py` on. It knows nothing of bench."""

import os
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime as ort

MODELS = Path(__file__).parent.parent / "scenarios" / "models"

classifier = ort.InferenceSession(MODELS / "convnet.onnx", providers=["CPUExecutionProvider"])
ranker = ort.InferenceSession(MODELS / "ranker.onnx", providers=["CPUExecutionProvider"])
random = np.random.default_rng(0)
votes = np.zeros(8, dtype=int)
for _ in range(250):
    classifier.run(None, {"image": random.random((1, 3, 128, 128), dtype=np.float32)})
    scores = ranker.run(None, {"features": random.random((8, 128, 32), dtype=np.float32)})[0]
    votes += np.bincount(scores.argmax(axis=1), minlength=8)
print("The most votes went to item", votes.argmax())
