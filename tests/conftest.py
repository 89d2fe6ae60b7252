import json
import os
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass, replace
from tempfile import mkdtemp
from unittest.mock import patch

import pytest
from hypothesis import settings

import bench
from bench.core.progress import Notices, Progress
from bench.core.provider import Provider
from bench.jobs.tuning import tuner
from bench.model.prepared import prepare_model
from bench.requests.feeds import Reading
from bench.requests.samples.model_files import ModelFiles
from bench.scenario.flags import Flags
from bench.search.job_spec import read_job
from bench.targets.local import LocalTarget
from tests import models

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")

DEFAULTS = {name: option.default for name, option in Provider().options.items()}
# The keys of a scenario whose space is its baseline.
SMALL = {"search": DEFAULTS | {"provider": "cpu", "intra_threads": 1}, "baseline": {"intra_threads": 1}, "budget": "1s"}

needs_two_cpus = pytest.mark.skipif(
    not hasattr(os, "sched_getaffinity") or len(os.sched_getaffinity(0)) < 2, reason="needs Linux and two CPUs"
)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BENCH_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        # Tests that run side by side must not wait for each other.
        patch.setenv("BENCH_LOCK_DIR", str(tmp_path_factory.mktemp("turns")))
        patch.delenv("BENCH_DEBUG", raising=False)
        yield


@dataclass
class Said:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(tmp_path):
    """Runs the real command, in the test's folder."""

    def run(*arguments, prefix=(), env=None):
        command = [*prefix, sys.executable, "-m", "bench", *map(str, arguments)]
        done = subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, timeout=300, env=os.environ | (env or {})
        )
        assert "Traceback" not in done.stderr
        return Said(done.returncode, done.stdout, done.stderr)

    return run


@pytest.fixture
def scenario(tmp_path):
    """Writes a scenario file: by default a small model, on the CPU, for a moment."""

    def write(file="scenario.json", **keys):
        usual = {"model": str(keys.get("model") or models.matmuls(tmp_path / "model.onnx")), "budget": "1s"}
        search = {"provider": "cpu", **keys.pop("search", {})}
        (tmp_path / file).write_text(json.dumps(keys | usual | {"search": search, "budget": keys.get("budget", "1s")}))
        return tmp_path / file

    return write


@pytest.fixture
def set_up(tmp_path):
    """Sets a scenario file up for measuring, as a real job does."""
    with ExitStack() as stack:

        def open_(path, command=(), **options):
            job = read_job(path, Flags(command=command), Progress())
            prepared = job.prepare_model(tmp_path / "inputs", **options)
            # It holds its turn until the test ends, and the test may start more.
            with patch.dict(os.environ, BENCH_LOCK_DIR=mkdtemp(dir=tmp_path)):
                return stack.enter_context(tuner.set_up(job, prepared, searches=True))

        yield open_


def prepare(source, folder, notices=None, with_labels=False):
    """Reads a scenario's model and makes its requests, with no job around it."""
    files = ModelFiles(source, True, Progress())
    return prepare_model(source, folder, Reading(files, notices or Notices(Progress()), with_labels, LocalTarget()))


def baseline_of(setup, name="a", **session):
    candidate = setup.tuner.enter(name, setup.baseline)
    return replace(candidate, plan=candidate.plan.with_session(**session))


@pytest.fixture(scope="session")
def improved_run(tmp_path_factory, own_cache):
    """A real run whose baseline is many times slower than it need be, under a name that must stay text."""
    folder = tmp_path_factory.mktemp("improved") / "模型 dir"
    folder.mkdir()
    models.foldable(folder / "m.onnx")
    keys = {
        "name": "<script>alert(1)</script>",
        "model": "m.onnx",
        "baseline": {"graph_optimization": "disabled", "intra_threads": 1},
        "search": DEFAULTS | {"provider": "cpu", "intra_threads": 1, "graph_optimization": ["all", "basic"]},
        "budget": "2s",
    }
    (folder / "s.json").write_text(json.dumps(keys))
    return bench.run(folder / "s.json", out=folder / "results")
