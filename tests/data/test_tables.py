import csv
import io
import json
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from PIL import Image

from bench.core.errors import BenchError
from bench.requests.samples.layout import Expected
from bench.requests.samples.numbers import readings
from bench.requests.samples.rows import read_rows
from tests.data.reading import STRING, read, taking, text_model
from tests.models import INT64

CLEAN = "width,height,label\n1.5,2,0\n-3,4e1,2\n"


def rows_of(found):
    return [array.tolist() for array in found.arrays]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "width;height;label\n1,5;2;0\n;;\n\n-3;40;2\n",
        "sep=;\nwidth;height;label\n1.5;2;0\n\N{MINUS SIGN}3;40;2.0",
        "\n" + CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").replace("\n", ",,\n").replace("label", "Label"),
        ',id,width,height,label,note\n0,7,"1,5",2,0,"a, b"\n1,8,-3,40,2,c\n',
        "width,height,label\n1.5,2,0\nwidth,height,label\n-3,40,2\n",
        "Sizes, by day\n" + CLEAN,
        "Sizes;;\n;;\n" + CLEAN.replace(",", ";"),
        "# Exported: Monday\nSizes,,Answers\n" + CLEAN,
    ],
)
def test_a_table_as_people_save_it_gives_the_same_samples(tmp_path, text):
    (tmp_path / "t.CSV").write_bytes(text.encode())
    found = read(taking(tmp_path, x=["n", 2]), data="t.CSV")
    assert (rows_of(found), found.labels) == ([[[1.5, 2]], [[-3, 40]]], ["0", "2"])


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (b"a,b\n1,2\n3,4\n5,6 kg\n", "line 4: column 'b' holds '6 kg'"),
        (b'a,b\n"1,234",2\n', "could be 1234 or 1.234"),
        (b"a;b\n1;1.200\n", r"line 2: column 'b' holds 1.200, which could be 1200 or 1.2. .*decimal"),
        (b"a;b\n1,5;0\n2.5;0\n1.200;0\n", "could be 1200 or 1.2"),
        (b"0,1\n2.5,3\n", r"line 1 \(0, 1\) could be the header or a sample.*header: true"),
        (b"a,b\n1,2\n3,4\nTotal,6\n", "line 4: 'Total' could be a sample, or the sum"),
        (b"f1,f0\n1,2\n", "could be f1, f0, as in the file, or f0, f1"),
        (b'a,b,note\n1,2,"two\nlines"\n3,"4,x\n5,6,y\n', "line 4: it has an unmatched quote"),
        (b"a,b\n" + b"1,2\n" * 300 + b"1," * 20, "row 302: it has more values"),
        (b"a,b\n1,2\n3\n", "line 3: it has 1 value,"),
        (b"a,a\n1,2\n", "two columns are named 'a'"),
        (b'a,b\n"1,2\n', "line 2: it has an unmatched quote"),
        (b"a,b,c\n1,2,3\n", r"takes 2 values per row, .* has 3 \(a, b, c\).*`columns`"),
        ("a,b\n1,2\n".encode("utf-16"), "not UTF-8"),
        (b"a,label\n", "is empty"),
    ],
)
def test_an_ambiguous_table_names_the_cause(tmp_path, text, said):
    (tmp_path / "t.csv").write_bytes(text)
    with pytest.raises(BenchError, match=said):
        read(taking(tmp_path, x=["n", 2]), data="t.csv")


