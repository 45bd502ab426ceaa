"""BERT, RoBERTa and T5: the published checkpoints' forms, and what is refused."""

import json

import gguf
import pytest
import torch

import tensorkeep
from family_support import distance, load_whole, outputs_of, tiny_family
from gguf_mix_support import finish
from quantized_support import change_weights
from tensorkeep import SafetensorError
from tensorkeep.torch import load_file, load_rank
from tokenizer_support import export, keys_of, restore, write_json

# What Transformers 4 wrote, besides the sizes.
OLD_BERT = {
    "directionality": "bidi",
    "gradient_checkpointing": False,
    "output_past": True,
    "pooler_fc_size": 768,
    "pooler_num_attention_heads": 12,
    "pooler_num_fc_layers": 3,
    "pooler_size_per_head": 128,
    "pooler_type": "first_token_transform",
    "position_embedding_type": "absolute",
}
OLD_T5 = {"n_positions": 512, "output_past": True, "task_specific_params": {"summarization": {}}}
NEWER_T5_KEYS = "scale_decoder_outputs tie_word_embeddings dense_act_fn is_gated_act"


def made(tmp_path, name, without="", **changes):
    folder = tmp_path / "model"
    tiny_family(folder, name)
    config = json.loads((folder / "config.json").read_text())
    config = {key: value for key, value in config.items() if key not in without.split()}
    (folder / "config.json").write_text(json.dumps(config | changes))
    return folder


def tensors_of(path):
    return {each.name: torch.tensor(each.data) for each in gguf.GGUFReader(path).tensors}


def as_llama_cpps_converter(path, keys=(), **changes):
    """Write the file again without some keys. A tensor that is changed to None is left out."""
    reader = gguf.GGUFReader(path)
    other = path.with_name("theirs.gguf")
    writer = gguf.GGUFWriter(other, reader.fields["general.architecture"].contents())
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", "general.")) and key not in keys:
            items = field.types[1] if len(field.types) > 1 else None
            writer.add_key_value(key, field.contents(), field.types[0], items)
    for name, tensor in (tensors_of(path) | changes).items():
        if tensor is not None:
            writer.add_tensor(name, tensor.numpy())
    finish(writer)
    return other


def test_the_first_berts_names_and_keys_are_known(tmp_path):
    folder = made(tmp_path, "bert-masked", **OLD_BERT)
    expected = tensors_of(export(folder)[0])

    def make_old(weights):
        for name in [name for name in weights if "LayerNorm" in name]:
            weights[name.replace("m.weight", "m.gamma").replace("m.bias", "m.beta")] = weights.pop(
                name
            )
        weights["bert.embeddings.position_ids"] = torch.arange(256)[None]

    change_weights(folder, make_old)
    path, skipped = export(folder)
    assert skipped.keys() == {"hidden_act", "cls.*"}
    torch.testing.assert_close(tensors_of(path), expected, rtol=0, atol=0)
    assert restore(path)[1].keys() == {"pooler.dense"}


def test_a_classifier_keeps_its_labels_and_its_class(tmp_path):
    sigmoid = {"activation_fn": "torch.nn.modules.activation.Sigmoid", "version": "4.1.0"}
    folder = made(tmp_path, "xlm-roberta-classifier", sentence_transformers=sigmoid)
    path, skipped = export(folder)
    assert skipped.keys() == {"hidden_act", "sentence_transformers.activation_fn"}
    keys = keys_of(path)
    assert keys["bert.classifier.output_labels"] == ["no", "maybe", "yes"]
    assert (keys["bert.pooling_type"], keys["bert.context_length"]) == (4, 256)
    back = load_whole(restore(path)[0])
    assert type(back).__name__ == "XLMRobertaForSequenceClassification"
    assert back.config.label2id == {"no": 0, "maybe": 1, "yes": 2}


@pytest.mark.parametrize("name", ["bert", "roberta", "xlm-roberta", "t5", "t5-encoder"])
def test_the_names_and_the_class_come_back(name, tmp_path):
    folders = [made(tmp_path, name)]
    folders.append(restore(export(folders[0])[0])[0])
    before, after = (load_file(each / "model.safetensors").keys() for each in folders)
    assert before == after
    before, after = (json.loads((each / "config.json").read_text()) for each in folders)
    assert before["architectures"] == after["architectures"]


