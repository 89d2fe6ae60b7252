"""bench leaves other people's files as they are, and stores no secret."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

import bench
from bench.cli.commands import COMMANDS
from bench.cli.output import write_file
from bench.core import cache
from bench.core.secrets import public_scenario
from bench.jobs.cache import entries, foreign_files, prune
from bench.jobs.record import name_of
from bench.jobs.trace import read_trace
from bench.report.index import write_any
from bench.targets.runtimes import describe
from bench.targets.turns import holders
from tests import models
from tests.application.programs import program
from tests.commands import await_line, started
from tests.conftest import SMALL
from tests.store.test_run import STORED
from tests.trace.test_reading import inferences

TOKEN = "sk0made0up0token0e41f9"
KEY = "0123456789abcdef0123"
# Names that a careless pattern would take for bench's own.
DECOYS = ["notes.txt", ".obsidian/app.json", ".2024.backup", "study.log.bak", "mine.json", "mine.lock", "mine.partial"]


class Planted:
    def __init__(self):
        self.files = {}

    def at(self, folder, *names):
        for path in (folder / name for name in names or DECOYS):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(self.files.setdefault(path, f"<main>somebody's own {path.name}</main>"))

    def harmed(self):
        return [path for path, text in self.files.items() if not path.is_file() or path.read_text() != text]


@pytest.fixture
def planted():
    found = Planted()
    yield found
    assert found.files and found.harmed() == []


def holding_the_token(folder):
    """In a file's name or its content."""
    paths = folder.rglob("*")
    return [path for path in paths if TOKEN in path.name or (path.is_file() and TOKEN.encode() in path.read_bytes())]


LEAKING = """
    print(*sys.argv, os.environ["API_KEY"], file=sys.stderr)
    print(*sys.argv)
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.graph_optimization_level = 1, ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = make("slow.onnx", options)
    session.run(None, {"in:0": np.zeros(8, np.float32)})
    if session.get_session_options().graph_optimization_level != options.graph_optimization_level:
        sys.exit(f"refused {sys.argv[2]}")
"""


@pytest.mark.slow
def test_every_command_leaves_foreign_files_alone_and_stores_no_token(cli, tmp_path, tmp_path_factory, planted):
    private, called = tmp_path_factory.mktemp("private"), set()
    places = {"BENCH_CACHE_DIR": tmp_path / "cache", "BENCH_LOCK_DIR": tmp_path / "turns", "TMPDIR": tmp_path / "tmp"}
    env = {name: str(path) for name, path in places.items()} | {"API_KEY": TOKEN, "HF_TOKEN": TOKEN}
    results, s, m = tmp_path / "results", private / "s.json", models.foldable(tmp_path / "slow.onnx", sines=20)
    for folder in (tmp_path, results, tmp_path / "tables", *places.values()):
        planted.at(folder)
    for kind in cache.Kind:
        planted.at(tmp_path / "cache" / kind, *DECOYS, "mine/model.onnx")
    planted.at(results, "index.html", "history.html")
    planted.at(tmp_path, "slow.yaml")

    def run(*arguments, code=0, or_code=None):
        said = cli(*arguments, env=env)
        assert said.code in (code, or_code), said.err
        assert (planted.harmed(), holding_the_token(tmp_path)) == ([], [])
        called.add(arguments[0])
        return said

    keys = SMALL | {"model": str(m), "baseline": {"intra_threads": 1, "graph_optimization": "disabled"}}
    s.write_text(json.dumps(keys | {"command": [sys.executable, "-c", "pass", "-t", TOKEN]}))
    failing = [sys.executable, "-c", "import sys; sys.exit(sys.argv[1])", TOKEN]
    (private / "failing.json").write_text(json.dumps(keys | {"command": failing}))
    (private / "unstartable.json").write_text(json.dumps(keys | {"command": f"KEY={TOKEN} make"}))
    leaking = ["--", *program(tmp_path, LEAKING), "-m", TOKEN, f"--key={TOKEN}.py"]

    run("record", "--out", "recording", *leaking)
    # The program fails with the options, and names the token as it does.
    said = run("run", s, "--allow-code", "--json", *leaking)
    assert "it ended with code 1" in said.out and TOKEN not in said.out and f"refused {TOKEN}" in said.err

    with started("run", s, "--allow-code", "--out", results, "--budget", "3s", env=env) as process:
        await_line(process, "trial 1")
    (stopped,) = (folder.parent for folder in results.glob("*/run.json") if not bench.load(folder.parent).result)
    for name in ("", "inputs", "samples", "unfinished", "deploy", "deploy/model"):
        planted.at(stopped / name)
    planted.at(stopped, "report.html")
    run("run", "--resume", stopped, "--budget", "1s", "--allow-code")
    assert bench.load(stopped).damage == []

    run("verify", stopped, "--budget", "1s", *leaking, code=1)
    suite = run("run", private / "failing.json", private / "unstartable.json", "--allow-code", "--json", code=3)
    assert TOKEN in suite.err
    run("report", stopped)
    run("report", results)
    run("history", results)
    run("export", stopped, "--to", "cpp", "--out", "tables", code=2)
    run("export", stopped, "--to", "cpp", "--out", "exported")
    run("exec", stopped, "--", sys.executable, "-c", "")
    run("trace", stopped / "traces/baseline.json", "--csv", "tables", "--parquet", "tables")
    run("measure", s, "--allow-code", "--out", results)
    run("capacity", s, "--allow-code", "--demand", "10", code=2)
    # On a busy machine it finds the budget too short, and removes its folder again.
    run("sweep", s, "--allow-code", "--vary", "intra_threads=1", "--budget", "5s", or_code=2)
    run("compare", s, s, "--allow-code", "--threshold", "90%", "--junit", "junit.xml", "--html", "compare.html")
    run("bisect", s, "--allow-code", "--good", "1.20.1", "--bad", "1.21.0", "--offline", "--markdown", "b.md", code=3)
    run("convert", m, "--set", "format=ort", "--out", "tables", code=2)
    run("convert", m, "--set", "format=ort", "--out", "converted")
    run("inspect", m, "--static", "--html", m, code=2)
    run("diff", m, m, "--html", "diff.html")
    run("layers", m, "--save", "layers.npz")
    run("init", m, code=2)
    run("schema")
    run("doctor")
    run("runtimes", "remove", "--all")
    for entry in (tmp_path / "cache").glob("variants/*/recipe.json"):
        planted.at(entry.parent)
    assert run("cache", "prune", "--all", "--json").json["removed"]
    assert {path for path in (tmp_path / "cache").rglob("*") if path.is_file()} <= {*planted.files}
    assert called == {*COMMANDS}


