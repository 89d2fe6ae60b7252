"""An embedding service, to try `bench run --url` on. It knows nothing of bench, and needs FastAPI and tokenizers."""

import os
from functools import partial

os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime as ort
from fastapi import FastAPI
from huggingface_hub import hf_hub_download
from pydantic import BaseModel
from tokenizers import Tokenizer

fetch = partial(hf_hub_download, "Xenova/all-MiniLM-L6-v2", revision="751bff37182d3f1213fa05d7196b954e230abad9")
tokenizer = Tokenizer.from_file(fetch("tokenizer.json"))
tokenizer.no_padding()
session = ort.InferenceSession(fetch("onnx/model.onnx"), providers=["CPUExecutionProvider"])
app = FastAPI()


class Query(BaseModel):
    text: str


@app.post("/embed")
def embed(query: Query) -> dict[str, list[float]]:
    ids = np.array([tokenizer.encode(query.text).ids])
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    return {"embedding": session.run(None, feed)[0][0].mean(axis=0).tolist()}
