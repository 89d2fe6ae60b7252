import json
import shutil

import jiwer
import numpy as np
import pytest
from PIL import Image
from sklearn import metrics

import bench
from bench.core.errors import BenchError
from bench.core.progress import Progress
from bench.core.task import Task
from bench.fleet.job_files import FileCollector
from bench.quality.task_metrics import compare, near_chance, predictions
from bench.scenario.flags import Flags
from bench.scenario.loader import load_scenario
from bench.store.suite import Subject
from tests.conftest import SMALL, prepare
from tests.data.reading import colour_classifier, read, taking

COLOURS = ("red", "green", "blue")


def photos(folder, names):
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (20, 20), COLOURS[number % 3]).save(folder / name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.csv", "label,file\nblue,c.png\nred,a.png\nverdant,b.png\n"),
        ("l.csv", "photos\\B.png;1\nphotos\\a.png;0\nphotos\\c.png;2\n"),
        ("l.csv", "id,kind\na,Red\nb,Green\nc,Blue\n"),
        ("l.csv", "label\n0\n1\n2\n"),
        ("l.txt", "c.png 2\nb.png 1\na.png 0\n"),
        ("l.csv", "Colours,\n,\nred,a.png\nblue,./c.png\ngreen,../photos/b.png\n"),
        ("l.txt", "c blue\nb green\na red\n"),
        ("l.txt", "red\ngreen\nblue\n"),
        ("l.jsonl", "".join(json.dumps({"file_name": f"{n}.png", "label": i}) + "\n" for i, n in enumerate("abc"))),
    ],
)
def test_a_second_file_labels_each_sample(tmp_path, name, text):
    photos(tmp_path / "photos", ["a.png", "b.png", "c.png"])
    (tmp_path / "photos" / name).write_text(text)
    keys = {} if name == "labels.csv" else {"labels": f"photos/{name}"}
    assert read(colour_classifier(tmp_path), data="photos", **keys).labels == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("file,label\n2.png,0\n", r"no label for .*10\.png"),
        ("file,label\n2.png,0\n10.png,1\n2.png,1\n", "has two labels"),
        ("file,label\n2.png,0\n10.png,\n", "line 3: it has no label"),
        ("file,label\n2.png,1\n10.png,3\n", "one is 3, and its classes are 0 to 2"),
        ("file,label\n2.png,red\n10.png,grean\n", "has no 'grean'. Try 'green'"),
        ("label\n0\n1\n", "order is ambiguous"),
    ],
)
def test_labels_that_do_not_fit_say_why(tmp_path, text, said):
    photos(tmp_path / "photos", ["2.png", "10.png"])
    (tmp_path / "l.csv").write_text(text)
    with pytest.raises(BenchError, match=said):
        read(colour_classifier(tmp_path), data="photos", labels="l.csv")


def test_rows_and_their_labels_are_joined_by_an_id(tmp_path):
    (tmp_path / "t.csv").write_text("id,a\n7,1\n8,2\n")
    (tmp_path / "l.csv").write_text("id,label\n8,2\n7,1\n")
    assert read(taking(tmp_path, x=["n", 1]), data="t.csv", labels="l.csv").labels == ["1", "2"]


def test_folders_are_labels_by_name_or_by_sorted_order_and_else_a_warning(tmp_path):
    photos(tmp_path / "photos", ["test/red/a.png", "test/green/a.png", "test/blue/a.png"])
    model = colour_classifier(tmp_path)
    assert read(model, data="photos").labels == ["2", "1", "0"]
    (tmp_path / "config.json").unlink()
    found = read(model, data="photos")
    assert (found.labels, "blue is 0, green is 1" in found.said) == (["0", "1", "2"], True)
    photos(tmp_path / "days", ["monday/a.png", "tuesday/a.png"])
    found = read(model, data="days")
    assert (found.workload.task, "class number of 'monday'" in found.warnings["labels_not_used"]) == (None, True)
    with pytest.raises(BenchError, match="this needs labels"):
        read(model, data="days/monday", accuracy={"metric": "accuracy", "max_drop": "1%"})


@pytest.mark.parametrize(("typed", "value"), [("1%", 0.01), (0.01, 0.01), ("0.5 %", 0.005), (0, 0), ("0%", 0)])
def test_a_drop_is_a_percentage_or_a_fraction(tmp_path, scenario, typed, value):
    loaded = load_scenario(scenario(accuracy={"metric": "Word error rate", "max_drop": typed})).scenario
    assert (loaded.accuracy.max_drop, loaded.accuracy.metric, loaded.code) == (value, "wer", [])
    with pytest.raises(BenchError, match="would allow any model"):
        load_scenario(scenario(accuracy={"metric": "f1", "max_drop": 1}))


def task_of(metric, labels, **fields):
    return Task(metric=metric, output="y", labels=tuple(map(str, labels)), **fields)


def score_of(task, picks):
    return compare(task, task.labels, [*map(str, picks)]).recommended


def test_the_metrics_are_scikit_learns_and_jiwers():
    labels, picks = np.random.default_rng(0).integers(0, 5, (2, 60))
    assert score_of(task_of("accuracy", labels), picks) == metrics.accuracy_score(labels, picks)
    assert score_of(task_of("f1", labels), picks) == pytest.approx(metrics.f1_score(labels, picks, average="macro"))
    assert score_of(task_of("f1", labels % 2, classes=2), picks % 2) == pytest.approx(
        metrics.f1_score(labels % 2, picks % 2)
    )
    assert score_of(task_of("mae", labels), picks / 3) == pytest.approx(metrics.mean_absolute_error(labels, picks / 3))
    said, heard = ["the cat sat down", "it's late"], ["a cat down", "it's very late"]
    assert score_of(task_of("wer", ["The cat sat down.", "It\u2019s late!"]), heard) == jiwer.wer(said, heard)


