"""What `joblib.dump` writes, today and in its old releases."""

import io
import pickle
import shutil
from argparse import Namespace
from collections import OrderedDict
from fractions import Fraction
from pathlib import Path

import joblib
import ml_dtypes
import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tensorkeep
from pickle_support import refusal, text
from support import run_cli
from tensorkeep.torch import load_state

OLD_FILES = Path(joblib.__file__).parent / "test" / "data"
VALUES = np.arange(12.0).reshape(3, 4)


def arrays_in(path):
    return tensorkeep.open(path, "np").load()


def assert_arrays(actual, expected):
    assert list(actual) == list(expected)
    for name, array in expected.items():
        assert actual[name].dtype == array.dtype.newbyteorder("=")
        np.testing.assert_array_equal(actual[name], array)


class Pipe(io.BytesIO):
    """joblib writes no padding where it cannot tell its place, as it never did before 1.2."""

    def tell(self):
        raise io.UnsupportedOperation


def dumped(value, padded=True, protocol=2):
    file = io.BytesIO() if padded else Pipe()
    joblib.dump(value, file, protocol=protocol)
    return file.getvalue()


@pytest.mark.parametrize("padded", [True, False])
@pytest.mark.parametrize("protocol", range(6))
def test_each_kind_of_array_in_each_protocol(protocol, padded, tmp_path):
    mapped = np.memmap(tmp_path / "raw", "i2", "w+", shape=(2, 2))
    mapped[:] = [[1, 2], [3, 4]]
    arrays = {
        "plain": VALUES,
        "fortran": np.asfortranarray(VALUES),
        "strided": VALUES[::2, ::-1],
        "big": VALUES.astype(">f4"),
        "half": VALUES.astype(ml_dtypes.bfloat16),
        "integers": VALUES.astype("u2"),
        "scalar": np.array(3.5),
        "empty": np.zeros((0, 2), "i1"),
        "matrix": VALUES.view(np.matrix),
        "mapped": mapped,
        "large": np.arange(100_000, dtype="f4"),
    }
    others = {
        "words": np.array(["a", "bcd"]),
        "bytes": np.array([b"abc"]),
        "strings": np.array(["a"], np.dtypes.StringDType()),
        "dates": np.array(["2020-01-01"], "M8[s]"),
        "records": np.zeros(2, np.dtype([("a", "i1"), ("b", "f8", 2)], align=True)),
        "mixed": np.zeros(2, [("a", "i1"), ("b", "O")]),
    }
    objects = np.array([None, VALUES], object)
    (tmp_path / "m").write_bytes(dumped(others | {"objects": objects} | arrays, padded, protocol))
    assert_arrays(arrays_in(tmp_path / "m"), {"objects.1": VALUES} | arrays)
    skipped = tensorkeep.open(tmp_path / "m").skipped
    assert set(skipped) == {*others, "objects.0"}
    assert skipped["records"] == "an array of records"


@pytest.mark.parametrize("compress", [3, ("gzip", 3)])
def test_compressed(compress, tmp_path):
    joblib.dump({"w": VALUES}, tmp_path / "m.joblib", compress=compress)
    assert_arrays(arrays_in(tmp_path / "m.joblib"), {"w": VALUES})


@pytest.mark.parametrize(
    "name",
    sorted(each.name for each in OLD_FILES.iterdir() if each.suffix in (".pkl", ".gz", ".gzip")),
)
def test_the_files_that_joblib_keeps_of_its_old_releases(name):
    wanted = {"0": np.arange(5), "1": np.arange(5.0), "4": np.array([[0, 1, 2]])}
    assert_arrays(arrays_in(OLD_FILES / name), wanted)


def test_a_missing_array_of_an_old_release_is_named(tmp_path):
    path = Path(shutil.copy(OLD_FILES / "joblib_0.9.2_pickle_py35_np19.pkl", tmp_path))
    assert "pkl_01.npy' is missing" in refusal(path)


@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
def test_estimators_of_scikit_learn(tmp_path):
    points, labels = np.random.default_rng(0).random((40, 3)), np.arange(40) % 2
    network = make_pipeline(StandardScaler(), MLPClassifier((4,), max_iter=2)).fit(points, labels)
    forest = RandomForestClassifier(2).fit(points, labels)
    boosted = HistGradientBoostingClassifier(max_iter=2).fit(points, labels)
    joblib.dump({"network": network, "forest": forest, "boosted": boosted}, tmp_path / "m.sav")
    model = tensorkeep.open(tmp_path / "m.sav", "np")
    for name, array in {
        "network.steps.0.1.mean_": network[0].mean_,
        "network.steps.1.1.coefs_.1": network[1].coefs_[1],
        "forest.estimators_.1.tree_.values": forest[1].tree_.value,
        "boosted._baseline_prediction": boosted._baseline_prediction,
    }.items():
        np.testing.assert_array_equal(model[name].load(), array)
    assert model.skipped["forest.estimators_.1.tree_.nodes"] == "an array of records"


