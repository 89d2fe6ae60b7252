"""Every tool on every model and objective, with the ground truth's race around their runs."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

import bench
from bench.core.disk import hash_files
from benchmarks.harness import OUT, scenario_for
from benchmarks.peers.ground_truth import Truth, race
from benchmarks.peers.task import BASELINES, LOADS, Answer, Point
from benchmarks.peers.tools import new_task, run_bench, run_olive, run_plain

MODELS = ("vad", "magika", "ocr-rec", "bert", "ocr-det")
BUDGET_S, TRUTH_S = 60.0, 35.0
PEERS = os.environ.get("CONTEST_PEERS", "olive,optuna,grid").split(",")
# From each baseline, for each model. That makes 50 runs.
BENCH_RUNS = {"latency_p50": 2, "throughput": 2, "cpu_time": 1}
# At their usual sizes, 20 requests a second are no light load for these.
SMALL_REQUESTS: dict[str, dict[str, object]] = {
    "ocr-rec": {"inputs": {"x": {"shape": [1, 3, 48, 96]}}},
    "bert": {"dims": {"batch_size": 1, "sequence_length": 32}},
    "ocr-det": {"inputs": {"x": {"shape": [1, 3, 160, 160]}}},
}


@dataclass(frozen=True)
class Case:
    model: str
    objective: str
    answers: list[Answer]
    heats: list[list[tuple[Point, list[float]]]]

    @property
    def truth(self) -> Truth:
        return Truth(map(dict, self.heats))


def cases(passes: int) -> Iterator[Case]:
    """Each is kept when it ends, so that a contest of the same bench goes on where it was stopped."""
    sources = sorted(Path(bench.__file__).parent.rglob("*.py"))
    folder = OUT / f"contest-{hash_files(sources)[:8]}-{'-'.join(PEERS)}"
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(passes):
        olives: dict[str, list[Answer]] = {}
        for model in MODELS:
            for objective in LOADS:
                kept = folder / f"{number}-{objective}-{model}.json"
                if not kept.exists():
                    kept.write_bytes(msgspec.json.encode(_case(model, objective, olives.get(model))))
                case = msgspec.json.decode(kept.read_bytes(), type=Case)
                olives.setdefault(model, [answer for answer in case.answers if answer.tool == "olive"])
                yield case


def _case(model: str, objective: str, olives: list[Answer] | None) -> Case:
    """Olive has one objective, so its picks for latency stand for the others too, without their claims."""
    small = SMALL_REQUESTS.get(model, {}) if objective == "cpu_time" else {}
    task, truth = new_task(scenario_for(model) | small, objective, BUDGET_S), Truth()
    answers = [replace(answer, claimed=None) for answer in olives or ()]
    for turn, peer in enumerate(("optuna", "grid")):
        answers += [run_bench(task, baseline) for baseline in BASELINES if turn < BENCH_RUNS[objective]]
        answers += run_plain(task, peer) if peer in PEERS else []
        answers += [] if olives or "olive" not in PEERS else [run_olive(task)]
        named = {point for answer in answers for point in (answer.pick, *(answer.stated or ())[:1])}
        race(task, truth, TRUTH_S, named)
    return Case(model, objective, answers, [list(heat.items()) for heat in truth.heats])
