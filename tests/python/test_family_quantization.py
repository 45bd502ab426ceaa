"""Every family in every scheme, as Transformers loads it."""

import re

import pytest
import torch
import transformers

import tensorkeep
from family_support import FAMILIES, distance, load_whole, outputs_of, tiny_family
from model_support import config_of, convert, floats_of, write_folder
from support import assert_same, run_cli
from tensorkeep import SafetensorError

# The most that each may change a weight, as a share of its norm.
ERRORS = {"fp8": 0.035, "fp8-block": 0.035, "mxfp4": 0.15, "nvfp4": 0.11, "nf4": 0.12}
STAYS_FLOAT = re.compile(r"norm|embed|lm_head|vision|visual|router|\.gate\.|expert_gate\.")


@pytest.fixture(scope="module", params=FAMILIES)
def family(request, tmp_path_factory):
    """The folder, and the model that it loads as."""
    folder = tmp_path_factory.mktemp(request.param)
    tiny_family(folder, request.param, torch.bfloat16)
    return folder, load_whole(folder)


def same_on_every_cpu(layer):
    """Keep a layer of bitsandbytes from the AVX-512 kernels that need rows of whole blocks."""
    layer.support_avx512bf16_for_cpu = False
    state = layer.weight.quant_state
    if state.shape[1] % state.blocksize:
        one_row = (1, state.shape.numel())
        weight = torch.ops.bitsandbytes.dequantize_4bit(
            layer.weight.data, state.absmax, state.blocksize, "nf4", one_row, state.dtype
        ).view(state.shape)
        layer.forward = lambda inputs: torch.nn.functional.linear(inputs, weight, layer.bias)


def float_activations(model):
    """Decode the weights, and stop rounding the activations, which only adds noise."""
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            same_on_every_cpu(module)
    outputs_of(model)
    for module in model.modules():
        module.quantization_enabled = False
    return model


@pytest.mark.parametrize("scheme", ERRORS)
def test_transformers_loads_it_and_computes_our_weights(family, scheme, tmp_path):
    folder, original = family
    try:
        report = convert(folder, tmp_path / "packed", quantize=scheme)
    except SafetensorError as error:
        is_conv1d = original.config.model_type == "gpt2" and scheme != "nf4"
        is_t5 = "fails to load T5" in str(error)
        if is_conv1d or is_t5 or (scheme == "nvfp4" and "NVFP4 experts" in str(error)):
            pytest.skip("refused, as other tests check")
        raise
    assert not [each.name for each in report.quantized if STAYS_FLOAT.search(each.name)]
    convert(tmp_path / "packed", tmp_path / "back", dequantize=True)
    back, exact = load_whole(tmp_path / "back"), original.state_dict()
    for name, weight in back.state_dict().items():
        if not torch.equal(weight, exact[name]):
            assert distance(weight.float(), exact[name].float()) < ERRORS[scheme], name

    # Random models magnify any change, so the logits are held to those of the weights just checked.
    found = outputs_of(float_activations(load_whole(tmp_path / "packed")))
    assert distance(found, outputs_of(back)) < 0.05


def test_the_built_in_plan_cuts_its_fp8_and_the_shares_join_again(family, tmp_path):
    folder, original = family
    if original.config.model_type == "gpt2":
        pytest.skip("no loader takes FP8 in its layers")
    convert(folder, tmp_path / "packed", quantize="fp8")
    done = run_cli("split", tmp_path / "packed", tmp_path / "ranks", "--tp", 2)
    assert done.returncode == 0, done.stderr
    assert_same(*(tensorkeep.open(tmp_path / each, "pt").load() for each in ("ranks", "packed")))


def made(tmp_path, name, dtype=torch.bfloat16):
    tiny_family(tmp_path / "float", name, dtype)
    return tmp_path / "float"