@pytest.mark.parametrize("compress", [0, 3])
def test_a_file_keeps_its_structure_as_a_saved_state(compress, tmp_path, path):
    joblib.dump({"step": 3, "layers": [np.asfortranarray(VALUES)]}, tmp_path / "m.joblib", compress)
    done = run_cli("convert", tmp_path / "m.joblib", path, "--keep-structure")
    assert done.returncode == 0, done.stderr
    for state in map(load_state, [path, tmp_path / "m.joblib"]):
        assert state["step"] == 3
        np.testing.assert_array_equal(state["layers"][0], VALUES)


def test_a_cut_array_is_an_error(tmp_path):
    (tmp_path / "m.joblib").write_bytes(dumped([VALUES])[:-20])
    assert "cut off" in refusal(tmp_path / "m.joblib")


def test_imports_inside_and_after_arrays_are_found(tmp_path):
    joblib.dump([np.array([Fraction(1, 2)]), VALUES, io.BytesIO], tmp_path / "m.joblib")
    imports = tensorkeep.open(tmp_path / "m.joblib").unsafe_imports
    assert {"fractions.Fraction", "_io.BytesIO"} <= set(imports)


def test_what_pickle_would_find_in_an_arrays_values_is_an_import(tmp_path):
    data = dumped(np.frombuffer(b"cfractions\nFraction\n.", "u1"), padded=False)
    assert pickle.loads(data) is Fraction
    (tmp_path / "m.joblib").write_bytes(data)
    assert "fractions.Fraction" in tensorkeep.open(tmp_path / "m.joblib").unsafe_imports


WORDS = np.array(["a", "b"], object)


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize(
    "value",
    [
        WORDS,
        {"a": WORDS},
        {"a": {"b": WORDS}},
        {"a": [Namespace(b=WORDS)]},
        {"a": np.array([None, VALUES], object)},
        Namespace(a=WORDS),
        OrderedDict(a=WORDS),
    ],
)
def test_a_first_array_of_objects_is_not_taken_for_unsafe(value, protocol, tmp_path):
    (tmp_path / "m.joblib").write_bytes(dumped(value, protocol=protocol))
    assert tensorkeep.open(tmp_path / "m.joblib").unsafe_imports == []


WRAPPER = b"cjoblib.numpy_pickle\nNumpyArrayWrapper\n"
# Harmless, but not on the list.
STAND_IN = b"cfractions\nFraction\n."


def dtype_state(size=-1, flags=0):
    return pickle.dumps((3, "|", None, None, None, size, 1, flags), 0)[:-1]


def dtype(code, **state):
    return b"cnumpy\ndtype\n" + text(code) + b"\x89\x88\x87R" + dtype_state(**state) + b"b"


def description(of, count=1, more=b""):
    items = text("subclass") + b"cnumpy\nndarray\n" + text("order") + text("C") + text("dtype") + of
    return b"}(" + items + text("shape") + b"K" + bytes([count]) + b"\x85" + more + b"u"


NEW = WRAPPER + b")\x81"
BYTES = dtype("u1")
# In each, a reader that trusts the description takes the stand-in for an array's values.
MISLEADING = {
    "a dtype changed under another name": dtype("V22", size=22)
    + b"q\x50cnumpy\ndtype\nh\x50\x85R"
    + dtype_state(size=1)
    + b"b"
    + NEW
    + description(b"h\x50")
    + b"b\x00"
    + STAND_IN,
    "a key given twice": NEW
    + description(BYTES, 22, text("shape") + b"K\x01\x85")
    + b"b\x00"
    + STAND_IN,
    "a wrapper built twice": NEW
    + b"q\x50"
    + description(BYTES, 2)
    + b"b\x00\x00h\x50NbC\x15"
    + STAND_IN,
    "padding that only the constructor knows of": WRAPPER
    + b"(NNNNtR"
    + description(BYTES, 2)
    + b"b\x01\x00C\x15"
    + STAND_IN,
}


@pytest.mark.parametrize("case", MISLEADING)
def test_a_description_that_joblib_reads_otherwise_is_refused(case, tmp_path):
    path = tmp_path / "m.joblib"
    path.write_bytes(b"\x80\x02" + MISLEADING[case] + b".")
    assert joblib.load(path) is Fraction
    assert "not as joblib writes it" in refusal(path)
