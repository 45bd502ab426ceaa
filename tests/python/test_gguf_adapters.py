"""Adapters as GGUF files, and on GGUF bases. tests/llama_cpp runs them."""

import json
import shutil

import gguf
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import tensorkeep
from family_support import FAMILIES, families_that, tiny_family
from gguf_adapter_support import UNEVEN, add_lora, matrices_of, matrices_with_lora, quietly
from remote_support import Web
from support import run_cli

QUERY = "model.layers.0.self_attn.q_proj.weight"
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(tmp_path, family="llama", matrices=None, **settings):
    """Write base/, base.gguf and lora/, and return PEFT's model."""
    model = tiny_family(tmp_path / "base", family)
    quietly("base", "base.gguf")
    matrices = matrices or (lambda model: matrices_with_lora(model, family))
    return add_lora(model, "lora", matrices(model) if callable(matrices) else matrices, **settings)


def merged_by_peft(adapted, family="llama"):
    shutil.copytree("base", "merged")
    adapted.merge_and_unload().save_pretrained("merged", **FAMILIES[family].saving)
    quietly("merged", "merged.gguf")
    return values_in("merged.gguf")


def values_in(path):
    stored = tensorkeep.open(path, "np").load()
    return {name: values.astype(np.float32) for name, values in stored.items()}


def types_in(path):
    return {each.name: each.tensor_type.name for each in gguf.GGUFReader(path).tensors}


def keys_in(path):
    return {key: field.contents() for key, field in gguf.GGUFReader(path).fields.items()}


def as_llama_cpp_adds(base, lora):
    reader = gguf.GGUFReader(lora)
    alpha = reader.fields["adapter.lora.alpha"].contents()
    factors = {each.name: gguf.dequantize(each.data, each.tensor_type) for each in reader.tensors}
    values = values_in(base)
    for name in {name.rpartition(".")[0] for name in factors}:
        a, b = factors[f"{name}.lora_a"], factors[f"{name}.lora_b"]
        values[name] += alpha / b.shape[-1] * (a @ b.T if name == "token_embd.weight" else b @ a)
    return values


def assert_close(found, expected, tolerance=1e-5):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        assert found[name].shape == values.shape, name
        assert np.abs(found[name] - values).max() <= tolerance * np.abs(values).max(), name


def write_gguf(path, architecture, tensors, **keys):
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in keys.items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_lora(tensors, architecture="llama", **keys):
    usual = {"general.type": "adapter", "adapter.type": "lora"}
    ones = {name: np.ones(shape, np.float32) for name, shape in tensors.items()}
    write_gguf("lora.gguf", architecture, ones, **usual | keys)


@pytest.mark.parametrize("family", families_that(lambda case: case.has_gguf))
def test_every_way_through_gguf_gives_the_model_that_peft_merges(family, tmp_path):
    expected = merged_by_peft(make(tmp_path, family, **UNEVEN), family)
    quietly("lora", "lora.gguf", base="base")
    assert_close(as_llama_cpp_adds("base.gguf", "lora.gguf"), expected)
    for base, adapter in (("base.gguf", "lora"), ("base.gguf", "lora.gguf"), ("base", "lora.gguf")):
        quietly(base, "tuned.gguf", adapters=[adapter])
        assert_close(values_in("tuned.gguf"), expected)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        *((name, {}) for name in ("deepseek_v3", "glm4", "gemma4", "t5-flan", "xlm-roberta")),
        *(
            (name, {"use_dora": True})
            for name in ("llama", "gpt2", "gemma2-scaled", "qwen3_5_text")
        ),
        ("llama-tied-biases", {"bias": "all"}),
        ("qwen2", {"lora_bias": True, "only": "q_proj"}),
        ("gemma2", {"modules_to_save": ["input_layernorm", "k_proj"], "only": "q_proj"}),
        ("llama", {"trainable_token_indices": [3, 77], "only": "q_proj"}),
        ("llama-tied-biases", {"trainable_token_indices": [3, 77], "only": "q_proj"}),
    ],
)
def test_a_gguf_base_takes_what_an_adapter_file_cannot_hold(family, settings, tmp_path):
    settings = dict(settings)
    part = settings.pop("only", "")
    chosen = lambda model: [name for name in matrices_of(model) if part in name]  # noqa: E731
    expected = merged_by_peft(make(tmp_path, family, chosen, **settings), family)
    quietly("base.gguf", "tuned.gguf", adapters=["lora"])
    assert_close(values_in("tuned.gguf"), expected)
    with pytest.raises(
        tensorkeep.SafetensorError, match="convert its base with --adapter"
    ) as refusal:
        quietly("lora", "lora.gguf", base="base")
    assert "base_model.model." in str(refusal.value)
    assert not (tmp_path / "lora.gguf").exists()


