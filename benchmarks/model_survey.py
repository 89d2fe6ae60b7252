"""Models that others made: how many run with no hints, and whether each of the rest gets a clear reason."""

import json
import os
import subprocess
import sys
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx

import bench
from bench.core.candidate import Candidate
from bench.core.disk import cache_dir
from bench.core.plan import Launch, Plan, Runtime, Session
from bench.core.progress import Notices, Progress
from bench.quality.check import QualityCheck, Standard
from bench.quality.tolerance import Tolerance
from bench.scenario.flags import Flags
from bench.scenario.loader import Origin, source_of
from bench.search.job_spec import read_job
from bench.targets.detect import detect
from bench.targets.launcher import Launcher
from bench.targets.pilot import run_pilot
from bench.targets.runtimes import describe
from bench.targets.schedule import Timing
from benchmarks.harness import OUT, environment, run_targets

PUBLISHED = {
    "Piper": "hf://rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    "Kokoro": "hf://onnx-community/Kokoro-82M-v1.0-ONNX/onnx/model.onnx",
    "Whisper's encoder": "hf://Xenova/whisper-tiny/onnx/encoder_model.onnx",
}
# What ORT itself cannot load is not bench's to run.
NOT_LOADED = ("bad_model", "model_too_new")
RAN, WITH_DATA = "ran with no hints", "ran with its own data"


@cache
def _runtime() -> Runtime:
    return describe(sys.executable)


def _first_look(scenario: dict[str, str]) -> str:
    """What every command starts with: make the inputs, load the model, call it, and read its outputs."""
    with TemporaryDirectory() as folder:
        try:
            job = read_job(source_of(scenario, Origin()), Flags(offline=True), None)
            prepared = job.prepare_model(Path(folder))
            plan = Plan.of_session(Launch(runtime=_runtime()), Session(model=scenario["model"]))
            launcher = Launcher(job.target, Path(folder), Timing(call_timeout_s=10))
            candidate = Candidate("survey", plan, prepared.workload)
            candidate = replace(candidate, pilot=run_pilot(launcher, candidate, ""))
            check = QualityCheck(launcher, candidate, Standard(Tolerance()), Progress(), is_piloted=True)
            check.look_for_doubts(Notices(Progress()))
        except bench.BenchError as error:
            return f"{error.code}: {error.message}"
    return RAN


def _outcome(model: Path) -> tuple[str, str]:
    try:
        json.dumps(bench.inspect(model, static=True).summary(), allow_nan=False)
        said = _first_look({"model": str(model)})
        data = model.parent / "test_data_set_0"
        if said.startswith(("trial_call_failed", "unknown_shape")) and any(data.glob("input_*.pb")):
            again = _first_look({"model": str(model), "data": str(data)})
            return (WITH_DATA, said) if again == RAN else (again.partition(":")[0], again)
    except Exception as error:  # The survey is there to find these.
        return "BUG", repr(error)
    code = said.partition(":")[0]
    return "not loaded by ORT" if code in NOT_LOADED else code, said


def _survey(name: str, models: list[Path]) -> tuple[bool, str]:
    with ProcessPoolExecutor(len(detect().allowed)) as pool:
        outcomes = dict(zip(map(str, models), pool.map(_outcome, models), strict=True))
    OUT.mkdir(parents=True, exist_ok=True)
    (OUT / f"{name}.json").write_text(json.dumps(outcomes, indent=1), encoding="utf-8")
    counts = Counter(kind for kind, _ in outcomes.values())
    return not counts["BUG"], f"{len(models)} tried: {dict(counts.most_common())}"


