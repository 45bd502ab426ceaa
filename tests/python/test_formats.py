"""Files that each format's own library wrote. The scripts in tests/fixtures make them."""

import hashlib
import json
import random
import shutil

import pytest
import safetensors

import tensorkeep
from support import FORMAT_FIXTURES, entry, file_bytes, flat_bytes, run_cli

EXPECTED = {
    f"{listing.parent.name}/{key}": rows
    for listing in sorted(FORMAT_FIXTURES.glob("*/expected.json"))
    for key, rows in json.loads(listing.read_text()).items()
}
MODELS = sorted({key.split()[0] for key in EXPECTED})


def format_of(name):
    folder = name.split("/")[0]
    if folder == "paddle" and not name.endswith((".pdiparams", ".bin")):
        return "pickle"
    return {"joblib": "pickle", "pt2": "torch"}.get(folder, folder)


@pytest.mark.parametrize("key", EXPECTED)
def test_a_conversion_gives_the_librarys_values(key, path):
    name, *options = key.split()
    done = run_cli("convert", FORMAT_FIXTURES / name, path, *options)
    assert done.returncode == 0, done.stderr
    found = {
        name: f"{each['dtype']} {each['shape']} {hashlib.sha256(each['data']).hexdigest()[:16]}"
        for name, each in safetensors.deserialize(path.read_bytes())
    }
    assert found == EXPECTED[key]


@pytest.mark.parametrize("name", [name for name in MODELS if name in EXPECTED])
def test_the_format_is_known_and_a_slice_is_that_part_of_the_whole(name):
    model = tensorkeep.open(FORMAT_FIXTURES / name)
    assert model.format == format_of(name)
    for lazy in model.values():
        key = tuple(slice(size // 3, None) for size in lazy.shape)
        assert flat_bytes(lazy[key]).tobytes() == flat_bytes(lazy.load()[key]).tobytes()


@pytest.mark.parametrize("name", MODELS)
def test_damage_gives_an_error_that_names_the_file_or_else_tensors(name, tmp_path):
    format, _, inner = name.partition("/")
    top = inner.split("/")[0]
    source = FORMAT_FIXTURES / format / top
    (shutil.copytree if source.is_dir() else shutil.copy)(source, tmp_path / top)
    files = sorted(each for each in tmp_path.rglob("*") if each.is_file() and each.stat().st_size)
    chance, messages = random.Random(0), []
    for turn in range(30):
        file = chance.choice(files)
        whole = file.read_bytes()
        at = chance.randrange(len(whole))
        changed = bytes([whole[at] ^ 1 << chance.randrange(8)])
        file.write_bytes(whole[:at] + (changed + whole[at + 1 :] if turn % 3 else b""))
        try:
            tensorkeep.open(tmp_path / inner, skip_unsupported=True, dequantize=True).load()
        except (tensorkeep.SafetensorError, OSError) as error:
            messages.append(str(error))
        file.write_bytes(whole)
    assert [each for each in messages if tmp_path.as_posix() not in each] == []


def test_formats_lists_each_with_its_endings():
    listed = {each["name"]: each for each in json.loads(run_cli("formats", "--json").stdout)}
    assert set(listed) > set(map(format_of, MODELS))
    assert ".onnx" in listed["onnx"]["endings"]
    assert [line.split()[0] for line in run_cli("formats").stdout.splitlines()] == list(listed)


def test_a_cast_leaves_the_scales_of_codes_alone(path):
    tensorkeep.convert(FORMAT_FIXTURES / "tflite/int8.tflite", path, dtype="bfloat16")
    model = tensorkeep.open(path)
    assert {model[name].dtype for name in model if name.endswith(".scale")} == {"F32"}


def test_a_folder_stands_for_its_one_model_of_any_format(tmp_path):
    package = next(FORMAT_FIXTURES.glob("coreml/*.mlpackage"))
    shutil.copytree(package, tmp_path / package.name)
    (tmp_path / "losses.csv").write_text("1,2\n3,4\n")
    assert tensorkeep.open(tmp_path).format == "coreml"
    shutil.copy(FORMAT_FIXTURES / "tflite/half.tflite", tmp_path)
    with pytest.raises(tensorkeep.SafetensorError, match="several models"):
        tensorkeep.open(tmp_path)
    shutil.rmtree(tmp_path / package.name)
    (tmp_path / "weights.bin").write_bytes(bytes(8))
    assert tensorkeep.open(tmp_path).format == "tflite"
    tensorkeep.convert(tmp_path, tmp_path / "model.safetensors")
    assert tensorkeep.open(tmp_path).format == "safetensors"


def test_a_formats_own_files_are_not_copied_beside_the_weights(tmp_path):
    report = tensorkeep.convert(FORMAT_FIXTURES / "orbax/ocdbt-3", tmp_path / "out")
    assert ([each.name for each in (tmp_path / "out").iterdir()], report.copied) == (
        ["model.safetensors"],
        [],
    )


def test_tensorflows_values_may_start_like_a_pickle(tmp_path):
    folder = shutil.copytree(FORMAT_FIXTURES / "tensorflow/objects", tmp_path / "copy")
    data = max(folder.glob("*.data-*"))
    data.write_bytes(b"\x80\x04" + data.read_bytes()[2:])
    assert tensorkeep.open(data).format == "tensorflow"


def test_a_name_that_is_only_like_a_tensorflow_shards_does_not_decide(tmp_path):
    path = tmp_path / "m.data-v1.safetensors"
    path.write_bytes(file_bytes({"a": entry("U8", [1], 0, 1)}, b"a"))
    assert tensorkeep.open(path).format == "safetensors"