def test_a_prediction_follows_the_kind_of_output():
    def of(array, **fields):
        return predictions(task_of(fields.pop("metric", "accuracy"), [], **fields), [{"y": np.array(array)}])[0]

    assert [of([[0.1, 0.7, 0.2]] * 2), of([3]), of(["Big Cat"]), of([[2.5]], metric="mae")] == [
        "1",
        "3",
        "Big Cat",
        "2.5",
    ]
    assert [of([[0.3]], classes=2), of([[0.3]], classes=2, is_probability=True)] == ["1", "0"]
    assert of(np.eye(4)[None, [2, 2, 0, 2, 1, 3, 3]], metric="wer", vocabulary=("", " ", "a", "b")) == "aa b"


@pytest.mark.parametrize(("lost", "gained"), [(0.01, 0.0), (0.04, 0.02)])
def test_the_interval_holds_the_true_difference(lost, gained, monkeypatch):
    monkeypatch.setattr("bench.quality.task_metrics.RESAMPLES", 200)
    rng, task, held = np.random.default_rng(0), task_of("accuracy", [1] * 100, classes=2), 0
    for _ in range(100):
        kinds = rng.choice(4, 100, p=[lost, gained, 0.1, 0.9 - lost - gained])
        original, other = (np.where(np.isin(kinds, wrong), "0", "1").tolist() for wrong in ([1, 2], [0, 2]))
        found = compare(task, original, other).difference
        held += found.low <= gained - lost <= found.high
    assert held >= 92


def test_guessing_is_near_chance_and_a_fair_model_is_not():
    rng = np.random.default_rng(0)
    for classes in (2, 10, 1000):
        labels = rng.integers(0, min(classes, 10), 200)
        task, guesses = task_of("accuracy", labels, classes=classes), rng.integers(0, classes, 200)
        assert near_chance(task, [*map(str, guesses)])
        assert near_chance(task, ["0"] * 200)
        assert not near_chance(task, [*map(str, np.where(rng.random(200) < 0.6, labels, guesses))])


@pytest.fixture
def mostly_right(tmp_path):
    """The model is right for 18 of 20."""
    photos(tmp_path / "photos", [f"{COLOURS[(n + (n < 2)) % 3]}/{n}.png" for n in range(20)])
    return {"model": colour_classifier(tmp_path), "data": "photos", "preprocess": {"scale": "1/255"}}


@pytest.mark.slow
def test_measure_scores_the_labels_and_warns_of_wrong_preprocessing(cli, scenario, mostly_right):
    keys = mostly_right | {"preprocess": {"mean": [0, 0, -1.5]}}
    found = cli("measure", scenario(**keys), "--json").json
    assert (found["task_metric"]["name"], found["task_metric"]["original"]) == ("accuracy", 7 / 20)
    assert "near_chance" in [warning["code"] for warning in found["warnings"]]


@pytest.mark.slow
def test_a_folder_of_images_gates_an_int8_model_with_no_code(cli, scenario, tmp_path, mostly_right):
    keys = {
        "accuracy": {"metric": "accuracy", "max_drop": "1%"},
        "baseline": {"precision": "int8_qdq", "intra_threads": 1},
    }
    run = bench.run(
        scenario(**mostly_right | SMALL | keys | {"search": SMALL["search"] | keys["baseline"]}), out=tmp_path / "out"
    )
    found = run.summary()["task_metric"]
    assert (found["original"], found["recommended"], found["samples"]) == (0.9, 0.9, 20)
    assert found["difference"]["low"] < -0.01 < 0.01 < found["difference"]["high"]
    assert (run.best.accuracy.task.samples, run.best.accuracy.metric_drop) == (10, 0)
    assert [w.code for w in run.record.warnings if w.code in ("too_few_samples", "near_chance")] == ["too_few_samples"]
    assert (run.run_dir / "report.html").read_text().count("data:image/png;base64,iVBOR") >= 6
    assert (
        "3 held-out samples, not counting copies"
        in cli("verify", run.run_dir, "--budget", "1s", "--json").json["outputs"]
    )


@pytest.mark.parametrize("data", ["photos/**/*.png", "lists/t.csv"])
def test_a_host_of_a_fleet_gets_the_samples_and_what_describes_them(tmp_path, scenario, mostly_right, data):
    (tmp_path / "lists").mkdir()
    (tmp_path / "lists/t.csv").write_text("file,label\n../photos/red/3.png,red\n../photos/green/4.png,green\n")
    path = scenario(**mostly_right | {"data": data})
    collector, here = FileCollector(Flags(), Progress()), read(mostly_right["model"], data=data)
    files = collector.collect(Subject(path=str(path)))
    for name, digest in files.files.items():
        (tmp_path / "host" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(collector.paths[digest], tmp_path / "host" / name)
    shutil.rmtree(tmp_path / "photos")
    source = files.opened(tmp_path / "host")
    there = prepare(source, tmp_path / "inputs", with_labels=True).workload
    assert (there.task, there.data_sha256) == (here.workload.task, here.workload.data_sha256)