def test_the_file_has_llama_cpps_keys_and_pefts_own_factors(tmp_path):
    make(tmp_path, matrices=["model.layers.1.mlp.up_proj.weight"])
    (tmp_path / "lora" / "chat_template.jinja").write_text("{{ messages }}")
    report = quietly("lora", "lora.gguf", base="base")
    keys = {key: value for key, value in keys_in("lora.gguf").items() if "GGUF." not in key}
    assert keys == {
        "general.architecture": "llama",
        "general.type": "adapter",
        "adapter.type": "lora",
        "adapter.lora.alpha": 6,
    }
    stored, written = load_file("lora/adapter_model.safetensors"), values_in("lora.gguf")
    for side in "AB":
        theirs = stored[f"base_model.model.model.layers.1.mlp.up_proj.lora_{side}.weight"]
        assert np.array_equal(written[f"blk.1.ffn_up.weight.lora_{side.lower()}"], theirs)
    assert list(report.skipped.values()) == ["GGUF has no place for chat_template.jinja"]
    assert not dict(report.left_alone)


def test_the_base_is_a_folder_a_config_a_url_or_a_gguf_model(tmp_path):
    make(tmp_path)
    quietly("lora", "first.gguf", base="base")
    shutil.copy("base/config.json", "other-name.json")
    with Web() as web:
        web.files["config.json"] = (tmp_path / "other-name.json").read_bytes()
        served = f"{web.url}/config.json"
        for base in ("other-name.json", "base/model.safetensors", "base.gguf", served):
            assert run_cli("convert", "lora", "a.gguf", "--base", base, "--force").returncode == 0
            assert (tmp_path / "a.gguf").read_bytes() == (tmp_path / "first.gguf").read_bytes()
    with pytest.raises(tensorkeep.SafetensorError, match="would be lost"):
        quietly("lora", "base.gguf", base="base.gguf")


def test_experts_that_were_adapted_one_by_one_are_stacked(tmp_path):
    make(tmp_path, "qwen3_moe", [QUERY])
    start = "base_model.model.model.layers.1.mlp.experts"
    factors = {}
    for expert, rank in ((1, 4), (3, 2)):
        factors[f"{start}.{expert}.up_proj.lora_A.weight"] = torch.randn(rank, 64)
        factors[f"{start}.{expert}.up_proj.lora_B.weight"] = torch.randn(96, rank)
    save_file(factors, "lora/adapter_model.safetensors")
    path = tmp_path / "lora" / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"rank_pattern": {"3.up_proj": 2}}))
    quietly("lora", "lora.gguf", base="base")
    expected = values_in("base.gguf")
    for expert in (1, 3):
        a, b = (factors[f"{start}.{expert}.up_proj.lora_{side}.weight"] for side in "AB")
        expected["blk.1.ffn_up_exps.weight"][expert] += (6 / len(a) * b @ a).numpy()
    assert_close(as_llama_cpp_adds("base.gguf", "lora.gguf"), expected)


