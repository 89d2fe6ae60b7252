"""Full and read-only disks are real ones, mounted where only the test's own process sees them."""

import http.server
import json
import shlex
import subprocess
import sys
import threading

import pytest

import bench
from bench.jobs.cache import entries, prune
from bench.jobs.convert import convert
from bench.scenario.flags import Flags
from tests import models
from tests.application.programs import program
from tests.scenario.test_sources import model_at

UNSHARE = ["unshare", "--map-root-user", "--mount"]
BENCH = shlex.join([sys.executable, "-m", "bench"])


@pytest.fixture
def on_disk(tmp_path):
    """Runs a shell script with disk/ mounted so."""
    if sys.platform != "linux" or subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("needs user namespaces")
    (tmp_path / "disk").mkdir()

    def run(options, script):
        command = [*UNSHARE, "sh", "-c", f"mount -t tmpfs -o {options} tmpfs disk && {{ {script}; }}"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.mark.slow
def test_a_disk_that_fills_keeps_the_trials_and_no_half_of_deploy(on_disk, scenario, tmp_path):
    path = scenario(model=models.matmuls(tmp_path / "m.onnx", width=1024, rows=1), search={"intra_threads": 1})
    done = on_disk("size=4m", f"{BENCH} run {path} --out disk --json; echo $? > code; cp -r disk copy")
    message = json.loads(done.stdout)["error"]["message"]
    assert ((tmp_path / "code").read_text(), "No space left" in message, "--resume" in message) == ("3\n", True, True)
    (folder,) = (tmp_path / "copy").iterdir()
    assert not list(folder.glob("*deploy*"))
    trials = (folder / "trials.jsonl").read_bytes()
    assert bench.resume(folder).record.status == "finished"
    assert ((folder / "trials.jsonl").read_bytes(), (folder / "deploy/model/m.onnx").is_file()) == (trials, True)


@pytest.mark.slow
@pytest.mark.parametrize("fills", ["dd if=/dev/zero of=disk/fill 2> /dev/null; ", ""])
def test_a_recording_onto_a_full_disk_says_so(on_disk, tmp_path, fills):
    command = shlex.join(program(tmp_path, "make('a.onnx').run(None, feed())"))
    done = on_disk("size=100k", f"{fills}{BENCH} record --out disk/out --json -- {command}; ls -A disk > left")
    assert json.loads(done.stdout)["error"]["message"].startswith("The disk is full: ")
    assert (tmp_path / "left").read_text().split() == (["fill"] if fills else [])


@pytest.mark.slow
def test_a_full_folder_for_temporary_files_is_named(on_disk, tmp_path):
    models.matmuls(tmp_path / "m.onnx", rows=4096)
    done = on_disk("size=200k", f"TMPDIR=$PWD/disk {BENCH} compare m.onnx m.onnx --budget 1s --json")
    assert json.loads(done.stdout)["error"]["message"].startswith(f"The disk is full: {tmp_path / 'disk'}: No space")


def test_a_full_cache_is_no_fault_of_the_variant_and_keeps_none_of_it(on_disk, tmp_path):
    models.matmuls(tmp_path / "m.onnx", width=512, rows=1)
    convert_it = f"BENCH_CACHE_DIR=disk {BENCH} convert m.onnx --set format=ort -o out --json"
    done = on_disk("size=1m", f"{convert_it}; find disk -type f -size +0 > left")
    assert "No space left" in json.loads(done.stdout)["error"]["message"]
    assert (tmp_path / "left").read_text() == ""


@pytest.mark.slow
def test_read_only_folders_are_named_with_the_way_round(on_disk, tmp_path):
    models.matmuls(tmp_path / "m.onnx")
    said = on_disk("ro", f"{BENCH} run m.onnx --out disk; BENCH_CACHE_DIR=disk {BENCH} init http://127.0.0.1:1/m.onnx")
    assert "Read-only file system. Pass --out DIR" in said.stderr
    assert "Read-only file system. Name another folder in BENCH_CACHE_DIR" in said.stderr


@pytest.fixture
def server(tmp_path, monkeypatch):
    """It gives the ranker, truncated as often as `cuts` says, and then with or without its length."""
    monkeypatch.setenv("BENCH_CACHE_DIR", str(tmp_path / "cache"))
    content = models.RANKER.read_bytes()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            httpd.heard.append(self.headers["Authorization"])
            cut = httpd.cuts.pop(0) if httpd.cuts else None
            self.send_response(200)
            if cut != "unsized":
                self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[:5000] if cut else content)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.cuts, httpd.heard, httpd.url = [], [], f"http://127.0.0.1:{httpd.server_port}/m.onnx"
        threading.Thread(target=httpd.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        yield httpd
        httpd.shutdown()


def test_a_broken_or_damaged_download_is_never_used(server, tmp_path):
    server.cuts = ["sized", "unsized"]
    for said in ("closed after 5,000", "truncated"):
        with pytest.raises(bench.BenchError, match=said):
            model_at(server.url, tmp_path)
    whole = model_at(server.url, tmp_path)
    flip(whole.path)
    assert [entry.state for entry in entries(check=True)] == ["damaged"]
    with pytest.raises(bench.BenchError, match="not fully cached"):
        model_at(server.url, tmp_path, offline=True)
    assert (model_at(server.url, tmp_path).sha256, len(server.heard)) == (whole.sha256, 4)


@pytest.mark.slow
def test_a_password_and_a_signature_reach_the_server_and_no_file(server, cli, scenario, tmp_path):
    url = server.url.replace("://", "://me:hunter2@") + "?signature=hunter2"
    path = scenario(model=url, command=[sys.executable, "-c", "", "--token=hunter2"])
    said = cli("measure", path, "--out", "out", "--allow-code", env={"HF_TOKEN": "hunter2"})
    assert (said.code, server.heard) == (0, ["Basic bWU6aHVudGVyMg=="])
    stored = b"".join(file.read_bytes() for file in (tmp_path / "out").rglob("*") if file.is_file())
    assert (b"127.0.0.1" in stored, b"hunter2" in stored, "hunter2" in said.out + said.err) == (True, False, False)


def flip(file):
    """One bit of a weight, so that the file still loads."""
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 0x40
    file.write_bytes(content)


@pytest.mark.slow
def test_a_damaged_variant_is_made_again_and_the_cache_is_listed_and_pruned(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("BENCH_CACHE_DIR", str(tmp_path / "cache"))
    model, flags = models.matmuls(tmp_path / "m.onnx"), Flags(settings={"format": "ort"})
    convert(model, tmp_path / "first", **vars(flags))
    (cached,) = (tmp_path / "cache").glob("variants/*/model.ort")
    flip(cached)
    damaged = cached.read_bytes()
    assert convert(model, tmp_path / "second", **vars(flags)).problem is None
    assert (tmp_path / "second/model.ort").read_bytes() != damaged

    (tmp_path / "cache/runtimes/broken").mkdir(parents=True)
    (tmp_path / "cache/runtimes/broken/bench-requirements.json").write_text("{")
    listed = cli("cache", "--json").json["entries"]
    assert [(entry["holds"][:10], entry["state"]) for entry in listed] == [
        ("format=ort", "whole"),
        ("broken", "damaged"),
    ]
    assert [entry.holds for entry in prune((), 86400.0, dry_run=False)] == ["broken"]
    assert (len(prune((), 0.0, dry_run=True)), len(entries())) == (1, 1)
    assert "1 entry" in cli("cache", "prune", "--all").out
    assert not [file for file in (tmp_path / "cache").rglob("*") if file.is_file()]
