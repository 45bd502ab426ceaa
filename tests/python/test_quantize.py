"""What we quantize, as Transformers and each scheme's library load it."""

import json

import pytest
import torch
from transformers import AutoModelForCausalLM

import tensorkeep
from quantized_support import edit_json, tiny_model
from support import run_cli
from tensorkeep import SafetensorError
from tensorkeep.torch import load_file, load_rank, save_file

# The most that each may change a normally distributed weight, as a share of its RMS.
ERRORS = {"fp8": 0.03, "fp8-block": 0.03, "mxfp4": 0.12, "nf4": 0.10}
OTHERS = [
    "mistral",
    "qwen2",
    "qwen3",
    "gemma",
    "gemma2",
    "gemma3_text",
    "phi3",
    "olmo2",
    "granite",
    "stablelm",
    "starcoder2",
]
TOKENS = torch.arange(3, 200, 13)[None]


def distance(found, expected):
    return ((found.float() - expected.float()).norm() / expected.float().norm()).item()


def logits_of(folder):
    model, loading = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(loading.values()), loading
    with torch.no_grad():
        return model(TOKENS).logits


@pytest.mark.parametrize("scheme", ERRORS)
@pytest.mark.parametrize("model_type", ["llama", *OTHERS])
def test_transformers_loads_it_and_computes_our_weights(model_type, scheme, tmp_path):
    tiny_model(tmp_path / "float", model_type, torch.bfloat16)
    tensorkeep.convert(tmp_path / "float", tmp_path / "packed", quantize=scheme, durable=False)
    tensorkeep.convert(tmp_path / "packed", tmp_path / "back", dequantize=True, durable=False)
    loaded = logits_of(tmp_path / "packed")
    assert distance(loaded, logits_of(tmp_path / "float")) < 6 * ERRORS[scheme]
    # With fp8, compressed-tensors quantizes the activations too.
    assert distance(loaded, logits_of(tmp_path / "back")) < (0.15 if scheme == "fp8" else 0.03)


def test_gpt2_takes_nf4_and_no_other(tmp_path):
    tiny_model(tmp_path / "float", "gpt2")
    tensorkeep.convert(tmp_path / "float", tmp_path / "packed", quantize="nf4")
    tensorkeep.convert(tmp_path / "packed", tmp_path / "back", dequantize=True)
    assert distance(logits_of(tmp_path / "packed"), logits_of(tmp_path / "back")) < 0.03
    assert distance(logits_of(tmp_path / "back"), logits_of(tmp_path / "float")) < 0.4
    with pytest.raises(SafetensorError, match="Conv1D"):
        tensorkeep.convert(tmp_path / "float", tmp_path / "other", quantize="fp8")


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """Its tensors span tiles."""
    folder = tmp_path_factory.mktemp("llama")
    tiny_model(
        folder, "llama", torch.float16, hidden_size=512, intermediate_size=9216, num_hidden_layers=1
    )
    return folder


@pytest.mark.parametrize("scheme", ERRORS)
def test_the_report_gives_each_weights_true_error(llama, scheme, tmp_path):
    kept = "*.o_proj.weight"
    report = tensorkeep.convert(llama, tmp_path, quantize=scheme, keep_float=kept)
    original = load_file(llama / "model.safetensors")
    tensorkeep.convert(tmp_path, tmp_path / "back", dequantize=True, dtype="float32")
    decoded = load_file(tmp_path / "back/model.safetensors")
    assert {each.name.split(".")[-2][:-5] for each in report.quantized} == {
        *"qkv",
        "gate",
        "up",
        "down",
    }
    for each in report.quantized:
        error = distance(decoded[each.name], original.pop(each.name))
        assert each.relative_error == pytest.approx(error, rel=1e-2)
        assert error < ERRORS[scheme]
    assert all(torch.equal(decoded[name], each.float()) for name, each in original.items())


def test_nf4_has_the_codes_that_bitsandbytes_gives(llama, tmp_path):
    from bitsandbytes.functional import quantize_4bit

    tensorkeep.convert(llama, tmp_path, quantize="nf4")
    name, ours = "model.layers.0.mlp.up_proj.weight", load_file(tmp_path / "model.safetensors")
    codes, state = quantize_4bit(load_file(llama / "model.safetensors")[name], quant_type="nf4")
    assert torch.equal(ours[f"{name}.absmax"], state.absmax)
    assert (ours[name] != codes).float().mean() < 1e-4  # ties


def test_the_built_in_plan_cuts_a_quantized_model(llama, tmp_path):
    tensorkeep.convert(llama, tmp_path, quantize="fp8-block")
    share = load_rank(tmp_path, None, 1, 2)
    assert share["model.layers.0.mlp.down_proj.weight"].shape == (512, 4608)
    assert share["model.layers.0.mlp.down_proj.weight_scale_inv"].shape == (4, 36)


def test_the_command_prints_the_errors_and_keeps_the_rest_of_the_config(llama, tmp_path):
    done = run_cli("convert", llama / "model.safetensors", tmp_path / "out", "--quantize", "MXFP4")
    assert "down_proj.weight     MXFP4  4.25 bits" in done.stdout
    config = json.loads((tmp_path / "out/config.json").read_text())
    assert config.pop("quantization_config")["format"] == "mxfp4-pack-quantized"
    assert config == json.loads((llama / "config.json").read_text())


@pytest.mark.parametrize("scheme", ERRORS)
@pytest.mark.parametrize("name", ["model.layers.1.mlp.up_proj.weight", "model.norm.weight"])
def test_nan_is_refused_and_nothing_is_left(scheme, name, tmp_path):
    tiny_model(tmp_path / "float")
    weights = load_file(tmp_path / "float/model.safetensors")
    weights[name].view(-1)[7] = float("nan")
    save_file(weights, tmp_path / "float/model.safetensors")
    with pytest.raises(SafetensorError, match=f"float.*{name}.*NaN"):
        tensorkeep.convert(tmp_path / "float", tmp_path / "out", quantize=scheme)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("output", "options", "message"),
    [
        ("out", {"quantize": "gptq"}, "takes fp8, fp8-block, mxfp4, nf4"),
        ("out", {"quantize": "Q4_K_M"}, "ends in .gguf"),
        ("out.safetensors", {"quantize": "nf4"}, "name a folder"),
        ("float", {"quantize": "nf4", "force": True}, "holds the input"),
        ("out", {"quantize": "nf4", "keep_float": "mlp"}, "no tensor matches 'mlp'"),
        ("out", {"quantize": "mxfp4"}, "down_proj.*groups of 32"),
        ("out", {"quantize": "fp8-block"}, "blocks of 32 or more"),
    ],
)
def test_what_cannot_be_done_is_said(output, options, message, tmp_path):
    tiny_model(tmp_path / "float", intermediate_size=80)
    with pytest.raises(SafetensorError, match=message):
        tensorkeep.convert(tmp_path / "float", tmp_path / output, **options)
    assert [each.name for each in tmp_path.iterdir()] == ["float"]


def test_an_unknown_architecture_is_refused(tmp_path):
    tiny_model(tmp_path)
    edit_json(tmp_path / "config.json", lambda config: config.update(model_type="mamba"))
    with pytest.raises(SafetensorError, match=r"'mamba'.*llama, mistral"):
        tensorkeep.convert(tmp_path, tmp_path / "out", quantize="fp8")
