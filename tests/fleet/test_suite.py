import html
import json
import re
import shutil
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
from ruamel.yaml import YAML

import bench
from bench.cli.suite import print_overview
from bench.core.progress import Progress
from bench.fleet import runner
from bench.fleet.kinds import host_of, prices_by_kind
from bench.fleet.overview import sum_up, sum_up_again
from bench.scenario.flags import Flags
from bench.store.overview import JobState
from bench.store.suite import Host, Job, Subject, SuiteRecord, Task, new_suite
from tests import models
from tests.conftest import SMALL
from tests.machines import NVIDIA, machine
from tests.store.test_run import STORED


@pytest.mark.slow
def test_a_folder_of_scenarios_goes_on_past_one_that_fails_and_resumes_only_that(cli, tmp_path):
    (tmp_path / "all").mkdir()
    models.matmuls(tmp_path / "all/m.onnx")
    for name, model in (("a", "late.onnx"), ("b", "m.onnx")):
        (tmp_path / f"all/{name}.yaml").write_text(json.dumps({"model": model, **SMALL}))
    (tmp_path / "all/scenario.schema.json").write_text("{}")
    said = cli("run", "all")
    assert (said.code, "a: Cannot read the model" in said.out) == (2, True)
    assert [line.split()[:2] for line in said.out.splitlines()[2:4]] == [["a", "failed"], ["b", "keep"]]
    (folder,) = (tmp_path / "results").iterdir()
    (first,) = folder.glob("*/*/run.json")
    written_at = first.stat().st_mtime_ns

    (tmp_path / "all/a.yaml").write_text("model: m.onnx\nbugdet: 1s")
    answer = cli("run", "--resume", folder, "--json").json
    assert ("Did you mean 'budget'" in answer["jobs"][0]["error"]["message"], first.stat().st_mtime_ns) == (
        True,
        written_at,
    )
    assert f"02-b/{first.parent.name}/report.html" in (folder / "index.html").read_text(encoding="utf-8")


def test_no_token_reaches_the_folder_of_a_suite(tmp_path):
    command = [sys.executable, "-c", "raise SystemExit('bad token hunter2')"]
    (tmp_path / "a.json").write_text(json.dumps({"model": "m.onnx", "command": command}))
    signed = "http://me:hunter2@127.0.0.1:1/m.onnx?signature=hunter2"
    found = bench.run_suite(tmp_path / "a.json", signed, out=tmp_path / "out", allow_code=True, offline=True)
    assert [job.error.code for job in found.jobs] == ["command_failed", "download_failed"]
    assert not [file for file in (tmp_path / "out").rglob("*.*") if b"hunter2" in file.read_bytes()]


def test_suite_format_1_opens_whole(tmp_path):
    folder = shutil.copytree(STORED.with_name("suite-format-1"), tmp_path / "suite")
    shutil.copytree(STORED, folder / "01-ranker/1-small/run")
    found = sum_up_again(folder, {})
    assert [(job.kind, job.state, job.verdict) for job in found.jobs] == [
        ("small", "done", "improved"),
        ("large", "not_done", None),
    ]
    assert ([kind.price_per_hour for kind in found.kinds], found.cheapest[0].kind) == ([0.04, None], "small")


def test_equal_machines_are_one_kind_and_any_other_has_another_name():
    xeon = {"cpu_model": "Intel(R) Xeon(R) Platinum 8488C CPU @ 2.40GHz", "memory_mb": 16_400}
    others = [{"memory_mb": 16_390}, {"memory_mb": 33_000}, {"nvidia": NVIDIA}, {"instruction_sets": ("avx2",)}]
    hosts = []
    for facts, given in [({}, None), *((facts, None) for facts in others), ({}, "spot")]:
        hosts.append(host_of(f"h{len(hosts)}", machine(4, **xeon | facts), given, hosts))
    usual, kinds = "xeon-8488c-4cpu-15gb", [host.kind for host in hosts]
    assert kinds[:4] + kinds[5:] == [usual, usual, "xeon-8488c-4cpu-31gb", f"{usual}-test-gpu", "spot"]
    assert len(set(kinds)) == 5
    assert prices_by_kind({"h1": "$0.50/h", "spot": 0.1}, hosts) == {usual: 0.5, "spot": 0.1}
    for typed, said in (
        ({"sopt": "1"}, "Did you mean 'spot'"),
        ({"spot": "0,34"}, "such as"),
        ({"h0": 1, "h1": 2}, "two"),
    ):
        with pytest.raises(bench.BenchError, match=said):
            prices_by_kind(typed, hosts)


def store_run(folder, slowdown, year=2030, feasible=True):
    """The stored example, as a slower machine would have measured it."""
    record = json.loads((STORED / "run.json").read_bytes())
    result = record["result"]
    for measured in (result["baseline"], result["best"]):
        for key, scale in (("latency_p50_ms", slowdown), ("throughput_per_s", 1 / slowdown)):
            measured["metrics"][key] = {end: scale * value for end, value in zip(ENDS, (100, 98, 102), strict=True)}
    result |= {} if feasible else {"verdict": "infeasible", "best": None, "improvement": None}
    record["started_at"] = f"{year}-01-01T00:00:00Z"
    shutil.copytree(STORED, folder)
    (folder / "run.json").write_text(json.dumps(record))


