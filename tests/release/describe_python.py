"""Print the installed package's public names, signatures and members, as JSON."""

import importlib
import inspect
import json
import sys
import tempfile
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np

import tensorkeep

FRAMEWORKS = ["numpy", "torch", "flax", "tensorflow", "mlx", "paddle"]
MODULES = [
    "tensorkeep",
    *(f"tensorkeep.{name}" for name in [*FRAMEWORKS, "torch.dcp", "run"]),
    # What `install` provides.
    "safetensors",
    *(f"safetensors.{name}" for name in [*FRAMEWORKS, "_safetensors_rust"]),
]
# Too large to install for their signatures alone.
MOCKED = ["tensorflow", "mlx", "mlx.core", "paddle", "paddle.utils", "paddle.utils.dlpack"]

_TOP = ["SafetensorError", "TensorSpec", "deserialize", "safe_open", "serialize", "serialize_file"]
_TORCH = ["_SIZE", "_TYPES", "_end_ptr", "_find_shared_tensors", "_getdtype", "_is_complete"]
# Names that programs use though `__all__` does not list them.
UNLISTED = {
    "tensorkeep": ["open", "_safe_open_handle"],
    "tensorkeep.torch": [*_TORCH, "_remove_duplicate_names", "_to_ndarray"],
    "safetensors": [*_TOP, "__version__", "_safe_open_handle"],
}
PROTOCOLS = {
    f"__{name}__" for name in ["array", "contains", "enter", "exit", "getitem", "iter", "len"]
}
# Only the package makes these, from objects that are private.
NO_CONSTRUCTOR = {"Checkpoint", "LazyTensor", "PySafeSlice"}


def parameters_of(function):
    """Return each parameter as "kind name=default"."""
    signature = inspect.signature(function)
    described = []
    for each in signature.parameters.values():
        default = "" if each.default is each.empty else f"={each.default!r}"
        described.append(f"{each.kind.name.lower()} {each.name}{default}")
    return described


def is_from_torch(kind, name):
    """What a class inherits from torch changes with torch's version."""
    owner = next((each for each in kind.__mro__ if name in vars(each)), kind)
    return owner.__module__.startswith("torch")


def describe_class(path, kind, instance, is_recording):
    bases = [each for each in kind.__mro__[1:] if not each.__name__.startswith("_")]
    entry = {"bases": [f"{each.__module__.partition('.')[0]}.{each.__name__}" for each in bases]}
    if issubclass(kind, tuple):
        entry["fields"] = list(kind._fields)
    if not issubclass(kind, BaseException) and kind.__name__ not in NO_CONSTRUCTOR:
        entry["parameters"] = parameters_of(kind)
    if is_recording and any(base.startswith("torch.") for base in entry["bases"]):
        entry["bases"] = [next(base for base in entry["bases"] if base.startswith("torch."))]
        if is_from_torch(kind, "__init__"):
            del entry["parameters"]
    yield path, entry

    inherited = {*dir(tuple), *dir(OSError)} if issubclass(kind, tuple | BaseException) else ()
    for name in dir(kind if instance is None else instance):
        is_private = name.startswith("_") and name not in PROTOCOLS
        if is_private or name in inherited or (is_recording and is_from_torch(kind, name)):
            continue
        member = inspect.getattr_static(kind, name, None)
        if name in PROTOCOLS:
            yield f"{path}.{name}", {"protocol": True}
        elif isinstance(member, classmethod | staticmethod):
            yield (
                f"{path}.{name}",
                {"static": True, "parameters": parameters_of(getattr(kind, name))},
            )
        elif inspect.isroutine(member) and not inspect.isdatadescriptor(member):
            yield f"{path}.{name}", {"parameters": parameters_of(member)[1:]}
        else:
            yield f"{path}.{name}", {"attribute": True}


def error_of(call):
    try:
        call()
    except tensorkeep.SafetensorError as error:
        return error
    raise AssertionError("the call did not fail")


def instances_in(folder):
    """Return objects as a caller gets them, as only these show their attributes."""
    from tensorkeep.torch import dcp

    file = folder / "model.safetensors"
    weights = {"model.layers.0.mlp.up_proj.weight": np.ones((32, 32), "f4")}
    importlib.import_module("tensorkeep.numpy").save_file(weights, file)
    (folder / "config.json").write_text('{"model_type": "llama"}')
    report = tensorkeep.convert(folder, folder / "fp8", quantize="fp8")
    checkpoint = tensorkeep.open(folder / "fp8")
    opened = tensorkeep.safe_open(file, "np")
    part = opened.get_slice(*weights)
    pending = importlib.import_module("tensorkeep.torch").save_state(
        {"step": 1}, folder / "state.safetensors", blocking=False
    )
    pending.wait()
    public = [
        report,
        checkpoint,
        checkpoint[next(iter(checkpoint))],
        opened,
        pending,
        tensorkeep.Writer(folder / "written.safetensors", {}),
        dcp.StorageReader(folder),
        dcp.StorageWriter(folder / "distributed"),
    ]
    # No public module names the classes of these.
    returned = {
        "convert().tensors[0]": report.tensors[0],
        "convert().quantized[0]": report.quantized[0],
        "open().quantized[name]": next(iter(checkpoint.quantized.values())),
        "safe_open().get_slice()": part,
        "error of a bad index": error_of(lambda: part[99]),
    }
    return {type(each): each for each in public}, returned


def describe(folder, is_recording):
    tensorkeep.install()
    modules = dict.fromkeys(MODULES)
    for name in sorted(MODULES, key=lambda name: name.rpartition(".")[2] in MOCKED):
        if name.rpartition(".")[2] in MOCKED:
            sys.modules.update({each: MagicMock() for each in MOCKED if each not in sys.modules})
        modules[name] = importlib.import_module(name)
    for name in MOCKED:
        del sys.modules[name]
    instances, returned = instances_in(folder)

    first_paths = {}
    for module_name, module in modules.items():
        if first_paths.setdefault(id(module), module_name) != module_name:
            yield module_name, {"same_as": first_paths[id(module)]}
            continue
        exported = getattr(module, "__all__", [])
        yield module_name, {"exports": sorted(exported)}
        for name in sorted({*exported, *UNLISTED.get(module_name, [])}):
            path, value = f"{module_name}.{name}", getattr(module, name)
            if not callable(value):
                yield path, {"attribute": True}
            elif not inspect.isclass(value):
                yield path, {"parameters": parameters_of(value)}
            elif first_paths.setdefault(id(value), path) != path:
                yield path, {"same_as": first_paths[id(value)]}
            else:
                yield from describe_class(path, value, instances.get(value), is_recording)
    for path, value in returned.items():
        yield from describe_class(path, type(value), value, is_recording)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        entries = describe(Path(scratch), is_recording="--with-inherited" not in sys.argv)
        lines = [f"{json.dumps(path)}: {json.dumps(entry)}" for path, entry in entries]
    print("{\n" + ",\n".join(lines) + "\n}")
