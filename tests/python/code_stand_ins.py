"""Harmless files that ask for code other than by a pickle, for the tests and the benchmark."""

import base64
import io
import json
import pickle
import shutil
import tarfile
import zipfile
from fractions import Fraction
from pathlib import Path

import gguf
import h5py
import numpy as np
from safetensors.numpy import save_file

FIXTURES = Path(__file__).parents[1] / "fixtures" / "code"
REACHING = "{{ messages.__class__.__mro__ }}"
PICKLED = base64.b64encode(pickle.dumps(Fraction(1, 3))).decode()

#: Each writes its file into a folder, and returns the path to scan.
STAND_INS = {}
#: What a scan must name for each, as "KIND:GLOB". The kind "import" is a pickle's.
EXPECTED = {}


def add(name, expected, write):
    STAND_INS[name], EXPECTED[name] = write, expected


def as_bytes(content):
    if isinstance(content, bytes):
        return content
    return (content if isinstance(content, str) else json.dumps(content)).encode()


def fixture(name):
    def write(folder):
        source = FIXTURES / "found" / name
        return Path((shutil.copytree if source.is_dir() else shutil.copy)(source, folder / name))

    return write


def text_file(name, content):
    def write(folder):
        (folder / name).write_bytes(as_bytes(content))
        return folder / name

    return write


def zip_file(name, members):
    def write(folder):
        with zipfile.ZipFile(folder / name, "w") as archive:
            for member, content in members.items():
                archive.writestr(member, as_bytes(content))
        return folder / name

    return write


def nemo_file(config):
    def write(folder):
        member = tarfile.TarInfo("./model_config.yaml")
        member.size = len(config)
        with tarfile.open(folder / "model.nemo", "w") as archive:
            archive.addfile(member, io.BytesIO(config.encode()))
        return folder / "model.nemo"

    return write


def keras_layer(class_name, module="keras.layers", **config):
    return {"module": module, "class_name": class_name, "config": {"name": "layer", **config}}


def keras_file(layer):
    def write(folder):
        with zipfile.ZipFile(FIXTURES / "ordinary" / "compiled.keras") as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        members["config.json"] = keras_layer("Sequential", "keras", layers=[layer])
        return zip_file("model.keras", members)(folder)

    return write


def hdf5_file(edit):
    def write(folder):
        path = Path(shutil.copy(FIXTURES / "ordinary" / "operations.h5", folder / "model.h5"))
        with h5py.File(path, "a") as file:
            edit(file["model_weights"])
        return path

    return write


def gguf_file(templates):
    def write(folder):
        writer = gguf.GGUFWriter(folder / "model.gguf", "llama")
        writer.add_chat_template(templates)
        writer.add_tensor("weight", np.ones(8, "f4"))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return folder / "model.gguf"

    return write


def safetensors_file(metadata):
    def write(folder):
        save_file({"weight": np.ones(2, "f4")}, folder / "model.safetensors", metadata)
        return folder / "model.safetensors"

    return write


for _name, _expected in {
    "lambda.keras": "keras_lambda:keras.Lambda.*",
    "lambda.h5": "keras_lambda:keras.Lambda.*",
    "lambda_keras2.h5": "keras_lambda:keras.Lambda.*",
    "lambda_saved_model": "keras_lambda:keras.Lambda.*",
    "nested_lambda.keras": "keras_lambda:keras.Lambda.*",
    "activation.keras": "keras_lambda:keras.Lambda.*",
    "registered.keras": "keras_custom_class:own>Double",
    "read_file": "tensorflow_operation:tf.raw_ops.ReadFile",
    "write_file": "tensorflow_operation:tf.raw_ops.WriteFile",
    "py_function": "tensorflow_operation:tf.raw_ops.EagerPyFunc",
    "save_elsewhere": "tensorflow_operation:tf.raw_ops.SaveV2",
    "print_to_file": "tensorflow_operation:tf.raw_ops.PrintV2",
    "frozen.pb": "tensorflow_operation:tf.raw_ops.ReadFile",
    "frozen.pbtxt": "tensorflow_operation:tf.raw_ops.ReadFile",
    "flex.tflite": "tensorflow_operation:tf.raw_ops.ReadFile",
    "custom.tflite": "tflite_operator:tflite.StringUpper",
    "custom.onnx": "onnx_operator:own.Double",
    "python.onnx": "onnx_operator:com.microsoft.PythonOp",
    "branch.onnx": "onnx_operator:own.Double",
    "function.onnx": "onnx_operator:own.Double",
    "outside.onnx": "outside_file:../weights.bin",
    "custom.mlmodel": "coreml_class:coreml.Double",
    "program.mlmodel": "coreml_class:coreml.Double",
    "linked.mlmodel": "outside_file:other.mlmodelc",
}.items():
    add(_name, _expected, fixture(_name))

