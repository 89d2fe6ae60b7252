"""Folders, repositories and web pages in the place of a model. The Hub is a cache on disk and a fixed listing."""

import json
import shutil

import huggingface_hub
import pytest

from bench.core.errors import BenchError
from bench.core.progress import Progress
from bench.jobs.init import init
from bench.jobs.inspect import inspect
from bench.scenario.addresses import address_of
from bench.scenario.flags import Flags
from bench.scenario.folders import is_model_folder, scenarios_in
from bench.search.job_spec import open_scenario
from tests import models

COMMIT = "a" * 40


def opened(target, **flags):
    return open_scenario(target, Flags(**flags), Progress()).scenario


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ("https://huggingface.co/o/r", ("hf://o/r", None)),
        ("huggingface.co/o/r/tree/main/onnx/", ("hf://o/r/onnx", None)),
        ("https://hf.co/o/r/blob/v1/a%20b.onnx?download=true", ("hf://o/r/a b.onnx", "v1")),
        ("https://huggingface.co/o/r/blob/refs%2Fpr%2F2/m.onnx", ("hf://o/r/m.onnx", "refs/pr/2")),
        ("https://huggingface.co/o/r/blob/refs/pr/2/m.onnx", ("hf://o/r/m.onnx", "refs/pr/2")),
        ("https://hf.co/spaces/o/r/blob/main/m.onnx", ("https://hf.co/spaces/o/r/resolve/main/m.onnx", None)),
        ("https://github.com/o/r/blob/main/m.onnx", ("https://github.com/o/r/raw/main/m.onnx", None)),
        ("https://hf.co/o/r/resolve/main/m.onnx", ("https://hf.co/o/r/resolve/main/m.onnx", None)),
        ("https://example.org/o/r/blob/main/m.onnx", ("https://example.org/o/r/blob/main/m.onnx", None)),
    ],
)
def test_a_page_stands_for_what_it_shows(page, expected):
    assert address_of(page) == expected


def test_the_revision_of_a_page_holds_unless_another_is_given():
    page = "https://huggingface.co/o/r/blob/v1/m.onnx"
    assert [opened(page).revision, opened(page, revision="v2").revision] == ["v1", "v2"]


@pytest.fixture
def listing(monkeypatch):
    files = ["config.json", "onnx/model.onnx", "onnx/model_int8.onnx", "small/m.onnx", "small/m.bin"]
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda repo, revision: files)
    return files


def test_a_repository_or_its_folder_gives_its_one_model_or_lists_them(listing):
    assert opened("https://huggingface.co/o/r/tree/main/small").model == "hf://o/r/small/m.onnx"
    assert opened("hf://o/r/small/m.bin").model == "hf://o/r/small/m.bin"
    for folder, count in (("hf://o/r", 3), ("hf://o/r/onnx/", 2)):
        with pytest.raises(BenchError, match=f"holds {count} ONNX files") as caught:
            opened(folder)
        assert caught.value.message.split("\n  ")[1:3] == ["hf://o/r/onnx/model.onnx", "hf://o/r/onnx/model_int8.onnx"]
    listing.append("model.safetensors")
    assert opened("hf://o/r").is_checkpoint


def test_offline_a_repository_is_listed_from_the_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    repo = tmp_path / "models--o--r"
    for folder in (repo / "refs", repo / "snapshots" / COMMIT / "onnx"):
        folder.mkdir(parents=True)
    (repo / "refs/main").write_text(COMMIT)
    model = models.matmuls(repo / "snapshots" / COMMIT / "onnx/m.onnx")
    assert inspect("hf://o/r", static=True, offline=True).path == model
    written = init("https://huggingface.co/o/r", tmp_path / "s.yaml", Flags(offline=True), False, Progress())
    assert "name: r\nmodel: hf://o/r/onnx/m.onnx\n" in written.read_text()
    with pytest.raises(BenchError, match="--offline"):
        opened("hf://o/other", offline=True)


def test_a_local_folder_gives_its_one_model_or_lists_them(tmp_path):
    folder = tmp_path / "export"
    (folder / "onnx").mkdir(parents=True)
    with pytest.raises(BenchError, match=r"holds no \.onnx file"):
        opened(folder)
    (folder / "model.safetensors").touch()
    with pytest.raises(BenchError, match="PyTorch checkpoint"):
        opened(folder)

    model = models.matmuls(folder / "onnx/m.onnx")
    (folder / "tokenizer.json").write_text('{"model": {}}')
    (tmp_path / "s.json").write_text(json.dumps({"models": {"a": {"model": "export"}, "b": {"model": "export/onnx"}}}))
    assert (inspect(folder, static=True).path, is_model_folder(folder)) == (model, True)
    assert [entry.model for entry in opened(tmp_path / "s.json").models.values()] == ["export/onnx/m.onnx"] * 2
    assert (
        "model: export/onnx/m.onnx\n" in init(str(folder), tmp_path / "s.yaml", Flags(), False, Progress()).read_text()
    )

    shutil.copy(model, folder / "decoder_model.onnx")
    with pytest.raises(BenchError, match=r"(?s)needs `generate`.*export/decoder_model\.onnx\n.*export/onnx/m\.onnx"):
        opened(folder)


def test_a_scenario_beside_a_model_makes_a_folder_of_scenarios(tmp_path):
    models.matmuls(tmp_path / "m.onnx")
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "s.json").write_text('{"model": "m.onnx"}')
    assert (is_model_folder(tmp_path), scenarios_in(tmp_path)) == (False, [tmp_path / "s.json"])


def test_a_bare_repository_name_is_told_its_prefix(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BenchError, match=r"write hf://owner/model-v1\.5"):
        opened("owner/model-v1.5")
    with pytest.raises(BenchError, match="Check the path"):
        inspect("models/typo.onnx", static=True)
