"""Our GGUF files in llama.cpp, whose programs are in the folder `LLAMA_CPP`."""

import json
import os
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer

import tensorkeep
from quantized_support import TEXT, hub_folder, tiny_model, train_bpe, train_sentencepiece
from test_gguf_writing import TYPES, values_of

PROGRAMS = Path(os.environ["LLAMA_CPP"])
PROMPT = " ".join(TEXT.split()[20:60])
SAMPLES = [
    PROMPT,
    "It's 2024, and I'LL pay $1234567.89!!\n\n  def f(x):\r\n\treturn x**2   \n",
    "naïve café, 你好世界 🙂 Привет CamelCase/path",
]
WORDS = r"[^\r\n\p{L}\p{N}]?\p{L}+"
REST = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3 = rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|{WORDS}|\p{{N}}{{1,3}}{REST}"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN = "|".join(rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}{a}{LOWER}{b}" for a, b in ("*+", "+*"))
TEKKEN += r"|\p{N}" + REST.replace(r"+[\r\n]*", r"+[\r\n/]*")


def run(program, *arguments):
    command = [PROGRAMS / program, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, check=False)
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-3000:]
    return done.stdout.decode(errors="replace")


def export(folder, output, kind="F32"):
    tensorkeep.convert(folder, output, quantize=kind, durable=False, force=True)
    return output


def tokens_of(model, text):
    model.with_suffix(".txt").write_bytes(text.encode())
    return json.loads(
        run("llama-tokenize", "-m", model, "-f", model.with_suffix(".txt"), "--ids", "--no-escape")
    )


def distance_of_logits(path, model):
    exact = ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "--no-warmup", "-c", 256]
    run(
        "llama-debug",
        "-m",
        path,
        "-p",
        PROMPT,
        "--save-logits",
        "--logits-output-dir",
        path.parent,
        *exact,
    )
    found = np.fromfile(path.parent / f"llamacpp-{path.stem}.bin", np.float32)
    with torch.no_grad():
        expected = model.float()(torch.tensor([tokens_of(path, PROMPT)])).logits[0, -1].numpy()
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_a_real_model_has_the_tokens_and_the_greedy_output_of_transformers(name, tmp_path):
    folder = hub_folder(name)
    path = export(folder, tmp_path / "model.gguf")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    for text in [*SAMPLES, TEXT, "<|im_start|>user\nHi<|im_end|><|endoftext|>"]:
        assert tokens_of(path, text) == tokenizer.encode(text).ids
    prompt = "The three primary colours are"
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    ids = model.generate(
        torch.tensor([tokenizer.encode(prompt).ids]), max_new_tokens=24, do_sample=False
    )
    assert (
        run("llama-simple", "-m", path, "-n", 24, prompt).strip()
        == tokenizer.decode(ids[0].tolist()).strip()
    )
    path.unlink()


ROPE = {"rope_theta": 500.0, "factor": 4.0}
SHORT = {"original_max_position_embeddings": 64}


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("llama", {}),
        ("llama", {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True}),
        ("llama", {"rope_parameters": {"rope_type": "linear", **ROPE}}),
        (
            "llama",
            {
                "rope_parameters": {
                    "rope_type": "llama3",
                    "low_freq_factor": 1.0,
                    "high_freq_factor": 4.0,
                    **ROPE,
                    **SHORT,
                }
            },
        ),
        ("mistral", {"head_dim": 32}),
        ("qwen2", {}),
        (
            "qwen2",
            {
                "rope_parameters": {"rope_type": "yarn", **ROPE, **SHORT},
                "max_position_embeddings": 256,
            },
        ),
        ("qwen3", {}),
        ("gpt2", {"n_inner": 96}),
    ],
)
def test_each_architecture_gives_the_logits_of_transformers(model_type, settings, tmp_path):
    model = tiny_model(tmp_path, model_type, **settings)
    train_bpe(tmp_path)
    path = export(tmp_path, tmp_path / "model.gguf")
    assert distance_of_logits(path, model) < 2e-3

    config = json.loads((tmp_path / "config.json").read_text())
    if rope := config.pop("rope_parameters", None):
        config |= {"rope_theta": rope.pop("rope_theta"), "rope_scaling": rope}
        (tmp_path / "config.json").write_text(json.dumps(config))
        assert export(tmp_path, tmp_path / "older.gguf").read_bytes() == path.read_bytes()


@pytest.mark.filterwarnings("ignore:MXFP4_MOE")
@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("llama", {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 11}),
        ("qwen3", {"hidden_size": 288, "intermediate_size": 96, "tie_word_embeddings": True}),
        ("gpt2", {"hidden_size": 256, "num_hidden_layers": 9}),
    ],
)
def test_each_type_runs_and_is_llama_quantizes_mix_with_no_more_error(
    model_type, settings, kind, tmp_path
):
    model = tiny_model(tmp_path, model_type, **settings)
    train_bpe(tmp_path)
    exact, ours = (
        export(tmp_path, tmp_path / "exact.gguf"),
        export(tmp_path, tmp_path / "ours.gguf", kind),
    )
    run("llama-quantize", exact, tmp_path / "theirs.gguf", kind)
    readers = [gguf.GGUFReader(tmp_path / f"{name}.gguf") for name in ("exact", "ours", "theirs")]
    types = [{each.name: each.tensor_type for each in reader.tensors} for reader in readers]
    assert types[1] == types[2]
    truth, found, peer = map(values_of, readers)
    for name, values in truth.items():
        assert np.linalg.norm(found[name] - values) <= np.linalg.norm(peer[name] - values), name
    limit = {"Q2": 1.2, "Q3": 1.0, "Q4": 0.6, "Q5": 0.35, "Q6": 0.2}.get(kind.lstrip("I")[:2], 0.1)
    assert distance_of_logits(ours, model) < limit


@pytest.mark.parametrize(
    ("pattern", "ignore_merges"),
    [
        (None, False),
        (LLAMA3, True),
        (LLAMA3, False),
        (LLAMA3.replace("{1,3}", ""), False),
        (TEKKEN, True),
    ],
)
def test_each_way_of_splitting_gives_the_tokenizers_tokens(pattern, ignore_merges, tmp_path):
    tiny_model(tmp_path)
    tokenizer = train_bpe(tmp_path, pattern, ignore_merges)
    path = export(tmp_path, tmp_path / "model.gguf")
    for text in [*SAMPLES, TEXT, "a</s>b"]:
        assert tokens_of(path, text) == tokenizer.encode(text).ids


@pytest.mark.parametrize(
    "kept", [["tokenizer.model"], ["tokenizer.json"], ["tokenizer.model", "tokenizer.json"]]
)
def test_a_sentencepiece_tokenizer_gives_its_own_tokens(kept, tmp_path):
    tiny_model(tmp_path)
    pieces = train_sentencepiece(tmp_path)
    if "tokenizer.json" in kept:
        transformers.LlamaTokenizer.from_pretrained(tmp_path, add_bos_token=True).save_pretrained(
            tmp_path
        )
    if "tokenizer.model" not in kept:
        (tmp_path / "tokenizer.model").unlink()
    path = export(tmp_path, tmp_path / "model.gguf")
    for text in [*SAMPLES, TEXT]:
        assert tokens_of(path, text) == pieces.encode(text, add_bos=True)
