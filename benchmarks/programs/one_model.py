"""`one_model.py MODEL` prints the median latency in ms of a plain session on random floats."""

import os
import statistics
import sys
import time

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime as ort

session = ort.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
feed = {each.name: np.random.default_rng(0).random(each.shape, np.float32) for each in session.get_inputs()}
times: list[float] = []
began = time.perf_counter()
while time.perf_counter() - began < 0.7 or len(times) < 8:
    start = time.perf_counter()
    session.run(None, feed)
    times.append(time.perf_counter() - start)
print(1e3 * statistics.median(times[3:]))
