"""Pickles and archives made by hand, and what torch itself makes of a file."""

import io
import pickle
import struct
import tarfile
import zipfile

import torch

import tensorkeep
from support import run_cli


def read_all(path, **options):
    return tensorkeep.open(path, "pt", **options).load()


def flatten(value, prefix=""):
    """Return the tensors in dicts, lists and tuples, as plain ones under dotted names."""
    if isinstance(value, torch.Tensor):
        return {
            prefix or "tensor": value.detach()
            .resolve_conj()
            .resolve_neg()
            .as_subclass(torch.Tensor)
        }
    items = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value)
        if isinstance(value, list | tuple)
        else ()
    )
    return {
        name: tensor
        for key, item in items
        for name, tensor in flatten(item, f"{prefix}.{key}" if prefix else str(key)).items()
    }


def text(value):
    data = value.encode()
    return b"X" + struct.pack("<I", len(data)) + data


def literal(value):
    """Return the opcodes that push a tuple of integers, or one."""
    return pickle.dumps(value, 2)[2:-1]


def tensor_opcodes(shape, strides, offset=0, key="0"):
    storage = (
        b"(" + text("storage") + b"ctorch\nFloatStorage\n" + text(key) + text("cpu") + b"K\x04tQ"
    )
    view = literal(offset) + literal(shape) + literal(strides)
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + view + b"\x89}tR"


def zip_bytes(members, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def torch_zip(items, **more_members):
    """Return a checkpoint of a dict whose values are opcodes. Storage "0" holds 0, 1, 2 and 3."""
    main = b"\x80\x02}(" + b"".join(text(key) + value for key, value in items.items()) + b"u."
    members = {"data.pkl": main, "data/0": struct.pack("<4f", 0, 1, 2, 3), "version": b"3\n"}
    return zip_bytes({f"archive/{name}": data for name, data in (members | more_members).items()})


def refusal(path, *options):
    """Return what `convert` says as it refuses a file. It must leave nothing."""
    before = set(path.parent.iterdir())
    done = run_cli("convert", path, path.parent / "out.safetensors", *options)
    assert done.returncode == 1, done
    assert set(path.parent.iterdir()) == before
    assert path.name in done.stderr
    return done.stderr


def write_tar_layout(file):
    """A transposed tensor `a`, and a parameter `b` in a part of its storage."""

    def dumps(*values):
        return b"".join(pickle.dumps(value, 2) for value in values)

    def tensor(key, storage, shape, strides, offset):
        head = dumps((key, storage, torch.FloatTensor))
        return head + struct.pack(f"<q{2 * len(shape) + 1}q", len(shape), *shape, *strides, offset)

    members = {
        "sys_info": dumps({}),
        "pickle": b"\x80\x02}(U\x01aU\x0220QU\x01bctorch.nn.parameter\nParameter\nU\x0221Q\x85Ru.",
        "tensors": dumps(2) + tensor(20, 10, (3, 2), (1, 3), 0) + tensor(21, 11, (2,), (1,), 1),
        "storages": dumps(1, (10, "cpu", torch.FloatStorage))
        + struct.pack("<q6f", 6, *range(6))
        + dumps([(11, 10, 2, 4)]),
    }
    with tarfile.open(file, "w", format=tarfile.PAX_FORMAT) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size, info.mtime = len(data), 1.5
            archive.addfile(info, io.BytesIO(data))
