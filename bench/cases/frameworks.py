"""Loading into frameworks other than torch."""

import hashlib
from functools import partial
from importlib import import_module
from typing import Any

import inputs
from case import Case, Digest
from meter import Meter


def _digest(tensors: dict[str, Any]) -> str:
    import numpy as np

    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        array = np.asarray(tensor)
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.view(np.uint8).data)
    return digest.hexdigest()


def load(module: str, meter: Meter) -> Digest:
    import numpy as np

    load_file = import_module(module).load_file
    # The framework starts its runtime with its first tensor.
    if module.endswith("flax"):
        import_module("jax").numpy.zeros(1)
    else:
        import_module("tensorflow").zeros(1)
    with meter.timed():
        tensors = load_file(meter.source)
        for tensor in tensors.values():  # waits for JAX's copies, and touches every page
            np.asarray(tensor).reshape(-1).view(np.uint8)[::4096].copy()
    return partial(_digest, tensors)


CASES = [
    Case(
        module,
        f"Load 2 GB into {title}, warm",
        inputs.llama,
        partial(load, f"tensorkeep.{module}"),
        {"safetensors": partial(load, f"safetensors.{module}")},
        "2x",
        python=python,
    )
    for module, title, python in [
        ("flax", "JAX", None),
        ("tensorflow", "TensorFlow", "build/frameworks/tensorflow/bin/python"),
    ]
]
