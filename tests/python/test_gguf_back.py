"""`--layout transformers`. test_families.py brings each family back, and compares its logits."""

import json

import gguf
import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer

import tensorkeep
from family_support import distance, load_whole, outputs_of, tiny_family
from gguf_mix_support import finish
from quantized_support import TEXT, hub_folder, tiny_model, train_bpe
from support import run_cli
from tensorkeep import SafetensorError
from tensorkeep.torch import load_file


@pytest.fixture
def exported(tmp_path):
    tiny_family(tmp_path / "model", "llama3", torch.bfloat16)
    tensorkeep.convert(tmp_path / "model", tmp_path / "a.gguf", durable=False)
    return tmp_path / "a.gguf", outputs_of(load_whole(tmp_path / "model", dtype=torch.float32))


def back(path, name="back", **options):
    return tensorkeep.convert(path, path.parent / name, layout="transformers", **options)


def test_a_real_model_comes_back_with_its_weights_tokens_and_template(tmp_path):
    folder = hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct")
    tensorkeep.convert(folder, tmp_path / "a.gguf", durable=False)
    back(tmp_path / "a.gguf", dtype="bfloat16", durable=False)
    before, after = (load_file(each / "model.safetensors") for each in (folder, tmp_path / "back"))
    assert before.keys() == after.keys()
    assert all(torch.equal(before[name], after[name]) for name in before)
    chat = [{"role": "user", "content": TEXT[:300]}]
    own, made = map(transformers.AutoTokenizer.from_pretrained, (folder, tmp_path / "back"))
    text = own.apply_chat_template(chat, tokenize=False)
    assert made.apply_chat_template(chat, tokenize=False) == text
    assert (
        made(text).input_ids == Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
    )
    assert load_whole(tmp_path / "back").config.eos_token_id == own.eos_token_id


def test_blocks_come_back_as_floats_and_other_steps_see_the_new_names(exported, tmp_path):
    path, expected = exported
    tensorkeep.convert(path, tmp_path / "q.gguf", quantize="Q8_0")
    done = run_cli("convert", tmp_path / "q.gguf", tmp_path / "q", "--layout", "transformers")
    assert done.returncode == 0, done.stderr
    assert 0 < distance(outputs_of(load_whole(tmp_path / "q")), expected) < 0.1

    report = back(path, "fp8", quantize="fp8", keep_float="*.down_proj.weight", dtype="bfloat16")
    assert len(report.quantized) == 4 * 6
    assert distance(outputs_of(load_whole(tmp_path / "fp8")), expected) < 0.5
    back(path, "shards", max_shard_size="100KB", dtype="float32")
    assert distance(outputs_of(load_whole(tmp_path / "shards")), expected) < 1e-4


def test_the_files_beside_the_gguf_are_not_the_models(exported, tmp_path):
    path, _ = exported
    (tmp_path / "config.json").write_text('{"model_type": "other"}')
    (tmp_path / "notes.txt").write_text("mine")
    assert "notes.txt" not in back(path).copied
    assert json.loads((tmp_path / "back/config.json").read_text())["model_type"] == "llama"
    with pytest.raises(SafetensorError, match="exists"):
        back(path)


def test_the_output_may_be_the_folder_of_the_gguf(exported, tmp_path):
    path, expected = exported
    (tmp_path / "own").mkdir()
    path = path.rename(tmp_path / "own/a.gguf")
    back(path, ".", dtype="float32")
    assert path.exists()
    assert distance(outputs_of(load_whole(path.parent)), expected) < 1e-4


def test_keys_are_carried_reported_or_refused(exported, tmp_path):
    path, _ = exported
    added = {"llama.next_year": "1", "general.license": "mit"}
    with pytest.warns(UserWarning, match="next_year"):
        tensorkeep.convert(path, tmp_path / "b.gguf", metadata=added)
    assert list(back(tmp_path / "b.gguf").skipped) == ["llama.next_year"]
    assert tensorkeep.open(tmp_path / "back", "pt").metadata()["general.license"] == "mit"

    tensorkeep.convert(path, tmp_path / "c.gguf", metadata={"llama.attention.value_length": "8"})
    with pytest.raises(SafetensorError, match=r"c\.gguf.*llama\.attention\.value_length"):
        back(tmp_path / "c.gguf", "other")
    assert not (tmp_path / "other").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"exclude": "blk.1.ffn_up.weight"}, r"blk\.1\.ffn_up\.weight.*missing"),
        ({"rename": {"^output.weight": "extra.weight"}}, r"extra\.weight.*no place"),
        ({"metadata": {"llama.feed_forward_length": "32"}}, r"ffn_gate.*keys call for"),
        ({"metadata": {"general.architecture": "mamba"}}, "'mamba'.*no known layout"),
    ],
)
def test_a_file_that_is_not_a_whole_model_is_refused(exported, tmp_path, change, message):
    tensorkeep.convert(exported[0], tmp_path / "b.gguf", **change)
    with pytest.raises(SafetensorError, match=message):
        back(tmp_path / "b.gguf")


