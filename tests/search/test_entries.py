"""Session config entries, and compiled models."""

import onnx
import pytest

import bench
from bench.model.variant_formats import convert
from bench.model.variant_recipe import Job
from bench.targets.local import LocalTarget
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
def test_a_provider_saves_its_compiled_model_in_one_file(scenario, set_up, tmp_path):
    """OpenVINO on the CPU saves one, though it cannot load it."""
    model = models.matmuls(tmp_path / "m.onnx")
    baseline = set_up(scenario(model=model, baseline={"provider": "openvino"})).baseline
    files = {"source": model, "external": (), "output": tmp_path / "m.ctx.onnx", "large": False, "custom_ops": ()}
    settings = {"format": "compiled", "graph_optimization": "all"}
    job = Job(settings=settings, workload=baseline.workload, gate=None, session="model", **files)
    made = convert(LocalTarget(), job, baseline.plan)
    assert "compiled by OpenVINOExecutionProvider" in made["notes"][0]
    (node,) = onnx.load(files["output"]).graph.node
    assert (node.op_type, node.ByteSize() > model.stat().st_size / 2) == ("EPContext", True)
    with pytest.raises(bench.BenchError, match=r"`openvino\.cache` shortens"):
        set_up(scenario(model=model, baseline={"provider": "openvino", "format": "compiled"}))
