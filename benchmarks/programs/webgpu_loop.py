"""`webgpu_loop.py MODEL FEED` prints the median latency in ms of plain calls on WebGPU, which fetch their outputs."""

import os
import statistics
import sys
import time
from importlib import import_module

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime as ort

plugin = import_module("onnxruntime_ep_webgpu")
ort.register_execution_provider_library("webgpu", plugin.get_library_path())
options = ort.SessionOptions()
options.add_provider_for_devices(
    [each for each in ort.get_ep_devices() if each.ep_name == plugin.get_ep_name()][:1], {}
)
session, feed = ort.InferenceSession(sys.argv[1], options), dict(np.load(sys.argv[2]))
times: list[float] = []
began = time.perf_counter()
while time.perf_counter() - began < 4 or len(times) < 10:
    start = time.perf_counter()
    session.run(None, feed)
    times.append(time.perf_counter() - start)
print(1e3 * statistics.median(times[len(times) // 3 :]))
