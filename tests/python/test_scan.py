"""Pickles whose payload would make a marker file in the test's folder."""

import argparse
import collections
import contextlib
import io
import json
import pickle
import struct
import tarfile
import warnings

import numpy as np
import pytest
import torch

import tensorkeep.torch
from pickle_support import tensor_opcodes, text, torch_zip, zip_bytes
from support import entry, run_cli
from system_needs import posix_only
from tensorkeep.torch import _redirect

# Each calls `io.FileIO(marker, "w")`, which is a class, as some opcodes need.
CALLS = {
    "REDUCE": lambda args: b"cio\nFileIO\n(" + args + b"tR",
    "STACK_GLOBAL": lambda args: text("io") + text("FileIO") + b"\x93(" + args + b"tR",
    "INST": lambda args: b"(" + args + b"iio\nFileIO\n",
    "OBJ": lambda args: b"(cio\nFileIO\n" + args + b"o",
    "memo": lambda args: b"cio\nFileIO\nq\x700h\x70(" + args + b"tR",
    "discarded": lambda args: b"cio\nFileIO\n(" + args + b"tR0N",
    "NEWOBJ": lambda args: b"ctest_scan\nTouch\n(" + args + b"t\x81",
    "NEWOBJ_EX": lambda args: b"ctest_scan\nTouch\n(" + args + b"t}\x92",
    "BUILD": lambda args: b"ctest_scan\nTouch\n)\x81(" + args + b"tb",
}


class Touch:
    def __new__(cls, *arguments):
        if arguments:
            io.FileIO(*arguments).close()
        return super().__new__(cls)

    def __setstate__(self, state):
        io.FileIO(*state).close()


@pytest.fixture
def marker(tmp_path):
    return tmp_path / "marker"


@pytest.fixture
def payload(marker):
    return CALLS["REDUCE"](text(str(marker)) + text("w"))


def redirected_load(file, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tensorkeep.RecordWarning)
        return _redirect.load(file, weights_only=False, **options)


def unsafe_names(file):
    done = run_cli("scan", file, "--json")
    (report,) = json.loads(done.stdout)
    assert done.returncode == (0 if report["harmless"] else 1)
    return [each["name"] for each in report["imports"] if not each["harmless"]]


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
@pytest.mark.parametrize("opcode", CALLS)
def test_no_command_runs_a_payload_and_the_weights_still_convert(opcode, marker, tmp_path):
    file, out = tmp_path / "model.pt", tmp_path / "model.safetensors"
    call = CALLS[opcode](text(str(marker)) + text("w"))
    file.write_bytes(torch_zip({"payload": call, "w": tensor_opcodes((4,), (1,))}))
    (name,) = unsafe_names(file)
    assert name in ("io.FileIO", "test_scan.Touch")
    converted = run_cli("convert", file, out)
    assert converted.returncode == 0
    assert name in converted.stderr
    for command in (
        ["inspect", file, "--stats"],
        ["verify", file],
        ["metadata", file],
        ["diff", file, out],
    ):
        assert run_cli(*command).returncode == 0
    with pytest.warns(UserWarning, match=name):
        tensorkeep.convert(file, out, force=True)
    assert tensorkeep.open(out)["w"].load().tolist() == [0, 1, 2, 3]
    assert redirected_load(file)["w"].tolist() == [0, 1, 2, 3]
    assert not marker.exists()

    pickle.loads(call + b".")  # the payload is real
    assert marker.exists()


def object_npy(data, descr="|O"):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        file, {"descr": descr, "fortran_order": False, "shape": ()}
    )
    return file.getvalue() + data


def stream_with(position, data):
    parts = [pickle.dumps(each, 2) for each in (torch.serialization.MAGIC_NUMBER, 1001, {}, {}, [])]
    parts[position] = data
    return b"".join(parts)


def tar_with(data):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name in ("storages", "tensors", "pickle"):
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return file.getvalue()


