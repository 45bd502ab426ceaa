"""A config follows the layers and the vocabulary, so that Transformers loads an edited model."""

import re
import warnings

import pytest
import torch

import tensorkeep
from family_support import load_whole, tiny_family
from model_support import config_of, write_folder
from quantized_support import edit_json, tiny_model
from support import run_cli

pytestmark = pytest.mark.filterwarnings("error::UserWarning:test_following_layers")

IDS = torch.arange(3, 200, 9)[None]
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
SETTINGS = {
    "llama": {},
    "gpt2": {},
    "gemma2": {"sliding_window": 4},
    "gemma3_text": {"sliding_window": 4, "sliding_window_pattern": 3},
    "qwen2": {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 3},
    "qwen3_moe": {"mlp_only_layers": [1, 3], "num_experts": 4, **EXPERTS},
    "smollm3": {"no_rope_layer_interval": 3},
}


def keeping(numbers, stack=r"(?:layers|\bh)"):
    def new_name(name):
        found = re.search(stack + r"\.(\d+)\.", name)
        if not found:
            return name
        if int(found[1]) not in numbers:
            return None
        return name[: found.start(1)] + str(numbers.index(int(found[1]))) + name[found.end(1) :]

    return new_name


def logits(model):
    with torch.no_grad():
        return model(input_ids=IDS, use_cache=False).logits


def logits_without(model, layers):
    """Each of the other layers stays in its place, and so keeps its own settings."""
    for layer in layers:
        layer.forward = lambda hidden_states, *_, **__: hidden_states
    return logits(model)


@pytest.mark.parametrize(
    ("model_type", "has_layer_types"),
    [*((name, True) for name in SETTINGS), ("gemma2", False), ("gemma3_text", False)],
)
def test_a_model_with_fewer_layers_loads(model_type, has_layer_types, tmp_path):
    tiny_model(tmp_path, model_type, num_hidden_layers=6, **SETTINGS[model_type])
    if not has_layer_types:
        edit_json(tmp_path / "config.json", lambda config: config.pop("layer_types"))
        edit_json(tmp_path / "config.json", lambda config: config.update(SETTINGS[model_type]))
    model = load_whole(tmp_path)
    layers = model.transformer.h if model_type == "gpt2" else model.model.layers
    expected = logits_without(model, [layers[1], layers[4]])

    report = tensorkeep.open(tmp_path).rename(keeping([0, 2, 3, 5])).save(tmp_path, force=True)
    assert (report.left_alone, [note.name for note in report.changed]) == ([], ["config.json"])
    torch.testing.assert_close(logits(load_whole(tmp_path)), expected)


def test_the_text_model_within_a_vision_model_loses_a_layer(tmp_path):
    tiny_family(source := tmp_path / "in", "qwen3_vl")
    model = load_whole(source)
    layers = model.model.language_model.layers
    expected = logits_without(model, layers[:1])
    edited = tensorkeep.open(source).rename(keeping(list(range(1, len(layers)))))
    assert edited.save(tmp_path / "out").left_alone == []
    torch.testing.assert_close(logits(load_whole(tmp_path / "out")), expected)


def test_the_command_line_drops_layers_and_renumbers_the_rest(tmp_path):
    tiny_model(source := tmp_path / "in", "qwen2", num_hidden_layers=6, **SETTINGS["qwen2"])
    model = load_whole(source)
    expected = logits_without(model, model.model.layers[1:3])
    exclude = ["--exclude", "*.layers.[12].*"]
    done = run_cli("convert", source, tmp_path / "gap", *exclude)
    assert "will not find layer 1" in done.stderr
    rule = re.search(r"--rename '(.*?)'", done.stderr)[1]
    done = run_cli("convert", source, tmp_path / "out", *exclude, "--rename", rule)
    assert (done.returncode, done.stderr) == (0, "")
    torch.testing.assert_close(logits(load_whole(tmp_path / "out")), expected)


def test_a_repeated_layer_brings_its_settings(tmp_path):
    tiny_model(source := tmp_path / "in", "gemma2", num_hidden_layers=3, **SETTINGS["gemma2"])
    model = tensorkeep.open(source)
    copy = model.select("*.layers.0.*").rename({"layers.0.": "layers.3."})
    assert model.with_tensors(copy).save(tmp_path / "out").left_alone == []
    loaded = load_whole(tmp_path / "out")
    types = config_of(source)["layer_types"]
    assert loaded.config.layer_types == [*types, types[0]]
    torch.testing.assert_close(*(loaded.model.layers[at].state_dict() for at in (0, 3)))


@pytest.mark.parametrize("is_tied", [False, True])
def test_a_grown_embedding_loads(is_tied, tmp_path):
    real = tiny_model(tmp_path, dtype=torch.bfloat16, tie_word_embeddings=is_tied)
    real.resize_token_embeddings(643, mean_resizing=False)
    model = tensorkeep.open(tmp_path)
    for name, weight in real.named_parameters():
        if len(weight) == 643:
            rows = weight[640:].float()
            model = model.with_tensors({name: tensorkeep.concatenate([model[name], rows])})
    assert model.save(tmp_path, force=True).left_alone == []
    loaded = load_whole(tmp_path)
    assert loaded.config.tie_word_embeddings == is_tied
    torch.testing.assert_close(loaded.state_dict(), real.state_dict(), rtol=0, atol=0)


def test_a_head_with_its_own_values_is_untied(tmp_path):
    real = tiny_model(source := tmp_path / "in", tie_word_embeddings=True)
    model = tensorkeep.open(source)
    assert model.with_tensors(real.state_dict()).config()["tie_word_embeddings"] is True
    head = 2 * model["model.embed_tokens.weight"]
    model.with_tensors({"lm_head.weight": head}).save(tmp_path / "out")
    assert config_of(tmp_path / "out")["tie_word_embeddings"] is False
    torch.testing.assert_close(logits(load_whole(tmp_path / "out")), 2 * logits(real))