def test_a_classifier_that_lost_its_pooler_does_not_come_back(tmp_path):
    path = export(made(tmp_path, "bert-reranker"))[0]
    with pytest.raises(SafetensorError, match=r"cls\.weight.*use the original model"):
        restore(as_llama_cpps_converter(path, **{"cls.weight": None, "cls.bias": None}))


def test_the_first_t5_comes_back_from_either_converter(tmp_path):
    folder = made(tmp_path, "t5", NEWER_T5_KEYS + " feed_forward_proj num_decoder_layers", **OLD_T5)
    expected = outputs_of(load_whole(folder))
    unused = {"decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight": (32, 4)}
    change_weights(folder, lambda all: all.update({k: torch.ones(v) for k, v in unused.items()}))
    path, skipped = export(folder)
    assert not skipped
    norm = load_file(folder / "model.safetensors")["decoder.final_layer_norm.weight"]
    assert torch.equal(tensors_of(path)["dec.output_norm.weight"], norm / 8)

    changes = {
        "dec.output_norm.weight": norm,
        "dec.blk.0.cross_attn_rel_b.weight": torch.ones(32, 4),
    }
    theirs = as_llama_cpps_converter(path, ["t5.decoder_output_norm_factor"], **changes)
    for each in (path, theirs):
        back, skipped = restore(each)
        assert not skipped
        assert "_gguf_" not in (back / "config.json").read_text()
        assert distance(outputs_of(load_whole(back)), expected) < 1e-5


def test_flan_t5_keeps_its_own_head_unscaled(tmp_path):
    folder = made(tmp_path, "t5-flan", NEWER_T5_KEYS, tie_word_embeddings=False, **OLD_T5)
    head = torch.randn(640, 64)
    change_weights(folder, lambda weights: weights.update({"lm_head.weight": head}))
    path, skipped = export(folder)
    assert not skipped
    norm = load_file(folder / "model.safetensors")["decoder.final_layer_norm.weight"]
    assert torch.equal(tensors_of(path)["dec.output_norm.weight"], norm)
    assert torch.equal(tensors_of(path)["output.weight"], head)
    assert distance(*(outputs_of(load_whole(each)) for each in (restore(path)[0], folder))) < 1e-5


def test_the_configs_class_chooses_t5s_encoder(tmp_path):
    path, skipped = export(made(tmp_path, "t5", architectures=["T5EncoderModel"]))
    assert (keys_of(path)["general.architecture"], set(skipped)) == ("t5encoder", {"decoder.*"})


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("bert", "hidden_act", "relu"),
        ("bert", "position_embedding_type", "relative_key"),
        ("bert", "is_decoder", True),
        ("bert", "num_attention_heads", 5),
        ("roberta", "pad_token_id", None),
        ("roberta", "max_position_embeddings", 2),
        ("t5", "relative_attention_max_distance", 64),
        ("t5", "feed_forward_proj", "gated-silu"),
        ("t5", "feed_forward_proj", "gelu"),
        ("t5", "num_decoder_layers", 4),
        ("t5", "dense_act_fn", "silu"),
    ],
)
def test_what_llama_cpp_would_not_compute_is_refused(name, key, value, tmp_path):
    folder = made(tmp_path, name, NEWER_T5_KEYS)
    write_json(folder / "config.json", **{key: value})
    with pytest.raises(SafetensorError, match=rf"config\.json.*{key}"):
        export(folder)


def test_t5_in_four_bits_of_compressed_tensors_is_written_only_on_request(tmp_path):
    folder = made(tmp_path, "t5")
    with pytest.raises(SafetensorError, match=r"fails to load T5 in mxfp4.*--quantize-only"):
        tensorkeep.convert(folder, tmp_path / "packed", quantize="mxfp4")
    tensorkeep.convert(folder, tmp_path / "packed", quantize="mxfp4", quantize_only="*")
    # When this fails, Transformers has learnt to load it, and the refusal can go.
    with pytest.raises(AttributeError, match="weight"):
        load_whole(tmp_path / "packed")


def test_the_stage_where_t5s_decoder_starts_has_what_it_needs(tmp_path):
    folder = made(tmp_path, "t5")
    bias = "decoder.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
    share = load_rank(folder, rank=1, world_size=2, stage=1, stages=4)
    assert {"shared.weight", "encoder.final_layer_norm.weight"} < share.keys()
    assert torch.equal(share[bias], load_file(folder / "model.safetensors")[bias][:, 2:])
