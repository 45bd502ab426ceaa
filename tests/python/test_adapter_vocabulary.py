"""Adapters on tied weights, and those that grow the vocabulary. PEFT's merge of a LoRA would change
both of two tied weights, so the judge is the model that was trained."""

import pytest
import torch
from safetensors.torch import load_file, save_model

import tensorkeep
from adapter_support import adapt, assert_within_one_unit, train_adapter
from family_support import IDS, distance, load_whole, outputs_of, tiny_family
from model_support import config_of, convert, left_alone, metadata_of
from quantized_support import edit_json, tiny_model, train_bpe, train_sentencepiece

BOTH = ["embed_tokens", "lm_head"]
# With whether the two stay tied.
TIE_CASES = {
    "inner layers": ({}, True),
    "LoRA on the embedding": ({"target_modules": ["embed_tokens"]}, False),
    "LoRA on the head": ({"target_modules": ["lm_head"]}, False),
    "LoRA on both": ({"target_modules": BOTH}, False),
    "one LoRA for both": ({"target_modules": BOTH, "ensure_weight_tying": True}, True),
    "a copy of the embedding": ({"modules_to_save": ["embed_tokens"]}, False),
    "a copy of the head": ({"modules_to_save": ["lm_head"]}, False),
    "copies of both": ({"modules_to_save": BOTH}, False),
    "one copy for both": ({"modules_to_save": BOTH, "ensure_weight_tying": True}, True),
    "tokens": ({"trainable_token_indices": [IDS[3], IDS[0]]}, True),
    "other tokens for each": (
        {"trainable_token_indices": {"embed_tokens": [IDS[3]], "lm_head": [7, 8]}},
        False,
    ),
}


def tied_base(folder, storage="once"):
    model = tiny_model(folder, tie_word_embeddings=True)
    if storage == "alias":
        save_model(model, folder / "model.safetensors", {"format": "pt"})
    elif storage == "pickle":
        (folder / "model.safetensors").unlink()
        torch.save(model.state_dict(), folder / "pytorch_model.bin")
    return load_whole(folder)


@pytest.mark.parametrize("storage", ["once", "alias", "pickle", "grown"])
@pytest.mark.parametrize("case", TIE_CASES)
def test_tied_weights_are_untied_if_the_adapter_treats_them_differently(tmp_path, case, storage):
    settings, stays_tied = TIE_CASES[case]
    model, ids = tied_base(tmp_path / "base", storage), IDS
    if storage == "grown":
        model.resize_token_embeddings(648)
        ids = [*IDS, 647, 641]
    adapted = adapt(model, tmp_path / "lora", **{"target_modules": ["v_proj"]} | settings)
    report = convert(tmp_path / "base", tmp_path / "out", adapters=tmp_path / "lora")
    assert left_alone(report) == ({"tokenizer"} if storage == "grown" else set())
    assert config_of(tmp_path / "out")["tie_word_embeddings"] is stays_tied
    assert distance(outputs_of(load_whole(tmp_path / "out"), ids), outputs_of(adapted, ids)) < 1e-5
    stored = load_file(tmp_path / "out/model.safetensors")
    if storage != "pickle":
        assert (
            len({"lm_head.weight", "model.embed_tokens.weight"} & stored.keys()) == 2 - stays_tied
        )
    if storage == "alias":
        assert len(metadata_of(tmp_path / "out/model.safetensors")) == 1 + stays_tied


@pytest.mark.parametrize("family", ["qwen3_vl", "qwen2_5_vl-tied-yarn", "gemma3"])
def test_a_wrapped_text_model_is_untied_and_grown(tmp_path, family):
    tiny_family(tmp_path / "base", family)
    model = load_whole(tmp_path / "base")
    model.resize_token_embeddings(656)
    adapted = adapt(
        model,
        tmp_path / "lora",
        target_modules=["v_proj"],
        modules_to_save=BOTH,
        saving={"save_embedding_layers": True},
    )
    convert(tmp_path / "base", tmp_path / "out", adapters=tmp_path / "lora")
    assert distance(outputs_of(load_whole(tmp_path / "out")), outputs_of(adapted)) < 1e-5


SMALL = {"vocab_size": 640, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
BART = {
    "decoder_layers": 1,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 8,
    "decoder_ffn_dim": 8,
}
FIXED_TIES = {
    "t5": ("AutoModelForSeq2SeqLM", SMALL | {"d_kv": 8, "d_ff": 48}, "q"),
    "bart": ("AutoModelForSeq2SeqLM", SMALL | BART, "q_proj"),
    "bert": ("AutoModelForMaskedLM", SMALL, "query"),
    "roberta": ("AutoModelForMaskedLM", SMALL, "query"),
    "distilbert": ("AutoModelForMaskedLM", SMALL, "q_lin"),
}


def small_base(folder, model_type, auto, settings):
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **settings)
    model = getattr(transformers, auto).from_config(config)
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) * 0.1
    model.save_pretrained(folder)
    return load_whole(folder)


