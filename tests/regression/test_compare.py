import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import onnx
import pandas as pd
import pytest
from ruamel.yaml import YAML

import bench
from bench.core.errors import BenchError
from bench.core.metric import Metric
from bench.jobs import compare_gate
from bench.jobs.compare_pairs import pair_up
from bench.jobs.compare_traces import compare_traces
from bench.report import ci, markdown
from bench.store.comparison import Change, Fault
from tests import models
from tests.store.test_run import STORED


def with_a_slow_sine(path):
    model = onnx.load(models.matmuls(path, layers=1, rows=256, width=16))
    for n in range(8):
        model.graph.node.append(models.node("Sin", [f"h{n}"], [f"h{n + 1}"], f"wave|{n}"))
    model.graph.output[0].name = "h8"
    onnx.save(model, path)
    return path


def edited(folder, change):
    copy = shutil.copytree(STORED, folder)
    record = json.loads((copy / "run.json").read_bytes())
    change(record)
    (copy / "run.json").write_text(json.dumps(record))
    return copy


def scaled(factor):
    def change(record):
        latency = record["result"]["best"]["metrics"]["latency_p50_ms"]
        latency |= {end: factor * value for end, value in latency.items()}

    return change


@pytest.mark.race
def test_a_slower_model_fails_the_gate_and_its_operator_is_blamed(cli, tmp_path):
    old, new = (
        models.matmuls(tmp_path / "old.onnx", layers=1, rows=256, width=16),
        with_a_slow_sine(tmp_path / "new.onnx"),
    )
    files = ["--markdown", "s.md", "--junit", "ci/j.xml", "--action-json", "a.json", "--bencher-json", "b.json"]
    said = cli("compare", old, new, "--budget", "3s", "--set", "intra_threads=1", *files, "--html", "c.html", "--json")
    answer = said.json
    assert (said.code, answer["verdict"], answer["basis"]) == (1, "slower", "race")
    assert answer["ratio"]["value"] > 1.5
    assert (answer["operators"][0]["op_type"], answer["appeared"], answer["outputs"]["changed"]) == (
        "Sin",
        {"Sin": 8},
        True,
    )
    assert set(answer["changes"]) == {"latency_p50", "memory", "startup"}

    assert re.search(r"\| wave\\\|\d \(Sin\) \|", (tmp_path / "s.md").read_text())
    assert (
        ElementTree.parse(tmp_path / "ci/j.xml").find("*/testcase/failure").get("message") == "median latency is worse"
    )
    latency_ms = answer["new"]["metrics"]["latency_p50_ms"]["value"]
    assert json.loads((tmp_path / "a.json").read_text())[0]["value"] == latency_ms
    assert json.loads((tmp_path / "b.json").read_text())["new"]["latency"]["value"] == pytest.approx(1e6 * latency_ms)
    assert "Slower:" in (tmp_path / "c.html").read_text()


@pytest.mark.race
@pytest.mark.slow
def test_folders_of_scenarios_are_gated_in_one_call(cli, tmp_path):
    models.matmuls(tmp_path / "small.onnx", layers=1)
    models.matmuls(tmp_path / "large.onnx", layers=8)
    models.matmuls(tmp_path / "broken.onnx", opset=99)
    for side, chosen in (("old", ("large", "small")), ("new", ("small", "broken"))):
        (tmp_path / side).mkdir()
        for name, model in zip("ab", chosen, strict=True):
            (tmp_path / side / f"{name}.yaml").write_text(
                f"model: ../{model}.onnx\nbudget: 3s\nbaseline: {{intra_threads: 1}}"
            )
    said = cli("compare", "old", "new", "--json")
    first, second = said.json["comparisons"]
    assert (first["verdict"], first["failures"]) == ("faster", [])
    assert (second["ratio"], second["failures"], said.code) == (None, ["the new side could not be measured"], 1)
    assert "cannot load the model" in second["new"]["error"]


@pytest.mark.race
@pytest.mark.slow
def test_two_run_folders_are_raced_wherever_they_lie(improved_run, tmp_path):
    old = shutil.copytree(improved_run.run_dir, tmp_path / "moved")
    record = json.loads((old / "run.json").read_bytes())
    record["result"]["best"] = record["result"]["baseline"]
    (old / "run.json").write_text(json.dumps(record))
    found = bench.compare(old, improved_run.run_dir, budget="1s")
    assert (found.basis, found.outputs.changed, found.verdict, found.ratio.high < 0.25) == (
        "race",
        False,
        "faster",
        True,
    )


