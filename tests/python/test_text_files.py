"""Tables in text, as people and spreadsheets write them."""

import json
import re

import numpy as np
import pytest

import tensorkeep
from support import FORMAT_FIXTURES, run_cli
from tensorkeep import SafetensorError

NAN, INF = np.nan, np.inf
TABLE = [[1.5, -2], [3, 4.25]]
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:12\nsize 345\n"


@pytest.fixture
def opened(tmp_path):
    def open_text(text, name="table.csv", encoding="utf-8", **options):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tensorkeep.open(tmp_path / name, **options)

    return open_text


def assert_holds(model, expected):
    np.testing.assert_array_equal(model["tensor"].load(), np.array(expected, float), strict=True)


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2\r3,4.25\r",
        " +1.5 , \u22122 \n\n 3. , 425e-2",
        "1.5|-2|\n3|4.25|\n",
        "1,5 -2\n3 4,25\n",
        "sep=:\n1.5:-2\n3:4.25\n",
        "% remark\n0.15D+01 -2d0 # first\n# 7 8\n3 0.425+001\n",
        "Weights of layer 1\n\n1.5 -2\n3 4.25\n",
        "Weights;;\n;;\nx;y;\n1,5;-2;\n3;4,25;\n;;\n",
        "   1.5000000e+00\t  -2.0000000e+00\t\r\n   3.0000000e+00\t   4.2500000e+00\t\r\n",
        "layer 1\t1.5\t-2\nlayer 2\t3\t4.25\n",
        "2 2\n7 1.5 -2\n9 3 4.25\n",
        "the 1.5 -2\n. . . 3 4.25\n",
    ],
)
def test_each_spelling_gives_the_same_table(opened, text):
    assert_holds(opened(text), TABLE)


def test_special_values_and_hard_roundings(opened):
    cells = ["9007199254740993", "2.2250738585072011e-308", "1e999", "-1e-999", "1e-99999", "-Inf"]
    text = ",".join([*cells, "1.#INF", "NA", "#N/A", "", '"1,234.5"'])
    assert_holds(opened(text), [[*map(float, cells), INF, NAN, NAN, NAN, 1234.5]])
    assert_holds(opened("1 234,5;2\u00a0000;1.000,25"), [[1234.5, 2000, 1000.25]])


