"""One replica of Silero VAD on streams with random phases: `streams.py DEPLOY REPLICA STREAMS MOST START`.

It takes up to MOST waiting chunks in a call, from the wall-clock time START. It prints how many were late, of how many.
"""

import runpy
import sys
import time
from pathlib import Path

import numpy as np

EVERY_S, CHUNKS = 0.032, 400
replica, count, most = map(int, sys.argv[2:5])
session = runpy.run_path(str(Path(sys.argv[1], "session.py")))["create_session"](replica=replica)
rng = np.random.default_rng(replica)
audio, states = rng.random((count, 576), np.float32), np.zeros((2, count, 128), np.float32)
due = (EVERY_S * np.add.outer(np.arange(CHUNKS), np.sort(rng.random(count)))).ravel()
rate, ended, done = np.array(16000), np.full(len(due), np.inf), 0
for size in range(1, most + 1):
    session.run(None, {"input": audio[:size], "state": states[:, :size].copy(), "sr": rate})

start = time.perf_counter() + float(sys.argv[5]) - time.time()
while done < len(due) and (now := time.perf_counter() - start) < due[-1] + 1:
    if now < due[done]:
        time.sleep(due[done] - now)
    first = done % count
    size = max(1, min(most, count - first, int(due.searchsorted(now, "right")) - done))
    own = slice(first, first + size)
    _, states[:, own] = session.run(None, {"input": audio[own], "state": states[:, own].copy(), "sr": rate})
    ended[done : done + size] = time.perf_counter() - start
    done += size
print(np.sum(ended - due > EVERY_S), len(due))
