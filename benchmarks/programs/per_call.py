"""Under the recorder, what it adds to a call: `per_call.py MODEL`. It prints both means in ms to stderr."""

import sys
import time

import numpy as np
import onnxruntime as ort

options = ort.SessionOptions()
options.intra_op_num_threads = 1
session = ort.InferenceSession(sys.argv[1], options, providers=["CPUExecutionProvider"])
feed = {each.name: np.ones(each.shape, np.float32) for each in session.get_inputs()}
ways, totals, turns = [ort.InferenceSession.run.__wrapped__, ort.InferenceSession.run], [0.0, 0.0], 3000
for turn in range(turns):
    for way in (turn % 2, 1 - turn % 2):
        began = time.perf_counter()
        ways[way](session, None, feed)
        totals[way] += time.perf_counter() - began
print(*(1e3 * total / turns for total in totals), file=sys.stderr)
