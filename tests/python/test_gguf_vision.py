"""Vision projectors: their files, keys and reports. tests/llama_cpp runs them."""

import copy
import json
import re
import shutil

import pytest
import torch
import transformers

import tensorkeep
from family_cases import SIZES, TOKENS
from family_cases.with_vision import QWEN_IMAGES, QWEN_TOWER, SIGLIP
from family_support import tiny_family
from gguf_mix_support import keys_in, types_in
from quantized_support import change_weights, edit_json, train_bpe
from tensorkeep import SafetensorError

IMAGES = "preprocessor_config.json"


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    return tmp_path_factory.mktemp("originals")


@pytest.fixture
def made(originals, tmp_path):
    """Gives a copy of a family's folder."""

    def make(name):
        if not (originals / name).exists():
            tiny_family(originals / name, name, torch.bfloat16)
        return shutil.copytree(originals / name, tmp_path / name)

    return make


def export(folder, **options):
    output = folder.parent / "out.gguf"
    return tensorkeep.convert(folder, output, force=True, durable=False, **options)


def keys_of(folder, name="mmproj-out.gguf"):
    return keys_in(folder.parent / name)


def types_of(folder, name="mmproj-out.gguf"):
    return types_in(folder.parent / name)


def update(path, settings, inner=None):
    edit_json(path, lambda content: (content[inner] if inner else content).update(settings))


def test_the_projector_is_written_beside_the_model_and_stays_in_floats(made):
    folder = made("qwen3_vl")
    report = export(folder, quantize="Q8_0")
    written = sorted(each.name for each in folder.parent.glob("*.gguf"))
    assert written == ["mmproj-out.gguf", "out.gguf"]
    assert len(report.written) == 2
    assert not report.skipped

    keys, types = keys_of(folder), types_of(folder)
    assert (keys["general.architecture"], keys["general.type"]) == ("clip", "mmproj")
    assert keys["clip.projector_type"] == "qwen3vl_merger"
    assert keys["clip.vision.image_mean"] == pytest.approx(QWEN_IMAGES["image_mean"])
    assert keys["clip.vision.is_deepstack_layers"] == [True, False, True, False]
    assert keys["clip.vision.image_max_pixels"] == QWEN_IMAGES["size"]["longest_edge"]
    assert keys_of(folder, "out.gguf")["qwen3vl.n_deepstack_layers"] == 2
    assert types["v.blk.0.attn_qkv.weight"] == types["v.deepstack.2.fc1.weight"] == "BF16"
    assert types["v.patch_embd.weight.1"] == types["v.position_embd.weight"] == "F32"
    assert types.keys().isdisjoint(types_of(folder, "out.gguf"))


def test_an_earlier_projector_is_not_replaced_without_force(made):
    folder = made("qwen3_vl")
    (folder.parent / "mmproj-out.gguf").write_text("mine")
    with pytest.raises((SafetensorError, OSError), match=r"mmproj-out\.gguf"):
        tensorkeep.convert(folder, folder.parent / "out.gguf")
    assert [each.read_text() for each in folder.parent.glob("*.gguf")] == ["mine"]


def test_a_missing_processor_is_an_error_whose_advice_works(made):
    folder = made("qwen2_5_vl")
    (folder / IMAGES).unlink()
    advice = r"preprocessor_config\.json.*missing.*--exclude '\*visual\.\*'"
    with pytest.raises((SafetensorError, OSError), match=advice):
        export(folder)
    assert not list(folder.parent.glob("*.gguf"))
    assert "no projector" in export(folder, exclude="*visual.*").skipped["vision_config"]
    assert [each.name for each in folder.parent.glob("*.gguf")] == ["out.gguf"]


def test_the_settings_in_the_processors_file_come_first(made):
    folder = made("qwen3_vl")
    settings = {"image_processor": QWEN_IMAGES | {"image_mean": 0.25, "new": 1}, "newer": 1}
    (folder / "processor_config.json").write_text(json.dumps(settings))
    assert export(folder).skipped.keys() == {
        "processor_config.json: image_processor.new",
        "processor_config.json: newer",
    }
    assert keys_of(folder)["clip.vision.image_mean"] == [0.25] * 3


def test_settings_that_llama_cpp_does_not_follow_are_reported(made):
    folder = made("qwen3_vl")
    update(folder / "config.json", {"next_year": 1}, "vision_config")
    unusual = {"do_center_crop": True, "resample": 0, "merge_size": 4, "next_year": 1}
    update(folder / IMAGES, unusual)
    expected = {"vision_config.next_year", *(f"{IMAGES}: {key}" for key in unusual)}
    assert export(folder).skipped.keys() == expected


