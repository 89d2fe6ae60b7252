"""A sentence embedder for the servers beside it. MINILM names a folder with the model, and THREADS sets ORT's."""

import os
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime as ort
from tokenizers import Tokenizer

FOLDER = Path(os.environ["MINILM"])
TOKENIZER = Tokenizer.from_file(str(FOLDER / "tokenizer.json"))
TOKENIZER.no_padding()
OPTIONS = ort.SessionOptions()
OPTIONS.intra_op_num_threads = int(os.environ.get("THREADS", "0"))
SESSION = ort.InferenceSession(FOLDER / "onnx" / "model.onnx", OPTIONS, providers=["CPUExecutionProvider"])


def embed(text: str) -> list[float]:
    ids = np.array([TOKENIZER.encode(text).ids])
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    pooled = SESSION.run(None, feed)[0][0].mean(axis=0)
    return [*(pooled / np.linalg.norm(pooled)).tolist()]
