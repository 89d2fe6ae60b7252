"""Which sample a label belongs to, and which class it names."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.core.errors import BenchError
from bench.core.progress import Notices, Progress
from bench.core.task import Task
from bench.fleet.job_files import FileCollector
from bench.quality.task_metrics import compare, near_chance
from bench.requests.samples.class_names import ClassNames
from bench.requests.samples.dataset import Dataset
from bench.requests.samples.model_files import ModelFiles
from bench.requests.samples.reader import Destination
from bench.scenario.fields import resolve_path
from bench.scenario.flags import Flags
from bench.scenario.loader import Origin, source_of
from bench.scenario.model import read_model
from bench.store import suite
from tests import models
from tests.data.reading import STRING, read, taking
from tests.models import node, tensor


def write(folder, **files):
    for name, text in files.items():
        (folder / f"{name}.csv").write_text(text)


def arrays(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(folder / name, np.zeros((1, 1)))
    return taking(folder, x=[1, 1])


def naming(folder, classes):
    """A model that gives one of these names."""
    weights = {"coefficients": [*map(float, range(len(classes)))], "intercepts": [0.0] * len(classes)}
    classifier = node(
        "LinearClassifier", ["x"], ["y", "p"], domain="ai.onnx.ml", classlabels_strings=classes, **weights
    )
    return models.save(folder / "m.onnx", [classifier], [tensor("x", ["n", 1])], [tensor("y", ["n"], STRING)])


@pytest.mark.parametrize(
    ("samples", "labels", "keys"),
    [
        ("customer,a\n7,1\n8,2\n", "Customer,label\n9,0\n8.0,2\n7,1\n", {}),
        ("day,shop,a\n1,x,1\n1,y,2\n", "shop,day,kind\ny,1,2\nx,1,1\n", {"columns": ["a"]}),
        ("id,a\n7,1\n8,2\n", "ticket,label\n7,1\n8,2\n", {}),
        ("id,a\n7,1\n8,2\n", "ticket,label\n8,1\n7,2\n", {"pair_by": "position"}),
        ("a\n1\n2\n", "id,label\n0,1\n1,2\n", {}),
        (",a\n0,1\n1,2\n", ",label\n31,1\n17,2\n", {}),
        ("a\n1\n2\n", "1\n2\n", {}),
        ("a\n1\n2\n", "0\n1\n2\n", {"labels_table": {"header": True}}),
    ],
)
def test_rows_get_their_own_labels(tmp_path, samples, labels, keys):
    write(tmp_path, x=samples, y=labels)
    found = read(taking(tmp_path, x=["n", 1]), data="x.csv", labels="y.csv", **keys)
    assert ([array.item() for array in found.arrays], found.labels) == ([1, 2], ["1", "2"])


@pytest.mark.parametrize(
    ("samples", "labels", "said"),
    [
        ("id,a\n7,1\n8,2\n", "ticket,label\n8,1\n7,2\n", "by its column 'ticket', or by position.*pair_by: position"),
        (",a\n0,1\n1,2\n", ",label\n1,1\n0,2\n", "by the index that pandas saved, or by position"),
        ("shop,a\nx,1\nx,2\n", "shop,label\nx,1\nx,2\n", "several samples and labels have x under shop"),
        ("shop,a\nx,1\ny,2\n", "shop,label\nx,1\nz,2\n", "no label for .*line 3. Add one for shop y"),
        ("a\n1\n2\n", "0\n1\n2\n", "could be a header, or a label too many"),
        ("a\n1\n2\n", "id;label\n0;1.200\n1;2\n", "could be 1200 or 1.2.*labels_table"),
    ],
)
def test_labels_that_could_belong_to_other_rows_are_refused(tmp_path, samples, labels, said):
    write(tmp_path, x=samples, y=labels)
    with pytest.raises(BenchError, match=said):
        read(taking(tmp_path, x=["n", 1]), data="x.csv", labels="y.csv")


def test_parts_of_a_table_that_sort_in_two_ways_need_a_key(tmp_path):
    write(tmp_path, p2="id,a\n2,2\n", p10="id,a\n10,10\n", y="label\n0\n1\n", z="id,label\n2,0\n10,1\n")
    model = taking(tmp_path, x=["n", 1])
    with pytest.raises(BenchError, match=r"p10\.csv or p2\.csv could come first"):
        read(model, data="p*.csv", labels="y.csv")
    found = read(model, data="p*.csv", labels="z.csv")
    assert dict(zip((array.item() for array in found.arrays), found.labels, strict=True)) == {2: "0", 10: "1"}


def test_a_label_is_not_given_to_a_file_of_the_same_name_elsewhere(tmp_path):
    model = arrays(tmp_path, "val/a.npy", "val/b.npy")
    write(tmp_path, y="file,label\ntrain/a.npy,0\nval/a.npy,1\nval/b.npy,2\n", z="file,label\ntrain/a.npy,0\nb,2\n")
    assert read(model, data="val", labels="y.csv").labels == ["1", "2"]
    with pytest.raises(BenchError, match=r"line 2 names train/a\.npy, which is in another folder"):
        read(model, data="val", labels="z.csv")
    assert read(model, data="val", labels="z.csv", pair_by="file_name").labels == ["0", "2"]
    arrays(tmp_path, "all/x/a.npy", "all/y/a.npy")
    write(tmp_path, y="file,label\na.npy,0\n")
    with pytest.raises(BenchError, match=r"could be x/a\.npy or y/a\.npy"):
        read(model, data="all", labels="y.csv")


@pytest.mark.parametrize("classes", [["<=50K", ">50K"], ["C", "C++", "C#"], ["a", "A"], ["-1", "1"]])
def test_classes_that_differ_in_a_sign_stay_apart(tmp_path, classes):
    write(tmp_path, t="a,label\n" + "".join(f"1,{name}\n" for name in classes))
    task = read(naming(tmp_path, classes), data="t.csv").workload.task
    assert compare(task, task.labels, [classes[0]] * len(classes)).recommended == 1 / len(classes)
    (tmp_path / "config.json").write_text(json.dumps({"id2label": dict(enumerate(classes))}))
    found = read(taking(tmp_path, len(classes), x=["n", 1]), data="t.csv")
    assert found.labels == [*map(str, range(len(classes)))]


def test_a_label_may_differ_from_its_class_in_case_and_spacing(tmp_path):
    write(tmp_path, t="a,label\n1,big_cat\n1,>50k.\n1,dog\n")
    found = read(naming(tmp_path, ["Big Cat", ">50K", "<=50K"]), data="t.csv")
    assert (found.labels, "but for 'dog'" in found.said) == (["Big Cat", ">50K", "dog"], True)
    with pytest.raises(BenchError, match="'big_cat' could be any of the classes Big Cat, BIG CAT"):
        read(naming(tmp_path, ["Big Cat", "BIG CAT"]), data="t.csv", labels="label")


@given(st.lists(st.text("aA1 +#<=>._-", min_size=1).map(lambda name: " ".join(name.split())), unique=True))
def test_any_name_finds_its_own_class_alone(names):
    known = ClassNames((name, name) for name in names)
    assert [known.find(name) for name in names] == [[name] for name in names]


def test_numbers_that_are_names_too_are_read_in_the_one_way_that_fits(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"id2label": {0: "1", 1: "2", 2: "3"}}))
    write(tmp_path, all="a,label\n1,1\n1,3\n", low="a,label\n1,1\n1,2\n")
    model = taking(tmp_path, x=["n", 1])
    assert read(model, data="all.csv").labels == ["0", "2"]
    with pytest.raises(BenchError, match="1 could be that class's number, or the name"):
        read(model, data="low.csv", labels="label")
    assert read(model, data="low.csv", label_offset=0).labels == ["1", "2"]


def test_the_folded_labels_of_an_earlier_release_give_the_right_figure_or_none():
    def stored(*labels):
        return Task.model_validate({"metric": "accuracy", "output": "y", "labels": labels})

    assert compare(stored("big_cat", "dog"), ["Big Cat", "Dog"], ["Dog", "Dog"]).difference.value == -0.5
    assert compare(stored("-1", "1"), ["-1", "1"], ["1", "1"]).difference.value == -0.5
    with pytest.raises(BenchError, match="'<=50K' and '>50K' look alike"):
        compare(stored("50k", "50k"), ["<=50K", ">50K"], [">50K", ">50K"])


def test_labels_that_are_off_by_one_are_named_and_can_be_moved(tmp_path):
    write(tmp_path, t="a,label\n" + "1,0\n1,1\n1,2\n" * 10, u="a,label\n1,1\n1,4\n")
    model, picks = taking(tmp_path, 4, x=["n", 1]), ["1", "2", "3"] * 10
    found = read(model, data="t.csv")
    said = near_chance(found.workload.task.replace(labels=found.labels), picks).shift
    assert "With 1 added to each label it has 100.0%" in said
    assert "`label_offset: 1`" in said
    assert read(model, data="t.csv", label_offset=1).labels == picks
    with pytest.raises(BenchError, match="`label_offset: -1` if they are off by one"):
        read(model, data="u.csv", labels="label")
    assert read(model, data="u.csv", label_offset=-1).labels == ["0", "3"]


def test_the_chunks_of_a_stream_come_in_the_order_of_their_numbers(tmp_path):
    (tmp_path / "chunks").mkdir()
    for number in (1, 2, 10):
        np.savez(tmp_path / f"chunks/p{number}.npz", x=np.full((1, 1), number))
    model = taking(tmp_path, x=[1, 1])
    source = source_of({"model": model.name, "data": "chunks", "stream": True}, Origin(base=tmp_path))
    target = Destination(read_model(lambda _: model).inputs, ModelFiles(source, True, Progress()), Notices(Progress()))
    assert [sample.arrays["x"].item() for sample in Dataset(target, None)] == [1, 2, 10]


def test_a_host_of_a_fleet_keeps_the_folders_that_labels_name(tmp_path, scenario):
    model = arrays(tmp_path, "set/val/a.npy", "set/val/b.npy")
    write(tmp_path, y="file,label\nset/val/b.npy,2\nset/val/a.npy,1\n")
    collector = FileCollector(Flags(), Progress())
    files = collector.collect(suite.Subject(path=str(scenario(model=model, data="set/val", labels="y.csv"))))
    for name, digest in files.files.items():
        (tmp_path / "host" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(collector.paths[digest], tmp_path / "host" / name)
    there = files.opened(tmp_path / "host")
    labels = resolve_path(there.scenario.labels, there.origin.folder)
    assert read(model, data=str(there.scenario.data), labels=str(labels)).labels == ["1", "2"]


def test_each_split_can_have_its_own_file_of_labels(tmp_path):
    arrays(tmp_path, *(f"data/{split}/{name}.npy" for split in ("test", "train") for name in "ab"))
    write(tmp_path / "data/test", metadata="file_name,label\nb.npy,1\na.npy,2\n")
    write(tmp_path / "data/train", metadata="file_name,label\na.npy,3\nb.npy,0\n")
    assert read(taking(tmp_path, 4, x=[1, 1]), data="data").labels == ["2", "1", "3", "0"]


@pytest.mark.parametrize(("negative", "positive"), [("-1", "1"), ("2", "1"), ("ham", "spam")])
def test_the_f1_of_two_classes_is_that_of_the_positive_one(negative, positive):
    task = Task(metric="f1", output="y", labels=(positive, positive, *[negative] * 8), are_names_folded=False)
    picks = [positive, negative, positive, *[negative] * 7]
    assert compare(task, picks, picks).original == 0.5