@pytest.mark.parametrize(
    ("text", "flag", "options", "expected"),
    [
        ("1,5\n2,25\n", "--separator comma", {"separator": ","}, [[1, 5], [2, 25]]),
        ("1,5\n2,25\n", "--decimal comma", {"decimal": ","}, [1.5, 2.25]),
        ("1,234;5\n", "--decimal point", {"decimal": "."}, [[1234, 5]]),
        ("0,1,2\n3,4,5\n", "--header yes", {"header": True}, [[3, 4, 5]]),
        ("0,1,2\n3,4,5\n", "--header no", {"header": False}, [[0, 1, 2], [3, 4, 5]]),
        ("x,10,20\n3,4,5\n", "--header yes", {"header": True}, [[3, 4, 5]]),
        ("0,0.5\n1,2.5\n", "--index yes", {"index": True}, [0.5, 2.5]),
        ("0,0.5\n1,2.5\n", "--index no", {"index": False}, [[0, 0.5], [1, 2.5]]),
        ("name,0\na,0.5\n", "--header yes", {"header": True}, [0.5]),
        ("50%,2\n30%,4\n", "--index yes", {"index": True}, [2, 4]),
        ("True,2\nFalse,4\n", "--index yes", {"index": True}, [2, 4]),
        ("$1.50,2\n(2.5),4\n", "--index yes", {"index": True}, [2, 4]),
        (",0.1,0.2\n5,1.5,2\n2,3.5,4\n", "--header yes", {"header": True}, [[1.5, 2], [3.5, 4]]),
        ("5\t\t6\n", "--separator space", {"separator": "space"}, [[5, 6]]),
    ],
)
def test_what_is_ambiguous_names_the_option_that_settles_it(opened, text, flag, options, expected):
    with pytest.raises(SafetensorError, match=f"line 1 .* is ambiguous.*{flag}"):
        opened(text)
    assert_holds(opened(text, **options), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2,3\n4,5\n", "line 2, column 3: the row ends"),
        ("1 2\n\n3 4 5\n", "line 3, column 3: the row goes on"),
        ("1,2,3,\n4,5,6,\n7,8,\n", "line 3, column 3: the row ends"),
        ("1,x,3\n4,5,6\n", "line 1, column 2: .x. is not a number"),
        ("1,2,3\n#REF!,5,6\n7,8,9\n", "line 2, column 1: .#REF!. is not a number"),
        ("a,b,1\nc,d,2\n", "line 1, column 2: .b. is not a number"),
        ("0,5;1,5\n1.234;2,5\n", "line 2, column 1: .*--decimal"),
        ("3 2\na 1 2\nb 3 4\n", "promises 3 vectors, and it has 2"),
        ("# name: a\n 1.5 2\n# name: b\n 3 4\n", "line 3 .* not one plain matrix"),
        ("%%MatrixMarket matrix coordinate\n3 3 1\n1 1 1.5\n", "line 1 .* not one plain matrix"),
        ("x,y\n", "does not start with rows of numbers"),
    ],
)
def test_a_bad_table_is_refused_with_the_place(opened, text, message):
    with pytest.raises(SafetensorError, match=f"table.csv.*{message}"):
        opened(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-be"])
def test_a_long_table_is_parsed_only_where_it_is_read(opened, encoding):
    values = np.random.default_rng(0).standard_normal((20_000, 3))
    rows = [f'"😀\n{at}",{a!r},{b!r},{c!r}\n' for at, (a, b, c) in enumerate(values.tolist())]
    model = opened("\ufeff,x,y,z\n" + "".join(rows) + "last,1,oops,3\n", encoding=encoding)
    np.testing.assert_array_equal(model["tensor"][7:15_000, 1:], values[7:15_000, 1:])
    assert json.loads(model.metadata()["tensor.rows"])[-2] == "😀\n19999"
    with pytest.raises(SafetensorError, match=r"table\.csv.*line 40002, column 3"):
        model.load()


def test_names_and_words_are_kept_and_what_is_no_row_is_listed(opened):
    def names(model):
        return {key: json.loads(value) for key, value in model.metadata().items()}

    assert names(tensorkeep.open(FORMAT_FIXTURES / "text/named.csv")) == {
        "tensor.columns": ["x", "y\nz", "é"],
        "tensor.rows": ["a", "b, c", '"d"', "#e"],
    }
    assert names(tensorkeep.open(FORMAT_FIXTURES / "text/glove.txt")) == {
        "tensor.words": ["#", ",", '"', "1990"]
    }
    model = opened("Weights\n# x,y\n1.5,2\n,\n")
    assert names(model) == {"tensor.title": ["Weights"], "tensor.columns": ["x", "y"]}
    assert list(model.skipped) == ["tensor, line 1", "tensor, at the end"]
    assert list(opened("1.5,2,\n").skipped) == ["tensor, at the right"]


def test_words_that_no_header_can_hold_are_refused(opened):
    text = ("\\" * 1000 + " 0.5 1.5\n") * 23_000
    with pytest.raises(SafetensorError, match=r"tensor\.words.*100 MB.*--skip-unsupported"):
        opened(text)
    assert opened(text, skip_unsupported=True)["tensor"].shape == (23_000, 2)


@pytest.mark.parametrize(
    "text",
    [
        "# Model\n\nIt has 12 layers.\n\n1. Get it\n2. Run it\n\n2024\n",
        "layers: 12\nsize: 224 224\n",
        "layers 12\nheads 8\n",
        "<html>\n1 2\n3 4\n5 6\n</html>\n",
        LFS_POINTER,
    ],
)
def test_other_text_is_not_taken_for_a_table(opened, text):
    with pytest.raises(SafetensorError) as caught:
        opened(text, "download")
    assert not re.search("as text|column", str(caught.value))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_one_long_row_is_known_by_its_content(opened, encoding):
    for indent in range(5):
        model = opened(" " * indent + "1e-3 " * 100_000, "weights", encoding)
        assert_holds(model, [[1e-3] * 100_000])


def test_a_config_and_a_tokenizer_are_no_weights(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "merges.txt").write_text("#version: 0.2\n1 2\n0 0\n")
    (tmp_path / "vocab.txt").write_text("0\n1\n2\n")
    assert "holds no weights" in run_cli("inspect", tmp_path).stderr


def test_a_folder_lists_its_other_text_and_refuses_a_missing_table(tmp_path):
    assert list(tensorkeep.open(FORMAT_FIXTURES / "text/layers").skipped) == ["notes.txt"]
    (tmp_path / "a.csv").write_text("1.5,2\n")
    (tmp_path / "b.csv").write_text(LFS_POINTER)
    with pytest.raises(SafetensorError, match=r"b\.csv.*Git LFS"):
        tensorkeep.open(tmp_path)


def test_convert_takes_the_options_and_wrong_ones_are_refused(opened, path):
    source = FORMAT_FIXTURES / "text/numbered.csv"
    assert tensorkeep.convert(source, path, header=True).tensors[0].shape == (4, 3)
    assert run_cli("inspect", source, "--header", "maybe").returncode == 2
    with pytest.raises(TypeError, match="header must be True"):
        opened("1.5\n", header=0)
    with pytest.raises(SafetensorError, match="cannot separate numbers"):
        opened("1.5\n", separator="e")