@pytest.mark.parametrize(
    ("text", "table", "values"),
    [
        ('a,b\n"1,200.5","3,000"\n', {}, [[1200.5, 3000]]),
        ("a;b\n1.200;2,5\n", {}, [[1200, 2.5]]),
        ("a;b\n1.200;0.5\n", {}, [[1.2, 0.5]]),
        ("a;b\n1\u00a0200,5;1.200.000\n", {}, [[1200.5, 1200000]]),
        ("a,b\n1.200,2\n", {}, [[1.2, 2]]),
        ("a;b\n1.200;2\n", {"decimal": ","}, [[1200, 2]]),
        ("a;b\n1.200;2\n", {"decimal": "."}, [[1.2, 2]]),
        ("5.5,3,oak\n4,2.5,elm\n", {}, [[5.5, 3], [4, 2.5]]),
        ("Trees,,\n,,\n5.5,3,oak\n4,2.5,elm\n", {}, [[5.5, 3], [4, 2.5]]),
        (",0,1\n0,5,6\n", {}, [[5, 6]]),
        ("0,1\n5,6\n", {"header": True}, [[5, 6]]),
        ("0,1\n5,6\n", {"header": False}, [[0, 1], [5, 6]]),
        ("Rows,1\na,b\n5,6\n", {"skip_lines": 1}, [[5, 6]]),
        ("5 6\n", {"separator": " "}, [[5, 6]]),
        ('a\tb\tnote\n5\t6\t"two\nlines"\n', {"quotes": True}, [[5, 6]]),
    ],
)
def test_numbers_and_the_first_row_are_read_as_the_file_or_the_scenario_shows(tmp_path, text, table, values):
    (tmp_path / "t.csv").write_text(text, encoding="utf-8")
    found = read(taking(tmp_path, x=["n", 2]), data="t.csv", table=table)
    assert np.concatenate(found.arrays) == pytest.approx(np.array(values))


def test_a_table_of_texts_keeps_its_first_row(tmp_path):
    model, path = taking(tmp_path, x=(["n"], STRING)), tmp_path / "t.csv"
    path.write_text("good film,up\nbad film,down\nfair film,up\n")
    assert rows_of(read(model, data="t.csv")) == [["good film"], ["bad film"], ["fair film"]]
    path.write_text("text\ngood; short\nbad; long\n")
    assert rows_of(read(model, data="t.csv")) == [["good; short"], ["bad; long"]]
    path.write_text("good film\nbad film\n")
    with pytest.raises(BenchError, match="could be the header or a sample"):
        read(model, data="t.csv")


def test_the_order_of_columns_is_given_or_said_or_refused(tmp_path):
    model = taking(tmp_path, x=["n", 2])
    (tmp_path / "t.csv").write_text("height,width\n2,1\n")
    assert "in the order of t.csv: height, width" in read(model, data="t.csv").warnings["guessed_columns"]
    (tmp_path / "t.jsonl").write_text('{"width": 1, "height": 2}\n{"height": 2, "width": 1}\n')
    with pytest.raises(BenchError, match="line 2: it has height, width, and the rows before it have width, height"):
        read(model, data="t.jsonl")
    for name in ("t.csv", "t.jsonl"):
        found = read(model, data=name, columns=["width", "height"])
        assert (rows_of(found)[-1], found.warnings) == ([[1, 2]], {})


def test_columns_go_to_inputs_by_name_in_every_format(tmp_path):
    table = pd.DataFrame({"unused": [0, 0], "Home city": ["Oslo", "007"], "age": [2**40 + 1, 3], "fare": [0.5, None]})
    table.to_csv(tmp_path / "t.csv")
    table.to_parquet(tmp_path / "t.parquet")
    table.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    model = taking(tmp_path, age=(["n", 1], INT64), home_city=(["n", 1], STRING), fare=["n"])
    for name in ("t.csv", "t.parquet", "t.jsonl"):
        first, second = (found := read(model, data=name)).feeds
        assert [array.tolist() for array in first.values()] == [[[2**40 + 1]], [["Oslo"]], [0.5]]
        assert (second["home_city"].item(), np.isnan(second["fare"]).all()) == ("007", True)
        assert "Read as NaN: 1 empty cell." in found.said
    with pytest.raises(BenchError, match=r"no column for input 'fares'\. Did you mean 'fare'"):
        read(taking(tmp_path, age=["n", 1], fares=["n", 1]), data="t.csv")


