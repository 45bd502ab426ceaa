"""Scales, tied names, settings and labels follow the weights through a selection or a renaming."""

import json
import random
import re
from fnmatch import fnmatchcase

import pytest
import torch
from safetensors.torch import load_file, save_file

import tensorkeep
import tensorkeep.torch
from model_support import (
    config_of,
    convert,
    fixture_as,
    fixture_config,
    floats_of,
    left_alone,
    metadata_of,
    scaled_fp8,
    write_folder,
)
from quantized_support import tiny_model
from support import assert_same, run_cli
from tensorkeep import SafetensorError

EMBED = torch.arange(12.0).reshape(3, 4)


@pytest.fixture
def tied(tmp_path):
    file = tmp_path / "tied.safetensors"
    tensors = {"head.weight": EMBED, "model.norm": torch.ones(4)}
    save_file(tensors, file, {"model.embed.weight": "head.weight", "format": "pt"})
    return file


@pytest.mark.parametrize(
    ("options", "stored", "ties"),
    [
        ({"root": "model"}, "embed.weight", {}),
        ({"exclude": "head.*"}, "model.embed.weight", {}),
        ({"exclude": "*.embed.*"}, "head.weight", {}),
        ({"include": "*.embed.weight"}, "model.embed.weight", {}),
        ({"rename": {"head": "out", "^model.": ""}}, "out.weight", {"embed.weight": "out.weight"}),
    ],
)
def test_a_tied_weight_goes_by_any_of_its_names(tied, path, options, stored, ties):
    convert(tied, path, **options)
    assert torch.equal(load_file(path)[stored], EMBED)
    assert metadata_of(path) == ties | {"format": "pt"}


def test_a_tied_name_cannot_become_another_tensors(tied, path):
    with pytest.raises(SafetensorError, match=r"would both be named 'model\.norm'"):
        convert(tied, path, rename={"embed.weight": "norm"})


def test_a_tied_quantized_weight_keeps_its_names_as_floats(tmp_path):
    parts = fixture_as("mlx-4", "model.embed")
    ties = {name.replace("model.embed", "head"): name for name in parts}
    folder = write_folder(tmp_path / "in", parts, fixture_config("mlx-4"), ties)
    convert(folder, tmp_path / "head", exclude="model.*")
    assert_same(floats_of(tmp_path / "head"), {"head.weight": floats_of(folder).popitem()[1]})
    convert(folder, tmp_path / "floats", dequantize=True)
    assert metadata_of(tmp_path / "floats/model.safetensors") == {
        "head.weight": "model.embed.weight",
        "format": "pt",
    }


def test_dropping_ties_keeps_the_parts_that_other_weights_share(tmp_path):
    first, second = fixture_as("nf4", "a"), fixture_as("nf4", "b")
    second["b.weight.quant_map"] = first["a.weight.quant_map"]
    third = {name.replace("a.", "c.", 1): each for name, each in first.items()}
    torch.save(first | second | third, tmp_path / "in.pt")
    convert(tmp_path / "in.pt", out := tmp_path / "out.safetensors", tied="drop")
    assert list(floats_of(out)) == ["a.weight", "b.weight"]
    assert metadata_of(out)["c.weight.absmax"] == "a.weight.absmax"


@pytest.mark.parametrize("fixture", ["gptq-4", "fp8-channel", "nf4-nested", "packed-4-zeros"])
@pytest.mark.parametrize("option", [{"include": "a.weight"}, {"exclude": "b.weight"}])
def test_parts_go_with_the_weights_float_name(fixture, option, tmp_path):
    kept = fixture_as(fixture, "a")
    folder = write_folder(tmp_path / "in", kept | fixture_as(fixture, "b"), fixture_config(fixture))
    convert(folder, tmp_path / "out", **option)
    assert_same(load_file(tmp_path / "out/model.safetensors"), kept)


def test_scales_can_be_taken_by_themselves(tmp_path, path):
    folder = write_folder(tmp_path / "in", fixture_as("awq", "a"), fixture_config("awq"))
    convert(folder, path, include="*.scales")
    assert list(load_file(path)) == ["a.scales"]


