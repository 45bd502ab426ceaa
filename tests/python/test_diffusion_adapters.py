"""kohya's, Diffusers' and ComfyUI's LoRAs, on pipelines, components and single files."""

import re
import shlex
from functools import cache

import pytest
import torch
from safetensors.torch import load_file, save_file

import diffusion_namings as namings
import tensorkeep
from diffusion_namings import lora_for
from diffusion_support import (
    LDM,
    PREFIXES,
    WIDTH,
    added_by_hand,
    below,
    canonical,
    prefixed,
    random_lora,
    state_of,
    tiny,
)
from model_support import convert, left_alone
from support import run_cli
from tensorkeep import SafetensorError

KINDS = list(PREFIXES)
# Diffusers loads no LoRA into T5.
LOADED = r"^(?!.*encoder\.block)"
# Of a FLUX LoRA in the original layout, it loads only what is in the blocks.
IN_BLOCKS = r"_blocks|encoder\.layers"


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """Gives the path of a tiny model in BF16, as a "pipeline" or as a "file"."""

    @cache
    def path_of(kind, layout):
        model, folder = tiny(kind), tmp_path_factory.mktemp(kind)
        if layout == "pipeline":
            model.pipeline().to(torch.bfloat16).save_pretrained(folder)
            return folder
        tensors = {name: each.bfloat16() for name, each in model.single_file.items()}
        return written(folder / "base.safetensors", tensors)

    return path_of


def written(file, tensors):
    save_file({name: each.contiguous() for name, each in tensors.items()}, file)
    return file


@pytest.fixture
def merge(tmp_path):
    """Converts a base with an adapter, each a path or tensors, and gives the output's tensors."""

    def run(base, adapter, warns_of=frozenset()):
        if isinstance(base, dict):
            base = written(tmp_path / "base.safetensors", base)
        if isinstance(adapter, dict):
            adapter = written(tmp_path / "lora.safetensors", adapter)
        target = tmp_path / ("merged" if base.is_dir() else "merged.safetensors")
        assert left_alone(convert(base, target, adapters=[adapter], force=True)) == warns_of
        tensors = tensorkeep.open(target, "pt").load()
        return {name: t.clone() for name, t in tensors.items() if not name.startswith("vae.")}

    return run


def assert_close(actual, expected):
    """To one unit in the last place, and to what another order of summing in F32 changes."""
    assert actual.keys() == expected.keys()
    for name, each in actual.items():
        unit = torch.finfo(each.dtype).eps * 2 ** expected[name].abs().log2().floor()
        assert ((each.float() - expected[name]).abs() <= unit + 1e-7).all(), name


def by_hand(model, lora, *, original):
    """The state of the pipeline, with the LoRA added in the layout that its names have."""
    if not original:
        return added_by_hand(state_of(model.networks), lora)
    denoiser = prefixed(LDM, below(lora, f"{model.denoiser}."))
    state = model.in_diffusers_layout(added_by_hand(model.single_file, denoiser))
    return added_by_hand(state, {name: each for name, each in lora.items() if "text_enc" in name})


# The model, the adapter's layout and naming, its modules, and the naming in which Diffusers is
# given it, where Diffusers cannot read it in its own.
CASES = [
    ("sd1", "diffusers", "kohya_sd", LOADED, None),
    ("sd1", "diffusers", "peft", LOADED, None),
    ("sd1", "diffusers", "peft_of_transformers_5", LOADED, None),
    ("sd1", "diffusers", "linear_layers", LOADED, None),
    ("sd1", "diffusers", "attention_processors", "attn", None),
    ("sd1", "diffusers", "unprefixed", LOADED, "peft"),
    ("sd2", "diffusers", "kohya_sd", LOADED, None),
    ("sd2", "diffusers", "attention_processors", "attn", None),
    ("sdxl", "original", "kohya", LOADED, None),
    ("sdxl", "original", "comfy", LOADED, "kohya"),
    ("sdxl", "diffusers", "kohya", IN_BLOCKS, None),
    ("sdxl", "diffusers", "peft", LOADED, None),
    ("sdxl", "diffusers", "lycoris", LOADED, "peft"),
    ("flux", "original", "kohya", IN_BLOCKS, None),
    ("flux", "original", "comfy", IN_BLOCKS, None),
    ("flux", "original", "ai_toolkit", "_blocks", "kohya"),
    ("flux", "original", "xlabs", r"_attn\.(qkv|proj)|linear[12]", None),
    ("flux", "diffusers", "peft", LOADED, None),
    ("flux", "diffusers", "one_trainer", r"\.attn\.|embedder|encoder\.layers", None),
    ("flux", "diffusers", "lycoris", LOADED, "peft"),
    ("flux", "diffusers", "unprefixed", "^transformer", "peft"),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(case[:3]))