@pytest.mark.parametrize(
    ("name", "inner", "key", "value"),
    [
        ("qwen2_5_vl", "vision_config", "window_size", 224),
        ("qwen2_5_vl", "vision_config", "fullatt_block_indexes", [1]),
        ("qwen2_5_vl", "vision_config", "intermediate_size", 32),
        ("qwen2_5_vl", "vision_config", "out_hidden_size", 32),
        ("qwen2_5_vl", "vision_config", "num_heads", 16),
        ("qwen2_5_vl", "vision_config", "rope_parameters", {"rope_theta": 100}),
        ("qwen2_5_vl", "text_config", "rope_parameters", {"mrope_section": [4, 4]}),
        ("qwen3_vl", "vision_config", "hidden_act", "relu"),
        ("qwen3_vl", "vision_config", "spatial_merge_size", 4),
        ("qwen3_vl", "vision_config", "num_position_embeddings", 99),
        ("qwen3_vl", "vision_config", "deepstack_visual_indexes", [0, 4]),
        ("qwen3_vl", "vision_config", "deepstack_visual_indexes", [0, 1, 2, 3]),
        ("qwen3_vl", "text_config", "rope_parameters", {"mrope_section": [12, 2, 2]}),
        ("gemma3", "vision_config", "intermediate_size", 32),
        ("gemma3", "vision_config", "model_type", "clip_vision_model"),
        ("gemma3", None, "mm_tokens_per_image", 16),
        ("qwen3_5-tied", "vision_config", "deepstack_visual_indexes", [0]),
    ],
)
def test_what_llama_cpp_would_compute_differently_is_refused(name, inner, key, value, made):
    folder = made(name)
    update(folder / "config.json", {key: value}, inner)
    with pytest.raises(SafetensorError, match=rf"{key}.*would not compute"):
        export(folder)


@pytest.mark.parametrize(
    ("key", "value"),
    [("image_std", [1, 0, 1]), ("image_mean", [1, 1]), ("rescale_factor", 0), ("max_pixels", 1)],
)
def test_a_bad_setting_for_images_is_named(key, value, made):
    folder = made("qwen3_vl")
    update(folder / IMAGES, {key: value})
    with pytest.raises(SafetensorError, match=rf"{IMAGES}.*'{key}' must be"):
        export(folder)


def test_a_tower_must_have_just_the_tensors_of_its_config(made):
    folder = made("qwen2_5_vl")
    update(folder / "config.json", {"depth": 2}, "vision_config")
    with pytest.raises(SafetensorError, match=r"visual\.blocks\.2\..*no place"):
        export(folder)
    change_weights(folder, lambda weights: weights.pop("visual.merger.ln_q.weight"))
    with pytest.raises(
        (SafetensorError, OSError), match=r"'visual\.merger\.ln_q\.weight'.*missing"
    ):
        export(folder)


@pytest.mark.parametrize("start", ["vision_tower.vision_model.", "model.vision_tower."])
def test_gemmas_tower_has_older_and_newer_names_and_an_unused_head(start, made):
    folder = made("gemma3")
    export(folder)
    expected = (folder.parent / "mmproj-out.gguf").read_bytes()

    def rename(weights):
        for name in list(weights):
            renamed = re.sub(r".*vision_tower\.(vision_model\.)?", start, name)
            weights[renamed] = weights.pop(name)
        weights[f"{start}head.probe"] = torch.ones(1, 1, 32)

    change_weights(folder, rename)
    assert export(folder).skipped.keys() == {f"{start}head.*"}
    assert (folder.parent / "mmproj-out.gguf").read_bytes() == expected


def test_a_nan_in_the_tower_is_named_and_neither_file_is_written(made):
    folder = made("qwen2_5_vl")
    name = "visual.blocks.1.attn.qkv.weight"
    change_weights(folder, lambda weights: weights[name][-1].fill_(torch.nan))
    with pytest.raises(SafetensorError, match=name):
        export(folder)
    assert not list(folder.parent.glob("*.gguf"))


def test_a_projector_does_not_go_back_to_transformers(made, tmp_path):
    export(made("qwen3_vl"))
    with pytest.raises(SafetensorError, match="vision projector"):
        tensorkeep.convert(tmp_path / "mmproj-out.gguf", tmp_path / "back", layout="transformers")


