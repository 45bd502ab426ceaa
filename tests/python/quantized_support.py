"""Small models and tokenizers, for the tests of quantization and GGUF."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
import torch

from tensorkeep.torch import load_file, save_file

FIXTURES = Path(__file__).parent.parent / "fixtures" / "quantized"
TEXT = (Path(__file__).parents[2] / "LICENSE").read_text()


def digest(tensor):
    """Of the dtype, the shape and the values. Libraries differ in the signs of zeros."""
    values = (tensor.detach().float() + 0.0).contiguous().numpy().tobytes()
    return f"{tensor.dtype} {list(tensor.shape)} {hashlib.sha256(values).hexdigest()[:16]}"


def distance(found, expected):
    return ((found.float() - expected.float()).norm() / expected.float().norm()).item()


def logits_of(folder):
    """Every key must be found, and be needed."""
    from transformers import AutoModelForCausalLM

    model, loading = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(loading.values()), loading
    with torch.no_grad():
        return model(torch.arange(3, 200, 13)[None]).logits


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def change_weights(folder, change):
    weights = load_file(folder / "model.safetensors")
    change(weights)
    save_file(weights, folder / "model.safetensors")


def one_shard_for_each_tensor(source, folder):
    """Copy a model so that no weight has two parts in one file, and return the files."""
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    for number, (name, tensor) in enumerate(load_file(source / "model.safetensors").items()):
        save_file({name: tensor}, folder / f"part-{number:02}.safetensors")
    return sorted(folder.glob("*.safetensors"))


def tiny_model(folder, model_type="llama", dtype=torch.float32, **settings):
    """Save a random model with fewer KV heads than heads, and no parameter left at 0 or 1."""
    import transformers

    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    if model_type != "gpt2":
        sizes |= {"intermediate_size": 128, "num_key_value_heads": 2}
    if model_type.startswith(("qwen3", "gemma")):
        sizes["head_dim"] = 32
    tokens = {"vocab_size": 640, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": None}
    config = transformers.AutoConfig.for_model(model_type, **sizes | tokens | settings)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) * (parameter.shape[-1] ** -0.5)
    model.to(dtype).save_pretrained(folder)
    return model


def train_sentencepiece(folder, **settings):
    """As Llama's was trained."""
    import sentencepiece

    folder.mkdir(exist_ok=True)
    options = {
        "model_type": "bpe",
        "byte_fallback": True,
        "vocab_size": 600,
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
        "split_digits": True,
        "minloglevel": 2,
    }
    with (folder / "tokenizer.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(TEXT.splitlines()), model_writer=file, **options | settings
        )
    return sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model"))


def train_bpe(folder, pattern=None, ignore_merges=False, size=600):
    """A byte-level tokenizer, which splits as GPT-2's does or by `pattern`."""
    from tokenizers import Regex, Tokenizer, models, pre_tokenizers, trainers

    steps = [pre_tokenizers.Split(Regex(pattern), "isolated")] if pattern else []
    steps.append(pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not pattern))
    tokenizer = Tokenizer(models.BPE(ignore_merges=ignore_merges))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=["<pad>", "<s>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([TEXT, "12345 2024 " * 50], trainer)
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


def hub_folder(name, *inner_files):
    from huggingface_hub import hf_hub_download, snapshot_download

    wanted = {"allow_patterns": ["*.json", "*.txt", "model.safetensors"], "ignore_patterns": "*/*"}
    try:
        for file in inner_files:
            hf_hub_download(name, file)
        return Path(snapshot_download(name, **wanted))
    except Exception as error:  # offline, the type depends on the Hub client's HTTP library
        pytest.skip(f"cannot get {name}: {error}")
