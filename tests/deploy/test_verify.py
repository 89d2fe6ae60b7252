import json
import shutil

import onnx
import pytest

from bench.jobs.verify import verify


@pytest.fixture
def deploy(improved_run, tmp_path):
    def copy(change=lambda record: None):
        folder = shutil.copytree(improved_run.run_dir / "deploy", tmp_path / "deploy")
        record = json.loads((folder / "verify/run.json").read_bytes())
        change(record)
        (folder / "verify/run.json").write_text(json.dumps(record))
        return folder

    return copy


@pytest.mark.slow
def test_advice_that_holds_on_another_machine(cli, deploy):
    said = cli("verify", deploy(lambda record: record["machine"].update(cpu_model="Older")), "--budget", "1s", "--json")
    assert (said.code, said.json["holds"], said.json["problems"]) == (0, True, [])
    assert [difference.split(",")[0] for difference in said.json["differences"]] == ["cpu_model was Older"]


@pytest.mark.slow
def test_a_gain_that_is_gone_and_a_missed_limit_exit_1(cli, deploy):
    def swap(record):
        result = record["result"]
        result["best"], result["baseline"] = result["baseline"], result["best"]
        record["limits"] = {"memory": 1}

    said = cli("verify", deploy(swap), "--budget", "1s")
    assert (said.code, "no longer better" in said.out, "over the limit" in said.out) == (1, True, True)


@pytest.mark.slow
def test_a_model_that_answers_otherwise_than_the_original_is_found(deploy):
    folder = deploy()
    shutil.copytree(folder / "model", folder / "verify/original/model")
    model = onnx.load(folder / "model/m.onnx")
    model.graph.node[0].op_type = "Cos"
    onnx.save(model, folder / "model/m.onnx")
    assert "output 'y' differs" in verify(folder, budget=1).problems[0]
    shutil.rmtree(folder / "verify/original")
    assert "its hash differs" in verify(folder, budget=1).problems[0]


def test_a_layout_that_does_not_fit_is_a_failed_check(deploy):
    folder = deploy(lambda record: record["result"]["best"]["plan"]["launch"]["replicas"][0].update(cpus=[9999]))
    found = verify(folder)
    assert (found.holds, "CPUs that this process may not use" in found.problems[0]) == (False, True)
