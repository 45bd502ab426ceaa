"""Quantizing the weights that the user names, and ComfyUI's FP8."""

import json

import pytest
import torch

from model_support import config_of, convert, floats_of, left_alone, write_folder
from quantized_support import distance, logits_of, tiny_model
from tensorkeep import SafetensorError
from tensorkeep.torch import load_file, save_file


def names_in(report):
    return {each.name for each in report.quantized}


@pytest.mark.parametrize("scheme", ["fp8", "nvfp4", "nf4"])
def test_a_model_outside_the_table_loads_in_transformers(scheme, tmp_path):
    tiny_model(tmp_path / "float", "cohere", torch.bfloat16)
    with pytest.raises(SafetensorError, match=r"'cohere'.*--quantize-only"):
        convert(tmp_path / "float", tmp_path / "packed", quantize=scheme)
    report = convert(tmp_path / "float", tmp_path / "packed", quantize=scheme, quantize_only="*")
    assert (len(report.quantized), left_alone(report)) == (14, {"model.embed_tokens.weight"})
    convert(tmp_path / "packed", tmp_path / "back", dequantize=True)
    assert distance(logits_of(tmp_path / "packed"), logits_of(tmp_path / "back")) < 0.1


def test_nvfp4s_global_scales_are_shared_by_the_usual_names(tmp_path):
    layers = ["0.to_q", "0.to_k", "0.to_v", "0.to_out", "1.to_q"]
    tensors = {f"{name}.weight": torch.full((4, 16), at + 1.0) for at, name in enumerate(layers)}
    folder = write_folder(tmp_path / "in", tensors, {"model_type": "new"})
    convert(folder, tmp_path / "out", quantize="nvfp4", quantize_only="*")
    stored = load_file(tmp_path / "out/model.safetensors")
    largest = [6 * 448 / stored[f"{name}.weight_global_scale"].item() for name in layers]
    assert largest == pytest.approx([3, 3, 3, 4, 5])


def test_it_narrows_a_model_inside_the_table(tmp_path):
    tiny_model(tmp_path / "float")
    only = {"quantize": "fp8", "quantize_only": "*.layers.1.*", "keep_float": "*.o_proj.*"}
    report = convert(tmp_path / "float", tmp_path / "packed", **only)
    assert len(report.quantized) == 6
    assert all(".layers.1." in name for name in names_in(report))
    assert distance(logits_of(tmp_path / "packed"), logits_of(tmp_path / "float")) < 0.1
    for glob in ("mlp", "lm_head.weight"):
        with pytest.raises(SafetensorError, match=f"'{glob}' matches no linear layer"):
            convert(tmp_path / "float", tmp_path / "out", quantize="fp8", quantize_only=glob)
    report = convert(tmp_path / "float", tmp_path / "q", quantize="fp8", quantize_only="*q_proj*")
    assert "vLLM, which joins the two" in report.left_alone[0].reason


def test_a_component_of_a_pipeline_loads_in_diffusers(tmp_path, monkeypatch):
    from diffusers import FluxTransformer2DModel
    from diffusers.quantizers.bitsandbytes import BnB4BitDiffusersQuantizer as Quantizer

    # Diffusers asks for a GPU, which bitsandbytes can do without.
    monkeypatch.setattr(Quantizer, "validate_environment", lambda *_, **__: None)
    monkeypatch.setattr(Quantizer, "update_device_map", lambda *_: {"": "cpu"})

    sizes = {"attention_head_dim": 32, "num_attention_heads": 2, "axes_dims_rope": (8, 12, 12)}
    sizes |= {"num_layers": 1, "num_single_layers": 1, "joint_attention_dim": 64}
    model = FluxTransformer2DModel(**sizes, pooled_projection_dim=64)
    model.save_pretrained(tmp_path / "in/transformer")
    index = {"_class_name": "FluxPipeline", "transformer": ["diffusers", type(model).__name__]}
    (tmp_path / "in/model_index.json").write_text(json.dumps(index))
    only = "transformer.*blocks.*.weight"
    with pytest.raises(SafetensorError, match="Diffusers, which does not load fp8"):
        convert(tmp_path / "in", tmp_path / "out", quantize="fp8", quantize_only=only)
    report = convert(tmp_path / "in", tmp_path / "out", quantize="nf4", quantize_only=only)
    # Diffusers would take the exemption of the last layer, `proj_out`, for this one too.
    assert left_alone(report) == {"transformer.single_transformer_blocks.0.proj_out.weight"}
    assert config_of(tmp_path / "out/transformer")["quantization_config"]["load_in_4bit"]

    loaded, loading = FluxTransformer2DModel.from_pretrained(
        tmp_path / "out/transformer", output_loading_info=True, torch_dtype=torch.float32
    )
    assert not any(loading.values()), loading
    packed = {name for name, each in loaded.named_parameters() if each.dtype == torch.uint8}
    assert {f"transformer.{name}" for name in packed} == names_in(report)