@pytest.mark.parametrize(
    ("options", "types", "tolerance"),
    [
        ({"dtype": "float16"}, ("F16", "F16"), 1e-3),
        ({"quantize": "BF16"}, ("BF16", "BF16"), 1e-2),
        ({"quantize": "Q8_0"}, ("Q8_0", "F16"), 1e-2),
        ({"quantize": "Q8_0", "dtype_for": {"*.lora_b": "float32"}}, ("Q8_0", "F32"), 1e-2),
    ],
)
def test_the_factors_get_the_type_where_their_rows_allow(options, types, tolerance, tmp_path):
    expected = merged_by_peft(make(tmp_path, matrices=[QUERY]))
    quietly("lora", "typed.gguf", base="base", **options)
    assert tuple(types_in("typed.gguf").values()) == types
    assert_close(as_llama_cpp_adds("base.gguf", "typed.gguf"), expected, tolerance)

    quietly("lora", "exact.gguf", base="base")
    quietly("exact.gguf", "later.gguf", **options)
    assert "base" in dict(quietly("typed.gguf", "again.gguf", base="base").left_alone)
    for name in ("later.gguf", "again.gguf"):
        assert (tmp_path / name).read_bytes() == (tmp_path / "typed.gguf").read_bytes()


def test_pefts_copy_of_the_embedding_is_reported_unless_it_has_grown(tmp_path):
    make(tmp_path, matrices=[EMBEDDING], saves_embedding=True)
    copy = "base_model.model.model.embed_tokens.base_layer.weight"
    # Nothing shows that the head, which has no LoRA, is a mere copy.
    with pytest.raises(tensorkeep.SafetensorError, match=r"lm_head\.weight.*--exclude"):
        quietly("lora", "lora.gguf", base="base")
    report = quietly("lora", "lora.gguf", base="base", exclude="*lm_head*")
    assert list(dict(report.left_alone)) == [copy]

    model = tiny_family(tmp_path / "base", "llama")
    model.resize_token_embeddings(650, mean_resizing=False)
    add_lora(model, "lora", [EMBEDDING, HEAD], saves_embedding=True)
    with pytest.raises(tensorkeep.SafetensorError, match=r"\[650, 64\].*vocabulary"):
        quietly("lora", "lora.gguf", base="base")
    with pytest.raises(tensorkeep.SafetensorError, match=r"\[650, 64\].*vocabulary"):
        quietly("base.gguf", "tuned.gguf", adapters=["lora"])


@pytest.mark.parametrize(
    ("family", "matrix", "cause"),
    [
        ("llama-tied-biases", EMBEDDING, "tied to its embedding"),
        ("llama-tied-biases", HEAD, "tied to its embedding"),
        ("deepseek_v2-lite", QUERY, "deepseek2 cannot apply a LoRA to 'blk.0.attn_q.weight'"),
        ("gpt2", "transformer.wpe.weight", "cannot apply a LoRA to 'position_embd.weight'"),
        ("qwen3_vl", "model.visual.blocks.0.attn.qkv.weight", r"adapts 'visual\.\*'"),
    ],
)
def test_a_lora_that_llama_cpp_would_not_apply_is_refused(family, matrix, cause, tmp_path):
    make(tmp_path, family, [matrix])
    for base in ("base", "base.gguf")[: 1 if "visual" in matrix else 2]:
        with pytest.raises(tensorkeep.SafetensorError, match=f"{cause}.*--adapter") as refusal:
            quietly("lora", "lora.gguf", base=base)
        assert matrix.removesuffix("weight") in str(refusal.value)