# The published configs, which Transformers 4 wrote, with smaller sizes.
QWEN_IDS = {"image_token_id": 639, "video_token_id": 638, "vision_start_token_id": 637}
WIDE = SIZES | TOKENS | {"hidden_size": 256, "num_attention_heads": 2, "rms_norm_eps": 1e-6}
TOWER = QWEN_TOWER | {"out_hidden_size": 256, "spatial_merge_size": 2, "temporal_patch_size": 2}
QWEN2_5_TEXT = WIDE | {
    "attention_dropout": 0.0,
    "hidden_act": "silu",
    "max_position_embeddings": 128000,
    "max_window_layers": 70,
    "rope_theta": 1000000.0,
    "rope_scaling": {"type": "mrope", "mrope_section": [16, 24, 24]},
    "sliding_window": 32768,
    "use_sliding_window": False,
    "vision_token_id": 635,
}
QWEN2_5 = QWEN2_5_TEXT | {
    "model_type": "qwen2_5_vl",
    "tie_word_embeddings": True,
    "vision_config": TOWER
    | {
        "fullatt_block_indexes": [1, 3],
        "hidden_act": "silu",
        "in_chans": 3,
        "spatial_patch_size": 14,
        "tokens_per_second": 2,
        "window_size": 112,
    },
}
QWEN3_TEXT = WIDE | {
    "model_type": "qwen3_vl_text",
    "attention_bias": False,
    "head_dim": 128,
    "max_position_embeddings": 262144,
    "rope_scaling": {
        "mrope_interleaved": True,
        "mrope_section": [24, 20, 20],
        "rope_type": "default",
    },
    "rope_theta": 5000000,
}
QWEN3 = {
    "model_type": "qwen3_vl",
    "text_config": QWEN3_TEXT,
    "tie_word_embeddings": False,
    "vision_config": TOWER
    | {
        "model_type": "qwen3_vl",
        "deepstack_visual_indexes": [0, 1, 2],
        "hidden_act": "gelu_pytorch_tanh",
        "in_channels": 3,
        "num_position_embeddings": 2304,
        "patch_size": 16,
    },
}
QWEN3_MOE = QWEN3 | {
    "model_type": "qwen3_vl_moe",
    "vision_config": QWEN3["vision_config"] | {"model_type": "qwen3_vl_moe"},
    "text_config": QWEN3_TEXT
    | {
        "model_type": "qwen3_vl_moe_text",
        "decoder_sparse_step": 1,
        "mlp_only_layers": [],
        "moe_intermediate_size": 32,
        "norm_topk_prob": True,
        "num_experts": 4,
        "num_experts_per_tok": 2,
    },
}
QWEN_PATCHES = {"temporal_patch_size": 2, "merge_size": 2, "processor_class": "Qwen3VLProcessor"}
QWEN2_5_IMAGES = QWEN_PATCHES | {"min_pixels": 3136, "max_pixels": 12845056, "patch_size": 14}
QWEN3_IMAGES = QWEN_PATCHES | {
    "size": {"longest_edge": 16777216, "shortest_edge": 65536},
    "patch_size": 16,
    "image_mean": [0.5, 0.5, 0.5],
    "image_std": [0.5, 0.5, 0.5],
    "image_processor_type": "Qwen2VLImageProcessorFast",
}
QWEN3_REMARKS = {f"{IMAGES}: size", "text_config.rope_scaling.mrope_section"}
GEMMA3 = {
    "model_type": "gemma3",
    "boi_token_index": 637,
    "eoi_token_index": 638,
    "image_token_index": 639,
    "mm_tokens_per_image": 256,
    "text_config": SIZES
    | TOKENS
    | {
        "model_type": "gemma3_text",
        "rope_scaling": {"factor": 8.0, "rope_type": "linear"},
        "sliding_window": 1024,
    },
    "vision_config": SIGLIP | {"model_type": "siglip_vision_model", "image_size": 896},
}
GEMMA3_IMAGES = {
    "do_convert_rgb": None,
    "do_normalize": True,
    "do_pan_and_scan": None,
    "do_rescale": True,
    "do_resize": True,
    "image_mean": [0.5, 0.5, 0.5],
    "image_processor_type": "Gemma3ImageProcessor",
    "image_seq_length": 256,
    "image_std": [0.5, 0.5, 0.5],
    "pan_and_scan_max_num_crops": None,
    "processor_class": "Gemma3Processor",
    "resample": 2,
    "rescale_factor": 0.00392156862745098,
    "size": {"height": 896, "width": 896},
}
PUBLISHED = {
    "gemma3": (GEMMA3, GEMMA3_IMAGES, set()),
    "qwen2_5_vl": (QWEN2_5 | QWEN_IDS, QWEN2_5_IMAGES, {f"{IMAGES}: max_pixels", "rms_norm_eps"}),
    "qwen2_5_vl-saved-again": (
        QWEN2_5 | {"text_config": QWEN2_5_TEXT | QWEN_IDS | {"sliding_window": None}},
        QWEN2_5_IMAGES | {"max_pixels": 200704, "size": QWEN3_IMAGES["size"], "device": None},
        {"text_config.rms_norm_eps"},
    ),
    "qwen3_vl": (QWEN3 | QWEN_IDS, QWEN3_IMAGES, QWEN3_REMARKS),
    "qwen3_vl_moe": (QWEN3_MOE | QWEN_IDS, QWEN3_IMAGES, QWEN3_REMARKS),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_config_exports_with_no_needless_remark(name, tmp_path):
    config, images, remarks = PUBLISHED[name]
    folder = tmp_path / "model"
    settings = transformers.AutoConfig.for_model(**copy.deepcopy(config))
    transformers.AutoModelForImageTextToText.from_config(settings).save_pretrained(folder)
    train_bpe(folder)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / IMAGES).write_text(json.dumps(images))
    assert export(folder).skipped.keys() == remarks
    assert (
        keys_of(folder)["clip.vision.projection_dim"]
        == config.get("text_config", config)["hidden_size"]
    )