@pytest.mark.parametrize("stores_copies", [False, True])
@pytest.mark.parametrize("change", ["tokens", "grown", "biases"])
@pytest.mark.parametrize("model_type", FIXED_TIES)
def test_weights_that_cannot_be_untied_change_together(tmp_path, model_type, change, stores_copies):
    auto, sizes, target = FIXED_TIES[model_type]
    model = small_base(tmp_path / "base", model_type, auto, sizes)
    if stores_copies:
        (tmp_path / "base/model.safetensors").unlink()
        torch.save(model.state_dict(), tmp_path / "base/pytorch_model.bin")
    if change == "grown":
        model.resize_token_embeddings(650)
    settings = {"tokens": {"trainable_token_indices": IDS[:3]}, "biases": {"bias": "all"}}.get(
        change, {}
    )
    adapted = adapt(model, tmp_path / "lora", target_modules=[target], **settings)
    report = convert(tmp_path / "base", tmp_path / "out", adapters=tmp_path / "lora")
    assert left_alone(report) == ({"tokenizer"} if change == "grown" else set())
    assert distance(outputs_of(load_whole(tmp_path / "out")), outputs_of(adapted)) < 1e-5


@pytest.mark.parametrize(
    ("model_type", "target"),
    [
        ("biogpt", "embed_tokens"),
        ("openai-gpt", "tokens_embed"),
        ("gpt_neox", "lm_head"),
        ("opt", "embed_tokens"),
    ],
)
def test_embeddings_and_heads_under_other_names(tmp_path, model_type, target):
    sizes = SMALL | ({"word_embed_proj_dim": 32} if model_type == "opt" else {})
    model = small_base(tmp_path / "base", model_type, "AutoModelForCausalLM", sizes)
    adapted = adapt(model, tmp_path / "lora", target_modules=[target])
    assert not convert(tmp_path / "base", tmp_path / "out", adapters=tmp_path / "lora").left_alone
    assert distance(outputs_of(load_whole(tmp_path / "out")), outputs_of(adapted)) < 1e-5


def test_a_guess_at_the_heads_name_gets_a_warning(tmp_path):
    adapt(tied_base(tmp_path / "base"), tmp_path / "lora", target_modules=["embed_tokens"])
    edit_json(tmp_path / "base/config.json", lambda config: config.update(model_type="new"))
    report = convert(tmp_path / "base", tmp_path / "out", adapters=tmp_path / "lora")
    assert left_alone(report) == {"lm_head.weight"}


def test_a_reward_model_with_a_new_token_needs_no_language_head(tmp_path):
    from transformers import AutoModelForSequenceClassification

    tiny_model(tmp_path / "base")
    model = AutoModelForSequenceClassification.from_pretrained(tmp_path / "base", num_labels=1)
    model.resize_token_embeddings(641)
    adapted = adapt(model, tmp_path / "lora", task_type="SEQ_CLS", target_modules=["v_proj"])
    report = convert(tmp_path / "base", tmp_path / "out", adapters=tmp_path / "lora")
    assert left_alone(report) == {"lm_head.weight", "tokenizer"}
    ids = [*IDS, 640]
    assert distance(outputs_of(load_whole(tmp_path / "out"), ids), outputs_of(adapted, ids)) < 1e-5


def test_a_tokenizer_that_outgrows_the_embedding_gets_a_warning(tmp_path):
    tiny_model(tmp_path / "base", vocab_size=600)
    tokenizer = train_bpe(tmp_path / "base")
    train_adapter(tmp_path / "base", tmp_path / "lora", target_modules=["v_proj"])
    tokenizer.add_special_tokens(["<|end|>"])
    tokenizer.save(str(tmp_path / "lora/tokenizer.json"))
    report = convert(tmp_path / "base", tmp_path / "out", adapters=tmp_path / "lora")
    assert left_alone(report) == {"tokenizer.json"}


@pytest.mark.parametrize(
    "settings", [{"target_modules": ["lm_head"]}, {"modules_to_save": ["shared"]}]
)
def test_an_encoder_decoder_cannot_be_untied(tmp_path, settings):
    model = small_base(tmp_path / "t5", "t5", *FIXED_TIES["t5"][:2])
    adapt(model, tmp_path / "lora", **{"target_modules": ["q"]} | settings)
    with pytest.raises(tensorkeep.SafetensorError, match="cannot untie"):
        tensorkeep.open(tmp_path / "t5", adapters=tmp_path / "lora")