add("keras_module", "keras_import:builtins.print", keras_file(keras_layer("print", "builtins")))
for _module, _function in [("utils", "get_file"), ("config", "enable_unsafe_deserialization")]:
    add(
        f"keras_{_function}",
        f"keras_import:keras.{_module}.{_function}",
        keras_file(keras_layer(_function, f"keras.{_module}")),
    )
add(
    "keras_op_lambda",
    "keras_function:tf.io.read_file",
    keras_file(keras_layer("TFOpLambda", function="io.read_file")),
)
add(
    "keras_torch_module",
    "import:fractions.Fraction",
    keras_file(
        keras_layer("TorchModuleWrapper") | {"config": {"name": "wrapper", "module": PICKLED}}
    ),
)
add(
    "keras_saved_model_layer",
    "keras_file:other_model",
    keras_file(keras_layer("TFSMLayer", filepath="other_model")),
)
add(
    "keras_vocabulary",
    "keras_file:../words.txt",
    keras_file(keras_layer("StringLookup", vocabulary="../words.txt")),
)
add(
    "hdf5_link",
    "outside_file:hdf5.other",
    hdf5_file(lambda group: group.update(other=h5py.ExternalLink("other.h5", "/"))),
)
add(
    "hdf5_storage",
    "outside_file:hdf5.other",
    hdf5_file(lambda group: group.create_dataset("other", (4,), "u1", external=[("note", 0, 4)])),
)

_NAMED = [{"name": "default", "template": "{{ messages }}"}, {"name": "rag", "template": REACHING}]
for _name, _write in {
    "gguf_template": gguf_file(REACHING),
    "gguf_named_template": gguf_file(_NAMED),
    "template_file": text_file("chat_template.jinja", REACHING),
    "template_in_pieces": text_file("chat_template.jinja", r"{{ messages['\x5f_cl' ~ 'ass__'] }}"),
    "tokenizer_template": text_file("tokenizer_config.json", {"chat_template": REACHING}),
    "tokenizer_templates": text_file("tokenizer_config.json", {"chat_template": _NAMED}),
    "processor_template": text_file("chat_template.json", {"chat_template": {"a": REACHING}}),
}.items():
    add(_name, "template:jinja.__class__", _write)