def test_columns_choose_the_features_and_their_order(tmp_path):
    (tmp_path / "t.csv").write_text("a,b,c,price\n1,2,3,9.5\n")
    found = read(taking(tmp_path, 1, x=["n", 2]), data="t.csv", columns=["c", "a"], labels="price", dims={"n": 2})
    assert (rows_of(found), found.workload.task.metric) == ([[[3, 1], [3, 1]]], "mae")


def test_a_table_needs_no_header_and_its_cells_can_be_lists(tmp_path):
    (tmp_path / "t.csv").write_text("1,2,3,5\n5,6,7,8\n")
    (tmp_path / "t.jsonl").write_text('{"x": [[1, 2], [3, 5]]}\n\n{"x": [5, 6, 7, 8]}\n')
    for name in ("t.csv", "t.jsonl"):
        assert rows_of(read(taking(tmp_path, x=["n", 2, 2]), data=name)) == [[[[1, 2], [3, 5]]], [[[5, 6], [7, 8]]]]


def test_an_array_gives_a_sample_for_each_row_or_file(tmp_path):
    np.save(tmp_path / "all.npy", np.arange(6.0).reshape(3, 2))
    np.save(tmp_path / "labels.npy", np.eye(3)[[2, 0, 1]])
    (tmp_path / "each").mkdir()
    for number in range(3):
        np.save(tmp_path / f"each/{number}.npy", np.array([2 * number, 2 * number + 1]))
    for name in ("all.npy", "each", "each/*.npy"):
        found = read(taking(tmp_path, x=["n", 2]), data=name, labels="labels.npy")
        assert (rows_of(found), found.labels) == ([[[0, 1]], [[2, 3]], [[4, 5]]], ["2", "0", "1"])
    np.save(tmp_path / "pickled.npy", np.array([{}], object))
    with pytest.raises(BenchError, match="pickled objects are not read"):
        read(tmp_path / "m.onnx", data="pickled.npy")


def test_a_shape_fills_a_batch_and_says_where_it_cannot_apply(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.ones((1, 3)), mask=np.zeros((1, 3)))
    model = taking(tmp_path, x=["n", "s"], mask=["n", "s"])
    found = read(model, data="a.npz", inputs={"x": {"shape": [4, 3]}, "mask": {"value": 2}})
    assert ([array.tolist() for array in found.feeds[0].values()], found.warnings) == (
        [[[1] * 3] * 4, [[2] * 3] * 4],
        {},
    )
    assert "1x9 of 'x' is ignored" in read(model, data="a.npz", inputs={"x": {"shape": [1, 9]}}).warnings["no_effect"]


def test_text_keeps_its_length_unless_one_is_set(tmp_path):
    (tmp_path / "t.txt").write_bytes("\ufeffGood\r\n\r\nbad film, good \r\n".encode())
    model = text_model(tmp_path)
    assert rows_of(read(model, data="t.txt")) == [[[2, 5, 3]], [[2, 6, 7, 8, 5, 3]]]
    for keys in ({"dims": {"s": 4}}, {"inputs": {"attention_mask": {"shape": [1, 4]}}}):
        found = read(model, data="t.txt", **keys)
        assert rows_of(found) == [[[2, 5, 3, 0]], [[2, 6, 7, 3]]]
        assert found.feeds[0]["attention_mask"].tolist() == [[1, 1, 1, 0]]
    (tmp_path / "vocab.txt").unlink()
    with pytest.raises(BenchError, match="text needs a tokenizer"):
        read(model, data="t.txt")
    with pytest.raises(BenchError, match="need an input of strings, or `input_ids`"):
        read(taking(tmp_path, x=[1, 2]), data="t.txt")
    assert rows_of(read(taking(tmp_path, x=(["n"], STRING)), data="t.txt")) == [["Good"], ["bad film, good"]]


