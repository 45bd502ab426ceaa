"""What is left out of Keras and HDF5 files, and what damage does."""

import io
import json
import shutil
import zipfile

import h5py
import numpy as np
import pytest

import tensorkeep
from support import FORMAT_FIXTURES, assert_same, run_cli, run_python
from system_needs import linux_only

FILES = FORMAT_FIXTURES / "keras"


def error_of(file, tmp_path):
    done = run_cli("convert", file, tmp_path / "out.safetensors")
    assert done.returncode != 0
    return " ".join(done.stderr.split())


def changed(name, tmp_path, find, replacement, offset=0):
    data = (FILES / name).read_bytes()
    at = data.index(find) + offset
    (tmp_path / name).write_bytes(data[:at] + replacement + data[at + len(replacement) :])
    return tmp_path / name


def test_a_newer_layout_is_read_or_named_and_never_called_damaged(tmp_path):
    with h5py.File(tmp_path / "new.h5", "w", libver="latest") as file:
        file.create_dataset("packed", data=np.arange(99.0), compression="gzip")
    model = tensorkeep.open(tmp_path / "new.h5", skip_unsupported=True)
    if "packed" in model:
        assert model.load()["packed"].tolist() == list(range(99))
    else:
        assert "later encoding" in dict(model.skipped)["packed"]
    assert "damaged" not in (tensorkeep.scan(tmp_path / "new.h5")[0].error or "")


def test_what_cannot_be_read_is_refused_by_name(tmp_path):
    skipped = dict(tensorkeep.open(FILES / "refused.h5", skip_unsupported=True).skipped)
    reasons = {
        "external_link": "external link",
        "external_storage": "external storage",
        "virtual": "virtual dataset",
        "scaled": "filter scale-offset",
        "plugin": "filter Zstandard",
        "complex128": "complex128",
        "records": "compound type",
        "opaque": "opaque bytes",
        "long_double": "unusual width",
    }
    assert set(skipped) == set(reasons)
    assert [name for name, reason in reasons.items() if reason not in skipped[name]] == []
    assert "external link" in error_of(FILES / "refused.h5", tmp_path)


def test_cycles_and_what_is_no_weight_are_listed():
    skipped = dict(tensorkeep.open(FILES / "links.h5").skipped)
    assert set(skipped) == {"a.cycle", "soft_group", "soft_loop", "text", "nothing", "references"}


@pytest.mark.parametrize("name", ["types.h5", "layers.keras"])
def test_a_file_in_memory_is_known_by_its_content(name):
    file = io.BytesIO((FILES / name).read_bytes())
    assert_same(tensorkeep.open(file).load(), tensorkeep.open(FILES / name).load())


def test_a_cut_off_file_is_called_so(tmp_path):
    (tmp_path / "a.h5").write_bytes((FILES / "keras2.h5").read_bytes()[:9000])
    size = (FILES / "keras2.h5").stat().st_size
    assert f"truncated: it has 9,000 bytes of {size:,}" in error_of(tmp_path / "a.h5", tmp_path)


def test_a_small_file_cannot_claim_terabytes(tmp_path):
    assert "--max-bytes" in error_of(FILES / "absurd.h5", tmp_path)


def test_a_chunks_checksum_is_checked(tmp_path):
    values = tensorkeep.open(FILES / "chunks.h5")["odd_checksum"].load()
    file = changed("chunks.h5", tmp_path, values[:3, :3].tobytes(), bytes([values[0, 0] ^ 1]))
    assert "does not match its checksum" in error_of(file, tmp_path)


@pytest.mark.parametrize("name", ["wide.kernel", "wide.bias"])
def test_the_archives_crc_is_checked(name, tmp_path):
    stored = tensorkeep.open(FILES / "bfloat16.keras")[name].load().tobytes()
    at = len(stored) - 1
    file = changed("bfloat16.keras", tmp_path, stored, bytes([stored[at] ^ 1]), at)
    assert "CRC" in error_of(file, tmp_path)


def test_a_file_that_makes_libhdf5_loop_is_an_error_and_leaves_no_process(tmp_path):
    # The heap of strings starts with a free block of no size.
    file = changed("keras3.h5", tmp_path, b"GCOL", bytes(16), 16)
    code = """
import os, sys, pytest, tensorkeep
with pytest.raises(tensorkeep.SafetensorError, match="ran out of time"):
    tensorkeep.open(sys.argv[1])
with pytest.raises(ChildProcessError):
    os.waitpid(-1, os.WNOHANG)
"""
    run_python(code, file)


def test_a_program_without_standard_input_that_ignores_its_children_can_open_it():
    code = """
import io, os, signal, sys, tensorkeep
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
file = io.BytesIO(open(sys.argv[1], "rb").read())
os.close(0)
assert len(tensorkeep.open(file)) == 2
assert "libhdf5" not in open("/proc/self/maps").read()
"""
    run_python(code, FILES / "keras3.h5")


@linux_only("HDF5 lister")
def test_threads_can_open_it_while_one_prints_to_closed_streams():
    code = """
import contextlib, os, sys, time, tensorkeep
from concurrent.futures import ThreadPoolExecutor
for stream in range(3):
    os.close(stream)
with ThreadPoolExecutor(4) as pool:
    opened = [pool.submit(tensorkeep.open, sys.argv[1]) for _ in range(24)]
    while not all(each.done() for each in opened):
        for stream in range(3):
            with contextlib.suppress(OSError):
                os.write(stream, b"a line of a log")
        time.sleep(0.001)
os._exit(any(each.exception() for each in opened))
"""
    run_python(code, FILES / "keras3.h5")


@pytest.mark.parametrize(
    ("shard", "message"),
    [
        ("../sharded_00000.weights.h5", "folder"),
        ("absent.weights.h5", "is missing"),
        ("types.h5", "of another save"),
    ],
)
def test_a_shard_must_be_the_models_own(shard, message, tmp_path):
    (tmp_path / "model").mkdir()
    shutil.copy(FILES / "sharded_00000.weights.h5", tmp_path)
    shutil.copy(FILES / "types.h5", tmp_path / "model")
    index = tmp_path / "model" / "a.weights.json"
    index.write_text(json.dumps({"weight_map": {"/layers/dense/vars": shard}}))
    assert message in error_of(index, tmp_path)


def names_with(name, edit):
    file = io.BytesIO()
    with zipfile.ZipFile(FILES / name) as old, zipfile.ZipFile(file, "w") as new:
        config = json.loads(old.read("config.json"))
        edit(config["config"]["layers"])
        new.writestr("config.json", json.dumps(config))
        new.writestr("model.weights.h5", old.read("model.weights.h5"))
    file.seek(0)
    return set(tensorkeep.open(file))


def test_a_users_class_keeps_its_numbers_whatever_it_is_called():
    names = names_with("bfloat16.keras", lambda layers: layers[-1].update(module="mine"))
    assert names == {"wide.0", "wide.1"}


def test_layers_that_the_config_does_not_account_for_keep_their_stored_names():
    names = names_with("keras2.keras", lambda layers: layers.pop(1))
    assert {"layers.dense.0", "layers.dense_1.1", "norm.gamma"} < names
    assert "third.kernel" not in names


def test_an_inner_layer_whose_name_starts_with_the_models_keeps_it_whole():
    assert set(tensorkeep.open(FILES / "nested.h5")) == {"block.block_out.kernel", "dense.W"}
