import gzip
import io
import zipfile

import numpy as np
import pytest
import safetensors.numpy
import torch

import tensorkeep
from support import MIB, assert_same, run_python
from tensorkeep import SafetensorError, Writer
from tensorkeep.numpy import load_file, save_file

ARRAYS = {
    "small": np.arange(6, dtype=np.int8).reshape(2, 3),
    "large": np.arange(3 * MIB, dtype=np.float32),
    "empty": np.zeros((0, 2)),
    "scalar": np.array(7),
}
DECLARED = {name: (array.dtype, array.shape) for name, array in ARRAYS.items()}
EXPECTED = safetensors.numpy.save(ARRAYS, {"a": "b"})


class Trickle(io.RawIOBase):
    """Cannot seek, and moves few bytes at a time."""

    def __init__(self, data=b""):
        self.buffer = io.BytesIO(data)

    def write(self, data):
        return self.buffer.write(data[: MIB - 1])

    def readinto(self, out):
        return self.buffer.readinto(memoryview(out)[:1000])


def stream(target, order=ARRAYS):
    with Writer(target, DECLARED, {"a": "b"}) as writer:
        for name in order or writer.remaining():
            writer.write(name, ARRAYS[name])


def test_any_order_gives_the_references_bytes(path):
    stream(path)
    assert path.read_bytes() == EXPECTED


def test_dtypes_and_tensors_may_be_of_any_framework(path):
    values = torch.arange(6.0).reshape(2, 3).T
    declared = {"a": (torch.float32, values.shape), "b": ("F32", [3, 2]), "c": (np.float32, [3, 2])}
    with Writer(path, declared) as writer:
        writer.write("a", values.numpy())
        writer.write("b", values)
        writer.write("c", torch.nn.Parameter(values))
    assert_same(load_file(path), dict.fromkeys("abc", values.numpy()))


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        (
            "small",
            np.zeros((3, 2), np.int8),
            r"'small'.*declared as I8 \[2, 3\], and is I8 \[3, 2\]",
        ),
        ("small", np.zeros((2, 3), np.uint8), "and is U8"),
        ("other", np.zeros(1), "'other'.*not declared"),
        ("small", "text", "`small` is invalid"),
    ],
)
def test_a_wrong_tensor_leaves_no_file(path, name, value, cause):
    writer = Writer(path, DECLARED)
    with pytest.raises((SafetensorError, ValueError), match=cause):
        writer.write(name, value)
    with pytest.raises(SafetensorError, match="failed"):
        writer.close()
    assert list(path.parent.iterdir()) == []


def test_closing_early_keeps_the_old_file(path):
    path.write_bytes(b"old")
    with pytest.raises(SafetensorError, match=r"'scalar'.*never written"):
        stream(path, ["small", "large", "empty"])
    with pytest.raises(KeyError):
        stream(path, ["small", "unknown"])
    Writer(path, DECLARED).write("small", ARRAYS["small"])
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


def test_a_model_larger_than_the_memory_used_is_written(path):
    code = """
        import sys, numpy as np, tensorkeep
        names = [str(at) for at in range(40)]
        before = peak_memory()
        declared = dict.fromkeys(names, ("U8", [16 << 20]))
        with tensorkeep.Writer(sys.argv[1], declared, durable=False) as out:
            for name in names:
                out.write(name, np.full(16 << 20, int(name), np.uint8))
        print(peak_memory() - before)
    """
    assert int(run_python(code, path)) < 64 * MIB
    assert [tensorkeep.open(path)[str(at)][-1] for at in range(40)] == list(range(40))


def test_a_file_object_is_used_from_where_it_stands():
    for save in (stream, lambda file: save_file(ARRAYS, file, {"a": "b"})):
        file = io.BytesIO()
        file.write(b"lead")
        save(file)
        assert (file.getvalue(), file.tell()) == (b"lead" + EXPECTED, 4 + len(EXPECTED))
        file.seek(4)
        assert_same(load_file(file), ARRAYS)


def test_file_objects_that_cannot_seek_work():
    saved, streamed = Trickle(), Trickle()
    save_file(ARRAYS, saved, {"a": "b"})
    stream(streamed, order=None)
    assert saved.buffer.getvalue() == streamed.buffer.getvalue() == EXPECTED
    assert_same(load_file(Trickle(EXPECTED)), ARRAYS)


def test_a_target_that_only_appends_needs_the_files_order(path):
    with path.open("ab") as file, pytest.raises(SafetensorError, match="cannot seek"):
        stream(file)


def test_compressed_files_and_archives_work(path):
    with gzip.open(path, "wb", compresslevel=1) as file:
        save_file(ARRAYS, file)
    with gzip.open(path) as file:
        assert_same(tensorkeep.open(file).load(), ARRAYS)
    with zipfile.ZipFile(path, "w") as archive, archive.open("model", "w") as file:
        save_file(ARRAYS, file)
    with (
        zipfile.ZipFile(path) as archive,
        tensorkeep.safe_open(archive.open("model"), "np") as file,
    ):
        assert file.get_slice("large")[5:8].tolist() == [5, 6, 7]


def test_a_file_objects_own_errors_reach_the_caller(path):
    path.write_bytes(EXPECTED)
    with path.open() as text, pytest.raises(TypeError, match="'rb'"):
        load_file(text)
    with path.open("rb") as file:
        opened = tensorkeep.safe_open(file, "np")
        with pytest.raises(io.UnsupportedOperation):
            save_file(ARRAYS, file)
        path.write_bytes(EXPECTED[:1000])
        with pytest.raises(SafetensorError, match="truncated"):
            opened.get_tensor("large")
    with pytest.raises(ValueError, match="closed"):
        opened.get_tensor("small")


def test_a_writer_abandoned_on_a_file_object_leaves_nothing_that_loads():
    file = io.BytesIO()
    writer = tensorkeep.Writer(file, {"a": ("U8", [2]), "b": ("U8", [2])})
    writer.write("b", np.ones(2, "u1"))
    writer.abort()
    with pytest.raises(tensorkeep.SafetensorError):
        tensorkeep.deserialize(file.getvalue())


def test_a_writer_takes_lazy_tensors(path):
    data = tensorkeep.numpy.save({"a": np.arange(3)})
    with tensorkeep.Writer(path, {"a": ("I64", [3])}) as writer:
        writer.write("a", tensorkeep.open(io.BytesIO(data))["a"])
    assert path.read_bytes() == data


def test_a_file_object_at_its_end_is_told_to_rewind():
    file = io.BytesIO()
    tensorkeep.numpy.save_file({"a": np.arange(3)}, file)
    with pytest.raises(tensorkeep.SafetensorError, match=r"seek\(0\)"):
        tensorkeep.open(file)
