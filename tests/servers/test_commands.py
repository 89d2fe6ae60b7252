"""Real servers on loopback, under each command that takes one."""

import json
import shutil

import pytest

import bench
from bench.core.errors import BenchError
from bench.jobs import record_server
from bench.jobs.tuning.search import open_spaces
from tests.conftest import DEFAULTS, needs_two_cpus
from tests.servers.serving import GUNICORN, PLAIN, SECRET, URL, UVICORN, processes_in, write_service

REQUESTS = {"url": URL, "body": "requests.jsonl", "clients": 2}
ONLY_THE_LEVEL = DEFAULTS | {"provider": "cpu", "intra_threads": 1, "graph_optimization": "all"}


@pytest.fixture(autouse=True)
def service(tmp_path, monkeypatch):
    write_service(tmp_path)
    monkeypatch.chdir(tmp_path)
    yield
    assert not processes_in(tmp_path)


@pytest.mark.slow
@pytest.mark.race
def test_a_server_is_tuned_and_verified_and_its_secrets_stay_out_of_what_is_kept(cli, tmp_path):
    scenario = {"server": {"url": f"{URL}?key={SECRET}", "body": "requests.jsonl"}, "search": ONLY_THE_LEVEL}
    (tmp_path / "s.json").write_text(json.dumps(scenario))
    flags, needs_a_key = ["--header", f"X-Key: {SECRET}", "--json", "--budget", "2s"], {"FAULT": "needs a key"}
    answer = cli("run", "s.json", *flags, "--clients", "2", "--", *PLAIN, env=needs_a_key).json
    found = answer["application"]
    assert (answer["verdict"], answer["objective"], found["workers"]) == ("improved", "throughput", 1)
    assert found["improvement"] == answer["improvement"]
    assert found["after"] == found["metrics"]["throughput_per_s"]
    before, after = (answer[side]["request_time"] for side in ("baseline", "best"))
    assert before["in_ort_ms"] > 3 * after["in_ort_ms"] > 0
    assert "responses to 12 bodies" in answer["best"]["quality"]["on_the_command"]
    kept = [path for path in (tmp_path / "results").rglob("*") if path.is_file()]
    assert not [path for path in kept if SECRET.encode() in path.read_bytes()]

    shutil.move(tmp_path / answer["run_dir"] / "deploy", tmp_path / "shipped")
    assert "--url" in cli("verify", "shipped").err
    checked = cli(
        "verify", "shipped", "--url", URL, "--body", "requests.jsonl", *flags, "--", *PLAIN, env=needs_a_key
    ).json
    assert (checked["holds"], checked["application"]["improvement"]["low"] > 1) == (True, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("errors when tuned", r"requests failed, with HTTP 500"),
        ("differs when tuned", r"line \d+ of requests.jsonl differs"),
    ],
)
def test_an_error_or_another_answer_is_no_fast_request(fault, cause, monkeypatch):
    monkeypatch.setenv("FAULT", fault)
    with pytest.raises(BenchError, match=cause):
        bench.measure(command=PLAIN, settings={"graph_optimization": "all"}, budget="1s", **REQUESTS)


@needs_two_cpus
@pytest.mark.slow
@pytest.mark.parametrize(
    "command", [UVICORN, GUNICORN, [*GUNICORN, "--preload"]], ids=["uvicorn", "gunicorn", "preload"]
)
def test_each_worker_is_warmed_and_takes_a_slot_of_its_own(command, served):
    executor, candidate = served(command, baseline={"replicas": 2, "intra_threads": 1, "affinity": "cores"})
    with executor._entrant(candidate) as server:
        server.start(is_loading=False)
        calling = {int(name.removeprefix("meter-")) for name, own in server.process.calls().items() if own.calls > 2}
        masks = sorted(each.cpu_affinity() for each in server.process.processes() if each.pid in calling)
    assert masks == [[*replica.cpus] for replica in candidate.plan.launch.replicas]


@pytest.mark.slow
def test_a_sweep_varies_the_workers_and_the_rate():
    table = bench.sweep(
        None, {"workers": [2], "rate": [40]}, command=GUNICORN, out=None, url=URL, body="requests.jsonl", budget="10s"
    )
    assert table[["replicas", "error"]].to_numpy().tolist() == [[2, None]]
    assert table["throughput_per_s"][0] == pytest.approx(40, rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("dies", "it ended with code 7"),
        ("redirects", "HTTP 307 for line .* follows no redirect"),
        ("never listens", "did not listen"),
    ],
)
def test_a_server_that_does_not_work_is_told_why(fault, said, monkeypatch):
    monkeypatch.setenv("FAULT", fault)
    if fault == "never listens":
        monkeypatch.setattr(record_server, "LEAST_START_TIMEOUT_S", 1.0)
    with pytest.raises(BenchError, match=said):
        bench.measure(command=PLAIN, budget="1s", **REQUESTS)


@pytest.mark.slow
def test_a_child_that_outlives_the_server_is_killed_and_named(served, monkeypatch):
    monkeypatch.setenv("FAULT", "leaves a child")
    executor, _ = served(PLAIN)
    assert "left_children" in [notice.code for notice in executor.service.notices.all]


@pytest.mark.parametrize(
    "url",
    [
        "http://example.invalid:{port}/",
        "http://127.0.0.1:8000/",
        "https://127.0.0.1:{port}/",
        "http://127.0.0.1:{port}@example.invalid/",
        "http://127.0.0.1:{port}0/",
        "http://localhost.example.invalid:{port}/",
    ],
)
def test_any_other_address_is_refused_before_anything_starts(url):
    with pytest.raises(BenchError, match="only to the server that it starts"):
        bench.measure(command=["no-such-program", "{port}"], url=url)


def test_a_command_without_the_port_is_refused():
    with pytest.raises(BenchError, match=r"the command needs \{port\}"):
        bench.run(command=PLAIN[:2], **REQUESTS)


@pytest.mark.slow
@pytest.mark.parametrize(("command", "sizes"), [(GUNICORN, (1,)), (PLAIN, (1, 4))], ids=["one at a time", "threads"])
def test_batches_are_searched_only_where_a_workers_calls_overlap(command, sizes, set_up, scenario):
    path = scenario(model="model.onnx", server={"url": URL, "body": "requests.jsonl"}, load={"clients": 8})
    (space,) = open_spaces(set_up(path, command=command))
    assert space.axes["max_batch"] == sizes