for _name, _expected, _file, _content in [
    ("auto_map", "auto_map:own.Own", "config.json", {"auto_map": {"AutoModel": "own.Own"}}),
    (
        "tokenizer_auto_map",
        "auto_map:owner/repo--own.Own",
        "tokenizer_config.json",
        {"auto_map": {"AutoTokenizer": [None, "owner/repo--own.Own"]}},
    ),
    (
        "custom_pipelines",
        "custom_pipeline:own.Own",
        "config.json",
        {"custom_pipelines": {"own": {"impl": "own.Own", "pt": ["AutoModel"]}}},
    ),
    (
        "trust_remote_code",
        "trust_remote_code:trust_remote_code",
        "sentence_bert_config.json",
        {"model_args": {"trust_remote_code": True}},
    ),
    (
        "hub_kernel",
        "hub_kernel:owner/kernel",
        "config.json",
        {"text_config": {"_attn_implementation_internal": "owner/kernel"}},
    ),
    (
        "diffusers_component",
        "pipeline_component:own.Own",
        "model_index.json",
        {"unet": ["own", "Own"]},
    ),
    (
        "diffusers_pipeline",
        "custom_pipeline:own.Own",
        "model_index.json",
        {"_class_name": ["own", "Own"]},
    ),
    ("sentence_module", "sentence_module:own.Own", "modules.json", [{"idx": 0, "type": "own.Own"}]),
    (
        "sentence_activation",
        "sentence_module:torch.seed",
        "config.json",
        {"sentence_transformers": {"activation_fn": "torch.seed"}},
    ),
    (
        "peft_mapping",
        "peft_import:own.Own",
        "adapter_config.json",
        {"auto_mapping": {"parent_library": "own", "base_model_class": "Own"}},
    ),
    ("peft_megatron", "peft_import:own", "adapter_config.json", {"megatron_core": "own"}),
    ("mlx_model_file", "model_file:own.py", "config.json", {"model_file": "own.py"}),
    ("hydra_json", "config_target:builtins.print", "config.json", {"_target_": "builtins.print"}),
    (
        "yaml_tag",
        "yaml_tag:builtins.print",
        "hparams.yaml",
        "a: !!python/object/apply:builtins.print [1]",
    ),
    ("hyperpyyaml", "yaml_tag:print", "hyperparams.yaml", "a: !apply:print\n  - 1\n"),
    (
        "mlflow",
        "mlflow_code:own",
        "MLmodel",
        "flavors:\n  python_function:\n    loader_module: own\n",
    ),
    (
        "caffe_python",
        "caffe_python:own",
        "deploy.prototxt",
        'layer { type: "Python" python_param { module: "own" layer: "Own" } }',
    ),
    (
        "jsonpickle",
        "json_object:builtins.print",
        "model.json",
        {"py/reduce": [{"py/function": "builtins.print"}, {"py/tuple": [1]}]},
    ),
    (
        "mxnet_custom",
        "mxnet_operator:mxnet.own",
        "model-symbol.json",
        {
            "nodes": [
                {"op": "null", "name": "x", "inputs": []},
                {"op": "Custom", "name": "y", "attrs": {"op_type": "own"}, "inputs": [[0, 0, 0]]},
            ],
            "arg_nodes": [0],
            "heads": [[1, 0, 0]],
        },
    ),
    (
        "paddle_protobuf",
        "paddle_operation:paddle.py_func",
        "model.pdmodel",
        b"\x0a\x0f\x08\x00\x10\x00\x22\x09\x1a\x07py_func",
    ),
    (
        "paddle_json",
        "paddle_operation:paddle.read_file",
        "inference.json",
        {"program": {"regions": [{"blocks": [{"ops": [{"#": "1.read_file"}]}]}]}},
    ),
    (
        "zarr_codec",
        "zarr_pickle:numcodecs.Pickle",
        ".zarray",
        {"dtype": "|O", "filters": [{"id": "pickle", "protocol": 5}]},
    ),
    (
        "sentence_path",
        "outside_file:.git/head",
        "modules.json",
        [{"path": ".git/head", "type": "sentence_transformers.models.Dense"}],
    ),
    ("base64_pickle", "import:fractions.Fraction", "model.json", {"extras": [PICKLED]}),
]:
    add(_name, _expected, text_file(_file, _content))


def exported_program(change):
    """`change` edits the JSON of a program that torch wrote."""

    def write(folder):
        with zipfile.ZipFile(FIXTURES.parent / "formats/pt2/exported.pt2") as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        name = next(name for name in members if name.endswith("models/model.json"))
        change(program := json.loads(members[name]))
        return zip_file("model.pt2", members | {name: program})(folder)

    return write


def set_first_size(program):
    values = next(iter(program["graph_module"]["graph"]["tensor_values"].values()))
    values["sizes"][0] = {"as_expr": {"expr_str": "print('ran') or 2", "hint": None}}


def set_first_operator(program):
    program["graph_module"]["graph"]["nodes"][0]["target"] = "torch.ops.aten.from_file.default"


add("export_size", "export_code:print('ran') or 2", exported_program(set_first_size))
add("export_operator", "export_operator:*.from_file.*", exported_program(set_first_operator))
add(
    "export_guard",
    "export_code:print('ran') is None",
    exported_program(lambda program: program.update(guards_code=["print('ran') is None"])),
)
add("nemo", "config_target:builtins.print", nemo_file("encoder:\n  _target_: builtins.print\n"))
add(
    "safetensors_target",
    "config_target:builtins.print",
    safetensors_file({"config": json.dumps({"head": {"_target_": "builtins.print"}})}),
)
add(
    "stable_baselines",
    "import:fractions.Fraction",
    zip_file("agent.zip", {"data": {"gamma": {":type:": "Fraction", ":serialized:": PICKLED}}}),
)
for _name, _setting in {"os:getcwd": "handler", "requirements.txt": "requirementsFile"}.items():
    _model = {"modelName": "own", "handler": "image_classifier", _setting: _name}
    add(
        f"torchserve_{_setting}",
        f"torchserve_code:{_name}",
        zip_file("model.mar", {"MAR-INF/MANIFEST.json": {"model": _model}, "requirements.txt": ""}),
    )
_SKOPS_CALL = {
    "__class__": "methodcaller",
    "__module__": "builtins",
    "__loader__": "OperatorFuncNode",
}
add(
    "skops",
    "skops_type:operator.methodcaller",
    zip_file(
        "model.skops", {"schema.json": _SKOPS_CALL | {"protocol": 2, "_skops_version": "0.11"}}
    ),
)
