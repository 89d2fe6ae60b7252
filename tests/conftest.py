import json
import os
import subprocess
import sys
from dataclasses import dataclass

import pytest
from hypothesis import settings

import bench
from bench.core.progress import Progress
from bench.core.provider import Provider
from bench.jobs.brief import read_brief
from bench.jobs.flags import Flags
from bench.jobs.subject import open_subject
from bench.jobs.workshop import Workshop
from tests import models

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")

DEFAULTS = {name: option.default for name, option in Provider().options.items()}
# The keys of a scenario whose space is its baseline.
SMALL = {"search": DEFAULTS | {"provider": "cpu", "intra_threads": 1}, "baseline": {"intra_threads": 1}, "budget": "1s"}
# A threshold for a call of microseconds. Two processes of it can be 1.7x apart, and it gains 3% without the arena.
BEYOND_LUCK = "90%"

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
def workshop(tmp_path):
    """Sets up the real rig for a scenario file."""
    opened = []

    def open_(path):
        brief = read_brief(path, Flags(), Progress())
        subject = open_subject(brief.source, tmp_path / "inputs", True, brief.notices, brief.progress)
        opened.append(Workshop(brief, subject, tmp_path, lambda race, heat: None))
        return opened[-1]

    yield open_
    for shop in opened:
        shop.rig.track.close()


@pytest.fixture(scope="session")
def improved_run(tmp_path_factory, own_cache):
    """A real run whose baseline is several times slower than it need be, under a name that must stay text."""
    folder = tmp_path_factory.mktemp("improved") / "模型 dir"
    folder.mkdir()
    nodes = [models.node("Sin", ["constant"], ["folded"], "<b>=1+1</b>"), models.node("ReduceMax", ["folded"], ["top"])]
    nodes.append(models.node("Add", ["in:0", "top"], ["y"]))
    weights = {"constant": models.np.linspace(0, 1, 200_000, dtype="float32")}
    models.save(folder / "m.onnx", nodes, [models.tensor("in:0", [8])], [models.tensor("y", [8])], weights)
    keys = {
        "name": "<script>alert(1)</script>",
        "model": "m.onnx",
        "baseline": {"graph_optimization": "disabled", "intra_threads": 1},
        # Other load leaves a race undecided where its sides use the CPUs differently.
        "search": {"provider": "cpu", "intra_threads": 1, "affinity": "none", "execution_mode": "sequential"},
        "threshold": BEYOND_LUCK,
        "budget": "8s",
    }
    (folder / "s.json").write_text(json.dumps(keys))
    return bench.run(folder / "s.json", out=folder / "results")