def test_the_base_is_named_by_the_caller_and_only_for_an_adapter(tmp_path):
    make(tmp_path, matrices=[QUERY])
    path = tmp_path / "lora" / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"base_model_name_or_path": "base"}))
    (tmp_path / "empty").mkdir()
    (tmp_path / "bloom.json").write_text('{"model_type": "bloom"}')
    tiny_family(tmp_path / "wider", "qwen3")
    for arguments, cause in (
        ("lora a.gguf", "with --base. The adapter's config calls it 'base'"),
        ("base a.gguf --base base", "this input is not an adapter"),
        ("lora a.safetensors --base base", "does not end in .gguf"),
        ("lora a.gguf --base empty", "has no config.json"),
        ("lora a.gguf --base absent", "absent"),
        ("lora a.gguf --base bloom.json", "'bloom' is not known"),
        ("lora a.gguf --base wider", "q_proj"),
    ):
        done = run_cli("convert", *arguments.split())
        assert done.returncode != 0
        assert cause in " ".join(done.stderr.split()), arguments
    assert not list(tmp_path.glob("a.*"))


def test_adapted_blocks_get_their_old_type_and_the_others_their_old_bytes(tmp_path):
    make(tmp_path, matrices=[QUERY, "model.layers.2.mlp.down_proj.weight"])
    quietly("base", "small.gguf", quantize="Q4_K_M")
    report = quietly("small.gguf", "tuned.gguf", adapters=["lora"])
    assert types_in("tuned.gguf") == types_in("small.gguf")
    assert keys_in("tuned.gguf") == keys_in("small.gguf")
    pairs = zip(
        *(gguf.GGUFReader(f"{name}.gguf").tensors for name in ("small", "tuned")), strict=True
    )
    changed = [old.name for old, new in pairs if not np.array_equal(old.data, new.data)]
    assert changed == ["blk.0.attn_q.weight", "blk.2.ffn_down.weight"]
    assert [each.name for each in report.quantized] == changed
    assert "1 in all, keep their types" in dict(report.left_alone)["blk.0.attn_q.weight"]
    assert not [key for key in report.skipped if key.startswith("general.")]

    # Any other output gets the sums before they are encoded.
    quietly("lora", "lora.gguf", base="base")
    expected = as_llama_cpp_adds("small.gguf", "lora.gguf")
    assert_close(values_in("tuned.gguf"), expected, 0.1)
    for output, options in (("a.safetensors", {}), ("a.gguf", {"dtype": "float32"})):
        quietly("small.gguf", output, adapters=["lora"], **options)
        assert_close(values_in(output), expected)


def test_a_type_that_cannot_be_encoded_again_becomes_q8_0_with_a_warning(tmp_path):
    writer = gguf.GGUFWriter("base.gguf", "llama")
    ternary = gguf.GGMLQuantizationType.TQ2_0
    writer.add_tensor("w.weight", gguf.quantize(np.ones((2, 256), "f"), ternary), raw_dtype=ternary)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    write_lora({"w.weight.lora_a": (4, 256), "w.weight.lora_b": (2, 4)})
    report = quietly("base.gguf", "tuned.gguf", adapters=["lora.gguf"])
    assert "were TQ2_0, 1 in all, are now Q8_0" in dict(report.left_alone)["w.weight"]
    assert types_in("tuned.gguf") == {"w.weight": "Q8_0"}
    # With no alpha, llama.cpp's scale is 1.
    assert_close(values_in("tuned.gguf"), {"w.weight": np.full((2, 256), 5)}, 1e-3)


@pytest.mark.parametrize("matrix", [EMBEDDING, HEAD])
def test_an_adapter_on_one_of_two_tied_weights_unties_a_gguf_base(matrix, tmp_path):
    adapted = make(tmp_path, "llama-tied-biases", [matrix], saves_embedding=matrix == HEAD)
    module = adapted.get_submodule("base_model.model." + matrix.removesuffix(".weight"))
    expected = values_in("base.gguf")
    expected["output.weight"] = expected["token_embd.weight"].copy()
    adapted_name = "output.weight" if matrix == HEAD else "token_embd.weight"
    expected[adapted_name] += module.get_delta_weight("default").detach().numpy()
    report = quietly("base.gguf", "tuned.gguf", adapters=["lora"])
    assert_close(values_in("tuned.gguf"), expected)
    assert "output.weight" in dict(report.changed)

    quietly("base", "small.gguf", quantize="Q8_0")
    quietly("small.gguf", "tuned.gguf", adapters=["lora"])
    assert types_in("tuned.gguf") == types_in("small.gguf") | {"output.weight": "Q8_0"}