@pytest.mark.parametrize("name", ["qwen3_moe", "qwen3_moe-fused"])
def test_nvfp4_experts_are_written_only_on_request(name, tmp_path):
    folder = made(tmp_path, name)
    with pytest.raises(SafetensorError, match=r"NVFP4 experts.*--quantize-only '\*'"):
        convert(folder, tmp_path / "packed", quantize="nvfp4")
    report = convert(folder, tmp_path / "packed", quantize="nvfp4", quantize_only="*")
    assert "for vLLM alone" in report.left_alone[0].reason
    stored = tensorkeep.open(tmp_path / "packed", "pt").load()
    gate, up, other = (
        stored[f"model.layers.1.mlp.experts.{each}_proj.weight_global_scale"]
        for each in ("2.gate", "2.up", "2.down")
    )
    assert gate == up != other

    # When this fails, Transformers has learnt to load them, and the refusal can go.
    convert(tmp_path / "packed", tmp_path / "back", dequantize=True)
    outputs = [outputs_of(load_whole(tmp_path / each)) for each in ("packed", "back")]
    assert distance(*outputs) > 0.5


@pytest.mark.parametrize(
    ("name", "scheme", "stored"),
    [
        ("qwen3_5_moe", "fp8", "experts.1.up_proj.weight_scale"),
        ("qwen3_5_moe", "fp8-block", "experts.1.up_proj.weight_scale_inv"),
        ("mixtral-fused", "mxfp4", "experts.1.w3.weight_packed"),
        ("llama4_text", "nvfp4", "experts.1.up_proj.weight_global_scale"),
        ("llama4_text", "nf4", "experts.1.up_proj.weight.absmax"),
        ("gpt_oss", "mxfp4", "experts.gate_up_proj_blocks"),
        ("llama4_text", "fp8-block", None),
        ("gpt_oss", "fp8", None),
        ("qwen3_moe", "nf4", None),
    ],
)
def test_experts_are_quantized_or_named_in_a_warning(name, scheme, stored, tmp_path):
    report = convert(made(tmp_path, name), tmp_path / "packed", quantize=scheme)
    assert any(".experts." in note.name for note in report.left_alone) == (stored is None)
    assert any(".experts." in each.name for each in report.quantized) == (stored is not None)
    assert stored is None or any(each.name.endswith(stored) for each in report.tensors)


def test_llama4s_float_experts_are_split_too_as_transformers_needs_that(tmp_path):
    folder = made(tmp_path, "llama4_text")
    convert(folder, tmp_path / "packed", quantize="mxfp4", keep_float="*.experts.*")
    convert(tmp_path / "packed", tmp_path / "back", dequantize=True)
    outputs = [outputs_of(load_whole(tmp_path / each)) for each in ("packed", "back")]
    assert distance(*outputs) < 0.05


def test_a_layers_experts_are_all_quantized_or_none(tmp_path):
    folder = made(tmp_path, "qwen3_moe")
    with pytest.raises(SafetensorError, match=r"experts\.2\..*all the experts of a layer"):
        convert(folder, tmp_path / "packed", quantize="fp8", keep_float="*.experts.2.*")
    convert(folder, tmp_path / "packed", quantize="fp8", keep_float="*.1.mlp.experts.*")
    convert(tmp_path / "packed", tmp_path / "back", dequantize=True)
    found = outputs_of(float_activations(load_whole(tmp_path / "packed")))
    assert distance(found, outputs_of(load_whole(tmp_path / "back"))) < 0.05


@pytest.mark.parametrize("scheme", ["fp8", "nf4"])
def test_layers_kept_in_float_load_with_and_without_a_head(scheme, tmp_path):
    model = tiny_family(tmp_path / "head", "llama-tied-biases", torch.bfloat16)
    model.model.save_pretrained(tmp_path / "base")
    for saved, auto in (("base", "AutoModelForCausalLM"), ("head", "AutoModel")):
        packed = tmp_path / f"{saved}-packed"
        convert(tmp_path / saved, packed, quantize=scheme, keep_float="*.1.mlp.down_proj.weight")
        loaded, notes = getattr(transformers, auto).from_pretrained(
            packed, output_loading_info=True
        )
        assert not any(notes.values()), notes
        kept = loaded.base_model.layers[1].mlp.down_proj
        assert type(kept) is torch.nn.Linear
        assert torch.equal(kept.weight, model.model.layers[1].mlp.down_proj.weight)


def test_a_layer_kept_in_float_loads_under_a_wrappers_new_names(tmp_path):
    folder = made(tmp_path, "mistral3")
    convert(folder, tmp_path / "packed", quantize="nvfp4", keep_float="*.1.mlp.down_proj.weight")
    layers = load_whole(tmp_path / "packed").model.language_model.layers
    assert [hasattr(each.mlp.down_proj, "weight_packed") for each in layers[:2]] == [True, False]


