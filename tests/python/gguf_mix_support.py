"""GGUF models with llama.cpp's names and no sense, and importance matrices for them."""

import struct

import gguf
import numpy as np


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_model(path, architecture, keys, shapes):
    """Matrices are F16, and vectors F32. Returns the path."""
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in keys.items():
        kind = {bool: "bool", int: "uint32", float: "float32", list: "array"}[type(value)]
        getattr(writer, f"add_{kind}")(f"{architecture}.{key}", value)
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        values = random.standard_normal(shape, np.float32)
        writer.add_tensor(name, values.astype(np.float16) if len(shape) > 1 else values)
    finish(writer)
    return path


def in_layers(layers, prefix="blk", **shapes):
    return {
        f"{prefix}.{layer}.{role}.weight": shape
        for layer in layers
        for role, shape in shapes.items()
    }


def write_importance(path, means, counts=None):
    """`means` has one row for each expert. A name that ends in .dat gets the older format."""
    means = {name: np.atleast_2d(np.asarray(each, np.float32)) for name, each in means.items()}
    if path.suffix == ".dat":
        with path.open("wb") as file:
            file.write(struct.pack("<i", len(means)))
            for name, each in means.items():
                file.write(struct.pack("<i", len(name)) + name.encode())
                file.write(struct.pack("<ii", 4, each.size) + (each * 4).tobytes())
            dataset = b"/home/someone/wiki.txt"
            file.write(struct.pack("<ii", 7, len(dataset)) + dataset)
        return path
    writer = gguf.GGUFWriter(path, "")
    writer.add_type("imatrix")
    writer.add_array("imatrix.datasets", ["/home/someone/wiki.txt"])
    writer.add_uint32("imatrix.chunk_count", 7)
    writer.add_uint32("imatrix.chunk_size", 512)
    for name, each in means.items():
        times = (counts or {}).get(name, [2 ** (3 + at % 4) for at in range(len(each))])
        times = np.array(times, np.float32)[:, None]
        writer.add_tensor(f"{name}.in_sum2", each * times)
        writer.add_tensor(f"{name}.counts", times)
    finish(writer)
    return path


def importance_for(shapes):
    """Means that differ by a factor of up to 1,000 among the columns of each layer's matrices."""
    random = np.random.default_rng(1)
    return {
        name: (1000 ** random.random((int(np.prod(shape[:-2])), shape[-1]))).astype(np.float32)
        for name, shape in shapes.items()
        if len(shape) > 1 and name not in ("output.weight", "token_embd.weight")
    }


def types_in(path):
    return {each.name: each.tensor_type.name for each in gguf.GGUFReader(path).tensors}


def keys_in(path):
    return {key: each.contents() for key, each in gguf.GGUFReader(path).fields.items()}
