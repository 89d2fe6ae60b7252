"""Runs inside the guest of boot.sh: CPUs 0-1 are node 0, and CPUs 2-3 node 1. It checks placement, not speed."""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import mkdtemp

from bench.core.progress import Progress
from bench.core.provider import complete
from bench.core.result import Measured, Metrics
from bench.deploy.folder import write_deploy
from bench.jobs.tuning.run_folder import first_record
from bench.jobs.tuning.search import open_spaces
from bench.jobs.tuning.tuner import set_up
from bench.race.heat import HeatSize
from bench.scenario.flags import Flags
from bench.search.job_spec import read_job
from tests.models import matmuls

folder = Path(mkdtemp())
# The interpreter's own pages were placed before any policy, so what is checked is that the weights' are where asked.
MODEL, WEIGHT_PAGES = matmuls(folder / "model.onnx", layers=4, width=2048, rows=1), 4 * 2048 * 2048 * 4 // 4096
job = read_job(MODEL, Flags(budget="10min", providers=["cpu"]), Progress())
prepared = job.prepare_model(folder)
setup = (opened := set_up(job, prepared, searches=True)).__enter__()
(space,) = open_spaces(setup)
assert [node.cpus for node in job.machine.nodes] == [(0, 1), (2, 3)]
assert {layout.numa for layout in space.layouts} == {"none", "local", "interleave"}


def read_back(**settings):
    candidate = space.candidate(complete(space.provider, settings))
    sample = setup.tuner.executor.heat([setup.tuner.enter("a", candidate)], HeatSize(1)).samples["a"]
    print(settings, *sample.replicas, sep="\n  ", flush=True)
    assert sample.rejection is None, sample.rejection
    return candidate, sample.replicas


local, replicas = read_back(replicas=2, intra_threads=2, affinity="cores", numa="local")
assert [replica.memory_policy for replica in replicas] == ["bind:0", "bind:1"]
assert [set(replica.masks) for replica in replicas] == [{"0-1", "1"}, {"2-3", "3"}]
for node, replica in enumerate(replicas):
    assert replica.pages_by_node[node] > WEIGHT_PAGES > 2 * replica.pages_by_node.get(1 - node, 0)

_, (spread,) = read_back(intra_threads=4, numa="interleave")
assert spread.memory_policy == "interleave:0-1"
assert min(spread.pages_by_node[0], spread.pages_by_node[1]) > 0.45 * WEIGHT_PAGES

record = first_record("run", job).model_copy(update={"model": prepared.facts(job.source)})
write_deploy(folder / "deploy", record, Measured(name="a", config=local.config, plan=local.plan, metrics=Metrics()))
code = """import json, os, session
session.create_session(replica=1)
print(json.dumps([sorted(os.sched_getaffinity(0)), open("/proc/self/numa_maps").readline().split()[1]]))"""
deployed = subprocess.run([sys.executable, "-c", code], cwd=folder / "deploy", stdout=subprocess.PIPE, check=True)
assert json.loads(deployed.stdout) == [[2, 3], "bind:1"]
print("placement holds")