ENDS = ("value", "low", "high")
# Host to its kind and its slowdown.
FLEET = {
    "big-1": ("big", 1),
    "big-2": ("big", 1.01),
    "big-3": ("big", 1.5),
    "<b>": ("<i>small", 3),
    "tiny": ("tiny", 9),
}


@pytest.fixture
def fleet(tmp_path):
    hosts = [
        Host(name=name, kind=kind, kind_key=kind, description=f"a {kind} one") for name, (kind, _) in FLEET.items()
    ]
    tasks = [Task(name="<script>", targets=[Subject(path="s.yaml")])]
    facts = {"id": "x", "command": "run", "name": "fleet", "started_at": datetime(2029, 1, 1, tzinfo=UTC), "flags": {}}
    suite = new_suite(tmp_path, SuiteRecord(**facts, tasks=tasks, hosts=hosts, on_cluster=True, each_host=True))
    for name, (_, slowdown) in FLEET.items():
        store_run(suite.home(Job(0, name)) / "run", slowdown, feasible=name != "tiny")
        suite.note(Job(0, name), state=JobState.DONE, host=name)
    store_run(tmp_path / "earlier", 1, year=2028)
    return suite


def test_costs_the_cheapest_kind_the_slow_twin_and_regressions(fleet, capsys):
    found = sum_up_again(fleet.folder, {"big": 3.6, "<b>": 0.36, "tiny": 0.001})
    assert found.jobs[found.matrix["<script>"]["big"]].host == "big-2"
    # 100 a second for 3.6 an hour is 10 for a million. The tiny one is cheaper still, but misses a constraint.
    assert [job.cost_per_million and round(job.cost_per_million.value, 1) for job in found.jobs] == [
        10,
        10.1,
        15,
        3,
        None,
    ]
    assert [(each.kind, each.tied) for each in found.cheapest] == [("<i>small", ())]
    assert sum_up_again(fleet.folder, {"<b>": 1.2}).cheapest[0].tied == ("big",)
    assert [(twin.host, twin.slower) for twin in found.twins] == [("big-1", False), ("big-2", False), ("big-3", True)]
    assert [(each.kind, each.verdict) for each in found.regressions] == [
        ("big", "inconclusive"),
        ("<i>small", "slower"),
    ]
    assert found.exit_code == 1

    page = Path(found.page).read_text(encoding="utf-8").partition("</main>")[0]
    assert ("&lt;i&gt;small" in page, "<i>" in page, "<script>" in page) == (True, False, False)
    print_overview(found)
    assert "big-3 takes 1.50x the time of the other hosts of big." in capsys.readouterr().out


def test_the_warnings_of_the_runs_are_in_the_summary(fleet, capsys):
    for host in ("big-1", "tiny"):
        file = fleet.home(Job(0, host)) / "run/run.json"
        warnings = [{"code": "gpu_shared", "message": "Another process was using the GPU."}]
        file.write_text(json.dumps(json.loads(file.read_bytes()) | {"warnings": warnings}))
    found = sum_up(fleet)
    said = "on big-1, <script> on tiny: Another process was using the GPU."
    assert {"code": "gpu_shared", "message": f"<script> {said}"} in found.model_dump(mode="json")["warnings"]
    assert html.escape(said) in Path(found.page).read_text(encoding="utf-8")
    print_overview(found)
    assert said in " ".join(capsys.readouterr().out.split())


def test_a_host_starts_again_where_it_cannot_resume(tmp_path, monkeypatch):
    def run_or_resume(target, flags, home, progress):
        if home.exists():
            raise bench.BenchError("machine_changed", "")
        return "a new run"

    monkeypatch.setattr(runner, "run_or_resume", run_or_resume)
    (tmp_path / "out/begun").mkdir(parents=True)
    assert runner._resume_or_restart("s.yaml", Flags(), tmp_path / "out", Progress()) == "a new run"


def test_a_run_folder_that_is_gone_is_a_failed_job(fleet):
    shutil.rmtree(fleet.home(Job(0, "tiny")))
    assert [job.state for job in sum_up(fleet).jobs] == ["done"] * 4 + ["failed"]


def test_a_scenario_without_a_result_is_not_said_to_miss_its_constraints(tmp_path):
    folder = shutil.copytree(STORED.with_name("suite-format-1"), tmp_path / "suite")
    assert sum_up_again(folder, {}).cheapest == ()


def test_the_docs_give_dask_only_tls_or_loopback():
    text = (Path(__file__).parents[2] / "docs/fleet.md").read_text(encoding="utf-8")
    assert set(re.findall(r"tcp://([\w.-]+)", text)) == {"127.0.0.1"}
    pods = [each["spec"] for each in YAML(typ="safe").load_all(re.search(r"(?s)```yaml(.*?)```", text)[1])]
    commands = [spec.get("template", {"spec": spec})["spec"]["containers"][0]["command"] for spec in pods[::2]]
    assert all("--protocol=tls" in command for command in commands)
