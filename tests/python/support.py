"""What the tests share besides fixtures: files made by hand, comparisons, child processes."""

import json
import math
import os
import struct
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import numpy as np

SHARED = Path(__file__).resolve().parents[3] / "shared"
FORMAT_FIXTURES = Path(__file__).parents[1] / "fixtures" / "formats"
CLI = Path(sysconfig.get_path("scripts")) / "tensorkeep"
MIB, GIB = 1 << 20, 1 << 30

# By the header's name: the name in torch and in NumPy or ml_dtypes.
PLAIN_DTYPES = {
    "BOOL": "bool",
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "C64": "complex64",
}
ML_DTYPES = {
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}
DTYPES = PLAIN_DTYPES | ML_DTYPES


def file_bytes(header, data=b"", misalign=0):
    """Return a file whose data starts `misalign` bytes past a multiple of 8."""
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    text += b" " * ((misalign - len(text)) % 8)
    return struct.pack("<Q", len(text)) + text + data


def entry(dtype, shape, start, end):
    return {"dtype": dtype, "shape": list(shape), "data_offsets": [start, end]}


def header_of(data):
    return json.loads(data[8 : 8 + struct.unpack_from("<Q", data)[0]])


def write_sparse(path, shapes):
    """Write U8 tensors of zeros that take no disk space, and return where the data starts."""
    header, end = {}, 0
    for name, shape in shapes.items():
        header[name] = entry("U8", shape, end, end + math.prod(shape))
        end += math.prod(shape)
    start = path.write_bytes(file_bytes(header))
    os.truncate(path, start + end)
    return start


def flat_bytes(tensor):
    """Return the row-major bytes of an array or a torch tensor, as a uint8 array."""
    if isinstance(tensor, np.ndarray | np.generic):
        return np.ascontiguousarray(tensor).reshape(-1).view(np.uint8)
    import torch

    flat = tensor.detach().contiguous().as_strided((tensor.numel(),), (1,))
    return flat.view(torch.uint8).numpy()


def assert_same(actual, expected):
    """Assert that two dicts of tensors are equal bit for bit."""
    assert actual.keys() == expected.keys()
    for name, wanted in expected.items():
        got = actual[name]
        assert (type(got), got.dtype, got.shape) == (type(wanted), wanted.dtype, wanted.shape), name
        assert np.array_equal(flat_bytes(got), flat_bytes(wanted)), name


def mapped_file(tensor):
    """Return the path that a tensor's memory is mapped from, or None."""
    if sys.platform != "linux":
        import pytest

        pytest.skip("needs Linux's /proc")
    address = tensor.ctypes.data if isinstance(tensor, np.ndarray) else tensor.data_ptr()
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, *_, name = line.split(maxsplit=5)
        start, end = (int(part, 16) for part in span.split("-"))
        if start <= address < end and name.startswith("/"):
            return Path(name)
    return None


# For child processes. Unlike ru_maxrss, VmHWM is not inherited from the parent.
PEAK_MEMORY = """
def peak_memory():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
"""


def python_command(code, *arguments):
    if sys.platform != "linux":
        from system_needs import skip_unless_it_can_run

        skip_unless_it_can_run(code)
    return [sys.executable, "-c", PEAK_MEMORY + textwrap.dedent(code), *map(str, arguments)]


def run_python(code, *arguments, env=None):
    """Run code in a new interpreter, which must succeed, and return what it printed."""
    done = subprocess.run(
        python_command(code, *arguments),
        capture_output=True,
        text=True,
        timeout=120,
        env=os.environ | (env or {}),
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def run_cli(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    command = [CLI, *map(str, arguments)]
    return subprocess.run(command, encoding="utf-8", timeout=60, check=False, **options)