def test_a_text_column_or_a_pair_goes_through_the_tokenizer(tmp_path):
    model = text_model(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"id2label": {0: "NEGATIVE", 1: "POSITIVE"}}))
    (tmp_path / "one.csv").write_text(
        'id,author,opinion,label\n1,kim,"good,\nfilm",positive\n2,lee,bad film,Negative\n'
    )
    found = read(model, data="one.csv")
    assert (rows_of(found), found.labels) == ([[[2, 5, 8, 7, 3]], [[2, 6, 7, 3]]], ["1", "0"])
    assert found.workload.previews[0].text == "[CLS] good , film [SEP]"
    (tmp_path / "two.tsv").write_text('hypothesis\tpremise\n"bad\tgood film\n')
    (feed,) = read(model, data="two.tsv").feeds
    assert feed["input_ids"].tolist() == [[2, 5, 7, 3, 1, 6, 3]]
    assert feed["token_type_ids"].tolist() == [[0, 0, 0, 0, 1, 1, 1]]


def test_a_table_can_name_or_hold_images(tmp_path):
    content = io.BytesIO()
    Image.new("RGB", (2, 2), (1, 2, 3)).save(content, "PNG")
    (tmp_path / "a.png").write_bytes(content.getvalue())
    (tmp_path / "t.csv").write_text("file,label\na.png,1\n")
    pd.DataFrame({"image": [{"bytes": content.getvalue(), "path": None}], "label": [1]}).to_parquet(
        tmp_path / "t.parquet"
    )
    for name in ("t.csv", "t.parquet"):
        found = read(taking(tmp_path, x=[1, 3, 1, 1]), data=name, preprocess={"scale": 1})
        assert (found.arrays[0].ravel().tolist(), found.labels) == ([1, 2, 3], ["1"])


def test_of_many_rows_a_random_part_is_taken_with_its_own_labels(tmp_path):
    (tmp_path / "t.csv").write_text("a,label\n" + "".join(f"{n},{n % 3}\n" for n in range(900)))
    found = read(taking(tmp_path, x=["n", 1]), data="t.csv", max_samples=30)
    values = [int(array.item()) for array in found.arrays]
    assert (len(values), max(values) > 450, found.labels) == (30, True, [str(value % 3) for value in values])
    assert "30 of 900 samples" in found.said


CELLS = st.text(st.sampled_from('ab ,;"\n|é'), min_size=1).map(str.strip).filter(bool)


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=4), st.sampled_from(",;|"))
def test_any_text_that_a_csv_writer_quotes_comes_back(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("x", "y"), *rows])
    assert [tuple(row.cells.values()) for row in read_rows(path, Expected(names=("x",)))] == rows


@given(st.floats(allow_nan=False) | st.integers(-(2**63), 2**63 - 1), st.sampled_from(".,"))
def test_any_number_comes_back(value, mark):
    assert readings(f" {value!r} ".replace(".", mark))[mark] == value


@given(
    st.lists(st.tuples(*[st.integers(-(10**9), 10**9).map(lambda number: number / 1000)] * 2), min_size=1, max_size=4),
    st.sampled_from(",;\t|"),
    st.sampled_from([".", ".,", ",", ",.", ", "]),
    st.sampled_from([[], [["Sizes"]], [["Sizes", ""], ["", ""]]]),
    st.sampled_from([[], [["a", "b"]]]),
)
def test_any_table_of_numbers_is_read_right_or_refused(tmp_path_factory, rows, separator, marks, title, header):
    spelling = str.maketrans({".": marks[0], ",": marks[1:]})
    cells = [[f"{value:,}".removesuffix(".0").translate(spelling) for value in row] for row in rows]
    path = tmp_path_factory.getbasetemp() / "numbers.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([*title, *header, *cells])
    # With commas between cells, a point that nothing contradicts is a decimal point.
    assume(separator != "," or marks != ",.")
    with suppress(BenchError):
        assert [tuple(map(row.number, row.cells)) for row in read_rows(path, Expected())] == rows


@given(st.text(st.sampled_from('a1 ,;."\t\n#'), max_size=30))
def test_any_text_is_a_table_or_a_clear_error(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "noise.csv"
    path.write_text(text)
    with suppress(BenchError):
        assert len([*read_rows(path, Expected())]) <= text.count("\n") + 1