@pytest.mark.race
@pytest.mark.slow
def test_a_model_is_the_same_as_itself(tmp_path):
    model = models.matmuls(tmp_path / "m.onnx", layers=10, width=256, rows=160)
    found = bench.compare(model, model, budget="60s", threshold="15%", settings={"intra_threads": 1})
    assert (found.verdict, found.failures) == ("same", ())


@pytest.mark.race
@pytest.mark.slow
def test_the_first_line_is_the_outcome_that_decides_the_exit_code(cli, tmp_path):
    """Folding makes the new side's calls fast, and takes memory."""
    models.foldable(tmp_path / "m.onnx", size=20_000, sines=100)
    for name, level in (("old", "disabled"), ("new", "all")):
        (tmp_path / f"{name}.yaml").write_text(
            f"model: m.onnx\nbaseline: {{graph_optimization: {level}, intra_threads: 1}}"
        )
    files = ["--markdown", "s.md", "--html", "c.html", "--junit", "j.xml"]
    said = cli("compare", "old.yaml", "new.yaml", "--budget", "1s", "--fail-on", "memory", *files)
    assert (said.code, said.out.startswith("Failed: peak memory is worse. new.yaml has 0.00")) == (1, True)
    assert [name for name in files[1::2] if "Faster" in (tmp_path / name).read_text().partition("<script")[0]] == []


@pytest.mark.parametrize(("factor", "verdict"), [(1.0, "inconclusive"), (1.1, "inconclusive"), (2.0, "slower")])
def test_stored_figures_allow_for_drift(tmp_path, factor, verdict):
    new = edited(tmp_path / "new", scaled(factor))
    shutil.rmtree(new / "deploy")
    found = bench.compare(new if factor == 1 else STORED, new, offline=True)
    assert (found.basis, found.verdict, found.ratio.value) == ("stored", verdict, pytest.approx(factor))
    assert found.warnings[0].code == "stored"


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda record: record["machine"].update(cpu_model="Another"), "machine.cpu_model changed from .* to Another"),
        (lambda record: record["workload"]["load"].update(rate=5), "workload.load changed"),
    ],
)
def test_stored_figures_of_another_machine_or_workload_are_refused(tmp_path, change, said):
    with pytest.raises(bench.BenchError, match=said):
        bench.compare(STORED, edited(tmp_path / "new", change), stored_only=True)


def test_what_else_fails_the_gate_is_the_users_choice():
    found = bench.compare(STORED, STORED, stored_only=True)
    worse = Change(ratio=found.ratio, verdict="slower")
    found = found.model_copy(update={"changes": found.changes | {Metric.MEMORY: worse}})
    assert compare_gate.apply_gate(found, []).failures == ()
    assert list(compare_gate.apply_gate(found, [Fault.MEMORY, Fault.INCONCLUSIVE]).failures) == [
        "peak memory is worse",
        "the comparison is inconclusive",
    ]


def test_a_name_stays_text_in_markdown_and_xml():
    found = bench.compare(STORED, STORED, stored_only=True).model_copy(update={"name": "<img>|[a](b)\n# @all\x1b"})
    assert "### &lt;img&gt;\\|\\[a\\](b) \\# @\u2060all" in markdown.pull_request_summary([found])
    assert ElementTree.fromstring(ci.junit([found])).find("*/testcase").get("name").startswith("<img>")


def test_a_vanished_fusion_and_a_moved_node_are_named():
    columns = ["node", "op_type", "provider", "timing", "calls", "self_ms"]
    old = pd.DataFrame(
        [["f", "BiasGelu", "CUDA", "launch", 1, 1.0], ["m", "MatMul", "CUDA", "launch", 1, 1.0]], columns=columns
    )
    new = pd.DataFrame([["g", "Erf", "CUDA", "launch", 1, 2.0], ["m", "MatMul", "CPU", "cpu", 1, 9.0]], columns=columns)
    found = compare_traces(old, new)
    assert [(c.op_type, c.delta_ms, c.timing) for c in found["operators"]][::2] == [
        ("MatMul", 8, "launch"),
        ("BiasGelu", -1, "launch"),
    ]
    assert (found["vanished"], found["appeared"], found["moved"][0].new_provider) == (
        {"BiasGelu": 1},
        {"Erf": 1},
        "CPU",
    )


