"""A timing loop that shares no code with bench: `plain_loop.py RUN_DIR [THREADS]` prints a median latency in ms.

Without THREADS it times the run's `deploy/session.py`, and with it a plain session of that many threads.
"""

import json
import os
import runpy
import statistics
import sys
import time
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime as ort


def main(run_dir: Path, threads: list[str]) -> None:
    record = json.loads((run_dir / "run.json").read_bytes())
    if threads:
        options = ort.SessionOptions()
        options.intra_op_num_threads = int(threads[0])
        session = ort.InferenceSession(record["model"]["path"], options, providers=["CPUExecutionProvider"])
    else:
        session = runpy.run_path(str(run_dir / "deploy" / "session.py"))["create_session"]()
    shape = record["workload"]["shapes"][0]
    feed = dict(
        zip((note["name"] for note in shape["inputs"]), np.load(run_dir / shape["feeds"][0]).values(), strict=True)
    )
    times: list[float] = []
    while sum(times) < 1.5 or len(times) < 8:
        began = time.perf_counter()
        session.run(None, feed)
        times.append(time.perf_counter() - began)
    print(1e3 * statistics.median(times[3:]))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
