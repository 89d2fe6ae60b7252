"""Prints what the worker's timed loop adds to a call, in µs: `per_call.py MODEL FEED`, for a model with the input x."""

import statistics
import sys
import time

import numpy as np

from bench.core.plan import Launch, Plan, Runtime, Session
from bench.core.request import MAIN_SESSION, Request, SessionCall
from bench.targets.loading import load_message
from bench.targets.local import LocalTarget
from bench.worker.serve import Worker

ROUNDS, SECONDS = 300, 0.01


def main(model: str, file: str) -> None:
    runtime = Runtime(python=sys.executable, distribution="", version="")
    plan = Plan.of_session(Launch(runtime=runtime), Session(model=model, options={"intra_op_num_threads": 1}))
    worker = Worker()
    worker.load(**load_message(LocalTarget(), plan), replica=0)
    session, feed, added = worker._sessions[MAIN_SESSION], {"x": np.load(file)["arr_0"]}, []
    request = Request(calls=(SessionCall(feed=file, inputs=("x",)),))
    worker.first_call([request.model_dump()], feeds={file: [0]}, tensors=[feed["x"]], streams=[1], first=0)
    for _ in range(ROUNDS):
        timed = worker.back_to_back(order=[0], stride=1, seconds=SECONDS, warm=0, start_ns=0)["callers"][0]
        calls, began = len(timed["latency_ns"]), time.perf_counter()
        for _ in range(calls):
            session.run(None, feed)
        bare_us = 1e6 * (time.perf_counter() - began) / calls
        added.append(
            (bare_us, sum(timed["latency_ns"]) / calls / 1e3 - bare_us, 1e6 * timed["elapsed_s"] / calls - bare_us)
        )
    print(*map(statistics.median, zip(*added, strict=True)))


if __name__ == "__main__":
    main(*sys.argv[1:])