@pytest.fixture
def in_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BENCH_CACHE_DIR", str(tmp_path / "cache"))

    def write(*names):
        for path in (tmp_path / "cache" / name for name in names):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text('["onnxruntime==1.20.1"]')
        return tmp_path / "cache"

    return write


def test_pruning_takes_what_bench_wrote_and_names_the_rest(in_cache, planted, tmp_path):
    unsealed = [f"variants/{KEY}/recipe.json", f"variants/{KEY}/model.ort", f"variants/{KEY}.partial/x"]
    venv = ["runtimes/ort-01234567/bench-requirements.json", "runtimes/ort-01234567/lib/ort.py"]
    root = in_cache(*unsealed, *venv, f"models/{KEY}/m.onnx", f"engines/{KEY}/a.engine", "exports/.bench-x1/model.onnx")
    planted.at(root / "models" / KEY, "mine.onnx")
    cache.seal(root / "models" / KEY, root / "models" / KEY / "m.onnx")
    planted.at(root, "models/resnet/model.onnx", f"models/{KEY[::-1]}/m.onnx", "runtimes/venv/lib/a.py", "jobs/a.lock")
    planted.at(root / "runtimes/ort-01234567", "notes.txt")
    planted.at(tmp_path / "elsewhere", "a.engine")
    (root / "engines" / KEY / "link").symlink_to(tmp_path / "elsewhere")
    (root / "engines" / KEY[::-1]).symlink_to(tmp_path / "elsewhere")

    assert (len(prune((), 0.0, dry_run=False)), entries()) == (6, [])
    assert {path for path in root.rglob("*") if path.is_file()} <= {*planted.files}
    assert f"models/{KEY}/mine.onnx" in foreign_files()[0].message


def test_an_entry_is_made_again_beside_a_foreign_file(in_cache, planted):
    root = in_cache("variants/.bench-a/model.onnx", "variants/.bench-b/model.onnx")
    cache.replace(root / "variants" / KEY, root / "variants/.bench-a")
    planted.at(root / "variants" / KEY)
    cache.replace(root / "variants" / KEY, root / "variants/.bench-b")
    assert cache.use(root / "variants" / KEY)
    assert cache.own_files(root / "variants" / KEY) == [root / "variants" / KEY / "model.onnx"]


def test_the_queue_removes_only_tickets(planted):
    planted.at(Path(os.environ["BENCH_LOCK_DIR"]), "settings.json")
    assert holders() == []


