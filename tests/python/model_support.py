"""Small folders of weights with configs, for the tests of steps."""

import json
import warnings

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import tensorkeep
from quantized_support import FIXTURES


def write_folder(folder, tensors, config=None, metadata=None):
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors, folder / "model.safetensors", metadata)
    if config is not None:
        (folder / "config.json").write_text(json.dumps(config))
    return folder


def config_of(folder, name="config.json"):
    return json.loads((folder / name).read_text())


def metadata_of(file):
    with safe_open(file, "pt") as opened:
        return opened.metadata() or {}


def floats_of(path, **options):
    return tensorkeep.open(path, "pt", dequantize=True).load(**options)


def fixture_as(fixture, module):
    """The tensors of a fixture's one weight, as those of another module."""
    stored = load_file(FIXTURES / fixture / "model.safetensors")
    return {module + name.removeprefix("layer"): each.clone() for name, each in stored.items()}


def fixture_config(fixture, **settings):
    config = config_of(FIXTURES / fixture)
    config.get("quantization", config.get("quantization_config")).update(settings)
    return config


def scaled_fp8(weight):
    scale = weight.abs().max() / 448
    return (weight / scale).to(torch.float8_e4m3fn), scale


def convert(source, target, **options):
    """Convert, and check that Python warns of just what the report says was left alone."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        report = tensorkeep.convert(source, target, durable=False, **options)
    assert [str(each.message) for each in caught] == [": ".join(n) for n in report.left_alone]
    return report


def left_alone(report):
    return {note.name for note in report.left_alone}
