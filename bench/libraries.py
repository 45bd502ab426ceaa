"""Write a 1 GB model with a format's own library, or convert one with it.

Usage: libraries.py write FORMAT PATH, or libraries.py read FORMAT PATH OUTPUT
"""

import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from case import flush

Arrays = dict[str, Any]
LAYERS, WIDTH = 16, 4096


def write_onnx(arrays: Arrays, path: Path) -> None:
    onnx = import_module("onnx")
    weights = [onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()]
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph([], "graph", [], [], weights)), path)


def read_onnx(path: Path) -> Arrays:
    onnx = import_module("onnx")
    weights = onnx.load(path).graph.initializer
    return {each.name: onnx.numpy_helper.to_array(each) for each in weights}


def write_keras(arrays: Arrays, path: Path) -> None:
    keras = import_module("keras")
    layers = [keras.layers.Dense(WIDTH, use_bias=False, name=name) for name in arrays]
    model = keras.Sequential([keras.Input([WIDTH]), *layers])
    model.set_weights(list(arrays.values()))
    model.save(path)


def read_keras(path: Path) -> Arrays:
    return {
        each.path: each.numpy() for each in import_module("keras").saving.load_model(path).weights
    }


def read_h5py(path: Path) -> Arrays:
    import zipfile

    with zipfile.ZipFile(path) as archive, archive.open("model.weights.h5") as member:
        layers = import_module("h5py").File(member)["layers"]
        return {name: layer["vars/0"][()] for name, layer in layers.items()}


def write_tensorflow(arrays: Arrays, path: Path) -> None:
    tf = import_module("tensorflow")
    variables = {name: tf.Variable(array) for name, array in arrays.items()}
    tf.train.Checkpoint(**variables).write(str(path / "model"))


def read_tensorflow(path: Path) -> Arrays:
    reader = import_module("tensorflow").train.load_checkpoint(str(path / "model"))
    shapes = reader.get_variable_to_shape_map()
    return {name: reader.get_tensor(name) for name, shape in shapes.items() if shape}


def write_flax(arrays: Arrays, path: Path) -> None:
    path.write_bytes(import_module("flax.serialization").msgpack_serialize(arrays))


def read_flax(path: Path) -> Arrays:
    return dict(import_module("flax.serialization").msgpack_restore(path.read_bytes()))


def write_matlab(arrays: Arrays, path: Path, is_compressed: bool = False) -> None:
    import_module("scipy.io").savemat(path, arrays, do_compression=is_compressed)


def read_matlab(path: Path) -> Arrays:
    found = import_module("scipy.io").loadmat(path)
    return {name: np.ascontiguousarray(each) for name, each in found.items() if name[0] != "_"}


def write_compressed_matlab(arrays: Arrays, path: Path) -> None:
    write_matlab(arrays, path, is_compressed=True)


def main(action: str, format: str, path: str, output: str = "") -> None:
    work: Callable[..., Any] = globals()[f"{action}_{format}"]
    if action == "write":
        random = np.random.default_rng(0)
        shape = (WIDTH, WIDTH)
        work({f"w{at}": random.standard_normal(shape, "f4") for at in range(LAYERS)}, Path(path))
    else:
        import_module("safetensors.numpy").save_file(work(Path(path)), output)
        flush(Path(output))


if __name__ == "__main__":
    main(*sys.argv[1:])