# As the first release began its pages.
OLD_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>Runs - bench</title>
<style></style></head><body><main>old</main></body></html>"""


def test_an_index_replaces_only_a_page_of_bench(tmp_path, planted):
    shutil.copytree(STORED, tmp_path / "run")
    (tmp_path / "run/report.html").write_text(OLD_PAGE)
    (tmp_path / "index.html").write_text(OLD_PAGE)
    planted.at(tmp_path, "history.html")
    for _ in range(2):
        assert write_any(tmp_path)[0] == tmp_path / "index.html"
    assert "run/report.html" in (tmp_path / "index.html").read_text()
    planted.at(tmp_path, "index.html")
    assert write_any(tmp_path)[0] == tmp_path / "bench-index.html"
    planted.at(tmp_path, "bench-index.html")
    with pytest.raises(bench.BenchError, match=r"bench-index\.html is in the way"):
        write_any(tmp_path)


def test_a_table_is_replaced_until_somebody_edits_it(tmp_path, planted):
    for runs in (3, 5):
        (tmp_path / "t.json").write_text(json.dumps(inferences(runs)))
        read_trace(tmp_path / "t.json", 0).export(tmp_path, "csv")
    assert len((tmp_path / "t.inferences.csv").read_text().splitlines()) == 1 + 5
    planted.at(tmp_path, "t.nodes.csv")
    with pytest.raises(bench.BenchError, match=r"t\.nodes\.csv is in the way"):
        read_trace(tmp_path / "t.json", 0).export(tmp_path, "csv")


def test_a_named_file_is_replaced_and_the_summary_of_a_step_is_added_to(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary"))
    for name in ("summary", "junit.xml"):
        (tmp_path / name).write_text("before\n")
        write_file(tmp_path / name, "bench\n")
    assert [(tmp_path / name).read_text() for name in ("summary", "junit.xml")] == ["before\nbench\n", "bench\n"]


@pytest.mark.parametrize(
    ("name", "calls", "home"),
    [("result.txt", False, None), ("models/mine.bin", True, "out"), ("scenario.yaml", True, "recording-")],
)
def test_what_a_recorded_program_writes_into_out_stays(tmp_path, monkeypatch, name, calls, home):
    monkeypatch.chdir(tmp_path)
    body = f"os.makedirs('out/models'); open('out/{name}', 'w').write('mine')"
    if calls:
        found = bench.record(program(tmp_path, f"{body}; make('a.onnx').run(None, feed())"), "out")
        assert Path(found.scenario).parent.name.startswith(home)
        assert Path(found.scenario).with_name("models").joinpath("a/a.onnx").is_file()
    else:
        with pytest.raises(bench.BenchError, match="no InferenceSession"):
            bench.record([sys.executable, "-c", f"import os; {body}"], "out")
    assert ((tmp_path / "out" / name).read_text(), [*tmp_path.rglob(".bench*")]) == ("mine", [])


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (f"python app.py -m {TOKEN}", "app"),
        (f"python3.12 -u -m my.server -m {TOKEN}", "my.server"),
        (f"uv run app.py {TOKEN}.py", "app"),
        (f"serve -m {TOKEN} --key {TOKEN}.py", "serve"),
        (f"python -c pass -m {TOKEN}", "python"),
    ],
)
def test_a_recording_is_named_after_no_argument(tmp_path, monkeypatch, command, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "app.py").touch()
    assert name_of(command.split()) == name


@pytest.mark.parametrize("command", [f"KEY={TOKEN} make", [f"make -t {TOKEN}"], ["make", "-t", TOKEN]])
def test_a_stored_scenario_has_no_argument_of_its_command(command):
    assert TOKEN not in json.dumps(public_scenario({"command": command, "models": {"a": {"command": command}}}))


def test_a_mistake_in_a_command_is_named_without_its_words(tmp_path):
    (tmp_path / "s.yaml").write_text(f"model: m.onnx\ncommand: [curl, -H, Key: {TOKEN}]")
    with pytest.raises(bench.BenchError, match=r"command\[2\]: should be a valid string\. Put each word in quotes\.$"):
        bench.run(tmp_path / "s.yaml")


@pytest.mark.skipif(sys.platform == "win32", reason="needs a shell script")
def test_what_a_dying_worker_printed_is_in_no_message(tmp_path):
    (tmp_path / "python").write_text(f"#!/bin/sh\necho {TOKEN} >&2; exit 1")
    (tmp_path / "python").chmod(0o755)
    with pytest.raises(bench.BenchError, match=TOKEN) as raised:
        describe(str(tmp_path / "python"))
    assert TOKEN not in raised.value.message