@pytest.fixture
def lone_file(tmp_path):
    torch.manual_seed(0)
    shapes = {"blocks.0.fc.weight": (24, 50), "blocks.0.fc.bias": (24,), "final.weight": (4, 24)}
    shapes["blocks.0.conv.weight"] = (4, 4, 3)
    tensors = {name: torch.randn(shape).bfloat16() for name, shape in shapes.items()}
    save_file(tensors, tmp_path / "in.safetensors")
    return tmp_path / "in.safetensors"


def test_comfyuis_fp8_is_one_file_that_needs_no_config(lone_file, tmp_path):
    output, name = tmp_path / "out.safetensors", "blocks.0.fc.weight"
    report = convert(lone_file, output, quantize="fp8-comfy", quantize_only="blocks.*")
    assert (names_in(report), left_alone(report)) == ({name}, {"blocks.0.conv.weight"})
    floats, stored = load_file(lone_file), load_file(output)
    assert json.loads(bytes(stored.pop("blocks.0.fc.comfy_quant"))) == {"format": "float8_e4m3fn"}
    scale = stored.pop(f"{name}_scale")
    assert torch.equal(scale, floats[name].float().abs().max() / 448)
    assert set(stored) == set(floats)
    codes = (floats[name].float() * (1 / scale)).to(torch.float8_e4m3fn)
    assert torch.equal(stored[name].view(torch.uint8), codes.view(torch.uint8))
    assert torch.equal(floats_of(output)[name], codes.float() * scale)


@pytest.mark.parametrize(
    ("output", "options", "message"),
    [
        ("out.safetensors", {"quantize": "fp8-comfy"}, "--quantize-only GLOB"),
        ("out", {"quantize": "fp8-comfy", "quantize_only": "*"}, "is one file"),
        ("out", {"quantize": "fp8", "quantize_only": "*"}, "config.json.*fp8-comfy"),
    ],
)
def test_what_a_lone_file_cannot_become(lone_file, output, options, message, tmp_path):
    with pytest.raises(SafetensorError, match=message):
        convert(lone_file, tmp_path / output, **options)
    assert list(tmp_path.iterdir()) == [lone_file]


def test_fp8_blocks_fit_every_weight_that_is_left_once_the_misfits_are_out(tmp_path):
    shapes = {"wide": (512, 512), "half": (64, 192), "odd": (100, 100)}
    tensors = {f"{name}.weight": torch.randn(shape) for name, shape in shapes.items()}
    folder = write_folder(tmp_path / "in", tensors, {"model_type": "new"})
    report = convert(folder, tmp_path / "out", quantize="fp8-block", quantize_only="*")
    assert left_alone(report) == {"odd.weight"}
    assert config_of(tmp_path / "out")["quantization_config"]["weight_block_size"] == [64, 64]
    assert distance(floats_of(tmp_path / "out")["half.weight"], tensors["half.weight"]) < 0.04


@pytest.mark.parametrize("scheme", ["fp8", "nf4"])
@pytest.mark.parametrize("model_type", ["modernbert", "distilbert", "deberta-v2"])
def test_a_tied_head_that_is_not_called_lm_head_stays_in_floats(model_type, scheme, tmp_path):
    import transformers

    sizes = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(model_type, **sizes)
    auto = transformers.AutoModelForMaskedLM
    auto.from_config(config).bfloat16().save_pretrained(tmp_path / "float")
    convert(tmp_path / "float", tmp_path / "packed", quantize=scheme, quantize_only="*.layer*")
    loaded, notes = auto.from_pretrained(tmp_path / "packed", output_loading_info=True)
    assert not any(notes.values()), notes
    assert type(loaded.get_output_embeddings()) is torch.nn.Linear
