"""Call these models in turn: `in_turn.py ROUNDS MODEL...`. It prints the median time of a round to stderr."""

import statistics
import sys
import time

import numpy as np
import onnxruntime as ort

sessions = [ort.InferenceSession(model, providers=["CPUExecutionProvider"]) for model in sys.argv[2:]]
feeds = [{each.name: np.ones(each.shape, np.float32) for each in session.get_inputs()} for session in sessions]
marks = [time.perf_counter()]
for _ in range(int(sys.argv[1])):
    for session, feed in zip(sessions, feeds, strict=True):
        session.run(None, feed)
    marks.append(time.perf_counter())
print(statistics.median(np.diff(marks)), file=sys.stderr)
