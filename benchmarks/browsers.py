"""Node and Debian's Chromium, against a plain script and a plain page. It needs `npm` and `chromium` on the PATH."""

import json
import os
import queue
import shutil
import signal
import subprocess
import threading
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from bench.core.disk import cache_dir
from bench.core.progress import Progress
from bench.core.result import Verdict
from bench.jobs.tuning.tuner import set_up
from bench.race.engine import run_race
from bench.race.questions import WhatToDeploy
from bench.race.sizing import size_race
from bench.race.verdict import recommend
from bench.scenario.flags import Flags
from bench.search.job_spec import read_job
from benchmarks.harness import OUT, SCENARIOS, bench, gain_words, requests_of, run_targets, saved, scenario_for

MODELS = ("bert", "ocr-rec", "magika")
TURNS = 5
PAGE = """<script type="module">
import * as ort from "./node_modules/onnxruntime-web/dist/ort.wasm.min.mjs";
import { timeModel } from "./plain_loop.mjs";
const spec = await (await fetch("spec.json")).json();
if (spec.threads) ort.env.wasm.numThreads = spec.threads;
fetch("result", {method: "POST", body: JSON.stringify(await timeModel(ort, spec))});
</script>"""
SCRIPT = """import ort from "onnxruntime-node";
import { readFileSync } from "node:fs";
import { timeModel } from "./plain_loop.mjs";
console.log(JSON.stringify(await timeModel(ort, JSON.parse(readFileSync("spec.json")))));"""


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


def _in_a_page() -> bytes:
    results: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    class Host(SimpleHTTPRequestHandler):
        def end_headers(self) -> None:
            self.send_header("Cross-Origin-Opener-Policy", "same-origin")
            self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
            super().end_headers()

        def do_POST(self) -> None:
            results.put(self.rfile.read(int(self.headers["Content-Length"])))

        def log_message(self, *_: Any) -> None:
            pass

    host = ThreadingHTTPServer(("127.0.0.1", 0), partial(Host, directory=str(_project())))
    with host, TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        threading.Thread(target=host.serve_forever, args=(0.05,), daemon=True).start()
        flags = ["--headless", "--no-sandbox", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        command = ["chromium", *flags, f"--user-data-dir={profile}", f"http://127.0.0.1:{host.server_port}/"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True) as browser:
            try:
                return results.get(timeout=120)
            finally:
                os.killpg(browser.pid, signal.SIGKILL)
                host.shutdown()


def _by_hand(target: str, requests: Mapping[str, Any], **settings: Any) -> dict[str, Any]:
    """The median and the first output of one plain process, on the first request."""
    folder, model = _project(), f"model{Path(requests['model']).suffix}"
    (folder / model).unlink(missing_ok=True)
    (folder / model).symlink_to(requests["model"])
    with np.load(requests["feeds"][0]) as arrays:
        inputs = [
            {"name": name, "type": own.dtype.name, "shape": own.shape, "values": own.ravel().tolist()}
            for name, own in zip(requests["inputs"], arrays.values(), strict=True)
        ]
    (folder / "spec.json").write_text(json.dumps({"model": f"./{model}", "options": {}, "inputs": inputs} | settings))
    if target == "browser":
        return dict(json.loads(_in_a_page()))
    return dict(json.loads(subprocess.run(["node", "script.mjs"], cwd=folder, check=True, capture_output=True).stdout))


def _one_turn(target: str, model: str) -> tuple[float, float]:
    """bench's median, and then that of a plain process."""
    found = bench("measure", saved(scenario_for(model)), "--target", target, "--budget", "4s", "--out", OUT).answer
    return found["metrics"]["latency_p50_ms"]["value"], _by_hand(target, requests_of(found["run_dir"]))["ms"]


def _latency(target: str) -> tuple[bool, str]:
    """The two take turns, since a shared machine's speed drifts by more than the target within a minute."""
    ratios = {}
    for model in MODELS:
        turns = [_one_turn(target, model) for _ in range(TURNS)]
        ratios[model] = sorted(own / plain for own, plain in turns)
    figures = [f"{model} {median(own):.2f} ({own[0]:.2f} to {own[-1]:.2f})" for model, own in ratios.items()]
    return all(abs(median(own) - 1) <= 0.1 for own in ratios.values()), "; ".join(figures)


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
    tuned = partial(_by_hand, "browser", requests | {"model": model}, threads=config["intra_threads"], options=options)
    pairs = [(_by_hand("browser", requests), tuned()) for _ in range(3)]
    gain, (old, new) = median(old["ms"] / new["ms"] for old, new in pairs), (own["output"] for own in pairs[0])
    cosine = np.dot(old, new) / np.linalg.norm(old) / np.linalg.norm(new)
    found = f"{best['changes']} gains {gain_words(run.answer['improvement'])} after {run.wall_s:.0f} s"
    is_met = min(gain, run.answer["improvement"]["value"]) >= 1.7 and cosine >= 0.98
    return bool(is_met), f"{found}. Plain pages find {gain:.2f}x, at a cosine of {cosine:.3f}"


def against_itself() -> tuple[bool, str]:
    """Twenty confirmations of a page against itself, each as short as a run's can be, show no gain."""
    job, verdicts = read_job(saved(scenario_for("magika")), Flags(target="browser"), Progress()), []
    with set_up(job, None, True) as setup:
        tuner = setup.tuner
        both = [replace(tuner.enter(name, setup.baseline), changes={"name": name}) for name in ("old", "new")]
        size = size_race(both, tuner.executor.timing, None, 0.0, times_startup=False)
        for _ in range(20):
            evidence = run_race(tuner.executor, tuner.log, both, size, WhatToDeploy(tuner.criteria))
            verdicts.append(recommend(evidence, tuner.criteria).verdict)
    return Verdict.IMPROVED not in verdicts, ", ".join(f"{verdicts.count(each)} {each}" for each in {*verdicts})


if __name__ == "__main__":
    run_targets(browser_latency, node_latency, minilm, against_itself)
