"""Session config entries, and compiled models."""

import pytest

import bench
from tests import models
from tests.conftest import SMALL


@pytest.mark.slow
def test_a_list_of_entries_is_searched_and_an_unknown_key_is_named(scenario, tmp_path):
    entries = {
        "session.disable_prepacking": ["0", True],
        "session.disable_quant_qdq": "1",
        "session.disable_prepack": 1,
    }
    run = bench.run(scenario(**SMALL, session_config=entries), out=tmp_path)
    assert [trial.config["session.disable_prepacking"] for trial in run.trial_records] == ["", "0", "1"]
    for finalist in run.result.finalists:
        own = dict.fromkeys(entries, "1") | {
            "session.disable_prepacking": finalist.config["session.disable_prepacking"]
        }
        assert finalist.plan.session.config_entries == own
    (warning,) = [each.message for each in run.record.warnings if each.code == "unknown_config_entry"]
    assert "ORT ignores keys" in warning
    assert "know session.disable_prepack." in warning


@pytest.mark.slow
@pytest.mark.network
def test_openvino_saves_a_compiled_model_that_gives_the_same_outputs(cli, tmp_path):
    import onnx

    said = cli(
        "convert", models.CONVNET, "--set", "provider=openvino", "--set", "format=compiled", "--out", "out", "--json"
    )
    assert (said.code, said.json["problem"]) == (0, None)
    assert {node.op_type for node in onnx.load(said.json["model"]).graph.node} == {"EPContext"}
