"""Small programs that use ONNX Runtime as users' do."""

import sys
from textwrap import dedent

from tests import models

HEAD = """
import os, sys, time
import numpy as np
import onnxruntime as ort

def make(model, options=None):
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])

def feed(fill=1.0):
    return {"x": np.full((32, 128), fill, np.float32)}
"""


def program(folder, body):
    """The command that runs it, beside a.onnx and b.onnx."""
    models.matmuls(folder / "a.onnx")
    models.matmuls(folder / "b.onnx", layers=3, seed=1)
    (folder / "app.py").write_text(HEAD + dedent(body))
    return [sys.executable, str(folder / "app.py")]
