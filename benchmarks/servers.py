"""Two real embedding services on MiniLM, against what `wrk` and plain threads find. It needs `wrk` on the PATH."""

import json
import os
import random
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

from huggingface_hub import hf_hub_download

from bench.core.progress import Progress
from bench.core.result import Verdict
from bench.jobs.record_server import with_server
from bench.jobs.tuning.tuner import set_up
from bench.race.engine import run_race
from bench.race.questions import WhatToDeploy
from bench.race.sizing import size_race
from bench.race.verdict import recommend
from bench.scenario.flags import Flags
from benchmarks.harness import OUT, SCENARIOS, bench, gain_words, run_targets
from benchmarks.peers.task import CORES

URL, CLIENTS, LIMIT_MS = "http://127.0.0.1:{port}/embed", 16, 100
PROGRAMS, WORKERS = "benchmarks.programs", ("--workers", "{workers}")
FASTAPI = (sys.executable, "-m", "uvicorn", f"{PROGRAMS}.embed_fastapi:app", "--port", "{port}", *WORKERS)
FLASK = (sys.executable, "-m", "gunicorn", f"{PROGRAMS}.embed_flask:app", "--bind", "127.0.0.1:{port}", *WORKERS)
GRID = [*product((1, CORES, 2 * CORES), (1, CORES))]


@cache
def _bodies() -> Path:
    """Write 200 texts of 2 to 60 words, most of them short, as search queries are."""
    for name in ("onnx/model.onnx", "tokenizer.json"):
        os.environ["MINILM"] = str(Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", name)).parent)
    rng, words, lines = random.Random(0), (SCENARIOS / "texts.txt").read_text().split(), []
    for _ in range(200):
        count = min(60, max(2, round(rng.lognormvariate(2.2, 0.7))))
        first = rng.randrange(len(words) - count)
        lines.append(json.dumps({"text": " ".join(words[first : first + count])}))
    OUT.mkdir(parents=True, exist_ok=True)
    (OUT / "requests.jsonl").write_text("\n".join(lines))
    return OUT / "requests.jsonl"


@contextmanager
def _serving(command: Sequence[str], environment: Mapping[str, str]) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words, quiet = [word.replace("{port}", str(port)) for word in command], subprocess.DEVNULL
    request = urllib.request.Request(URL.format(port=port), b'{"text": "a"}', {"Content-Type": "application/json"})
    with subprocess.Popen(words, env={**os.environ, **environment}, stdout=quiet, stderr=quiet) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request):
                    break
                time.sleep(0.1)
            _wrk(port, 1)
            yield port
        finally:
            server.terminate()


def _wrk(port: int, seconds: int) -> dict[str, float]:
    script = Path(__file__).parent / "programs" / "bodies.lua"
    command = [
        "wrk",
        "-t1",
        f"-c{CLIENTS}",
        f"-d{seconds}s",
        "-s",
        str(script),
        URL.format(port=port),
        "--",
        str(_bodies()),
    ]
    return dict(json.loads(subprocess.run(command, check=True, capture_output=True).stdout.splitlines()[-1]))


def _by_hand(command: Sequence[str], point: tuple[int, int], seconds: int) -> float:
    words = [word.replace("{workers}", str(point[0])) for word in command]
    with _serving(words, {"THREADS": str(point[1])}) as port:
        return _wrk(port, seconds)["per_s"]


def _deployed(command: Sequence[str], answer: Mapping[str, Any]) -> list[str]:
    return [sys.executable, "-m", "bench", "exec", answer["run_dir"], "--", *command]


