"""Node and Debian's Chromium, against a plain script and a plain page. It needs `npm` and `chromium` on the PATH."""

import json
import os
import queue
import shutil
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from bench.core.disk import cache_dir
from bench.core.outputs import read_feed
from bench.core.result import Verdict
from bench.race.engine import run_race
from bench.race.questions import WhatToDeploy
from bench.race.sizing import size_race
from bench.race.verdict import recommend
from bench.scenario.flags import Flags
from benchmarks.harness import OUT, SCENARIOS, bench, gain_words, requests_of, run_targets, saved, scenario_for
from benchmarks.in_turns import Timer, in_turns, ratio_of, tuner_of, worker_timer

MODELS = ("bert", "ocr-rec", "magika")
PAGE = """<script type="module">
import * as ort from "./node_modules/onnxruntime-web/dist/ort.wasm.min.mjs";
import { timeModel } from "./plain_loop.mjs";
const spec = await (await fetch("spec.json")).json();
if (spec.threads) ort.env.wasm.numThreads = spec.threads;
timeModel(ort, spec, (result) => fetch("result", {method: "POST", body: JSON.stringify(result)}));
</script>"""
SCRIPT = """import ort from "onnxruntime-node";
import { readFileSync } from "node:fs";
import { once } from "node:events";
import { timeModel } from "./plain_loop.mjs";
const report = (result) => {
  console.log(JSON.stringify(result));
  return once(process.stdin, "data");
};
await timeModel(ort, JSON.parse(readFileSync("spec.json")), report);"""
Plain = tuple[list[float], Timer]
"""A plain program's first output, and what has it time one more block."""


@cache
def _project() -> Path:
    """A folder in which npm has installed both packages, as a developer's project."""
    folder = cache_dir("benchmarks") / "javascript"
    folder.mkdir(exist_ok=True)
    if not (folder / "node_modules").exists():
        install = ["npm", "install", "--prefix", ".", "--ignore-scripts", "onnxruntime-web", "onnxruntime-node"]
        subprocess.run(install, cwd=folder, check=True, capture_output=True)
    shutil.copyfile(Path(__file__).parent / "programs" / "plain_loop.js", folder / "plain_loop.mjs")
    (folder / "index.html").write_text(PAGE)
    (folder / "script.mjs").write_text(SCRIPT)
    return folder


@contextmanager
def _in_a_page() -> Iterator[Plain]:
    results, turns = queue.SimpleQueue[bytes](), threading.Semaphore(0)

    class Host(SimpleHTTPRequestHandler):
        def end_headers(self) -> None:
            self.send_header("Cross-Origin-Opener-Policy", "same-origin")
            self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
            super().end_headers()

        def do_POST(self) -> None:
            results.put(self.rfile.read(int(self.headers["Content-Length"])))
            turns.acquire()
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_: Any) -> None:
            pass

    def time_a_block() -> float:
        turns.release()
        return float(json.loads(results.get(timeout=120))["ms"])

    host = ThreadingHTTPServer(("127.0.0.1", 0), partial(Host, directory=str(_project())))
    with host, TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        threading.Thread(target=host.serve_forever, args=(0.05,), daemon=True).start()
        flags = ["--headless", "--no-sandbox", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        command = ["chromium", *flags, f"--user-data-dir={profile}", f"http://127.0.0.1:{host.server_port}/"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True) as browser:
            try:
                yield json.loads(results.get(timeout=120))["output"], time_a_block
            finally:
                os.killpg(browser.pid, signal.SIGKILL)
                host.shutdown()


@contextmanager
def _in_a_script() -> Iterator[Plain]:
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["node", "script.mjs"], cwd=_project(), **pipes) as node:
        assert node.stdout
        lines = node.stdout

        def time_a_block() -> float:
            print(file=node.stdin, flush=True)
            return float(json.loads(next(lines))["ms"])

        yield json.loads(next(lines))["output"], time_a_block