HIDING_PLACES = {
    "plain": lambda data: data,
    "second pickle": lambda data: pickle.dumps(1) + data,
    "cut off": lambda data: data[:-1],
    "before a bad opcode": lambda data: data[:-1] + b"\xff",
    "system info": lambda data: stream_with(2, data),
    "storage keys": lambda data: stream_with(4, data),
    "tar": tar_with,
    "npy": object_npy,
    "npy records": lambda data: object_npy(data, [("a", "|O")]),
    "npy of another spelling": lambda data: object_npy(data[2:], [("a", "<O")]),
    "npy of strings": lambda data: object_npy(data[2:], "T"),
    "behind operations that do nothing": lambda data: b"X\0\0\0\0](eNNb" + data,
    "npz": lambda data: zip_bytes({"a.npy": object_npy(data)}),
    "npz without a suffix": lambda data: zip_bytes({"a": object_npy(data)}),
    "another member": lambda data: torch_zip({}, **{"extra/notes.PKL": data}),
    "constants": lambda data: torch_zip({}, **{"constants.pkl": data}),
    "nested bytes": lambda data: (
        b"\x80\x03ctorch.storage\n_load_from_bytes\n"
        + pickle.dumps((stream_with(3, data),), 3)[2:-1]
        + b"R."
    ),
    "a first opcode of no known format": lambda data: b"X\0\0\0\0" + data,
}


@pytest.mark.parametrize("place", HIDING_PLACES)
def test_a_payload_is_found_wherever_a_loader_would_meet_it(place, payload, marker, tmp_path):
    (tmp_path / "file").write_bytes(HIDING_PLACES[place](b"\x80\x02" + payload + b"."))
    assert "io.FileIO" in unsafe_names(tmp_path / "file")
    with contextlib.suppress(pickle.UnpicklingError):
        redirected_load(tmp_path / "file")
    assert not marker.exists()


def test_a_payload_in_a_valid_safetensors_file_is_found(payload, marker, path):
    # Read as a pickle, a length of 0xFF55 is an opcode that skips 255 bytes of the header. There,
    # inside a name, another skips the rest.
    gap = 0x20202020 + 262 - 8 - 0xFF55
    size = gap + len(payload) + 1
    header = json.dumps({" " * 247 + "B    ": entry("U8", [size], 0, size)}).encode()
    with path.open("wb") as file:
        file.write(struct.pack("<Q", 0xFF55) + header.ljust(0xFF55))
        file.seek(gap, io.SEEK_CUR)
        file.write(payload + b".")
    assert tensorkeep.open(path).format == "safetensors"
    assert unsafe_names(path) == ["io.FileIO"]
    assert len(redirected_load(path, mmap=True)) == 1
    assert not marker.exists()


@pytest.mark.parametrize(
    ("opcodes", "name"),
    [
        (
            text("torch") + text("serialization.os.system") + b"\x93",
            "torch.serialization.os.system",
        ),
        (b"ccollections\nOrderedDict\n}b", "collections.OrderedDict"),
        (b"cnumpy\nndarray\n)R", "numpy.ndarray"),
        (b"ctorch.jit._pickle\nbuild_intlist\ncnumpy\nndarray\n\x85R)R", "numpy.ndarray"),
        (b"ctorch._tensor\n_rebuild_from_type_v2\n(cnumpy\nndarray\nN)NtR", "numpy.ndarray"),
        (b"\x82\x01", "<extension 1>"),
        (b"c_codecs\nencode\n)R" + text("system") + b"\x93", "<a computed name>"),
    ],
)
def test_what_only_looks_harmless_is_not(opcodes, name, tmp_path):
    (tmp_path / "file").write_bytes(b"\x80\x04" + opcodes + b".")
    assert unsafe_names(tmp_path / "file") == [name]


@pytest.mark.parametrize(
    "data",
    [b"\x80\x02}", b"\x80\x02}.\xff", b"", b"\x80\x04\x95" + struct.pack("<Q", 1) + b"K\x01."],
)
def test_a_file_that_cannot_be_read_to_the_end_fails(data, tmp_path):
    (tmp_path / "file").write_bytes(data)
    done = run_cli("scan", tmp_path / "file")
    assert (done.returncode, "cannot be read to the end" in done.stdout) == (1, True)