def test_mlxs_settings_for_one_module_follow_it(tmp_path):
    tensors = fixture_as("mlx-4", "model.a") | fixture_as("mlx-6", "model.b")
    tensors |= fixture_as("mlx-3", "head")
    own = {"model.b": {"bits": 6, "group_size": 32}, "head": {"bits": 3, "group_size": 32}}
    config = fixture_config("mlx-4", **own)
    config["quantization_config"] = config["quantization"]
    folder = write_folder(tmp_path / "in", tensors, config)
    convert(folder, out := tmp_path / "out", root="model", rename={"b.": "c."})
    assert torch.equal(floats_of(out)["c.weight"], floats_of(folder)["model.b.weight"])
    expected = fixture_config("mlx-4", c=own["model.b"])["quantization"]
    assert config_of(out)["quantization"] == config_of(out)["quantization_config"] == expected


MODULES = [f"model.layers.{n}.{kind}_proj" for n in (0, 1, 10) for kind in "qk"]
CHANGES = [
    ({"root": "model"}, lambda name: name.removeprefix("model.")),
    ({"rename": {"^": "lm."}}, lambda name: "lm." + name),
    ({"rename": {"q_proj": "query"}}, lambda name: name.replace("q_proj", "query")),
    ({"rename": {"layers.1.": "h.7."}}, lambda name: name.replace("layers.1.", "h.7.")),
]


def after_change(tmp_path, options, **settings):
    tensors = {f"{name}.weight": torch.ones(2, 2) for name in MODULES}
    folder = write_folder(tmp_path / "in", tensors, {"quantization_config": settings})
    report = convert(folder, tmp_path / "out", **options)
    return config_of(tmp_path / "out")["quantization_config"], report


@pytest.mark.parametrize(("options", "change"), CHANGES)
@pytest.mark.parametrize("entry", ["model.layers.1", "q_proj", "model.layers.*.k_proj", MODULES[2]])
def test_transformers_skips_the_same_modules_afterwards(options, change, entry, tmp_path):
    from transformers.quantizers.quantizers_utils import should_convert_module

    settings, _ = after_change(tmp_path, options, modules_to_not_convert=[entry])
    for name in MODULES:
        now = should_convert_module(change(name), settings["modules_to_not_convert"])
        assert now == should_convert_module(name, [entry]), (name, settings)


@pytest.mark.parametrize(("options", "change"), CHANGES)
@pytest.mark.parametrize("pattern", [r"model\.layers\.1\..*", r".*q_proj$", r"^model.layers.\d\.k"])
def test_regular_expressions_match_the_same_modules_afterwards(options, change, pattern, tmp_path):
    settings, _ = after_change(
        tmp_path, options, ignore=[f"re:{pattern}", "Linear"], dynamic={f"+:{pattern}": {"bits": 8}}
    )
    assert settings["ignore"][1:] == ["Linear"]
    ((rule, values),) = settings["dynamic"].items()
    assert (rule[:2], values) == ("+:", {"bits": 8})
    for now in (settings["ignore"][0].removeprefix("re:"), rule[2:]):
        for name in MODULES:
            assert bool(re.match(now, change(name))) == bool(re.match(pattern, name)), now


@pytest.mark.parametrize("pattern", ["(?i)MODEL.*", "(" * 5000, "(a{99}){99}"])
def test_a_pattern_that_cannot_be_followed_is_named(pattern, tmp_path):
    settings, report = after_change(tmp_path, {"root": "model"}, ignore=[f"re:{pattern}"])
    assert settings["ignore"] == [f"re:{pattern}"]
    assert any(pattern[:9] in note.reason for note in report.left_alone)


def test_a_pattern_that_backtracks_is_quick(tmp_path):
    settings, _ = after_change(tmp_path, {"root": "model"}, ignore=["re:((.*)*)*x"])
    assert settings["ignore"] == ["re:((.*)*)*x"]


def test_an_entry_for_a_head_with_no_tensor_follows_too(tmp_path):
    settings, _ = after_change(tmp_path, {"rename": {"^": "lm."}}, ignore=["lm_head"])
    assert settings["ignore"] == ["lm.lm_head"]