@pytest.mark.network
@pytest.mark.skipif(sys.platform != "linux", reason="the slowdown was seen in the Linux wheels")
@pytest.mark.race
@pytest.mark.slow
def test_a_real_slowdown_is_bisected(cli, tmp_path):
    lrn = [models.node("LRN", ["x"], ["y"], size=5)]
    model = models.save(tmp_path / "lrn.onnx", lrn, [models.tensor("x", [1, 96, 55, 55])], [models.tensor("y", None)])
    # A step ends once it is settled. With too short a budget, a noisy one would be skipped.
    answer = cli(
        "bisect", model, "--good", "1.20.0", "--bad", "1.21.0", "--set", "intra_threads=1", "--budget", "40s", "--json"
    ).json
    assert (answer["last_good"], answer["first_bad"]) == ("1.20.1", "1.21.0")
    assert answer["report"].startswith("## LRN is slower in onnxruntime 1.21.0 than in 1.20.1")


def workflow_in_the_docs():
    page = (Path(__file__).parents[2] / "docs/gate.md").read_text()
    return next(block for block in re.findall(r"```yaml\n(.*?)```", page, re.DOTALL) if "jobs:" in block)


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_the_workflow_in_the_docs_is_valid():
    checked = subprocess.run(["actionlint", "-"], input=workflow_in_the_docs(), capture_output=True, text=True)
    assert (checked.returncode, checked.stdout) == (0, "")


@pytest.mark.slow
def test_a_scenario_that_is_new_is_measured_and_passes_unless_it_cannot_run(cli, tmp_path):
    for side in ("old", "new"):
        (tmp_path / side / "perf").mkdir(parents=True)
        models.matmuls(tmp_path / side / "m.onnx")
    (tmp_path / "old/perf/gone.yaml").write_text("model: ../m.onnx")
    (tmp_path / "new/perf/added.yaml").write_text("model: ../m.onnx")
    files = ["--markdown", "s.md", "--html", "s.html", "--junit", "s.xml", "--bencher-json", "s.json"]
    said = cli("compare", "old/perf", "new/perf", "--budget", "1s", "--fail-on", "inconclusive", "--json", *files)
    assert (said.code, said.json["verdict"], said.json["ratio"]) == (0, "new", None)
    assert "gone.yaml" in said.json["warnings"][-1]["message"]
    assert json.loads((tmp_path / "s.json").read_text())["added"]["latency"]["value"] > 0
    assert all("New: added.yaml" in (tmp_path / name).read_text() for name in ("s.md", "s.html", "s.xml"))

    models.save(
        tmp_path / "new/m.onnx", [models.node("Unknown", ["x"], ["y"])], *([models.tensor(n, [1])] for n in "xy")
    )
    assert cli("compare", "old/perf", "new/perf", "--budget", "1s").code in (1, 2)


def test_only_a_path_that_the_old_checkout_lacks_is_new_and_a_mistyped_one_is_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for file in ("old/README.md", "new/perf/a.yaml"):
        Path(file).parent.mkdir(parents=True)
        Path(file).touch()
    only_new = [((str(Path("new/perf/a.yaml")), []),)]
    assert pair_up(["old/perf", "new/perf"], []).pairs == only_new
    assert pair_up(["old/perf/a.yaml", str(Path("new/perf/a.yaml"))], []).pairs == only_new
    for mistyped in ("odl/perf", "old/pref"):
        with pytest.raises(BenchError, match="no counterpart"):
            pair_up([mistyped, "new/perf"], [])


GITHUB = """
const comments = [
  {id: 1, user: {type: "User"}, body: "## bench: quoted"},
  {id: 2, user: {type: "Bot"}, body: "Coverage"},
];
const context = {repo: {}, issue: {number: 7}};
const issues = {
  createComment: ({body}) => comments.push({id: 3, user: {type: "Bot"}, body}),
  updateComment: ({comment_id, body}) => { comments.find(each => each.id === comment_id).body = body; },
};
const github = {rest: {issues}, paginate: async () => comments};
const step = async () => { SCRIPT };
(async () => {
  for (const text of ["## bench: first", "## bench: second"]) {
    require("fs").writeFileSync("out/summary.md", text);
    await step();
  }
  console.log(JSON.stringify(comments.map(each => each.body)));
})();
"""


@pytest.mark.skipif(not shutil.which("node"), reason="needs node")
def test_the_workflow_keeps_one_comment_up_to_date(tmp_path):
    """GitHub's client is faked."""
    steps = YAML(typ="safe").load(workflow_in_the_docs())["jobs"]["compare"]["steps"]
    (script,) = (step["with"]["script"] for step in steps if "github-script" in step.get("uses", ""))
    (tmp_path / "out").mkdir()
    done = subprocess.run(
        ["node", "-e", GITHUB.replace("SCRIPT", script)], cwd=tmp_path, capture_output=True, check=True
    )
    assert json.loads(done.stdout) == ["## bench: quoted", "Coverage", "## bench: second"]
