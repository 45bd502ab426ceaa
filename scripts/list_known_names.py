"""Write src/formats/code/known_names.cpp: the names that `scan` takes for a library's own.

Run it with the Python of build/formats after an upgrade, and read the difference: every name that
it adds is one more that passes. The argument is the folder of the `diffusers` package.
"""

import inspect
import re
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path

import keras
import onnx
import tensorflow as tf
import tf_keras
from keras.src import api_export
from tensorflow.python.framework import op_def_registry

KERAS_PARTS = [
    *["layers", "models", "initializers", "regularizers", "constraints", "losses", "metrics"],
    *["optimizers", "optimizers.schedules", "optimizers.legacy", "optimizers.experimental"],
    *["dtype_policies", "quantizers", "mixed_precision", "layers.experimental"],
]
KERAS_CODE = {"Lambda", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"}
# Written by Keras, and not exported.
KERAS_PRIVATE = """Functional Model Sequential Policy PolicyV1 FloatDTypePolicy TensorShape
    TensorSpec RaggedTensorSpec SparseTensorSpec TypeSpec AddLoss AddMetric CompileMetrics
    CompileLoss CuDNNLSTM CuDNNGRU SeedGenerator FeatureSpace Feature Cross Identity L1L2
    __tuple__ __tensor__ __numpy__ __bytes__ __ellipsis__ __slice__ __keras_tensor__"""
# Operations that touch files, the network or other processes, run Python, or hold a program.
OUTSIDE = re.compile(
    r"File|Save|Restore|Checkpoint|Reader|Py(Func|Call)|Dataset|Iterator|Debug(?!Gradient)|Summary"
    r"|Rpc|RPC|Remote|Send|Recv|Collective|Nccl|TPU|Tpu|Xla|TRT|Infeed|Outfeed|Abort|Print|Snapshot."
    r"|LoadAndRemap|VocabRemapping|ImmutableConst|Dump|Server|Service|Host|SparseCore|Ifrt|Mlrt"
    r"|ImportEvent|Heartbeat|Minibatch|ConvertToCoo"
)
# So do those that have such an argument.
OUTSIDE_ARGUMENT = re.compile(
    r"file|\\bpath\\b|_path\\b|url|_dir\b|address|descriptor_source|debug_ops"
)
# What ONNX Runtime, and early releases of ONNX, have in the standard's domain.
ONNX_EXTRAS = """SimplifiedLayerNormalization Affine Crop DynamicSlice GivenTensorFill GRUUnit
    ImageScaler ParametricSoftplus Scale ScaledTanh ConstantFill MemcpyFromHost MemcpyToHost"""
# What TensorFlow's own optimizer leaves in a graph.
REWRITTEN = "_Arg _Retval _FusedConv2D _FusedMatMul _FusedBatchNormEx _FusedDepthwiseConv2dNative"
INSIDE = """TensorDataset TensorSliceDataset BatchDatasetV2 MapDataset RangeDataset
    RepeatDataset ZipDataset ReduceDataset ShardedFilename ShardedFilespec ScalarSummary
    HistogramSummary ImageSummary AudioSummary AudioSummaryV2 MergeSummary TensorSummary
    TensorSummaryV2 Iterator IteratorV2 IteratorGetNext MakeIterator IteratorToStringHandle
    IteratorFromStringHandle IteratorFromStringHandleV2 XlaSharding Print
    FlatMapDataset PaddedBatchDatasetV2 ShuffleDataset PrefetchDataset FilterDataset TakeDataset"""


def keras_names(parts: list[str], is_wanted: Callable[[object], bool]) -> set[str]:
    names = set()
    for module in (keras, tf_keras):
        for part in parts:
            found = module
            for step in part.split("."):
                found = getattr(found, step, None)
            for name, value in vars(found).items() if found else ():
                if is_wanted(value) and not name.startswith("_"):
                    names |= {name, value.__name__}
    return names - {"get", "serialize", "deserialize"}


def keras_operations() -> set[str]:
    pending, names = [keras.Operation], set()
    while pending:
        for each in pending.pop().__subclasses__():
            pending.append(each)
            if each.__module__.startswith("keras.src.ops."):
                names.add(each.__name__)
    return names


def stays_inside(name: str) -> bool:
    operation = op_def_registry.get(name)
    arguments = " ".join(each.name for each in [*operation.attr, *operation.input_arg])
    is_outside = OUTSIDE.search(name) or OUTSIDE_ARGUMENT.search(arguments)
    return name in INSIDE.split() or not is_outside


def main() -> None:
    legacy = {
        value.__name__
        for name, value in api_export.REGISTERED_NAMES_TO_OBJS.items()
        if name.startswith("keras._legacy.layers.")
    }
    classes = keras_names(KERAS_PARTS, inspect.isclass) | keras_operations() | legacy
    functions = keras_names(["activations", "losses", "metrics"], inspect.isfunction)
    operations = {name for name in dir(tf.raw_ops) if op_def_registry.get(name)}
    pipelines = Path(sys.argv[1], "pipelines")
    lists = {
        "keras_classes": (classes | set(KERAS_PRIVATE.split())) - KERAS_CODE,
        "keras_functions": functions | {"softmax_v2", "accuracy", "acc", "crossentropy", "ce"},
        "tensorflow_operations": {*filter(stays_inside, operations), *REWRITTEN.split()},
        "onnx_operators": {schema.name for schema in onnx.defs.get_all_schemas_with_history()}
        | set(ONNX_EXTRAS.split()),
        "diffusers_pipelines": {
            init.parent.name
            for pattern in ("*/__init__.py", "deprecated/*/__init__.py")
            for init in pipelines.glob(pattern)
        },
    }
    text = "// Written by scripts/list_known_names.py.\n"
    text += '#include "formats/code/known_names.hpp"\n\nnamespace tensorkeep::code {\n'
    for name, words in lists.items():
        body = textwrap.fill(" ".join(sorted(words)), 100)
        text += f'\nconst Words& {name}() {{\n  static const Words words(R"(\n{body}\n)");\n'
        text += "  return words;\n}\n"
    text += "\n}  // namespace tensorkeep::code\n"
    Path(sys.argv[2] if len(sys.argv) > 2 else "src/formats/code/known_names.cpp").write_text(text)


if __name__ == "__main__":
    main()
