"""What the Orbax importer lists, refuses and finds wrong. test_formats.py checks the values."""

import gzip
import json
import shutil

import numpy as np
import pytest

import tensorkeep
from support import FORMAT_FIXTURES
from system_needs import posix_only

ORBAX = FORMAT_FIXTURES / "orbax"
WEIGHT = "params.mlp/linear.w"


@pytest.fixture
def copy(tmp_path):
    return lambda name: shutil.copytree(ORBAX / name, tmp_path / name)


def assert_fails(folder, message):
    with pytest.raises((tensorkeep.SafetensorError, OSError, ValueError), match=message):
        tensorkeep.open(folder).load()


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def flip(file, at):
    data = bytearray(file.read_bytes())
    data[at] ^= 1
    file.write_bytes(data)


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return (crc ^ 0xFFFFFFFF).to_bytes(4, "little")


def test_what_is_no_array_is_listed():
    assert set(dict(tensorkeep.open(ORBAX / "ocdbt-3").skipped)) == {"note", "state.2"}
    assert set(dict(tensorkeep.open(ORBAX / "manager").skipped)) == {"config"}


@pytest.mark.parametrize(
    ("name", "lost", "message"),
    [
        ("folders-2", f"{WEIGHT}/1.0", "only 3 of its 4 chunks"),
        ("folders-3", f"{WEIGHT}/c/1/0", "only 3 of its 4 chunks"),
        ("folders-2", f"{WEIGHT}/.zarray", "has no .zarray"),
        ("folders-3", "state.0", "state.0.*missing"),
        ("aggregate", "a.w", "a.w.*missing"),
        ("ocdbt-2", "manifest.ocdbt", "did not finish"),
        ("ocdbt-2", "ocdbt.process_0", "ocdbt.process_0/d/.* is missing"),
        ("manager", "10/optimizer", "optimizer.* are missing"),
    ],
)
def test_a_lost_part_is_an_error(name, lost, message, copy):
    folder = copy(name)
    shutil.move(folder / lost, folder.parent / "lost")
    assert_fails(folder, message)


def test_older_versions_left_out_chunks_of_zeros_only_under_a_fill_value(copy):
    new, old = copy("folders-3"), copy("folders-2")
    for folder, chunk in ((new, "c/0"), (old, "0")):
        edit_json(folder / "_METADATA", store_array_data_equal_to_fill_value=None)
        (folder / "state.0" / chunk).unlink()
    assert tensorkeep.open(new)["state.0"].load().tolist() == [0, 0, 0]
    assert_fails(old, "only 0 of its 1 chunks")


def test_a_shard_must_have_its_chunks(copy):
    folder = copy("folders-3")
    (folder / "state.0/c/0").write_bytes(b"\xff" * 16 + crc32c(b"\xff" * 16))
    assert_fails(folder, "only 0 of a shard's 1 chunks")


@pytest.mark.parametrize(
    ("name", "file"),
    [("ocdbt-2", "manifest.ocdbt"), ("ocdbt-2", "d/*"), ("folders-3", "state.0/c/0")],
)
def test_checksums_are_checked(name, file, copy):
    folder = copy(name)
    for each in folder.glob(file):
        flip(each, -6)
    assert_fails(folder, "not valid as orbax.*checksum")


def test_a_data_file_cannot_be_outside_the_folder(copy):
    manifest = copy("bare-nodes") / "manifest.ocdbt"
    data = manifest.read_bytes()[:-4]
    at = data.rindex(b"d/")
    data = data[:at] + b"../" + data[at + 3 :]
    manifest.write_bytes(data + crc32c(data))
    assert_fails(manifest.parent, "not a name inside its folder")


@posix_only("symbolic links")
def test_links_in_a_circle_end(copy):
    folder = copy("folders-2")
    for name in "ab":
        (folder / name).symlink_to(".")
    assert_fails(folder, "circle")


def test_of_several_steps_one_must_be_named(copy):
    folder = copy("manager")
    shutil.copytree(folder / "10", folder / "9")
    assert_fails(folder, "2 checkpoints: .9., .10.")


def test_an_unfinished_step_is_refused(copy):
    folder = copy("manager")
    unfinished = shutil.copytree(folder / "10", folder / "20.orbax-checkpoint-tmp")
    assert unfinished.name in dict(tensorkeep.open(folder).skipped)
    edit_json(folder / "10/_CHECKPOINT_METADATA", commit_timestamp_nsecs=None)
    (folder / "10/commit_success.txt").unlink()
    for each in (unfinished, unfinished / "params", folder / "10"):
        assert_fails(each, "not finished")
    shutil.rmtree(folder / "10")
    assert_fails(folder, "not finished")


def test_a_model_beside_steps_is_preferred(copy):
    folder = copy("manager")
    shutil.copy(FORMAT_FIXTURES / "flax/dtypes.msgpack", folder)
    assert tensorkeep.open(folder).format == "flax"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dtype": "<c16"}, "complex128.*--skip-unsupported"),
        ({"compressor": {"id": "bz2"}}, "bz2.*--skip-unsupported"),
        ({"filters": [{"id": "delta"}]}, "filters.*--skip-unsupported"),
        ({"chunks": [2**40]}, "far larger"),
        ({"chunks": [0]}, "above 0"),
        ({"chunks": [4]}, "does not hold the 8 bytes"),
    ],
)
def test_an_array_that_cannot_be_read_is_an_error(changes, message, copy):
    folder = copy("folders-2")
    edit_json(folder / "state.0/.zarray", **changes)
    assert_fails(folder, message)


def test_large_chunks_side_by_side_give_their_rows(tmp_path):
    rows, width = 4100, 4100
    description = {"shape": [rows + 1, 4 * width - 1], "chunks": [rows, width], "dtype": "|u1"}
    description |= {"zarr_format": 2, "order": "C", "compressor": {"id": "gzip"}}
    (tmp_path / ".zarray").write_text(json.dumps(description))
    for at in range(8):
        chunk = gzip.compress(bytes([at]) * (rows * width), 1)
        (tmp_path / f"{at // 4}.{at % 4}").write_bytes(chunk)
    corners = tensorkeep.open(tmp_path)["tensor"][rows - 1 :, ::width]
    assert np.asarray(corners).tolist() == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_an_item_can_have_items_of_its_own(copy):
    folder = copy("manager")
    shutil.copytree(ORBAX / "ocdbt-2", folder / "10/outer/inner")
    assert f"outer.inner.{WEIGHT}" in tensorkeep.open(folder).keys()


def test_an_array_that_another_overwrote_is_refused(copy):
    file = copy("ocdbt-2") / "_METADATA"
    twin = {"key_metadata": [{"key": WEIGHT}], "value_metadata": {"value_type": "np.ndarray"}}
    edit_json(file, tree_metadata=json.loads(file.read_text())["tree_metadata"] | {"twin": twin})
    assert_fails(file.parent, "Orbax kept only one")
