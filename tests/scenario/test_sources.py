import functools
import http.server
import threading

import pytest

from bench.core.errors import BenchError
from bench.core.progress import Progress
from bench.core.secrets import public_name
from bench.scenario.model import read_model
from bench.scenario.sources import open_source
from tests import models

EXTERNAL = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}


def model_at(location, tmp_path, offline=False, revision=None):
    return read_model(open_source(str(location), revision, tmp_path, offline, Progress()))


@pytest.fixture
def server(tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as httpd:
        threading.Thread(target=httpd.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{httpd.server_port}"
        httpd.shutdown()


def test_a_url_is_fetched_once_with_its_weights(tmp_path, server):
    local = model_at(models.matmuls(tmp_path / "m.onnx", **EXTERNAL), tmp_path)
    with pytest.raises(BenchError, match="--offline") as caught:
        model_at(f"{server}/m.onnx", tmp_path, offline=True)
    assert caught.value.exit_code == 3
    assert model_at(f"{server}/m.onnx", tmp_path).sha256 == local.sha256
    (tmp_path / "weights.bin").unlink()
    assert model_at(f"{server}/m.onnx", tmp_path, offline=True).external == ("weights.bin",)


@pytest.mark.slow
def test_weights_behind_the_links_of_the_hugging_face_cache_are_run_converted_and_copied(cli, tmp_path):
    repo = tmp_path / "hub/models--owner--repo"
    snapshot = repo / "snapshots" / ("a" * 40) / "onnx"
    # Each large file lies under the first digits of its hash, so these two share no folder.
    for folder in (snapshot, repo / "blobs/aa", repo / "blobs/bb"):
        folder.mkdir(parents=True)
    models.matmuls(tmp_path / "m.onnx", **EXTERNAL)
    for name, blob in (("m.onnx", "aa/1"), ("weights.bin", "bb/2")):
        (tmp_path / name).rename(repo / "blobs" / blob)
        (snapshot / name).symlink_to(f"../../../blobs/{blob}")
    common = ["convert", "hf://owner/repo/onnx/m.onnx", "--revision", "a" * 40, "--offline", "--json"]
    for out, settings in (("plain", []), ("newer", ["--set", "opset=18"])):
        assert cli(*common, *settings, "-o", out, env={"HF_HUB_CACHE": str(tmp_path / "hub")}).json["problem"] is None
    assert (tmp_path / "plain/weights.bin").read_bytes() == (repo / "blobs/bb/2").read_bytes()


def test_a_wrong_address_is_bad_input(tmp_path, server):
    with pytest.raises(BenchError, match="404") as caught:
        model_at(f"{server}/absent.onnx", tmp_path)
    assert caught.value.exit_code == 2


def test_the_hash_covers_external_weights_and_a_missing_file_is_named(tmp_path):
    path = models.matmuls(tmp_path / "m.onnx", **EXTERNAL)
    before = model_at(path, tmp_path).sha256
    (tmp_path / "weights.bin").write_bytes(bytes((tmp_path / "weights.bin").stat().st_size))
    assert model_at(path, tmp_path).sha256 != before
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(BenchError, match=r"weights\.bin, which is missing"):
        model_at(path, tmp_path)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!doctype html><html>", "HTML"),
        (b"PK\x03\x04 archive", "PyTorch"),
        (models.RANKER.read_bytes()[:5000], "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_model_is_named(tmp_path, content, said):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(BenchError, match=said):
        model_at("m.onnx", tmp_path)


def test_secrets_in_a_url_are_not_kept():
    assert public_name("https://me:secret@example.org/m.onnx?signature=secret") == "https://example.org/m.onnx"
