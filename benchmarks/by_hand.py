"""One process of a model, as a person would script it. It shares no code with bench.

`by_hand.py SPEC` takes a JSON object, and prints one: `startup` and `calls_ms`, `memory` in MB, and the moment of
the first result. SPEC has `feeds`, and `model` with any `options` and `entries`, or a `script` that is `deployed`.
"""

import json
import os
import runpy
import sys
import time
from pathlib import Path

os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"}

import numpy as np
import onnxruntime as ort


def main() -> None:
    spec = json.loads(sys.argv[1])
    before_reading = time.time()
    feeds = [dict(zip(spec["inputs"], np.load(file).values(), strict=True)) for file in spec["feeds"]]
    # Compiling that file takes some memory and time, so the processes that it is compared with read it too.
    read = runpy.run_path(spec["script"]) if "script" in spec else {}
    deployed = read if spec.get("deployed") else {}
    began = time.time()
    if deployed:
        session = deployed["create_session"]()
    else:
        options = ort.SessionOptions()
        options.log_severity_level = 3
        for name, value in spec.get("options", {}).items():
            setattr(options, name, ort.GraphOptimizationLevel(value) if name == "graph_optimization_level" else value)
        for key, value in spec.get("entries", {}).items():
            options.add_session_config_entry(key, value)
        session = ort.InferenceSession(spec["model"], options, providers=["CPUExecutionProvider"])
    run = deployed["runner"](session) if "runner" in deployed else lambda feed: session.run(None, feed)
    run(feeds[0])
    ready = time.time()
    times: list[float] = []
    while len(times) < 2 * len(feeds) + 1 or sum(times) < spec.get("seconds", 0):
        started = time.perf_counter()
        run(feeds[len(times) % len(feeds)])
        times.append(time.perf_counter() - started)
    peak_kb = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    figures = {"startup": 1e3 * (ready - began), "memory": peak_kb * 1024 / 1e6}
    print(
        json.dumps(
            figures | {"first_result": ready - (began - before_reading), "calls_ms": [1e3 * t for t in times[2:]]}
        )
    )


if __name__ == "__main__":
    main()