def test_the_option_is_refused_where_it_means_nothing(exported, tmp_path):
    with pytest.raises(SafetensorError, match="only a GGUF model"):
        back(tmp_path / "model")
    with pytest.raises(SafetensorError, match="needs a folder"):
        back(exported[0], "b.gguf")
    with pytest.raises(SafetensorError, match="no layout 'mlx'"):
        tensorkeep.convert(exported[0], tmp_path / "b", layout="mlx")


def test_the_factors_of_llama_3_give_its_published_settings(tmp_path):
    published = {
        "rope_type": "llama3",
        "rope_theta": 500000.0,
        "factor": 32.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 8192,
    }
    tiny_model(
        tmp_path / "m", head_dim=64, rope_parameters=dict(published), max_position_embeddings=131072
    )
    train_bpe(tmp_path / "m")
    tensorkeep.convert(tmp_path / "m", tmp_path / "a.gguf")
    factors = next(t for t in gguf.GGUFReader(tmp_path / "a.gguf").tensors if "rope" in t.name)
    assert np.count_nonzero((factors.data > 1) & (factors.data < 32)) > 1
    back(tmp_path / "a.gguf")
    assert json.loads((tmp_path / "back/config.json").read_text())["rope_parameters"] == published


def with_flag(path, key, value):
    changed = path.with_name("changed.gguf")
    tensorkeep.convert(path, changed, metadata={key: value}, force=True, durable=False)
    return changed


def test_one_file_reports_the_config_that_it_cannot_hold(exported):
    assert "config" in back(exported[0], "one.safetensors").skipped["(other files)"]


def test_attention_that_is_not_causal_is_reported(exported):
    key = "llama.attention.causal"
    assert key in back(with_flag(exported[0], key, "false")).skipped
    assert key not in back(with_flag(exported[0], key, "true"), "causal").skipped


def test_granite_without_rope_is_refused(tmp_path):
    key = "granite.rope.scaling.finetuned"
    tiny_family(tmp_path / "model", "granite")
    tensorkeep.convert(tmp_path / "model", tmp_path / "a.gguf", durable=False)
    with pytest.raises(SafetensorError, match=f"{key}.*RoPE"):
        back(with_flag(tmp_path / "a.gguf", key, "false"))
    assert not back(with_flag(tmp_path / "a.gguf", key, "true")).skipped


def test_the_bias_of_a_router_is_not_rounded(tmp_path):
    name = "model.layers.1.mlp.gate.e_score_correction_bias"
    model = tiny_family(tmp_path / "model", "deepseek_v3")
    tensorkeep.convert(tmp_path / "model", tmp_path / "a.gguf", durable=False)
    back(tmp_path / "a.gguf", dtype="bfloat16")
    weights = load_file(tmp_path / "back/model.safetensors")
    assert torch.equal(weights.pop(name), model.state_dict()[name])
    assert weights["model.layers.1.mlp.gate.weight"].dtype == torch.bfloat16


def test_a_size_that_is_listed_for_each_layer_comes_back(exported, tmp_path):
    path, expected = exported
    reader = gguf.GGUFReader(path)
    writer = gguf.GGUFWriter(tmp_path / "listed.gguf", "llama")
    for key, field in reader.fields.items():
        if key.endswith("head_count_kv"):
            writer.add_array(key, [field.contents()] * 4)
        elif not key.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(key, field.contents(), *field.types[:2])
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, gguf.dequantize(tensor.data, tensor.tensor_type))
    finish(writer)
    back(tmp_path / "listed.gguf")
    assert distance(outputs_of(load_whole(tmp_path / "back")), expected) < 1e-4
