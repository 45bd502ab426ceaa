"""An adapter that cannot be merged is an error that says why, before any output exists."""

import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import tensorkeep
from adapter_support import adapt, train_adapter
from family_support import load_whole
from model_support import convert
from quantized_support import edit_json, tiny_model
from remote_support import Web
from support import run_cli

QUERY = "base_model.model.model.layers.1.self_attn.q_proj"
DOWN, UP = f"{QUERY}.lora_A.weight", f"{QUERY}.lora_B.weight"


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    tiny_model(folder / "base")
    train_adapter(folder / "base", folder / "lora", target_modules=["q_proj", "up_proj"])
    return folder


@pytest.fixture
def base(originals, tmp_path):
    return shutil.copytree(originals / "base", tmp_path / "base")


@pytest.fixture
def lora(originals, tmp_path):
    return shutil.copytree(originals / "lora", tmp_path / "lora")


def refusal(base, lora):
    output = base.with_name("out")
    done = run_cli("convert", base, output, "--adapter", lora)
    assert done.returncode == 1, done.stderr
    assert not output.exists() or not list(output.iterdir())
    return " ".join(done.stderr.split())


def moved(tensors, old, new):
    tensors.update({name.replace(old, new): tensors.pop(name) for name in (DOWN, UP)})


DAMAGE = {
    "no such layer": (
        lambda tensors: moved(tensors, "layers.1", "layers.11"),
        [
            "layers.11.self_attn.q_proj",
            "nearest names are 'model.layers.1.self_attn.q_proj.weight'",
        ],
    ),
    "a mistyped module": (
        lambda tensors: moved(tensors, "q_proj", "q_prj"),
        ["q_prj.lora_", "nearest names are 'model.layers.1.self_attn.q_proj.weight'"],
    ),
    "another width": (
        lambda tensors: tensors.update({DOWN: torch.ones(4, 65)}),
        [QUERY, "[64, 65]", "is [64, 64]", "nearest names"],
    ),
    "another rank": (lambda tensors: tensors.update({UP: torch.ones(64, 5)}), [QUERY, "[64, 5]"]),
    "rank 0": (
        lambda tensors: tensors.update({UP: torch.ones(64, 0), DOWN: torch.ones(0, 64)}),
        [QUERY, "cannot be multiplied"],
    ),
    "a flattened shard": (lambda tensors: tensors.update({UP: torch.ones(0)}), [QUERY, "shards"]),
    "half a pair": (lambda tensors: tensors.pop(UP), [DOWN, "lacks this module's up"]),
    "integers": (lambda tensors: tensors.update({UP: tensors[UP].long()}), [UP, "I64"]),
    "a NaN": (lambda tensors: tensors[UP].view(-1)[77:78].fill_(torch.nan), [QUERY, "NaN"]),
    "a LoRA on a norm": (
        lambda tensors: moved(tensors, "self_attn.q_proj", "input_layernorm"),
        ["input_layernorm.weight' is [64]"],
    ),
    "a bias that the base lacks": (
        lambda tensors: tensors.update({f"{QUERY}.lora_B.bias": torch.ones(64)}),
        [QUERY, "has none"],
    ),
    "too few magnitudes": (
        lambda tensors: tensors.update({f"{QUERY}.lora_magnitude_vector": torch.ones(63)}),
        [QUERY, "[63]"],
    ),
    "magnitudes of inputs": (
        lambda tensors: tensors.update({f"{QUERY}.dora_scale": torch.ones(1, 64)}),
        ["normalizes each input"],
    ),
    "a stray tensor": (
        lambda tensors: tensors.update({"base_model.model.v_head.weight": torch.ones(1, 64)}),
        ["v_head.weight", "no weight"],
    ),
    "a whole weight of another shape": (
        lambda tensors: tensors.update({f"{QUERY}.base_layer.weight": torch.ones(65, 64)}),
        [QUERY, "[65, 64]"],
    ),
    "tokens with no numbers": (
        lambda tensors: tensors.update({"lm_head.trainable_tokens_delta": torch.ones(2, 64)}),
        ["does not list a token"],
    ),
    "one LoRA twice": (
        lambda tensors: tensors.update({name[17:]: tensors[name].clone() for name in (DOWN, UP)}),
        ["both adapt"],
    ),
    "LoHa": (lambda tensors: tensors.update({"x.hada_w1_a": torch.ones(1)}), ["a LoHa"]),
    "LoKr": (lambda tensors: tensors.update({"x.lokr_w1": torch.ones(1)}), ["a LoKr"]),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_tensors_that_do_not_fit(base, lora, damage):
    change, phrases = DAMAGE[damage]
    tensors = load_file(lora / "adapter_model.safetensors")
    change(tensors)
    save_file(tensors, lora / "adapter_model.safetensors")
    message = refusal(base, lora)
    assert all(phrase in message for phrase in [str(lora), *phrases]), message
    assert damage == "a NaN" or not base.with_name("out").exists()


@pytest.mark.parametrize(
    ("settings", "phrase"),
    [
        ({"r": 8}, "has rank 4, and the adapter's config gives it rank 8"),
        ({"lora_alpha": 1e300}, "too large"),
        ({"lora_alpha": "many"}, "'lora_alpha' must be a number"),
        ({"rank_pattern": {"(?P<name>q)_proj": 4}}, "cannot be evaluated"),
        ({"trainable_token_indices": [-1]}, "tokens' numbers"),
        ({"init_lora_weights": "pissa_niter_4"}, "'pissa_niter_4'"),
        ({"init_lora_weights": "loftq"}, "residual model"),
        ({"alora_invocation_tokens": [5]}, "activated LoRA"),
        ({"layer_replication": [[0, 2], [1, 2]]}, "duplicates"),
        ({"peft_type": "NEW\x1b[2J"}, r"'NEW\u001b[2J'"),
    ],
)
def test_settings_that_cannot_be_followed(base, lora, settings, phrase):
    edit_json(lora / "adapter_config.json", lambda config: config.update(settings))
    assert phrase in refusal(base, lora)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("IA3", {}),
        ("AdaLora", {"total_step": 9}),
        ("LoHa", {"target_modules": ["q_proj"]}),
        ("OFT", {"target_modules": ["q_proj"], "r": 4, "oft_block_size": 0}),
        ("LNTuning", {}),
        ("PromptTuning", {"task_type": "CAUSAL_LM", "num_virtual_tokens": 2}),
    ],
)
def test_pefts_other_methods_are_refused_by_name(base, tmp_path, kind, settings):
    import peft

    config = getattr(peft, f"{kind}Config")(**settings)
    adapt(load_whole(base), tmp_path / "other", config=config)
    assert f"PEFT's type '{config.peft_type.value}'" in refusal(base, tmp_path / "other")


