"""Small quantized ONNX, TFLite, Core ML and ExecuTorch files, made by hand."""

import numpy as np

import tensorkeep
from sized_files import flatbuffer
from tensorkeep.torch import load_rank
from wire_support import field

RANDOM = np.random.default_rng(0)


def codes(*shape, dtype="u1"):
    return RANDOM.integers(0, 256, shape).astype(dtype)


def scales(*shape):
    return np.asarray(RANDOM.random(shape) + 0.5, "f4")


def share_of(file, plan, rank, world_size=2, **options):
    share = load_rank(file, plan, rank, world_size, **options)
    return {name: tensor.numpy() for name, tensor in share.items()}


def dtypes_after_casts(file, tmp_path):
    """Return the dtypes after a cast to F16, on which every way to cast must agree."""
    tensorkeep.convert(file, tmp_path / "cast.safetensors", dtype="float16", rename={"^": "new."})
    renamed = tensorkeep.open(tmp_path / "cast.safetensors").load()
    results = [
        {name.removeprefix("new."): each for name, each in renamed.items()},
        tensorkeep.open(file).load(dtype="float16"),
        share_of(file, {}, 0, dtype="float16"),
    ]
    first, *others = ({name: each.dtype.name for name, each in all.items()} for all in results)
    assert others == [first, first]
    return first


def onnx_node(operation, inputs, output="y", **attributes):
    settings = [field(5, field(1, key), field(3, value)) for key, value in attributes.items()]
    names = [field(1, name) for name in inputs]
    outputs = [field(2, name) for name in ([output] if isinstance(output, str) else output)]
    return field(1, *names, *outputs, field(4, operation), *settings)


def write_onnx(folder, arrays, *nodes):
    types = {"float32": 1, "uint8": 2, "int8": 3, "int32": 6}
    tensors = [
        field(
            5,
            *(field(1, size) for size in array.shape),
            field(2, types[array.dtype.name]),
            field(8, name),
            field(9, array.tobytes()),
        )
        for name, array in arrays.items()
    ]
    (folder / "model.onnx").write_bytes(field(1, 10) + field(7, *tensors, *nodes))
    return folder / "model.onnx"


def write_tflite(folder, arrays, quantizations, operators=()):
    """An array that is None stands for activations. `quantizations` has tables by tensor names."""
    tensors, buffers = [], [{}]
    for name, array in arrays.items():
        tensor = {3: name} | ({4: quantizations[name]} if name in quantizations else {})
        if array is not None:
            kind = {"float32": 0, "int8": 9}[array.dtype.name]
            tensor |= {0: np.array(array.shape, "i4"), 1: (kind,), 2: len(buffers)}
            buffers.append({0: np.frombuffer(array.tobytes(), "u1")})
        tensors.append(tensor)
    model = {0: 3, 1: [{}], 2: [{0: tensors, 3: list(operators)}], 4: buffers}
    (folder / "model.tflite").write_bytes(flatbuffer(model, b"TFL3"))
    return folder / "model.tflite"


def tflite_blocks(scales_index, size):
    return {4: (2,), 5: {0: scales_index, 1: 2**32 - 1, 2: size}}


def _mil_value(array):
    kind = {"float32": 11, "int8": 21, "uint8": 31, "uint32": 33}[array.dtype.name]
    sizes = [field(3, field(1, field(1, size))) for size in array.shape]
    values = field(3, field(1, field(7, field(1, array.tobytes()))))
    return field(2, field(1, field(1, kind), *sizes)) + values


def mil_operation(operation, output, **arguments):
    """An argument is an array, or the name of another operation's output."""
    bindings = {
        key: field(1, each) if isinstance(each, str) else field(2, _mil_value(each))
        for key, each in arguments.items()
    }
    inputs = [field(2, field(1, key), field(2, field(1, each))) for key, each in bindings.items()]
    return field(3, field(1, operation), field(3, field(1, output)), *inputs)


def write_mil(folder, constants, *operations):
    stored = [mil_operation("const", name, val=array) for name, array in constants.items()]
    block = field(3, field(1, "CoreML8"), field(2, *stored, *operations))
    program = field(2, field(1, "main"), field(2, field(2, "CoreML8"), block))
    (folder / "model.mlmodel").write_bytes(field(1, 9) + field(502, program))
    return folder / "model.mlmodel"


def write_executorch(folder, arrays, calls):
    """`calls` has the names of each operator's arguments. An array that is None is computed."""
    values, buffers = [], [{}]
    for name, array in arrays.items():
        tensor = {}
        if array is not None:
            kind = {"int8": 1, "float32": 6}[array.dtype.name]
            tensor = {0: (kind,), 2: np.array(array.shape, "i4"), 5: len(buffers), 9: {1: name}}
            tensor[3] = np.arange(array.ndim, dtype="u1")
            buffers.append({0: np.frombuffer(array.tobytes(), "u1")})
        values.append({0: (5,), 1: tensor})
    instructions = [
        {0: (1,), 1: {0: at, 1: np.array([list(arrays).index(name) for name in names], "i4")}}
        for at, names in enumerate(calls.values())
    ]
    method = {0: "forward", 2: values, 5: [{2: instructions}], 6: [{0: name} for name in calls]}
    (folder / "model.pte").write_bytes(flatbuffer({1: [method], 2: buffers}, b"ET12"))
    return folder / "model.pte"