def test_a_head_that_llama_cpp_needs_tied_is_not_untied(tmp_path):
    make(tmp_path, "gemma2", [HEAD])
    with pytest.raises(tensorkeep.SafetensorError, match="cannot be untied"):
        quietly("base.gguf", "tuned.gguf", adapters=["lora"])


PAIR = {"blk.0.attn_q.weight.lora_a": (4, 64), "blk.0.attn_q.weight.lora_b": (64, 4)}


@pytest.mark.parametrize("base", ["base", "base.gguf"])
@pytest.mark.parametrize(
    ("tensors", "keys", "cause"),
    [
        (PAIR, {"architecture": "qwen2"}, "for the architecture 'qwen2', and the base is 'llama'"),
        (PAIR, {"adapter.type": "control_vector"}, "'control_vector'"),
        (PAIR, {"adapter.alora.invocation_tokens": [1, 2]}, "aLoRA"),
        (PAIR, {"adapter.lora.alpha": "much"}, "not a finite number"),
        (PAIR, {"adapter.lora.alpha": float("nan")}, "not a finite number"),
        (PAIR | {"blk.0.attn_q.bias": (64,)}, {}, "no factor"),
        (PAIR | {"blk.0.attn_k.weight.lora_a": (4, 64)}, {}, "attn_k.weight.lora_b', is missing"),
        (PAIR | {"blk.9.attn_q.weight.lora_a": (4, 64)}, {}, "nearest are 'blk.0.attn_q.weight'"),
        (PAIR | {"blk.0.attn_q.weight.lora_b": (64, 3)}, {}, r"\[64, 3\], which do not fit"),
    ],
)
def test_a_gguf_adapter_that_does_not_fit_is_refused(tensors, keys, cause, base, tmp_path):
    tiny_family(tmp_path / "base", "llama")
    quietly("base", "base.gguf")
    write_lora(tensors, **keys)
    with pytest.raises(tensorkeep.SafetensorError, match=f"lora.gguf.*{cause}"):
        quietly(base, "tuned.gguf", adapters=["lora.gguf"])
    assert not (tmp_path / "tuned.gguf").exists()


def test_a_gguf_adapter_takes_a_scale_and_its_norms_are_reported(tmp_path):
    tiny_family(tmp_path / "base", "llama")
    quietly("base", "base.gguf")
    write_lora(PAIR | {"blk.0.attn_norm.weight": (64,)}, **{"adapter.lora.alpha": 2.0})
    report = quietly("base.gguf", "tuned.gguf", adapters=[("lora.gguf", -0.25)])
    assert list(dict(report.left_alone)) == ["blk.0.attn_norm.weight"]
    expected = values_in("base.gguf")
    expected["blk.0.attn_q.weight"] -= 0.5
    assert_close(values_in("tuned.gguf"), expected)


def test_another_programs_gguf_file_is_adapted_under_its_own_names():
    module = "double_blocks.0.img_attn.proj"
    write_gguf("flux.gguf", "flux", {f"{module}.weight": np.ones((32, 32), np.float32)})
    factors = {"lora_A": torch.ones(2, 32), "lora_B": torch.ones(32, 2)}
    save_file(
        {f"diffusion_model.{module}.{side}.weight": each for side, each in factors.items()},
        "lora.safetensors",
    )
    quietly("flux.gguf", "tuned.gguf", adapters=["lora.safetensors"])
    assert_close(values_in("tuned.gguf"), {f"{module}.weight": np.full((32, 32), 3)})