def test_values_equal_those_of_fuse_lora(case, base, merge):
    kind, layout, naming, modules, known_naming = case
    model = tiny(kind)
    lora = lora_for(model, modules, original=layout == "original")
    expected = model.fused_by_diffusers(getattr(namings, known_naming or naming)(lora))
    before = state_of(model.networks)
    assert sum(not torch.equal(before[name], expected[name]) for name in before) >= len(lora) > 9

    adapter = getattr(namings, naming)(lora)
    assert_close(canonical(merge(base(kind, "pipeline"), adapter)), expected)
    merged = merge(base(kind, "file"), adapter)
    assert merged.keys() == model.single_file.keys()
    assert_close(model.in_diffusers_layout(merged), expected)


@pytest.mark.parametrize("kind", KINDS)
def test_what_diffusers_saves_is_merged_into_a_pipeline_that_it_loads(kind, base, tmp_path):
    from diffusers import DiffusionPipeline
    from peft import LoraConfig, get_peft_model_state_dict

    model, saved = tiny(kind), {}
    pipeline = model.pipeline()
    configs = {
        model.denoiser: LoraConfig(
            r=4,
            lora_alpha=6,
            target_modules=["to_q", "to_v", "to_out.0", "proj_out"],
            rank_pattern={"to_v": 2},
            alpha_pattern={"proj_out": 1},
            init_lora_weights=False,
        ),
        "text_encoder": LoraConfig(
            r=2, lora_alpha=5, target_modules=["k_proj", "fc1"], init_lora_weights=False
        ),
    }
    torch.manual_seed(2)
    for name, config in configs.items():
        (network := getattr(pipeline, name)).add_adapter(config)
        saved[f"{name}_lora_layers"] = get_peft_model_state_dict(network)
        saved[f"{name}_lora_adapter_metadata"] = config.to_dict()
    pipeline.save_lora_weights(lora := tmp_path / "lora", **saved)
    expected = model.fused_by_diffusers(str(lora), scale=0.75)

    options = ("--adapter", lora, "--adapter-scale", "0.75", "--dtype", "f32")
    done = run_cli("convert", base(kind, "pipeline"), tmp_path / "out", *options)
    assert (done.returncode, done.stderr) == (0, "")
    loaded = DiffusionPipeline.from_pretrained(tmp_path / "out", dtype=torch.float32)
    assert_close(state_of({name: getattr(loaded, name) for name in model.networks}), expected)

    done = run_cli("convert", base(kind, "file"), tmp_path / "out.safetensors", *options)
    assert (done.returncode, done.stderr) == (0, "")
    assert_close(model.in_diffusers_layout(load_file(tmp_path / "out.safetensors")), expected)


@pytest.mark.parametrize("original", [False, True], ids=["diffusers", "original"])
@pytest.mark.parametrize("kind", ["sd1", "sdxl", "flux"])
def test_every_module_is_found_at_the_real_numbers_of_blocks(kind, original, merge):
    """With T5, and FLUX's embedders and final modulation."""
    model = tiny(kind, real_depth=True)
    lora = lora_for(model, original=original)
    expected = by_hand(model, lora, original=original)
    naming = {"sd1": "comfy" if original else "kohya_sd", "sdxl": "kohya", "flux": "kohya_flux"}
    adapter = getattr(namings, naming[kind])(lora)
    assert_close(merge(state_of(model.networks), adapter), expected)
    assert_close(model.in_diffusers_layout(merge(model.single_file, adapter)), expected)


def test_pefts_names_without_their_config_are_merged_with_a_warning(base, merge):
    model = tiny("flux")
    lora = lora_for(model, "^transformer", original=True)
    merged = merge(base("flux", "pipeline"), namings.fal(lora), warns_of={"adapter_config.json"})
    assert_close(canonical(merged), by_hand(model, lora, original=True))


