"""Caffe's nets. test_formats.py checks their values."""

import pytest

import tensorkeep
from support import FORMAT_FIXTURES

FIXTURES = FORMAT_FIXTURES / "caffe"


@pytest.mark.parametrize("name", ["current", "v1", "v0"])
def test_a_net_is_known_without_its_ending(name, tmp_path):
    (tmp_path / "net").write_bytes((FIXTURES / f"{name}.caffemodel").read_bytes())
    assert tensorkeep.open(tmp_path / "net").format == "caffe"


def test_gradients_are_listed_as_skipped():
    assert "conv/1.0.diff" in str(tensorkeep.open(FIXTURES / "gradients.caffemodel").skipped)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:200], "cut off"),
        (lambda data: data[:9], "no layers"),
        (lambda data: data.replace(b"\2\4\3\3", b"\2\4\3\x7f"), r"conv/1\.0.*needs 12,192"),
    ],
)
def test_a_damaged_net_is_explained(damage, message, tmp_path):
    (tmp_path / "a.caffemodel").write_bytes(damage((FIXTURES / "current.caffemodel").read_bytes()))
    with pytest.raises(tensorkeep.SafetensorError, match=message):
        tensorkeep.open(tmp_path / "a.caffemodel")