def test_ordinary_checkpoints_pass(tmp_path):
    state = {
        "model": torch.nn.BatchNorm1d(2).state_dict(keep_vars=True),
        "narrow": [torch.ones(1, dtype=torch.float8_e5m2), torch.eye(2).to_sparse()],
        "other": [argparse.Namespace(lr=1), np.float32(1), np.ones(2), {1}, torch.Size([1])],
        "more": [torch.__version__, collections.defaultdict(int), tmp_path],
    }
    torch.save(state, tmp_path / "a.pt")
    torch.save(state, tmp_path / "b.pt", _use_new_zipfile_serialization=False)
    np.savez(tmp_path / "c.npz", a=np.ones(1), b={"c": 1})
    tensorkeep.torch.save_file({"w": torch.ones(1)}, tmp_path / "d.safetensors")
    done = run_cli("scan", tmp_path)
    assert (done.returncode, done.stdout.count(": ok")) == (0, 4), done.stdout
    assert "calls    torch._utils._rebuild_tensor_v2" in done.stdout


def test_scan_goes_on_after_a_missing_file(payload, tmp_path):
    (tmp_path / "bad.pkl").write_bytes(payload + b".")
    done = run_cli("scan", tmp_path / "missing.pt", tmp_path / "bad.pkl")
    assert done.returncode == 1
    assert "io.FileIO" in done.stdout
    assert "missing.pt" in done.stderr


@posix_only("symbolic links")
def test_a_folder_is_scanned_to_the_bottom_whatever_the_names(payload, tmp_path):
    (tmp_path / "unet").mkdir()
    (tmp_path / "unet" / "again").symlink_to(tmp_path)
    (tmp_path / "unet" / "weights.1").write_bytes(payload + b".")
    (tmp_path / "config.json").write_text("{}")
    reports = tensorkeep.scan(tmp_path)
    assert [each.verdict for each in reports] == ["passed", "not_examined", "failed"]
    assert [each.name for each in reports[-1].imports] == ["io.FileIO"]


def test_an_archive_behind_another_is_not_passed_over(payload, tmp_path):
    halves = (b"N".ljust(len(payload), b"2"), payload)
    data = b"".join(zip_bytes({"a.npy": object_npy(half + b".")}) for half in halves)
    (tmp_path / "a.npz").write_bytes(data)
    assert "directory is not where" in run_cli("scan", tmp_path / "a.npz").stderr


def test_no_ordinary_safetensors_file_is_taken_for_a_pickle(tmp_path):
    tensors = {
        f"model.layers.{index}.mlp.weight": torch.ones(2, dtype=torch.bfloat16)
        for index in range(1000)
    }
    for step in range(300):
        data = tensorkeep.torch.save(tensors, {"pad": "x" * (256 * step)})
        length = struct.unpack_from("<Q", data)[0]
        # Most often the opcode that skips into the header.
        padding = ((0x58 if step > 51 else 5 * step) - length) % 256
        header = struct.pack("<Q", length + padding) + data[8 : 8 + length] + b" " * padding
        (tmp_path / f"{step}.safetensors").write_bytes(header + data[8 + length :])
    done = run_cli("scan", tmp_path)
    assert (done.returncode, done.stdout.count(": ok")) == (0, 300), done.stderr


def test_a_computed_name_in_an_array_of_records_is_not_harmless(path):
    header = str({"descr": [("a", "|O")], "fortran_order": False, "shape": (1,)}).encode()
    computed = b"\x80\4cbuiltins\nstr\n" + text("os") + b"\x85R" + text("getcwd") + b"\x93)R."
    path.write_bytes(b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + computed)
    done = run_cli("scan", path)
    assert done.returncode == 1
    assert "a computed name" in done.stdout


@pytest.mark.parametrize("order", [1, -1])
def test_a_call_counts_though_another_member_only_imports_the_same(order, path):
    header = str({"descr": [("a", "|O")], "fortran_order": False, "shape": (1,)}).encode()
    start = b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + b"cnumpy\nndarray\n"
    path.write_bytes(zip_bytes(dict([("a.npy", start + b"."), ("b.npy", start + b")R.")][::order])))
    assert run_cli("scan", path).returncode == 1
