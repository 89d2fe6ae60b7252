"""The C worker, here and behind a real SSH server on loopback.

It needs `tests/platforms/sshd.sh`, and ORT's headers and library in ONNXRUNTIME_PREFIX.
"""

import os
import random
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import onnx
import onnxruntime as ort

from bench.core.candidate import Candidate
from bench.core.outputs import read_feed
from bench.core.progress import Progress
from bench.core.provider import complete
from bench.scenario.flags import Flags
from bench.search.job_spec import read_job
from bench.search.planners import Planners
from bench.search.preparer import Preparer
from bench.store.run import read_run
from bench.targets.launcher import Launcher
from bench.targets.schedule import Timing
from benchmarks.emulated import emulated_arm
from benchmarks.harness import DEFAULTS, OUT, SCENARIOS, bench, gain_words, run_targets, saved, scenario_for
from benchmarks.in_turns import Timer, in_turns, ratio_of, tuner_of, worker_timer
from benchmarks.ssh_server import NAME, Board

MODELS = ("bert", "ocr-rec", "magika")
CUTS = 20


@contextmanager
def _board() -> Iterator[Board]:
    with (
        TemporaryDirectory() as folder,
        closing(Board(Path(folder))) as board,
        patch.dict(os.environ, board.environment),
    ):
        yield board


def over_ssh() -> tuple[bool, str]:
    """Times over SSH are within 5% of `native`, and so they are with 50 ms of delay in each direction."""
    ratios = {}
    with _board() as board:
        for model in MODELS:
            scenario = saved(scenario_for(model))
            with tuner_of(scenario, Flags(target=NAME)) as remote, tuner_of(scenario, Flags(target="native")) as native:
                for board.delay_s in (0.0, 0.05):
                    # Both get blocks of one length, as two targets of a sweep do.
                    rounds = in_turns(partial(worker_timer, remote), partial(worker_timer, native, remote))
                    ratios[f"{model}{' with delay' * bool(board.delay_s)}"] = ratio_of(rounds)
            board.delay_s = 0.0
    figures = ", ".join(f"{name} {ratio:.3f}" for name, ratio in ratios.items())
    return all(abs(ratio - 1) <= 0.05 for ratio in ratios.values()), figures


