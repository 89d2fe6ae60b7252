"""Runs inside the guest of boot.sh: CPUs 0-1 are node 0, and CPUs 2-3 node 1. It checks placement, not speed."""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import mkdtemp

from bench.core.progress import Progress
from bench.core.result import Measured, Metrics
from bench.deploy.folder import write_deploy
from bench.jobs.brief import read_brief
from bench.jobs.flags import Flags
from bench.jobs.recording import first_record, model_facts
from bench.jobs.subject import open_subject
from bench.jobs.workshop import Workshop
from bench.measure.track import Design
from bench.search.wishes import complete
from tests.models import matmuls

folder = Path(mkdtemp())
# The interpreter's own pages were placed before any policy, so what is checked is that the weights' are where asked.
MODEL, WEIGHT_PAGES = matmuls(folder / "model.onnx", layers=4, width=2048, rows=1), 4 * 2048 * 2048 * 4 // 4096
brief = read_brief(MODEL, Flags(budget="10min", providers=["cpu"]), Progress())
subject = open_subject(brief.source, folder, True, brief.notices, brief.progress)
shop = Workshop(brief, subject, folder, lambda race, heat: None)
(space,) = shop.spaces()
assert [node.cpus for node in brief.machine.nodes] == [(0, 1), (2, 3)]
assert {layout.numa for layout in space.layouts} == {"none", "local", "interleave"}


def read_back(**settings):
    candidate = space.candidate(complete(space.provider, settings))
    sample = shop.rig.track.heat([shop.rig.entrant("a", candidate)], Design(1, 1)).samples["a"]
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

record = first_record("run", brief).model_copy(update={"model": model_facts(brief, subject)})
write_deploy(folder / "deploy", record, Measured(name="a", config=local.config, plan=local.plan, metrics=Metrics()))
code = """import json, os, session
session.create_session(replica=1)
print(json.dumps([sorted(os.sched_getaffinity(0)), open("/proc/self/numa_maps").readline().split()[1]]))"""
deployed = subprocess.run([sys.executable, "-c", code], cwd=folder / "deploy", stdout=subprocess.PIPE, check=True)
assert json.loads(deployed.stdout) == [[2, 3], "bind:1"]
print("placement holds")
