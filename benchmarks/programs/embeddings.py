"""FastEmbed as it comes, on the example texts. It prints each one's nearest, and the time that took to stderr."""

import sys
import time
from pathlib import Path

import numpy as np
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType

MODEL = "Xenova/all-MiniLM-L6-v2"

TextEmbedding.add_custom_model(MODEL, PoolingType.MEAN, True, ModelSource(hf=MODEL), dim=384)
texts = Path(__file__).parents[2].joinpath("scenarios", "texts.txt").read_text(encoding="utf-8").splitlines()
model, began = TextEmbedding(MODEL), time.perf_counter()
vectors = np.array([*model.embed(texts, batch_size=2)])
print(np.argsort(vectors @ vectors.T)[:, -2].tolist())
print(time.perf_counter() - began, file=sys.stderr)