def doubts_after(edit, names, config, tmp_path):
    """Return the new config, and the reasons of the warnings."""
    tensors = {name: torch.ones(4, 2) for name in names}
    model = edit(tensorkeep.open(write_folder(tmp_path / "in", tensors, config)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        report = model.save(tmp_path / "out", durable=False)
    return config_of(tmp_path / "out"), [note.reason for note in report.left_alone]


def layers_of(stack, count):
    return [f"{stack}.{number}.w" for number in range(count)]


@pytest.mark.parametrize(
    ("before", "kept", "after", "doubt"),
    [
        ({"first_k_dense_replace": 2}, [1, 3], {"first_k_dense_replace": 1}, None),
        ({"first_k_dense_replace": 2}, [3, 1], {}, "'first_k_dense_replace' may depend"),
        ({"hybrid_override_pattern": "M*-M"}, [3, 1], {"hybrid_override_pattern": "M*"}, None),
        ({"per_layer_config": {"0": 5, "03": 7}}, [1, 3], {"per_layer_config": {"1": 7}}, None),
        ({"decoder_sparse_step": 2}, [2, 3], {}, None),
        ({"decoder_sparse_step": 2}, [0, 2], {}, "'decoder_sparse_step' may depend"),
        ({"num_kv_shared_layers": 1}, [0, 1], {}, "'num_kv_shared_layers' may depend"),
        ({"scale_attn_by_inverse_layer_idx": True}, [0, 2], {}, "inverse_layer_idx' may depend"),
        ({"unknown": [1, 2, 3, 4]}, [0, 1], {}, "'unknown' may depend"),
        ({"eos_token_id": [1, 2, 3, 4], "layer_norm_eps": 1}, [0, 1], {}, None),
        ({"layer_types": ["a"]}, [0, 1], {}, "'layer_types' may depend"),
    ],
)
def test_a_setting_follows_or_is_reported(before, kept, after, doubt, tmp_path):
    config, doubts = doubts_after(
        lambda model: model.rename(keeping(kept)),
        layers_of("model.layers", 4),
        {"num_hidden_layers": 4} | before,
        tmp_path,
    )
    assert config == {"num_hidden_layers": 2} | before | after
    assert [doubt in each for each in doubts] == [True] * (doubt is not None)


@pytest.mark.parametrize(
    ("names", "before", "exclude", "after", "doubt"),
    [
        (
            layers_of("model.layers", 4),
            {"num_hidden_layers": 3, "num_nextn_predict_layers": 1},
            "*.3.*",
            {"num_nextn_predict_layers": 0},
            None,
        ),
        (
            layers_of("encoder.layers", 3) + layers_of("decoder.layers", 3),
            {"num_hidden_layers": 3, "encoder_layers": 3, "decoder_layers": 3},
            "decoder.*.2.*",
            {"decoder_layers": 2},
            None,
        ),
        (
            layers_of("visual.blocks", 3) + layers_of("model.layers", 3),
            {"num_hidden_layers": 3, "vision_config": {"depth": 3}},
            "visual.*.2.*",
            {"vision_config": {"depth": 2}},
            None,
        ),
        (
            layers_of("encoder.block", 3) + layers_of("decoder.block", 3),
            {"num_layers": 3},
            "encoder.*.2.*",
            {},
            "may no longer fit",
        ),
        (
            layers_of("encoder.block", 3) + layers_of("decoder.block", 3),
            {"num_layers": 3},
            "*.2.*",
            {"num_layers": 2},
            None,
        ),
        (layers_of("layers", 3), {"num_hidden_layers": 7}, "*.2.*", {}, "may no longer fit"),
        (
            [*layers_of("layers", 3), "layers.0.b"],
            {"num_hidden_layers": 3},
            ["*.2.*", "*.b"],
            {"num_hidden_layers": 2},
            "may no longer fit",
        ),
    ],
)
def test_a_count_follows_only_its_own_stack(names, before, exclude, after, doubt, tmp_path):
    config, doubts = doubts_after(
        lambda model: model.select(exclude=exclude), names, before, tmp_path
    )
    assert config == before | after
    assert [doubt in each for each in doubts] == [True] * (doubt is not None)


VOCABULARY = ["embed_tokens.weight", "lm_head.weight"]


@pytest.mark.parametrize(
    ("edit", "doubt"),
    [
        (lambda model: model.rename(keeping([1])), "do not all have the same tensors"),
        (
            lambda model: model.select(exclude="*.0.*").rename({"{}": "{#}"}),
            "do not all have the same tensors",
        ),
        (lambda model: model.with_tensors({"layers.0.w": torch.ones(3)}), "is now [3]"),
        (lambda model: model.with_tensors({"extra": torch.ones(3)}), "'extra', which is new"),
        (lambda model: model.with_tensors({"layers.3.w": torch.ones(4, 2)}), "find layer 2"),
        (lambda model: model.with_tensors({VOCABULARY[0]: torch.ones(5, 2)}), "Resize both"),
        (lambda model: model.with_tensors(dict.fromkeys(VOCABULARY, torch.ones(3, 2))), "shrunk"),
        (lambda model: model.with_tensors({"extra": torch.ones(3)}).with_config({"a": 1}), None),
    ],
)
def test_what_cannot_follow_is_reported(edit, doubt, tmp_path):
    names = [*layers_of("layers", 2), "layers.0.bias", *VOCABULARY]
    _, doubts = doubts_after(edit, names, {"num_hidden_layers": 2, "vocab_size": 4}, tmp_path)
    assert any(doubt in each for each in doubts) if doubt else doubts == []