@pytest.mark.parametrize("scheme", ["fp8", "nf4"])
def test_a_tied_head_that_is_left_out_is_still_not_quantized_on_loading(scheme, tmp_path):
    from transformers import AutoModelForCausalLM

    tiny_model(folder := tmp_path / "float", dtype=torch.bfloat16, tie_word_embeddings=True)
    tensors = load_file(folder / "model.safetensors")
    embedding = tensors["model.embed_tokens.weight"]
    save_file(tensors | {"lm_head.weight": embedding.clone()}, folder / "model.safetensors")
    convert(folder, tmp_path / "packed", quantize=scheme)
    convert(tmp_path / "packed", tmp_path / "out", exclude="lm_head.*")
    assert config_of(tmp_path / "out") == config_of(tmp_path / "packed")
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "out", device_map="cpu")
    assert torch.equal(model.lm_head.weight, embedding)


@pytest.mark.parametrize("fixture", ["gptq-4", "nf4"])
def test_scales_stay_with_codes_that_cannot_be_decoded(fixture, tmp_path):
    tensors = fixture_as(fixture, "a") | fixture_as(fixture, "b")
    folder = write_folder(tmp_path / "in", tensors, fixture_config(fixture, unheard_of=3))
    convert(folder, tmp_path / "out", include="a.*weight")
    assert set(load_file(tmp_path / "out/model.safetensors")) == set(fixture_as(fixture, "a"))
    with pytest.raises(SafetensorError, match="without which they mean nothing"):
        convert(folder, tmp_path / "bare", exclude=["*.scales", "*.absmax"])


def test_losing_what_is_only_named_as_a_scale_is_a_warning(tmp_path, path):
    tensors = {"w_quantized": torch.ones(2, 2, dtype=torch.int8), "w_scale": torch.ones(2)}
    save_file(tensors, tmp_path / "in.safetensors")
    report = convert(tmp_path / "in.safetensors", path, exclude="w_scale")
    assert left_alone(report) == {"w_quantized"}


def test_a_renaming_that_makes_the_tensors_fit_leaves_the_config(tmp_path):
    entry = "lm." + MODULES[0]
    settings, report = after_change(tmp_path, {"rename": {"^": "lm."}}, ignore=[entry])
    assert (settings["ignore"], report.changed) == ([entry], [])


def test_a_renamed_quantized_model_loads_as_its_base(tmp_path):
    from transformers import AutoModel

    tiny_model(tmp_path / "float", dtype=torch.bfloat16)
    kept = "model.layers.0.mlp.up_proj.weight"
    convert(tmp_path / "float", tmp_path / "packed", quantize="fp8", keep_float=kept)
    report = convert(tmp_path / "packed", tmp_path / "base", root="model")
    assert left_alone(report) == {"config.json"}
    model, loading = AutoModel.from_pretrained(tmp_path / "base", output_loading_info=True)
    assert not any(loading.values()), loading
    original = load_file(tmp_path / "float/model.safetensors")[kept]
    assert torch.equal(model.layers[0].mlp.up_proj.weight, original)


def test_an_adapters_settings_follow_its_modules(tmp_path):
    from peft import LoraConfig, PeftModel, get_peft_model

    def network(name):
        return torch.nn.ModuleDict({name: torch.nn.Linear(4, 4), "other": torch.nn.Linear(4, 4)})

    settings = LoraConfig(
        target_modules=["fc", "other"], rank_pattern={"fc": 2}, init_lora_weights=False
    )
    saved = get_peft_model(network("fc"), settings)
    saved.save_pretrained(tmp_path / "in")
    convert(tmp_path / "in", tmp_path / "out", rename={".fc.": ".dense."})
    loaded = PeftModel.from_pretrained(network("dense"), tmp_path / "out")
    assert torch.equal(loaded.dense.lora_B.default.weight, saved.fc.lora_B.default.weight)


