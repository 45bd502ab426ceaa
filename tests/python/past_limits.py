"""The files that cost a reader the most before each limit stops it."""

import struct
import zipfile

from sized_files import write_onnx
from wire_support import field

MILLION = 1_000_000


def pickled(opcodes):
    def write(path):
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr("a/data.pkl", b"\x80\x04" + opcodes() + b".")

    return write


def plain(content):
    return lambda path: path.write_bytes(content())


def sparse(start, size):
    def write(path):
        with path.open("wb") as file:
            file.write(start)
            file.truncate(size)

    return write


def onnx_of(graph):
    return plain(lambda: field(1, 8) + field(7, graph()))


def named_tensor(name):
    return field(5, field(8, name), field(2, 2), field(9, "a"))


def npy_of_rank(rank):
    header = str({"descr": "|u1", "fortran_order": False, "shape": (1,) * rank}).encode()
    return b"\x93NUMPY\2\0" + struct.pack("<I", len(header)) + header + b"a"


def broadcast():
    storage = b"(\x8c\x07storagectorch\nFloatStorage\n\x8c\x010\x8c\x03cpuK\x01tQ"
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + b"K\0J\0\0\0\x7f\x85K\0\x85\x89}tR"


def write_broadcast(path):
    pickled(broadcast)(path)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("a/data/0", bytes(4))


GGUF = struct.pack("<4sIQQQsI", b"GGUF", 3, 0, 1, 1, b"k", 9)

# For each: the limit that stops it, its format, and what writes it.
FILES = {
    "a long header": ("header_bytes", "safetensors", sparse(struct.pack("<Q", 10**9), 2 * 10**9)),
    "a long GGUF array": (
        "header_bytes",
        "gguf",
        sparse(GGUF + struct.pack("<IQ", 10, 99 * MILLION), 10**9),
    ),
    "GGUF arrays of text": (
        "header_bytes",
        "gguf",
        sparse(GGUF + struct.pack("<IQ", 8, 99 * MILLION), 10**9),
    ),
    "long names": (
        "header_bytes",
        "onnx",
        onnx_of(lambda: b"".join(named_tensor(f"{n:1000}") for n in range(60_000))),
    ),
    "many tensors": ("tensors", "onnx", lambda path: write_onnx(path, 260_000, 1)),
    "many fields": (
        "tensors",
        "onnx",
        onnx_of(lambda: (field(1, "") + field(2, "")) * 5 * MILLION),
    ),
    "many dimensions": ("rank", "npy", plain(lambda: npy_of_rank(100_000))),
    "deep maps": ("nesting", "flax", plain(lambda: b"\x81\xa1a" * MILLION)),
    "deep lists": ("nesting", "torch", pickled(lambda: b"]" * MILLION + b"a" * (MILLION - 1))),
    "many numbers": ("pickle_steps", "torch", pickled(lambda: b"K\1" * 9 * MILLION)),
    "many tuples": ("pickle_steps", "torch", pickled(lambda: b"N" + b"\x85" * 9 * MILLION)),
    "many marks": ("pickle_steps", "torch", pickled(lambda: b"(" * 9 * MILLION)),
    "many strings": (
        "pickle_steps",
        "torch",
        pickled(lambda: (b"\x8c\xff" + b"a" * 255) * 400_000),
    ),
    "many idle operations": ("pickle_steps", "torch", pickled(lambda: b"\x80\4" * 30 * MILLION)),
    "a broadcast": ("expansion", "torch", write_broadcast),
    "a long line": ("line_bytes", "text", plain(lambda: b"1," * 60 * MILLION)),
}
