"""Whichever file a folder of results lacks, the message names it."""

import re
import shutil

import pytest

import bench
from bench.core.disk import remove
from bench.fleet.overview import sum_up_again
from bench.jobs.verify import verify
from bench.report.fleet import failures
from bench.store.journal import Journal
from bench.store.layout import run_files
from bench.store.repair import repair
from bench.store.suite import is_suite
from tests.store.test_run import STORED

FILES = sorted(file.relative_to(STORED).as_posix() for file in STORED.rglob("*") if file.is_file())


def without(name, tmp_path, stored=STORED):
    folder = shutil.copytree(stored, tmp_path / "run")
    remove(folder / name)
    return folder


def test_a_whole_folder_lacks_nothing():
    assert bench.load(STORED).damage == bench.load(STORED.with_name("format-1-unfinished")).damage == []


@pytest.mark.parametrize("name", [name for name in FILES if name != "run.json"])
def test_a_run_opens_and_names_the_missing_file(name, tmp_path):
    (warning,) = (each for each in bench.load(without(name, tmp_path)).summary()["warnings"] if "missing" in str(each))
    assert (warning["code"], warning["message"].partition(" is missing")[0]) == ("damaged_run", name)


def test_without_its_record_a_run_is_not_mistaken_for_the_copy_in_deploy(tmp_path):
    folder = without("run.json", tmp_path)
    assert [*run_files(tmp_path)] == [folder / "run.json"]
    for path, said in ((folder, r"run\.json is missing from"), (tmp_path, "runs in it"), (folder / "x", "There is no")):
        with pytest.raises(bench.BenchError, match=said):
            bench.load(path)


@pytest.mark.parametrize("name", ["deploy/", "deploy/verify/run.json", "deploy/verify/inputs/0000.npz"])
def test_verify_names_it_and_blames_no_model(name, tmp_path):
    with pytest.raises(bench.BenchError, match=f"{re.escape(name.rpartition('verify/')[2])} is missing"):
        verify(without(name, tmp_path))


@pytest.mark.parametrize("name", ["trials.jsonl", "inputs/0000.npz"])
def test_a_run_is_not_resumed_without_it(name, tmp_path):
    run = bench.load(without(name, tmp_path, STORED.with_name("format-1-unfinished")))
    with pytest.raises(bench.BenchError, match=f"{name} is missing"):
        repair(run, Journal(run.run_dir / "unfinished"), "baseline")


def test_a_suite_names_it(tmp_path):
    stored = STORED.with_name("suite-format-1")
    assert "run folder is missing" in failures(sum_up_again(without("none", tmp_path / "a", stored), {}))[0]
    assert "jobs.jsonl" in failures(sum_up_again(without("jobs.jsonl", tmp_path / "b", stored), {}))[0]
    folder = without("suite.json", tmp_path / "c", stored)
    assert is_suite(folder)
    with pytest.raises(bench.BenchError, match=r"suite\.json is missing"):
        sum_up_again(folder, {})