def test_comfyuis_clip_h_is_the_text_encoder_of_stable_diffusion_2(base, merge):
    model = tiny("sd2")
    lora = lora_for(model, "^text_encoder")
    adapter = {n.replace("clip_l", "clip_h"): each for n, each in namings.comfy(lora).items()}
    merged = merge(base("sd2", "file"), adapter)
    assert_close(model.in_diffusers_layout(merged), by_hand(model, lora, original=False))


@pytest.mark.parametrize("naming", ["kohya_flux", "one_trainer", "comfy", "peft"])
def test_t5_is_found_under_each_of_its_numbers(naming, base, merge):
    model = tiny("flux")
    lora = lora_for(model, r"encoder\.block")
    adapter, expected = getattr(namings, naming)(lora), by_hand(model, lora, original=False)
    assert_close(canonical(merge(base("flux", "pipeline"), adapter)), expected)
    assert_close(model.in_diffusers_layout(merge(base("flux", "file"), adapter)), expected)


@pytest.mark.parametrize("kind", ["sdxl", "flux"])
def test_comfyuis_differences_follow_biases_and_norms_to_the_other_layout(kind, base, merge):
    model, adapter = tiny(kind), {}
    torch.manual_seed(3)
    changes = {name: torch.randn(t.shape) for name, t in below(model.single_file, LDM).items()}
    for name, each in changes.items():
        key = re.sub(r"\.bias$", ".diff_b", re.sub(r"(\.weight|(\.scale))$", r"\2.diff", name))
        adapter[f"diffusion_model.{key}"] = each
    changed = {LDM + name: model.single_file[LDM + name] + each for name, each in changes.items()}
    expected = model.in_diffusers_layout(model.single_file | changed)
    assert_close(canonical(merge(base(kind, "pipeline"), adapter)), expected)
    assert_close(model.in_diffusers_layout(merge(base(kind, "file"), adapter)), expected)


def test_differences_in_diffusers_names_reach_parts_of_fused_weights_and_biases(base, merge):
    model, adapter = tiny("sdxl"), {}
    torch.manual_seed(4)
    expected = state_of(model.networks)
    for name in below(expected, "text_encoder_2."):
        change = torch.randn(expected[key := f"text_encoder_2.{name}"].shape)
        expected[key] = expected[key] + change
        adapter[re.sub("bias$", "diff_b", re.sub("weight$", "diff", key))] = change
    assert_close(model.in_diffusers_layout(merge(base("sdxl", "file"), adapter)), expected)


@pytest.mark.parametrize(
    ("kind", "component"),
    [
        ("sdxl", "unet"),
        ("sdxl", "text_encoder"),
        ("sdxl", "text_encoder_2"),
        ("flux", "transformer"),
    ],
)
def test_a_base_can_be_one_components_folder(kind, component, base, merge):
    model = tiny(kind)
    lora = lora_for(model, rf"^{component}\.", original=True)
    expected = below(by_hand(model, lora, original=True), f"{component}.")
    merged = merge(base(kind, "pipeline") / component, namings.kohya(lora))
    assert_close(canonical(merged), expected)


