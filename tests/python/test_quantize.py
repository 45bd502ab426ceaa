"""What we quantize, as Transformers and each scheme's library load it."""

import json

import pytest
import torch

import tensorkeep
from model_support import floats_of, write_folder
from quantized_support import distance, edit_json, logits_of, tiny_model
from support import run_cli
from tensorkeep import SafetensorError
from tensorkeep.torch import load_file, load_rank, save_file

# The most that each may change a normally distributed weight, as a share of its RMS.
ERRORS = {"fp8": 0.03, "fp8-block": 0.03, "mxfp4": 0.12, "nf4": 0.10, "nvfp4": 0.085}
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


def test_nvfp4_has_no_more_error_in_any_block_than_compressed_tensors_gives(llama, tmp_path):
    from compressed_tensors.quantization import preset_name_to_scheme
    from compressed_tensors.quantization.lifecycle.forward import fake_quantize
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    tensorkeep.convert(llama, tmp_path, quantize="nvfp4", quantize_only="*.self_attn.*")
    original, stored = (load_file(each / "model.safetensors") for each in (llama, tmp_path))
    joined = [f"model.layers.0.self_attn.{each}_proj.weight" for each in "qkv"]
    all_values = torch.cat([original[name].float() for name in joined])
    whole = generate_gparam(all_values.min(), all_values.max())
    for name in joined:
        assert stored[f"{name}_global_scale"] == pytest.approx(whole, rel=1e-6)

    values = original[joined[1]].float()
    arguments = preset_name_to_scheme("NVFP4A16", []).weights
    blocks = values.view(len(values), -1, 16)
    scales, zeros = calculate_qparams(blocks.amin(2), blocks.amax(2), arguments, whole)
    theirs = fake_quantize(values, scales, zeros, arguments, global_scale=whole)
    ours = tensorkeep.open(tmp_path, "pt", dequantize=True).load(dtype="float32")[joined[1]]
    errors = [(each - values).view(-1, 16).square().sum(1) for each in (ours, theirs)]
    assert (errors[0] <= errors[1] * 1.0001).all()
    assert errors[0].sum() < 0.8 * errors[1].sum()


@pytest.mark.parametrize("scheme", ["fp8", "nvfp4"])
@pytest.mark.parametrize("size", [0, 1e-36, 1e-20, 1e15])
def test_zeros_and_extreme_sizes(scheme, size, tmp_path):
    values = torch.randn(3, 48, generator=torch.Generator().manual_seed(0)).double() * size
    values[1] = 0
    write_folder(tmp_path / "in", {"fc.weight": values.float()}, {"model_type": "new"})
    tensorkeep.convert(tmp_path / "in", tmp_path / "out", quantize=scheme, quantize_only="*")
    decoded = floats_of(tmp_path / "out")["fc.weight"].double()
    assert (decoded - values).norm() <= 0.1 * values.norm() + (1e-34 if size else 0)
    assert not decoded[1].any()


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
        ("out", {"quantize": "gptq"}, "takes fp8, fp8-block, fp8-comfy, mxfp4, nf4, nvfp4"),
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
    with pytest.raises(SafetensorError, match=r"'mamba'.*--quantize-only"):
        tensorkeep.convert(tmp_path, tmp_path / "out", quantize="fp8")