def operator_tests() -> tuple[bool, str]:
    """The model of each of onnx's operator tests, but for the copies with their functions expanded."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in collect_testcases(None) if "_expanded" not in case.name]
    models = []
    for case in cases:
        data = cache_dir("benchmarks") / "operators" / case.name / "test_data_set_0"
        data.mkdir(parents=True, exist_ok=True)
        assert case.model and case.data_sets
        onnx.save(case.model, data.with_name("model.onnx"))
        for index, value in enumerate(case.data_sets[0][0]):
            if isinstance(value, np.ndarray | np.generic):
                onnx.save_tensor(onnx.numpy_helper.from_array(np.asarray(value)), data / f"input_{index}.pb")
        models.append(data.with_name("model.onnx"))
    return _survey("operator_tests", models)


def packaged_models() -> tuple[bool, str]:
    """Every .onnx file in the onnx and ORT packages."""
    specs = [find_spec(name) for name in ("onnx", "onnxruntime")]
    homes = [Path(spec.origin).parent for spec in specs if spec and spec.origin]
    return _survey("packaged_models", [path for home in homes for path in sorted(home.rglob("*.onnx"))])


def _pipelines() -> dict[str, str]:
    """Mixed columns into a forest that ends in ZipMap, and words into a linear model."""
    import pandas as pd
    from skl2onnx import to_onnx
    from sklearn import compose, ensemble, linear_model, pipeline, preprocessing
    from sklearn.feature_extraction.text import TfidfVectorizer

    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.uniform(18, 80, 200).astype("float32"), "visits": rng.integers(0, 9, 200)})
    for name, values in {"city": ["north", "south", "east"], "plan": ["free", "paid"]}.items():
        table[name] = pd.Series(rng.choice(values, 200), dtype=object)
    columns = compose.make_column_transformer(
        (preprocessing.StandardScaler(), ["age", "visits"]), (preprocessing.OneHotEncoder(), ["city", "plan"])
    )
    words = np.array([" ".join(rng.choice(["good", "bad", "fine", "poor"], 5)) for _ in range(200)])
    made: dict[str, tuple[Any, Any, Any]] = {
        "forest": (pipeline.make_pipeline(columns, ensemble.RandomForestClassifier(20)), table, None),
        "text": (pipeline.make_pipeline(TfidfVectorizer(), linear_model.LogisticRegression()), words, {"locale": "C"}),
    }
    paths = {}
    for name, (steps, rows, options) in made.items():
        steps.fit(rows, rng.choice(["yes", "no"], 200))
        paths[f"scikit-learn {name}"] = str(cache_dir("benchmarks") / f"{name}.onnx")
        model = to_onnx(steps, rows[:1], target_opset=17, options=options and {TfidfVectorizer: options})
        onnx.save(model, paths[f"scikit-learn {name}"])
    return paths


def _decoder() -> str:
    """DistilGPT-2 with past keys and values, as Optimum exports it."""
    folder = cache_dir("benchmarks") / "distilgpt2"
    if not (folder / "model.onnx").is_file():
        program = environment("optimum-onnx[onnxruntime]", "torch==2.8.0").with_name("optimum-cli")
        task = ["--model", "distilbert/distilgpt2", "--task", "text-generation-with-past"]
        quiet = os.environ | {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        subprocess.run([program, "export", "onnx", *task, folder], check=True, capture_output=True, env=quiet)
    return str(folder / "model.onnx")


def real_models() -> tuple[bool, str]:
    """Each through the commands, with no hints."""
    lines, clean = [], True
    for name, model in (_pipelines() | PUBLISHED | {"GPT-2 with a past": _decoder()}).items():
        failed = []
        commands = {
            "inspect": [],
            "diff": [model],
            "layers": [],
            "run": ["--budget", "5s", "--provider", "cpu", "--out", str(OUT)],
        }
        for command, more in commands.items():
            done = subprocess.run([sys.executable, "-m", "bench", command, model, *more, "--json"], capture_output=True)
            failed += [f"{command}: {json.loads(done.stdout)['error']['message']}"] if done.returncode else []
        lines.append(f"{name}: {'; '.join(failed) or RAN}")
        clean &= not failed
    return clean, "; ".join(lines)


if __name__ == "__main__":
    run_targets(packaged_models, operator_tests, real_models)