@contextmanager
def _by_hand(
    target: str, model: Path, feed: Mapping[str, Any], outputs: list[list[float]], **settings: Any
) -> Iterator[Timer]:
    """One plain process, whose first output is added to `outputs`."""
    folder, name = _project(), f"model{model.suffix}"
    (folder / name).unlink(missing_ok=True)
    (folder / name).symlink_to(model)
    inputs = [
        {"name": name, "type": own.dtype.name, "shape": own.shape, "values": own.ravel().tolist()}
        for name, own in feed.items()
    ]
    (folder / "spec.json").write_text(json.dumps({"model": f"./{name}", "options": {}, "inputs": inputs} | settings))
    with _in_a_page() if target == "browser" else _in_a_script() as (output, timer):
        outputs.append(output)
        yield timer


def _latency(target: str) -> tuple[bool, str]:
    ratios = {}
    for model in MODELS:
        with tuner_of(saved(scenario_for(model)), Flags(target=target)) as tuner:
            feed = read_feed(tuner.workload.request(tuner.workload.feeds[0]).calls[0])
            plain = partial(_by_hand, target, Path(tuner.baseline.plan.session.model), feed, [])
            ratios[model] = ratio_of(in_turns(partial(worker_timer, tuner), plain))
    figures = ", ".join(f"{model} {ratio:.3f}" for model, ratio in ratios.items())
    return all(abs(ratio - 1) <= 0.1 for ratio in ratios.values()), figures


def browser_latency() -> tuple[bool, str]:
    return _latency("browser")


def node_latency() -> tuple[bool, str]:
    return _latency("node")


def minilm() -> tuple[bool, str]:
    """MiniLM gains 1.7x within a cosine of 0.98, and plain pages of both configurations find that too."""
    run = bench("run", SCENARIOS / "bert-web.yaml", "--out", OUT)
    best, requests = run.answer["best"], requests_of(run.answer["run_dir"])
    config, (model,) = best["config"], Path(run.answer["run_dir"], "deploy/model").absolute().glob("model*.o*")
    options = {"enableCpuMemArena": config["memory_arena"], "enableMemPattern": config["memory_pattern"]}
    options["graphOptimizationLevel"] = config["graph_optimization"] if config["format"] == "onnx" else "disabled"
    with np.load(requests["feeds"][0]) as arrays:
        feed, outputs = dict(zip(requests["inputs"], arrays.values(), strict=True)), list[list[float]]()
    tuned = partial(_by_hand, "browser", model, feed, outputs, threads=config["intra_threads"], options=options)
    gain = ratio_of(in_turns(partial(_by_hand, "browser", Path(requests["model"]), feed, outputs), tuned))
    old, new = outputs[:2]
    cosine = np.dot(old, new) / np.linalg.norm(old) / np.linalg.norm(new)
    found = f"{best['changes']} gains {gain_words(run.answer['improvement'])} after {run.wall_s:.0f} s"
    is_met = min(gain, run.answer["improvement"]["value"]) >= 1.7 and cosine >= 0.98
    return bool(is_met), f"{found}. Plain pages find {gain:.2f}x, at a cosine of {cosine:.3f}"


def against_itself() -> tuple[bool, str]:
    """Twenty confirmations of a page against itself, each as short as a run's can be, show no gain."""
    verdicts = []
    with tuner_of(saved(scenario_for("magika")), Flags(target="browser")) as tuner:
        both = [replace(tuner.enter(name, tuner.baseline), changes={"name": name}) for name in ("old", "new")]
        size = size_race(both, tuner.executor.timing, None, 0.0, times_startup=False)
        for _ in range(20):
            evidence = run_race(tuner.executor, tuner.log, both, size, WhatToDeploy(tuner.criteria))
            verdicts.append(recommend(evidence, tuner.criteria).verdict)
    return Verdict.IMPROVED not in verdicts, ", ".join(f"{verdicts.count(each)} {each}" for each in {*verdicts})


if __name__ == "__main__":
    run_targets(browser_latency, node_latency, minilm, against_itself)
