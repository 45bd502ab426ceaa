"""Converting other frameworks' files, and parsing text."""

import hashlib
import subprocess
from functools import partial
from pathlib import Path

import inputs
from case import CLI, Case, Digest
from meter import Meter

LIBRARIES: list[str | Path] = [
    "build/formats/bin/python",
    Path(__file__).parents[1] / "libraries.py",
]


def _write(format: str, path: Path) -> None:
    subprocess.check_output([*LIBRARIES, "write", format, path])


def _digest_values(path: Path) -> str:
    """Without the names, which each library forms in its own way."""
    from safetensors import safe_open

    with safe_open(path, "np") as file:
        arrays = (file.get_tensor(name) for name in file.keys())
        return repr(sorted((each.shape, hashlib.sha256(each).hexdigest()) for each in arrays))


def convert(command: list[str | Path], meter: Meter) -> Digest:
    output = meter.output.with_suffix(".safetensors")
    meter.run([*command, meter.source, output])
    return partial(_digest_values, output)


@inputs.kept_as("table.csv")
def table(path: Path) -> None:
    import numpy as np

    np.savetxt(path, np.random.default_rng(0).standard_normal((7670, 512)), delimiter=",")


def parse(is_ours: bool, meter: Meter) -> Digest:
    import numpy as np

    import tensorkeep.numpy

    with meter.timed():
        if is_ours:
            values = tensorkeep.open(meter.source)["tensor"].load()
        else:
            values = np.loadtxt(meter.source, delimiter=",")
    return hashlib.sha256(values.tobytes()).hexdigest


def _conversion(format: str, title: str, file: str, readers: dict[str, str]) -> Case:
    return Case(
        f"from-{format}",
        f"Convert 1 GB of {title}",
        inputs.kept_as(file)(partial(_write, format)),
        partial(convert, [CLI, "convert"]),
        {name: partial(convert, [*LIBRARIES, "read", each]) for name, each in readers.items()},
        "3x; 256 MB",
    )


CASES = [
    _conversion("onnx", "ONNX", "model.onnx", {"onnx": "onnx"}),
    _conversion("keras", "Keras", "model.keras", {"keras": "keras", "h5py": "h5py"}),
    _conversion("tensorflow", "TensorFlow", "bundle", {"tensorflow": "tensorflow"}),
    _conversion("flax", "Flax", "model.msgpack", {"flax": "flax"}),
    _conversion("matlab", "MAT", "plain.mat", {"scipy": "matlab"}),
    _conversion("compressed_matlab", "compressed MAT", "compressed.mat", {"scipy": "matlab"}),
    Case(
        "csv",
        "Parse 100 MB of CSV",
        table,
        partial(parse, True),
        {"`numpy.loadtxt`": partial(parse, False)},
        "3x",
    ),
]