def test_a_tables_words_follow_it(tmp_path, path):
    (tmp_path / "glove.txt").write_text("the 0.5 1.5\nof 2.5 3.5\nand 4.5 5.5\n")
    convert(tmp_path / "glove.txt", path, rename={"tensor": "embed.weight"}, dtype="float16")
    assert json.loads(metadata_of(path).pop("embed.weight.words")) == ["the", "of", "and"]
    assert "tensor.words" not in metadata_of(path)

    save_file({"a": EMBED, "b": EMBED + 1}, path, {"a.words": "[]"})
    report = convert(path, path, exclude="a", force=True)
    assert (metadata_of(path), "a.words" in report.skipped) == ({}, True)


def test_comfyuis_marks_follow_the_layers(tmp_path, path):
    codes, scale = scaled_fp8(torch.randn(4, 8))
    tensors = {"scaled_fp8": torch.zeros(0).to(codes.dtype)}
    for module in ("net.a", "net.b"):
        tensors |= {f"{module}.weight": codes.clone(), f"{module}.weight_scale": scale.clone()}
    layers = {module: {"format": "float8_e4m3fn"} for module in ("net.a", "net.b")}
    marks = {"_quantization_metadata": json.dumps({"format_version": "1.0", "layers": layers})}
    save_file(tensors, tmp_path / "in.safetensors", marks)
    convert(tmp_path / "in.safetensors", path, root="net", include="a.*")
    assert set(load_file(path)) == {"scaled_fp8", "a.weight", "a.weight_scale"}
    assert json.loads(metadata_of(path)["_quantization_metadata"])["layers"] == {
        "a": {"format": "float8_e4m3fn"}
    }


def test_parts_that_a_renaming_hides_are_reported(tmp_path):
    folder = write_folder(tmp_path / "in", fixture_as("awq", "a"), fixture_config("awq"))
    assert "a.weight" in left_alone(convert(folder, tmp_path / "out", rename={"scales": "s"}))


def test_diff_can_select_from_both_sides(tmp_path):
    for name, other in (("a", 1.0), ("b", 2.0)):
        save_file({"net.w": EMBED, "step": torch.tensor(other)}, tmp_path / name)
    arguments = ("diff", tmp_path / "a", tmp_path / "b", "--root", "net")
    assert (run_cli(*arguments).returncode, run_cli(*arguments, "--both").returncode) == (1, 0)


@pytest.mark.parametrize("is_anchored", [True, False])
def test_an_option_for_each_of_many_tensors_is_looked_up(is_anchored, tmp_path, path):
    # Trying every option on every name would take tens of minutes.
    names = [f"layers.{number}.w" for number in range(60_000)]
    tensorkeep.torch.save_file({name: torch.ones(1) for name in names}, tmp_path / "many")
    wildcard, rule = ("", "^{}$") if is_anchored else ("*", "{}")
    report = convert(
        tmp_path / "many",
        path,
        include=[wildcard + name[:-1] + "*" for name in names],
        exclude=names[::2],
        rename={rule.format(name): name + "x" for name in names[1::2]},
        dtype_for={name + "x": "float16" for name in names[1::2]},
        dry_run=True,
    )
    assert {(each.name, each.dtype) for each in report.tensors} == {
        (name + "x", "F16") for name in names[1::2]
    }


@pytest.mark.parametrize("seed", range(5))
def test_many_rules_do_what_each_would_in_turn(seed, tmp_path, path):
    chance = random.Random(seed)

    def text(letters, longest):
        return "".join(chance.choices(letters, k=chance.randint(1, longest)))

    names = {f"{text('abc', 6)}{number}{text('abc', 6)}" for number in range(200)}
    save_file({name: torch.ones(1) for name in names}, tmp_path / "in")
    globs = ["*" + text([*"abc1*?", "[ab]"], 4) + "1" + text("abc*", 2) for _ in range(30)]
    rules = {
        chance.choice(["{}", "^{}", "{}$"]).format(text("abc", 3)): text("abc", 2)
        for _ in range(30)
    }
    expected = {name for name in names if not any(fnmatchcase(name, glob) for glob in globs)}
    for old, new in rules.items():
        expected = {re.sub(old, new, name) for name in expected}
    with pytest.warns(UserWarning, match="nothing"):
        tensorkeep.convert(tmp_path / "in", path, exclude=globs, rename=rules)
    assert set(load_file(path)) == expected