def test_four_bits_of_a_model_that_is_not_bf16_come_with_advice(tmp_path):
    folder = made(tmp_path, "llama", torch.float16)
    (note,) = convert(folder, tmp_path / "half", quantize="nvfp4").left_alone
    assert "--dtype bf16" in note.reason
    assert not convert(folder, tmp_path / "packed", quantize="nvfp4", dtype="bfloat16").left_alone
    assert outputs_of(load_whole(tmp_path / "packed")).isfinite().all()


def test_nf4_blocks_that_cross_rows_come_with_advice(tmp_path):
    folder = made(tmp_path, "gpt2")
    (note,) = convert(folder, tmp_path / "packed", quantize="nf4").left_alone
    assert note.name.endswith("mlp.c_proj.weight")
    assert "rows of 96" in note.reason
    report = convert(folder, tmp_path / "kept", quantize="nf4", keep_float="*.mlp.c_proj.weight")
    assert not report.left_alone
    convert(tmp_path / "kept", tmp_path / "back", dequantize=True)
    outputs = [outputs_of(load_whole(tmp_path / each)) for each in ("kept", "back")]
    assert distance(*outputs) < 0.05


@pytest.mark.parametrize("scheme", ["fp8", "fp8-block", "nvfp4"])
@pytest.mark.parametrize(
    "name",
    ["gemma4_text-experts", "granitemoe", "granitemoe-renamed", "qwen3_vl_moe-inputs-first"],
)
def test_experts_that_only_vllm_takes_are_written_on_request(name, scheme, tmp_path):
    folder = made(tmp_path, name)
    report = convert(folder, tmp_path / "usual", quantize=scheme)
    assert any("for vLLM alone, add --quantize-only" in each.reason for each in report.left_alone)
    settings = config_of(tmp_path / "usual")["quantization_config"]
    exempt = settings.get("ignore") or settings["ignored_layers"]
    assert any(each.endswith(".experts") for each in exempt)

    report = convert(folder, tmp_path / "packed", quantize=scheme, quantize_only="*")
    assert any("the model is for vLLM alone" in each.reason for each in report.left_alone)
    assert any(each.name.endswith(".experts.3.up_proj.weight") for each in report.quantized)
    convert(tmp_path / "packed", tmp_path / "back", dequantize=True)
    back, exact = (tensorkeep.open(each, "pt").load() for each in (tmp_path / "back", folder))
    assert back.keys() == exact.keys()
    for key, weight in exact.items():
        assert distance(back[key].float(), weight.float()) < ERRORS[scheme], key


def test_half_of_granites_experts_are_refused(tmp_path):
    folder = made(tmp_path, "granitemoe")
    with pytest.raises(SafetensorError, match="all the experts of a layer"):
        convert(folder, tmp_path / "packed", quantize="fp8", quantize_only="*input_linear*")


@pytest.mark.parametrize("has_inputs_first", [False, True])
def test_square_experts_lie_as_their_neighbours_do(has_inputs_first, tmp_path):
    config = config_of(made(tmp_path, "qwen3_vl_moe"))
    config["text_config"]["moe_intermediate_size"] = 32
    module = "model.language_model.layers.0.mlp.experts"
    gate_up, down = torch.randn(4, 64, 64), torch.randn(4, 64, 32)
    stored = {f"{module}.gate_up_proj": gate_up, f"{module}.down_proj": down}
    if has_inputs_first:
        stored = {name: each.mT.contiguous() for name, each in stored.items()}
    folder = write_folder(tmp_path / "in", stored, config)
    convert(folder, tmp_path / "packed", quantize="fp8", quantize_only="*")
    packed, up = tensorkeep.open(tmp_path / "packed", "pt").load(), f"{module}.2.up_proj.weight"
    assert distance(packed[up].float() * packed[f"{up}_scale"], gate_up[2, 32:]) < ERRORS["fp8"]
    convert(tmp_path / "packed", tmp_path / "back", dequantize=True)
    back = floats_of(tmp_path / "back")[f"{module}.gate_up_proj"]
    assert distance(back.float(), gate_up) < ERRORS["fp8"]