def _pick(command: Sequence[str]) -> tuple[bool, str]:
    """Two passes over the grid find its best, which then takes turns with bench's pick."""
    run = bench("run", "--url", URL, "--body", _bodies(), "--out", OUT, "--", *command)
    answer, readings, ratios = run.answer, [], []
    passes = [[_by_hand(command, point, 2) for point in GRID] for _ in range(2)]
    best = GRID[max(range(len(GRID)), key=lambda index: sum(own[index] for own in passes))]
    for _ in range(5):
        with _serving(_deployed(command, answer), {}) as port:
            readings.append(_wrk(port, 3))
        ratios.append(readings[-1]["per_s"] / _by_hand(command, best, 3))
    stated = answer["application"]["metrics"]
    pairs = {"throughput": ("throughput_per_s", "per_s"), "p99": ("latency_p99_ms", "p99_ms")}
    both = {name: (stated[own]["value"], median(each[key] for each in readings)) for name, (own, key) in pairs.items()}
    is_met = median(ratios) >= 0.95 and all(abs(own / theirs - 1) <= 0.1 for own, theirs in both.values())
    figures = "; ".join(f"{name} {own:.0f}, and {theirs:.0f} by wrk" for name, (own, theirs) in both.items())
    pick = f"{answer['best']['changes']} gains {gain_words(answer['improvement'])} after {run.wall_s:.0f} s"
    return is_met, f"{pick}, and serves {median(ratios):.2f} of the grid's best, {best}. {figures}"


def fastapi() -> tuple[bool, str]:
    return _pick(FASTAPI)


def flask() -> tuple[bool, str]:
    return _pick(FLASK)


def capacity_holds() -> tuple[bool, str]:
    """The rate holds its limit for a minute, and 1.4 times it does not."""
    flags = ["--constraint", f"latency_p99={LIMIT_MS}ms", "--url", URL, "--body", str(_bodies()), "--out", str(OUT)]
    run = bench("capacity", *flags, "--", *FLASK)
    rate, script = run.answer["capacity"]["rate_per_s"], Path(__file__).with_name("open_loop.py")
    with _serving(_deployed(FLASK, run.answer), {}) as port:
        commands = ([sys.executable, script, str(port), _bodies(), str(times * rate), "60"] for times in (1, 1.4))
        held, beyond = (float(subprocess.run(own, check=True, capture_output=True).stdout) for own in commands)  # type: ignore[arg-type]
    found = f"{rate:g}/s with {run.answer['best']['changes']}, after {run.wall_s:.0f} s"
    return held <= LIMIT_MS < beyond, f"{found}. p99 is {held:.0f} ms there, and {beyond:.0f} ms at 1.4 times"


def against_itself() -> tuple[bool, str]:
    """Twenty confirmations of a server against itself, each as short as a run's can be, show no gain."""
    flags, verdicts = Flags(url=URL, body=_bodies(), command=FLASK), []
    with with_server(None, flags, None, Progress()) as asked, set_up(asked.job(Progress()), None, True) as setup:
        tuner = setup.tuner
        both = [replace(tuner.enter(name, setup.baseline), changes={"name": name}) for name in ("old", "new")]
        size = size_race(both, tuner.executor.timing, 0, 0.0, times_startup=False)
        for _ in range(20):
            evidence = run_race(tuner.executor, tuner.log, both, size, WhatToDeploy(tuner.criteria))
            verdicts.append(recommend(evidence, tuner.criteria).verdict)
    return Verdict.IMPROVED not in verdicts, ", ".join(f"{verdicts.count(each)} {each}" for each in {*verdicts})


def batcher() -> tuple[bool, str]:
    """What the batcher alone gains, in the best layout of each server. Only FastAPI's calls overlap in a worker."""
    flags = ["--set", f"workers={CORES}", "--set", "intra_threads=1", "--vary", "max_batch=1,16", "--budget", "25s"]
    flags += ["--url", URL, "--body", str(_bodies()), "--out", str(OUT)]
    gains = []
    for command in (FASTAPI, FLASK):
        alone, batched = (
            row["metrics"]["throughput_per_s"]["value"] for row in bench("sweep", *flags, "--", *command).answer["rows"]
        )
        gains.append(batched / alone)
    return gains[0] > 1.1 > gains[1], "it gains {:.2f}x in FastAPI, and {:.2f}x in Flask".format(*gains)


if __name__ == "__main__":
    run_targets(fastapi, flask, capacity_holds, against_itself, batcher)