def test_a_lora_on_a_masked_language_models_embedding_gets_a_warning(tmp_path):
    model = small_base(tmp_path / "bert", "bert", *FIXED_TIES["bert"][:2])
    adapt(model, tmp_path / "lora", target_modules=["word_embeddings"])
    report = convert(tmp_path / "bert", tmp_path / "out", adapters=tmp_path / "lora")
    assert left_alone(report) == {"bert.embeddings.word_embeddings.weight"}


def test_a_later_adapter_keeps_what_an_earlier_did_to_the_embedding(tmp_path):
    base = tmp_path / "base"
    start = tiny_model(base).state_dict()["model.embed_tokens.weight"]
    exact = start.clone()
    for name in ("a", "bb"):
        adapted = train_adapter(base, tmp_path / name, target_modules=["embed_tokens"])
        exact += adapted.merge_and_unload().model.embed_tokens.weight.data - start
    assert not convert(
        base, tmp_path / "out", adapters=[tmp_path / "a", tmp_path / "bb"]
    ).left_alone
    found = load_file(tmp_path / "out/model.safetensors")["model.embed_tokens.weight"]
    assert_within_one_unit({"": found}, {"": exact})

    train_adapter(base, tmp_path / "c", target_modules=["v_proj"], modules_to_save=["embed_tokens"])
    report = convert(base, tmp_path / "lost", adapters=[tmp_path / "a", tmp_path / "c"])
    assert left_alone(report) == {"model.embed_tokens.weight"}


def test_trained_tokens_grow_an_embedding_that_was_not_saved(tmp_path):
    model = tied_base(tmp_path / "base")
    model.resize_token_embeddings(643)
    settings = {"target_modules": ["v_proj"], "saving": {"save_embedding_layers": False}}
    adapted = adapt(model, tmp_path / "lora", trainable_token_indices=[642, 640, 641], **settings)
    convert(tmp_path / "base", tmp_path / "out", adapters=tmp_path / "lora")
    ids = [*IDS, 640, 642]
    assert distance(outputs_of(load_whole(tmp_path / "out"), ids), outputs_of(adapted, ids)) < 1e-5

    edit_json(
        tmp_path / "lora/adapter_config.json",
        lambda c: c.update(trainable_token_indices=[642, 640, 2**40]),
    )
    with pytest.raises(tensorkeep.SafetensorError, match="row for token 641"):
        tensorkeep.open(tmp_path / "base", adapters=tmp_path / "lora")


def test_a_head_that_did_not_grow_with_the_embedding_is_refused(tmp_path):
    model = tiny_model(tmp_path / "base")
    model.resize_token_embeddings(648)
    adapt(model, tmp_path / "lora", target_modules=["embed_tokens"])
    with pytest.raises(
        tensorkeep.SafetensorError, match=r"lacks the new rows of 'lm_head\.weight'"
    ):
        tensorkeep.open(tmp_path / "base", adapters=tmp_path / "lora")


@pytest.mark.parametrize("train", [train_bpe, train_sentencepiece])
def test_the_adapters_tokenizer_goes_into_the_folder_and_into_gguf(tmp_path, train):
    import gguf
    import transformers

    base, lora = tmp_path / "base", tmp_path / "lora"
    model = tiny_model(base, vocab_size=600)
    train(base)
    if train is train_sentencepiece:
        (base / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizer"}')
    (base / "chat_template.jinja").write_text("old")
    (base / "special_tokens_map.json").write_text('{"bos_token": "<s>", "eos_token": "</s>"}')
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    tokenizer.add_special_tokens({"eos_token": "<|end|>", "pad_token": "<|pad|>"})
    tokenizer.chat_template = {"default": "new", "tools": "with tools"}
    model.resize_token_embeddings(len(tokenizer))
    adapt(model, lora, target_modules=["v_proj"], modules_to_save=BOTH)
    tokenizer.save_pretrained(lora)

    assert not convert(base, tmp_path / "out", adapters=lora).left_alone
    found = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    assert found.eos_token_id == tokenizer.eos_token_id >= 600
    assert found.chat_template == tokenizer.chat_template
    assert found.encode("the License<|end|>") == tokenizer.encode("the License<|end|>")
    assert load_whole(tmp_path / "out").config.vocab_size == len(tokenizer)

    convert(base, tmp_path / "out.gguf", adapters=lora)
    fields = gguf.GGUFReader(tmp_path / "out.gguf").fields
    assert fields["tokenizer.ggml.tokens"].contents()[tokenizer.eos_token_id] == "<|end|>"
    assert fields["tokenizer.ggml.eos_token_id"].contents() == tokenizer.eos_token_id
    assert fields["tokenizer.chat_template"].contents() == "new"
    assert fields["tokenizer.chat_template.tools"].contents() == "with tools"
