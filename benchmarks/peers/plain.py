"""Timing `session.run` as anybody would, with no code of bench's.

`plain.py serve TASK POINT` times a block for each line that it reads. `plain.py optuna|grid TASK` tunes.
"""

import json
import math
import os
import random
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

BEGAN = time.monotonic()
os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"}

import numpy as np  # noqa: E402
import onnxruntime as ort  # noqa: E402

Task = dict[str, Any]
Point = list[Any]
"""Threads, the level, the execution mode, and whether threads spin."""

CHUNKS = 4


class Timed:
    def __init__(self, task: Task, point: Point) -> None:
        threads, level, mode, spinning = point
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, f"ORT_ENABLE_{level.upper()}")
        options.execution_mode = getattr(ort.ExecutionMode, f"ORT_{mode.upper()}")
        for pool in () if spinning else ("intra_op", "inter_op"):
            options.add_session_config_entry(f"session.{pool}.allow_spinning", "0")
        self._task, self._feed = task, dict(np.load(task["feed"]))
        self._session = ort.InferenceSession(task["model"], options, providers=["CPUExecutionProvider"])
        for _ in range(2):
            self._session.run(None, self._feed)

    def cost(self, seconds: float, seed: int) -> float:
        """Seconds for a request: its median latency, the inverse of the throughput, or its CPU time."""
        if rate := self._task["load"].get("rate"):
            return self._cpu_time(rate, seconds, seed)
        if clients := self._task["load"].get("clients"):
            with ThreadPoolExecutor(clients) as pool:
                return 1 / sum(len(times) / sum(times) for times in pool.map(self._loop, [seconds] * clients))
        return statistics.median(self._loop(seconds))

    def _loop(self, seconds: float) -> list[float]:
        marks = [time.perf_counter()]
        while marks[-1] < marks[0] + seconds:
            self._session.run(None, self._feed)
            marks.append(time.perf_counter())
        return list(np.diff(marks))

    def _cpu_time(self, rate: float, seconds: float, seed: int) -> float:
        rng, count = random.Random(seed), round(rate * seconds)
        began, cpu_s = time.perf_counter(), time.process_time()
        for due in sorted(rng.uniform(0, seconds) for _ in range(count)):
            time.sleep(max(0.0, began + due - time.perf_counter()))
            self._session.run(None, self._feed)
        time.sleep(max(0.0, began + seconds - time.perf_counter()))
        return (time.process_time() - cpu_s) / count


def serve(task: Task, point: Point) -> None:
    timed = Timed(task, point)
    print("ready", flush=True)
    for line in sys.stdin:
        print(timed.cost(*json.loads(line)), flush=True)


def trial(task: Task, point: Point, seconds: float) -> float:
    """Prints the log costs of some stretches, from which a careful user would work out an interval."""
    timed, least_s = Timed(task, point), 4 / task["load"].get("rate", 1e3)
    logs = [math.log(timed.cost(max(least_s, seconds / CHUNKS), seed)) for seed in range(CHUNKS)]
    print(json.dumps({"point": point, "logs": logs, "at_s": time.monotonic() - BEGAN}), flush=True)
    return statistics.mean(logs)


def grid(task: Task) -> None:
    """The time that is left is shared among the points that are left."""
    points = [*task["baselines"], *(point for point in task["points"] if point not in task["baselines"])]
    for done, point in enumerate(points):
        trial(task, point, (BEGAN + task["seconds"] - time.monotonic()) / (len(points) - done))


def optuna(task: Task) -> None:
    from optuna import Trial, create_study

    axes = [list(dict.fromkeys(values)) for values in zip(*task["points"], strict=True)]

    def objective(asked: Trial) -> float:
        return trial(task, [asked.suggest_categorical(str(n), axis) for n, axis in enumerate(axes)], 0.5)

    for point in task["baselines"]:
        trial(task, point, 0.5)
    create_study().optimize(objective, timeout=BEGAN + task["seconds"] - time.monotonic())


if __name__ == "__main__":
    jobs: dict[str, Any] = {"serve": serve, "grid": grid, "optuna": optuna}
    jobs[sys.argv[1]](*map(json.loads, sys.argv[2:]))