def test_the_base_that_an_adapter_names_is_quoted_and_not_opened(base, lora):
    with Web() as server:
        server.add_folder("base", base)
        named = f"{server.url}/base/"
        edit_json(lora / "adapter_config.json", lambda c: c.update(base_model_name_or_path=named))
        assert f"calls it '{named}'" in refusal(lora, lora)
        assert not server.log


def test_a_whole_model_is_no_adapter(base):
    assert "tensorkeep merge" in refusal(base, base)


def test_a_scale_must_be_finite(base, lora):
    with pytest.raises(tensorkeep.SafetensorError, match="finite"):
        tensorkeep.open(base, adapters=[(lora, float("nan"))])


def test_sums_that_overflow_the_bases_dtype(base, lora):
    convert(base, base, dtype="float16", force=True)
    edit_json(lora / "adapter_config.json", lambda config: config.update(lora_alpha=1e9))
    assert "too large for F16" in refusal(base, lora)


@pytest.mark.parametrize("is_inside", [False, True])
@pytest.mark.parametrize("output", ["", "adapter_model.safetensors", "model.safetensors"])
def test_no_output_takes_an_adapters_place(base, lora, output, is_inside):
    """Trainer's folder has the last adapter at its top, and the earlier ones inside."""
    given = shutil.copytree(lora, base / "checkpoint-2") if is_inside else lora
    before = {file.name: file.read_bytes() for file in lora.iterdir()}
    done = run_cli("convert", base, lora / output, "--adapter", given, "--force")
    assert "would replace an adapter, or lie beside one" in done.stderr
    assert {file.name: file.read_bytes() for file in lora.iterdir()} == before
