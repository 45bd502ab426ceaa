"""Merging PEFT's adapters, against PEFT's own merge in F32."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import tensorkeep
from adapter_support import adapt, assert_within_one_unit, merged_by_peft, train_adapter
from family_support import FAMILIES, distance, load_whole, outputs_of, tiny_family
from gguf_adapter_support import add_lora, matrices_of
from model_support import config_of, convert, left_alone, write_folder
from quantized_support import change_weights, edit_json, hub_folder, tiny_model

LINEAR = {"target_modules": "all-linear"}


@pytest.fixture
def base(tmp_path):
    tiny_model(tmp_path / "base", attention_bias=True)
    return tmp_path / "base"


def merged(base, *adapters, **options):
    """The result as Transformers loads it. Nothing may have been left alone."""
    output = base.with_name("merged")
    report = convert(base, output, adapters=list(adapters), force=True, **options)
    assert not report.left_alone
    return load_whole(output)


@pytest.mark.parametrize(
    "settings",
    [
        LINEAR,
        LINEAR | {"use_rslora": True},
        LINEAR | {"use_dora": True},
        LINEAR | {"bias": "all"},
        LINEAR | {"bias": "lora_only"},
        {"target_modules": ["q_proj", "o_proj"], "lora_bias": True},
        {"target_modules": ["embed_tokens", "lm_head", "v_proj"]},
        {"target_modules": ["embed_tokens", "lm_head"], "use_dora": True},
        {"target_modules": ["v_proj"], "modules_to_save": ["lm_head", "input_layernorm"]},
        {"target_modules": ["v_proj"], "trainable_token_indices": [9, 3, 4, 639]},
        {
            "target_modules": [],
            "target_parameters": ["q_proj.weight"],
            "alpha_pattern": {"1.self_attn.q_proj.weight": 9},
        },
        LINEAR
        | {
            "use_rslora": True,
            "rank_pattern": {"^model.layers.0.mlp.up_proj": 7, "v_proj": 1, "proj": 2},
            "alpha_pattern": {r"layers\.\d+\.self_attn\.[qk]_proj": 0.5, "1.mlp.down_proj": 40},
        },
    ],
    ids="-".join,
)
def test_values_equal_pefts(base, tmp_path, settings):
    exact = merged_by_peft(train_adapter(base, tmp_path / "lora", **settings))
    for dtype in (torch.float32, torch.bfloat16):
        model = merged(base, tmp_path / "lora", dtype=dtype)
        assert model.dtype == dtype
        assert_within_one_unit(model.state_dict(), exact)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_matrix_of_every_family_takes_an_adapter(tmp_path, family):
    """Transformers renames and fuses many as it loads them, and PEFT has those names."""
    tiny_family(tmp_path / "base", family)
    model = load_whole(tmp_path / "base")
    towers = [
        f"{name}.weight"
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear) and ("visual" in name or "vision" in name)
    ]
    matrices = [name for name in matrices_of(model) if "conv1d" not in name]
    exact = merged_by_peft(add_lora(model, tmp_path / "lora", matrices + towers))
    assert_within_one_unit(merged(tmp_path / "base", tmp_path / "lora").state_dict(), exact)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_several_adapters_with_scales_are_rounded_once(tmp_path, dtype):
    base = tmp_path / "base"
    tiny_model(base, dtype=dtype)
    model = load_whole(base, dtype=torch.float32)
    adapters = [(tmp_path / "a", 0.5), (tmp_path / "bb", -2.0), (tmp_path / "ccc", 0.7)]
    for number, (folder, scale) in enumerate(adapters):
        adapted = adapt(model, folder, use_dora=number == 1, **LINEAR)
        for module in adapted.modules():
            if hasattr(module, "scale_layer"):
                module.scale_layer(scale)
        model = adapted.merge_and_unload()
    found = merged(base, *adapters).state_dict()
    assert_within_one_unit(found, model.state_dict())
    # Rounding after each adapter would change about a third of them.
    name = "model.layers.0.mlp.up_proj.weight"
    assert (found[name] != model.state_dict()[name].to(dtype)).float().mean() < 0.005


@pytest.mark.parametrize("use_dora", [False, True])
@pytest.mark.parametrize("has_config", [False, True])
def test_gpt2_stores_inputs_first(tmp_path, use_dora, has_config):
    model = tiny_model(tmp_path / "base", "gpt2")
    exact = merged_by_peft(adapt(model, tmp_path / "lora", use_dora=use_dora, **LINEAR))
    # PEFT saves the value for the last layer that it met.
    edit_json(tmp_path / "lora/adapter_config.json", lambda c: c.update(fan_in_fan_out=False))
    if not has_config:
        (tmp_path / "base/config.json").unlink()
    found = tensorkeep.open(tmp_path / "base", "pt", adapters=tmp_path / "lora").load()
    del exact["lm_head.weight"]
    assert_within_one_unit(found, exact)


@pytest.mark.parametrize("use_dora", [False, True])
def test_other_layers_of_torch(tmp_path, use_dora):
    nn = torch.nn
    layers = {
        "line": nn.Conv1d(3, 7, 5),
        "single": nn.Conv1d(1, 7, 5),
        "plane": nn.Conv2d(5, 9, (3, 2)),
        "point": nn.Conv2d(6, 6, 1),
        "space": nn.Conv3d(2, 4, 3),
        "table": nn.Embedding(11, 11),
        "attention": nn.Linear(3, 1) if use_dora else nn.MultiheadAttention(8, 2),
    }
    model = nn.ModuleDict(layers)
    write_folder(tmp_path / "base", model.state_dict())
    adapted = adapt(model, tmp_path / "lora", target_modules=list(layers), use_dora=use_dora)
    exact = merged_by_peft(adapted)
    opened = tensorkeep.open(tmp_path / "base", "pt", adapters=[tmp_path / "lora"])
    assert_within_one_unit(opened.load(), exact)
    assert torch.equal(
        opened["plane.weight"][2:7, 1:3, 1:], opened.load()["plane.weight"][2:7, 1:3, 1:]
    )


@pytest.mark.parametrize("is_mixed", [False, True])
def test_fan_in_fan_out_decides_in_an_unknown_architecture(tmp_path, is_mixed):
    from transformers.pytorch_utils import Conv1D

    layers = {"first": torch.nn.Linear(3, 5) if is_mixed else Conv1D(3, 5), "square": Conv1D(6, 6)}
    model = torch.nn.ModuleDict(layers)
    write_folder(tmp_path / "base", model.state_dict())
    exact = merged_by_peft(adapt(model, tmp_path / "lora", target_modules=list(layers)))
    if is_mixed:
        with pytest.raises(tensorkeep.SafetensorError, match=r"square\.lora_.* cannot be told"):
            tensorkeep.open(tmp_path / "base", adapters=tmp_path / "lora")
    else:
        found = tensorkeep.open(tmp_path / "base", "pt", adapters=tmp_path / "lora").load()
        assert_within_one_unit(found, exact)


def test_an_adapter_of_trained_tokens_alone(base, tmp_path):
    import peft

    config = peft.TrainableTokensConfig(token_indices=[5, 2], target_modules=["embed_tokens"])
    exact = merged_by_peft(adapt(load_whole(base), tmp_path / "tokens", config=config))
    assert_within_one_unit(merged(base, tmp_path / "tokens").state_dict(), exact)


@pytest.mark.parametrize("base_class", ["AutoModel", "AutoModelForCausalLM"])
@pytest.mark.parametrize("trained_class", ["AutoModel", "AutoModelForCausalLM"])
def test_the_base_and_the_adapter_may_be_of_different_classes(tmp_path, base_class, trained_class):
    import transformers

    tiny_model(tmp_path / "tiny")
    getattr(transformers, base_class).from_pretrained(tmp_path / "tiny").save_pretrained(
        tmp_path / "base"
    )
    model = getattr(transformers, trained_class).from_pretrained(tmp_path / "tiny")
    exact = adapt(model, tmp_path / "lora", **LINEAR).merge_and_unload().base_model.state_dict()
    found = merged(tmp_path / "base", tmp_path / "lora").base_model.state_dict()
    assert_within_one_unit(found, exact)


@pytest.mark.parametrize(
    ("model_type", "task", "auto"),
    [
        ("llama", "SEQ_CLS", "AutoModelForSequenceClassification"),
        ("gpt2", "TOKEN_CLS", "AutoModelForTokenClassification"),
    ],
)
def test_a_classifier_gets_its_head_and_its_labels(tmp_path, model_type, task, auto):
    import transformers

    tiny_model(tmp_path / "base", model_type, tie_word_embeddings=True)
    model = getattr(transformers, auto).from_pretrained(tmp_path / "base", num_labels=5)
    exact = merged_by_peft(
        adapt(
            model, tmp_path / "lora", task_type=task, bias="all", target_modules=".*(c_attn|q_proj)"
        )
    )
    found = merged(tmp_path / "base", tmp_path / "lora")
    assert type(found) is type(model)
    assert_within_one_unit(found.state_dict(), exact)


@pytest.mark.parametrize("model_type", ["vit", "beit", "dinov2"])
def test_a_vision_transformer_with_other_labels(tmp_path, model_type):
    import transformers

    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    config = transformers.AutoConfig.for_model(
        model_type, **sizes, num_attention_heads=2, image_size=32, num_labels=9
    )
    transformers.AutoModelForImageClassification.from_config(config).save_pretrained(
        tmp_path / "base"
    )
    model = transformers.AutoModelForImageClassification.from_pretrained(
        tmp_path / "base", num_labels=3, ignore_mismatched_sizes=True
    )
    adapted = adapt(model, tmp_path / "lora", modules_to_save=["classifier"], **LINEAR)
    found = merged(tmp_path / "base", tmp_path / "lora")
    assert_within_one_unit(found.state_dict(), merged_by_peft(adapted))


@pytest.mark.parametrize("family", ["qwen3_vl_moe", "qwen3_vl_moe-inputs-first"])
def test_loras_on_single_experts_land_in_fused_ones(tmp_path, family):
    exact = tiny_family(tmp_path / "base", family).state_dict()
    experts, tensors = "model.language_model.layers.1.mlp.experts", {}
    for expert, matrix in [(0, "up"), (3, "gate"), (3, "up"), (2, "down")]:
        whole = exact[f"{experts}.{'down' if matrix == 'down' else 'gate_up'}_proj"][expert]
        part = whole if matrix == "down" else whole.chunk(2)[matrix == "up"]
        up, down = torch.randn(part.shape[0], 2), torch.randn(2, part.shape[1])
        part += up @ down
        module = f"{experts}.{expert}.{matrix}_proj"
        tensors |= {f"{module}.lora_A.weight": down, f"{module}.lora_B.weight": up}
    save_file(tensors, tmp_path / "lora.safetensors")
    found = merged(tmp_path / "base", tmp_path / "lora.safetensors")
    assert_within_one_unit(found.state_dict(), exact)


@pytest.mark.parametrize("parameters", [["gate_up_proj"], ["gate_up_proj", "down_proj"]])
@pytest.mark.parametrize("version", [None, "0.18.1", "0.19.0", "0.22.0"])
def test_square_experts_follow_the_release_of_peft(tmp_path, version, parameters):
    """Before 0.19.1, lora_A had the outputs of these experts, and lora_B their inputs."""
    model = tiny_model(tmp_path / "base", "mixtral", intermediate_size=32, num_local_experts=3)
    targets = {
        "target_modules": [],
        "target_parameters": [f"experts.{each}" for each in parameters],
    }
    exact = merged_by_peft(adapt(model, tmp_path / "lora", **targets))
    file = tmp_path / "lora/adapter_model.safetensors"
    tensors = load_file(file)
    for name in [name for name in tensors if "lora_A" in name and version != "0.22.0"]:
        other = name.replace("lora_A", "lora_B")
        down, up = tensors[name].unflatten(0, (3, 4)), tensors[other].unflatten(1, (4, 3))
        tensors[name] = up.permute(2, 1, 0).flatten(0, 1).contiguous()
        tensors[other] = down.permute(2, 1, 0).flatten(1, 2).contiguous()
    save_file(tensors, file)
    edit_json(tmp_path / "lora/adapter_config.json", lambda c: c.update(peft_version=version))
    assert_within_one_unit(merged(tmp_path / "base", tmp_path / "lora").state_dict(), exact)


@pytest.mark.parametrize("scheme", ["nf4", "fp8"])
def test_a_quantized_base_is_decoded_and_can_be_quantized_again(tmp_path, scheme):
    tiny_model(tmp_path / "tiny", dtype=torch.bfloat16)
    base, lora = tmp_path / "base", tmp_path / "lora"
    convert(tmp_path / "tiny", base, quantize=scheme)
    convert(base, tmp_path / "floats", dequantize=True, dtype="float32")
    exact = merged_by_peft(train_adapter(tmp_path / "floats", lora, **LINEAR))
    assert_within_one_unit(merged(base, lora).state_dict(), exact)
    assert "quantization_config" not in config_of(tmp_path / "merged")

    convert(base, tmp_path / "again", adapters=lora, quantize=scheme)
    again = tensorkeep.open(tmp_path / "again", "pt")
    assert again.quantized.keys() == tensorkeep.open(base).quantized.keys()
    name = "model.layers.1.mlp.down_proj.weight"
    values = tensorkeep.open(tmp_path / "again", "pt", dequantize=True)[name].load().float()
    assert distance(values, exact[name]) < {"nf4": 0.11, "fp8": 0.03}[scheme]


def test_pickles_and_raw_state_dicts_are_adapters_too(base, tmp_path):
    adapted = train_adapter(
        base, tmp_path / "lora", modules_to_save=["lm_head"], use_dora=True, **LINEAR
    )
    trained = {name: each.data for name, each in adapted.named_parameters() if each.requires_grad}
    (tmp_path / "lora/adapter_model.safetensors").unlink()
    torch.save(trained, tmp_path / "lora/adapter_model.bin")
    assert_within_one_unit(merged(base, tmp_path / "lora").state_dict(), merged_by_peft(adapted))


def test_an_adapter_without_its_config_gets_a_warning(base, tmp_path):
    exact = merged_by_peft(train_adapter(base, tmp_path / "lora", **LINEAR))
    alone = shutil.copy(tmp_path / "lora/adapter_model.safetensors", tmp_path)
    report = convert(base, tmp_path / "out", adapters=[(alone, 6 / 4)])
    assert left_alone(report) == {"adapter_config.json"}
    assert_within_one_unit(load_file(tmp_path / "out/model.safetensors"), exact)


@pytest.mark.parametrize("name", ["adapter_model", "lora"])
def test_a_config_that_is_missing_or_not_taken_gets_a_warning_without_pefts_prefix(
    base, tmp_path, name
):
    lora = tmp_path / "lora"
    train_adapter(base, lora, **LINEAR)
    convert(lora, tmp_path / "short.safetensors", root="base_model.model")
    file = (tmp_path / "short.safetensors").rename(
        (lora if name == "lora" else tmp_path) / f"{name}.safetensors"
    )
    assert left_alone(convert(base, tmp_path / "out", adapters=file)) == {"adapter_config.json"}


@pytest.mark.parametrize("prefixes", [["unet"], ["unet", "text_encoder"]])
def test_diffusers_settings_under_a_prefix_that_the_tensors_have_lost(tmp_path, prefixes):
    write_folder(tmp_path / "base", {"to_q.weight": torch.zeros(3, 5)})
    settings = {
        f"{prefix}.{key}": value
        for prefix in prefixes
        for key, value in [("r", 1), ("lora_alpha", 4)]
    }
    tensors = {"to_q.lora_A.weight": torch.ones(1, 5), "to_q.lora_B.weight": torch.ones(3, 1)}
    save_file(
        tensors, tmp_path / "lora.safetensors", {"lora_adapter_metadata": json.dumps(settings)}
    )
    report = convert(tmp_path / "base", tmp_path / "out", adapters=tmp_path / "lora.safetensors")
    is_certain = len(prefixes) == 1
    assert bool(report.left_alone) != is_certain
    assert (
        load_file(tmp_path / "out/model.safetensors")["to_q.weight"] == (4 if is_certain else 1)
    ).all()


def test_what_the_config_trains_and_the_file_lacks_is_reported(base, tmp_path):
    train_adapter(base, tmp_path / "lora", **LINEAR)
    promised = {"use_dora": True, "modules_to_save": ["norm"], "trainable_token_indices": [4]}
    edit_json(tmp_path / "lora/adapter_config.json", lambda config: config.update(promised))
    assert left_alone(convert(base, tmp_path / "out", adapters=tmp_path / "lora")) == set(promised)


def test_gpt2s_weights_are_not_transposed_as_target_parameters(tmp_path):
    model = tiny_model(tmp_path / "base", "gpt2")
    targets = {"target_modules": [], "target_parameters": ["attn.c_proj.weight", "c_attn.weight"]}
    exact = merged_by_peft(adapt(model, tmp_path / "lora", **targets))
    assert_within_one_unit(merged(tmp_path / "base", tmp_path / "lora").state_dict(), exact)


def test_sentence_transformers_settings_come_with_the_adapter(tmp_path):
    import peft
    from sentence_transformers import SentenceTransformer

    base = hub_folder("sentence-transformers/all-MiniLM-L6-v2", "1_Pooling/config.json")
    model = SentenceTransformer(str(base))
    model.add_adapter(peft.LoraConfig(r=2, init_lora_weights=False))
    model.prompts, model.default_prompt_name, model.max_seq_length = {"q": "query: "}, "q", 6
    model.save(str(tmp_path / "lora"))
    convert(base, tmp_path / "out", adapters=tmp_path / "lora")
    text = "a sentence that is longer than the limit"
    found = SentenceTransformer(str(tmp_path / "out")).encode(text)
    assert distance(found, torch.tensor(model.encode(text))) < 1e-4


def test_unknown_settings_and_other_files_are_reported(base, tmp_path):
    train_adapter(base, tmp_path / "lora", modules_to_save=["norm"], **LINEAR)
    edit_json(tmp_path / "lora/adapter_config.json", lambda c: c.update(new=1, unused=None))
    (tmp_path / "lora/optimizer.pt").write_text("")
    report = convert(base, tmp_path / "out", adapters=[(tmp_path / "lora", 0.5)])
    assert left_alone(report) == {"new", "model.norm.weight"}
    assert "optimizer.pt" in report.skipped["(the adapter's other files)"]
    assert not (tmp_path / "out/adapter_config.json").exists()


def test_an_adapter_in_the_bases_own_folder(base, tmp_path):
    exact = merged_by_peft(train_adapter(base, base, **LINEAR))
    found = merged(base, base / "adapter_model.safetensors")
    assert_within_one_unit(found.state_dict(), exact)
    assert not list((tmp_path / "merged").glob("adapter*"))


def test_merging_in_place(base, tmp_path):
    exact = merged_by_peft(train_adapter(base, tmp_path / "lora", **LINEAR))
    convert(base, base, adapters=tmp_path / "lora", force=True)
    assert_within_one_unit(load_whole(base).state_dict(), exact)


def test_a_published_gpt2_with_an_adapter_on_its_head(tmp_path):
    """Its names lack the prefix that Transformers gives them."""
    from transformers import AutoModelForCausalLM

    base = hub_folder("distilbert/distilgpt2")
    base = shutil.copytree(base, tmp_path / "base")
    change_weights(
        base,
        lambda weights: weights.update(
            {name.removeprefix("transformer."): weights.pop(name) for name in list(weights)}
        ),
    )
    model = AutoModelForCausalLM.from_pretrained(base)
    adapted = adapt(model, tmp_path / "lora", target_modules=["c_proj", "lm_head"])
    convert(base, tmp_path / "out", adapters=tmp_path / "lora")
    found = AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    assert distance(outputs_of(found), outputs_of(adapted)) < 1e-5
    assert json.loads((tmp_path / "out/config.json").read_text())["tie_word_embeddings"] is False