def overhead() -> tuple[bool, str]:
    """The worker adds under 1 µs to a call, against a plain C loop on the same library."""
    prefix, model, program = Path(os.environ["ONNXRUNTIME_PREFIX"]), OUT / "relu.onnx", OUT / "plain_loop"
    OUT.mkdir(parents=True, exist_ok=True)
    graph = '<ir_version: 8, opset_import: ["": 17]> g (float[8] x) => (float[8] y) { y = Relu(x) }'
    onnx.save(onnx.parser.parse_model(graph), model)
    headers, source = next(prefix.glob("include/**/onnxruntime_c_api.h")).parent, Path(__file__).parent / "programs"
    linking = [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lonnxruntime"]
    subprocess.run(["gcc", "-O2", f"-I{headers}", str(source / "plain_loop.c"), *linking, "-o", program], check=True)

    @contextmanager
    def plain() -> Iterator[Timer]:
        with subprocess.Popen([program, model], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:

            def time_a_block() -> float:
                assert process.stdin and process.stdout
                process.stdin.write(b"\n")
                return int(process.stdout.readline()) / 1e6

            yield time_a_block

    scenario = saved({"name": "relu", "model": str(model), "baseline": {"intra_threads": 1}})
    with tuner_of(scenario, Flags(target="native", runtimes=[str(prefix)])) as tuner:
        rounds = in_turns(partial(worker_timer, tuner), plain)
    own_us, plain_us = (1e3 * median(side) for side in zip(*rounds, strict=True))
    added_us = 1e3 * median(own - other for own, other in rounds)
    return added_us < 1, f"{own_us:.2f} µs against {plain_us:.2f}, and {added_us:+.2f} round by round"


def same_gain() -> tuple[bool, str]:
    """A run over SSH finds the gain of a local one, and a second run copies nothing again."""
    scenario = saved(scenario_for("ocr-rec") | {"baseline": {"intra_threads": 1, "graph_optimization": "basic"}})
    run = partial(bench, "run", scenario, "--provider", "cpu", "--budget", "60s", "--out", OUT)
    local = run().answer
    with _board() as board:
        remote = run("--target", NAME).answer
        before = {file: file.stat().st_ino for file in board.home.glob(".ortbench/*/*")}
        run("--target", NAME)
        after = {file: file.stat().st_ino for file in board.home.glob(".ortbench/*/*")}
    again, new = [file for file in before if after[file] != before[file]], after.keys() - before.keys()
    gains = [answer["improvement"] for answer in (local, remote)]
    overlap = max(gain["low"] for gain in gains) <= min(gain["high"] for gain in gains)
    found = "; ".join(
        f"{answer['best']['changes']} gains {gain_words(answer['improvement'])}" for answer in (local, remote)
    )
    copied = f"Of {len(before)} files the second run copied {len(again)} again, and it added {len(new)} variants"
    return overlap and remote["verdict"] == local["verdict"] == "improved" and not again, f"{found}. {copied}"


def cuts() -> tuple[bool, str]:
    """Cutting the connection 20 times at random loses no trial and leaves no process."""
    search = DEFAULTS | {"intra_threads": [1, 2], "graph_optimization": ["basic", "all"], "format": ["onnx", "ort"]}
    scenario = saved(scenario_for("ocr-rec") | {"search": search, "baseline": {"intra_threads": 1}})
    made, is_over, rng = list[float](), threading.Event(), random.Random(0)
    with _board() as board:

        def cut() -> None:
            while len(made) < CUTS and not is_over.wait(rng.expovariate(1 / 4)):
                if board.processes():
                    board.cut()
                    made.append(time.monotonic())

        threading.Thread(target=cut, daemon=True).start()
        outcome = bench("run", scenario, "--target", NAME, "--budget", "120s", "--out", OUT)
        is_over.set()
        left = len(board.processes()) + len([*board.home.glob(".ortbench/job-*")])
    trials = read_run(outcome.answer["run_dir"]).trial_records
    failed = [trial for trial in trials if trial.state == "failed"]
    figures = (
        f"{len(made)} cuts in {outcome.wall_s:.0f} s: {len(trials)} trials, {len(failed)} failed, {left} left behind"
    )
    return len(made) == CUTS and not failed and not left, f"{figures}; {outcome.answer['verdict']}"


def arm_outputs() -> tuple[bool, str]:
    """MiniLM and its int8 variant give right outputs from the Arm worker, against the original in a plain session."""
    cosines = {}
    with _board() as board, closing(emulated_arm(NAME, board.folder / "root")) as target:
        job = read_job(SCENARIOS / "bert-int8.yaml", Flags(), Progress(), target=target)
        prepared, launcher = (
            job.prepare_model(board.folder / "inputs"),
            Launcher(target, board.folder, Timing(call_timeout_s=600)),
        )
        planner = Planners(job, prepared, board.folder).of(job.requested.registry.default)
        feed = prepared.workload.feeds[0]
        (model,) = prepared.models.values()
        want = (
            ort.InferenceSession(model.path).run(None, read_feed(prepared.workload.request(feed).calls[0]))[0].ravel()
        )
        for precision in ("original", "int8_dynamic"):
            config = complete(planner.provider, {"precision": precision})
            candidate = Candidate(precision, planner.plan(config), prepared.workload, config)
            Preparer(launcher, prepared.models, prepared.gate, 0.0, Progress()).build(candidate)
            got = next(iter(launcher.outputs(candidate, [feed])[feed].values())).ravel()
            cosines[precision] = float(got @ want / np.linalg.norm(got) / np.linalg.norm(want))
    figures = ", ".join(f"{name} has a cosine of {cosine:.6f}" for name, cosine in cosines.items())
    return cosines["original"] > 0.99999 and cosines["int8_dynamic"] > 0.975, figures


if __name__ == "__main__":
    run_targets(overhead, over_ssh, same_gain, cuts, arm_outputs)