@pytest.mark.parametrize("prefix", ["", "diffusion_model.", LDM])
@pytest.mark.parametrize("norm_weight", ["scale", "weight"])
def test_a_flux_file_needs_no_prefix(prefix, norm_weight, merge):
    model = tiny("flux")
    lora = lora_for(model, "^transformer")
    expected = by_hand(model, lora, original=False)
    adapter, norm = namings.peft(lora), "transformer.transformer_blocks.1.attn.norm_added_k"
    adapter[f"{norm}.diff"] = torch.ones(WIDTH // 2)
    expected[f"{norm}.weight"] += 1

    stored = below(model.single_file, LDM)
    stored = {prefix + name.replace("scale", norm_weight): each for name, each in stored.items()}
    merged = below(merge(stored, adapter), prefix)
    merged = {LDM + name.replace("_norm.weight", "_norm.scale"): t for name, t in merged.items()}
    assert_close(model.in_diffusers_layout(model.single_file | merged), expected)


@pytest.mark.parametrize(
    ("fused", "parts"),
    [
        ("transformer.transformer_blocks.1.attn.to_qkv", "double_blocks.1.img_attn.qkv"),
        ("transformer.transformer_blocks.1.attn.to_added_qkv", "double_blocks.1.txt_attn.qkv"),
        ("transformer.single_transformer_blocks.1.attn.to_qkv", "single_blocks.1.linear1"),
        ("diffusion_model.single_blocks.1.linear1_qkv", "single_blocks.1.linear1"),
    ],
)
def test_other_names_for_fused_attention_mean_its_first_outputs(fused, parts, base, merge):
    model = tiny("flux")
    (lora,) = random_lora({fused: torch.empty(3 * WIDTH, WIDTH)}).values()
    weight = model.single_file[f"{LDM}{parts}.weight"].clone()
    weight[: 3 * WIDTH] += lora.up @ lora.down
    expected = model.in_diffusers_layout(model.single_file | {f"{LDM}{parts}.weight": weight})
    adapter = {f"{fused}.lora_A.weight": lora.down, f"{fused}.lora_B.weight": lora.up}
    assert_close(canonical(merge(base("flux", "pipeline"), adapter)), expected)
    assert_close(model.in_diffusers_layout(merge(base("flux", "file"), adapter)), expected)


def test_a_dora_on_a_fused_projection_is_the_same_in_both_layouts(base, merge):
    model = tiny("flux")
    lora = lora_for(model, r"qkv|linear1|adaLN", original=True)
    adapter = namings.kohya(lora)
    expected = added_by_hand(model.single_file, prefixed(LDM, below(lora, "transformer.")))
    torch.manual_seed(5)
    for module in below(lora, "transformer."):
        weight = expected[f"{LDM}{module}.weight"]
        magnitudes = torch.rand(len(weight), 1) + 0.5
        weight *= magnitudes / weight.norm(dim=1, keepdim=True)
        adapter[f"lora_unet_{module.replace('.', '_')}.dora_scale"] = magnitudes
    expected = model.in_diffusers_layout(expected)
    assert_close(canonical(merge(base("flux", "pipeline"), adapter)), expected)
    assert_close(model.in_diffusers_layout(merge(base("flux", "file"), adapter)), expected)


def test_a_base_can_be_a_training_checkpoint(tmp_path):
    model = tiny("sd1")
    torch.save({"state_dict": model.single_file, "global_step": 7}, tmp_path / "sd.ckpt")
    lora = lora_for(model)
    adapter = written(tmp_path / "lora.safetensors", namings.kohya_sd(lora))
    target = tmp_path / "merged.safetensors"
    convert(tmp_path / "sd.ckpt", target, adapters=[adapter], root="state_dict")
    assert_close(model.in_diffusers_layout(load_file(target)), by_hand(model, lora, original=False))


def test_the_refiners_only_text_encoder_is_the_second(merge):
    model, second, only = tiny("sdxl"), "conditioner.embedders.1.", "conditioner.embedders.0."
    lora = lora_for(model, "^text_encoder_2")
    merged = merge(prefixed(only, below(model.single_file, second)), namings.kohya(lora))
    merged = model.single_file | prefixed(second, below(merged, only))
    assert_close(model.in_diffusers_layout(merged), by_hand(model, lora, original=False))


def ones(module, outputs=2, inputs=2):
    """An adapter that adds 1 to each of a module's values."""
    return {
        f"{module}.lora_down.weight": torch.ones(1, inputs),
        f"{module}.lora_up.weight": torch.ones(outputs, 1),
    }


def zeros(*modules):
    return {f"{module}.weight": torch.zeros(2, 2) for module in modules}


@pytest.mark.parametrize("prefix", ["lora_", "lycoris_", "lora_unet_", "lora_te_"])
@pytest.mark.parametrize("module", ["model.layers.0.mlp.up_proj", "transformer.h.0.mlp.fc_in"])
def test_flattened_names_are_found_in_any_model(prefix, module, merge):
    merged = merge(zeros(module, "lm_head"), ones(prefix + module.replace(".", "_")))
    assert_close(merged, zeros("lm_head") | {f"{module}.weight": torch.ones(2, 2)})


def test_a_flattened_name_that_fits_two_weights_is_refused(merge, tmp_path):
    stored = zeros("block.to_out", "block_to.out")
    with pytest.raises(
        SafetensorError, match=r"'block.to_out.weight' or its 'block_to.out.weight'"
    ):
        merge(stored, ones("lora_unet_block_to_out"))
    assert not (tmp_path / "merged.safetensors").exists()
    # With its dots, the name is not in doubt.
    merged = merge(stored, ones("unet.block_to.out"))
    assert_close(merged, stored | {"block_to.out.weight": torch.ones(2, 2)})


def test_a_name_without_a_component_is_refused_if_two_have_it(base, merge):
    adapter = namings.unprefixed(lora_for(tiny("sdxl"), r"^text_encoder\."))
    with pytest.raises(SafetensorError, match=r"'text_encoder\..* or its 'text_encoder_2\."):
        merge(base("sdxl", "pipeline"), adapter)


def test_a_name_can_start_with_any_component(base, tmp_path):
    pipeline, name = base("sd1", "pipeline"), "vae.decoder.mid_block.attentions.0.to_q"
    for module in (name, "lora_" + name.replace(".", "_")):
        adapter = written(tmp_path / "lora.safetensors", ones(module, 8, 8))
        before = tensorkeep.open(pipeline, "pt").load()[f"{name}.weight"]
        after = tensorkeep.open(pipeline, "pt", adapters=[adapter]).load()[f"{name}.weight"]
        assert torch.equal(after, before + 1)


@pytest.mark.parametrize(
    ("layout", "module", "wanted"),
    [
        ("file", "transformer.transformer_blocks.0.attn.to_k", WIDTH),
        ("pipeline", "lora_unet_single_blocks_0_linear1", 7 * WIDTH),
    ],
)
@pytest.mark.parametrize("excess", [-1, WIDTH])
def test_a_part_of_a_fused_projection_must_have_its_size(
    layout, module, wanted, excess, base, merge
):
    message = (
        rf"lora.safetensors.*{wanted + excess} outputs in the adapter, and {wanted} in the base"
    )
    with pytest.raises(SafetensorError, match=message):
        merge(base("flux", layout), ones(module, wanted + excess, WIDTH))


@pytest.mark.parametrize(
    ("kind", "inner", "module", "hint"),
    [
        ("sd1", "unet", "lora_te_text_model_encoder_layers_0_mlp_fc1", "has no text encoder"),
        ("sd1", "", "lora_te2_text_model_encoder_layers_0_mlp_fc1", "has no second text encoder"),
        ("sd1", "text_encoder", "unet.conv_in", "has no UNet or transformer"),
        ("sdxl", "", "lora_te3_encoder_block_0_layer_0_SelfAttention_q", "has no T5"),
        ("sdxl", "", "lora_unet_double_blocks_0_img_attn_proj", "UNet .* for another model"),
        ("flux", "", "lora_unet_double_blocks_2_img_attn_proj", "transformer .* for another model"),
    ],
)
def test_a_module_that_is_not_found_comes_with_the_likely_cause(
    kind, inner, module, hint, base, merge
):
    with pytest.raises(SafetensorError, match=f"{module}.*{hint}"):
        merge(base(kind, "pipeline") / inner, ones(module))


def test_the_command_that_an_error_suggests_drops_the_text_encoders_part(base, merge, tmp_path):
    model = tiny("flux")
    lora = lora_for(model, LOADED, original=True)
    stored = prefixed(LDM, below(model.single_file, LDM))
    with pytest.raises(SafetensorError, match="has no text encoder") as caught:
        merge(stored, namings.kohya(lora))
    paths = {"ADAPTER": tmp_path / "lora.safetensors", "NEW_ADAPTER": tmp_path / "new.safetensors"}
    command = shlex.split(re.search(r"tensorkeep (convert .*\*')", str(caught.value))[1])
    assert run_cli(*(paths.get(word, word) for word in command)).returncode == 0
    expected = added_by_hand(stored, prefixed(LDM, below(lora, "transformer.")))
    assert_close(merge(stored, paths["NEW_ADAPTER"]), expected)


def test_a_lora_that_widens_fluxs_input_is_refused(base, merge):
    message = rf"\[{WIDTH}, 8\], and the base's 'transformer.x_embedder.weight' is \[{WIDTH}, 4\]"
    with pytest.raises(SafetensorError, match=message):
        merge(base("flux", "pipeline"), ones("img_in", WIDTH, 8))


def test_one_module_under_two_of_its_names_is_refused(base, merge):
    adapter = ones("lora_unet_double_blocks_0_img_attn_qkv", 3 * WIDTH, WIDTH)
    adapter |= ones("transformer.transformer_blocks.0.attn.to_v", WIDTH, WIDTH)
    for layout in ("pipeline", "file"):
        with pytest.raises(SafetensorError, match=r"img_attn_qkv.*to_v|to_v.*img_attn_qkv"):
            merge(base("flux", layout), adapter)
