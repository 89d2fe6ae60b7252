"""Poisson requests from plain threads. It shares no code with bench.

`open_loop.py PORT BODIES RATE SECONDS` prints the p99 of the latencies in ms, each counted from when it was due.
"""

import http.client
import itertools
import random
import statistics
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

OWN = threading.local()


def send(port: int, body: bytes, due: float) -> float:
    for is_last in (False, True):
        OWN.connection = getattr(OWN, "connection", None) or http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        try:
            OWN.connection.request("POST", "/embed", body, {"Content-Type": "application/json"})
            response = OWN.connection.getresponse()
            response.read()
            return time.perf_counter() - due if response.status == 200 else float("inf")
        except OSError:  # The server has closed an idle connection.
            OWN.connection = None
            if is_last:
                raise
    raise AssertionError


def main() -> None:
    port, bodies = int(sys.argv[1]), itertools.cycle(Path(sys.argv[2]).read_bytes().splitlines())
    rate, due, sent = float(sys.argv[3]), time.perf_counter(), []
    end = due + float(sys.argv[4])
    with ThreadPoolExecutor(64) as pool:
        while (due := due + random.expovariate(rate)) < end:
            time.sleep(max(0.0, due - time.perf_counter()))
            sent.append(pool.submit(send, port, next(bodies), due))
    print(1e3 * statistics.quantiles([each.result() for each in sent], n=100)[-1])


if __name__ == "__main__":
    main()
