"""Core ML models. test_formats.py checks the values of those that coremltools wrote."""

import shutil
import struct

import numpy as np
import pytest

import tensorkeep
from support import FORMAT_FIXTURES, run_cli
from wire_support import field

FIXTURES = FORMAT_FIXTURES / "coreml"
MODEL = "Data/com.apple.CoreML/model.mlmodel"
WEIGHTS = "Data/com.apple.CoreML/weights/weight.bin"


def error_of(file, tmp_path, *options):
    done = run_cli("convert", file, tmp_path / "out.safetensors", *options)
    assert done.returncode != 0
    return " ".join(done.stderr.split())


def dense(*weights):
    """A network of one inner product, from 3 to 2."""
    params = field(140, field(1, 3), field(2, 2), field(20, *weights))
    return field(500, field(1, field(1, "dense"), params))


def written(model, tmp_path):
    (tmp_path / "model.mlmodel").write_bytes(field(1, 4) + model)
    return tmp_path / "model.mlmodel"


def test_labels_and_steps_without_weights_are_skipped_and_metadata_is_kept():
    opened = tensorkeep.open(FIXTURES / "pipeline.mlmodel")
    skipped = list(opened.skipped)
    assert skipped == ["model0.classifier.classLabels", "model7.normalizer"]
    assert opened.metadata() == {"author": "a script", "purpose": "tests"}


@pytest.mark.parametrize("name", ["linear_3.mlmodel", "table_5.mlmodel", "from_ios_18.mlpackage"])
def test_a_slice_of_a_dequantized_weight_is_that_part_of_the_whole(name):
    for lazy in tensorkeep.open(FIXTURES / name, dequantize=True).values():
        key = tuple(slice(size // 3, size - size // 4) for size in lazy.shape)
        assert np.array_equal(lazy[key], lazy.load()[key])


def test_a_weight_that_is_compressed_twice_is_not_dequantized(tmp_path):
    message = error_of(FIXTURES / "chained.mlpackage", tmp_path, "--dequantize")
    assert "its lut is not stored with it" in message


@pytest.mark.parametrize(
    ("scheme", "message"),
    [
        (field(101, field(1, bytes(12))), "does not fit its codes"),
        (field(102, field(1, bytes(12))), "into a table of 3"),
    ],
)
def test_codes_that_do_not_fit_their_scheme_can_only_be_taken_as_stored(scheme, message, tmp_path):
    file = written(dense(field(30, "abcdef"), field(40, field(1, 8), scheme)), tmp_path)
    assert tensorkeep.open(file)["dense.weights"].load().tobytes() == b"abcdef"
    assert message in error_of(file, tmp_path, "--dequantize")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (dense(field(1, bytes(20))), "[2, 3] needs 24"),
        (dense(field(1, bytes(24)), field(2, bytes(12))), "two types"),
        (dense(field(30, "abcdef"), field(40, field(1, 9))), "cannot have 9 bits"),
        (dense(field(1, bytes(24)))[:-5], "cut off"),
        (field(2), "has no model"),
        (field(402), "treeEnsembleClassifier"),
    ],
)
def test_a_model_that_cannot_be_read_is_explained(model, message, tmp_path):
    assert message in error_of(written(model, tmp_path), tmp_path)


def test_pipelines_cannot_nest_without_end(tmp_path):
    model = dense()
    for _ in range(300):
        model = field(202, field(1, model))
    assert "nested more than 200 deep" in error_of(written(model, tmp_path), tmp_path)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("Manifest.json", b"com.apple.CoreML/model", b"../../model", "not a name inside"),
        (MODEL, b"@model_path/weights/", b"@model_path/../../x/", "not a name inside"),
        (MODEL, b"@model_path/weights/", b"/model_path/weights/", "not a name inside"),
        (MODEL, b"weight.bin", b"absent.bin", "is missing"),
        (WEIGHTS, struct.pack("<I", 0xDEADBEEF), bytes(4), "no blob of its type at offset"),
        (WEIGHTS, struct.pack("<Q", 60), struct.pack("<Q", 2**63), "cut off"),
    ],
)
def test_a_damaged_package_is_explained(file, old, new, message, tmp_path):
    package = shutil.copytree(FIXTURES / "plain.mlpackage", tmp_path / "model.mlpackage")
    (package / file).write_bytes((package / file).read_bytes().replace(old, new))
    assert message in error_of(package, tmp_path)
