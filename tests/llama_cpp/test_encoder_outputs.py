"""BERT, RoBERTa, T5 and pooled models give the same in llama.cpp as in their own libraries."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from test_llama_cpp import PROMPT, export, run, tokens_of

from family_support import FAMILIES, distance, families_that, outputs_of, tiny_family
from quantized_support import TEXT, hub_folder
from test_pooling import write_modules
from tokenizer_support import restore

EXACT = ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "--no-warmup", "-t", 1]
SENTENCE = "The quick brown fox jumps over the lazy dog in Berlin."


def embed(path):
    """The prompt's embedding, normalized, from a program that also tokenizes it."""
    saving = ["--save-logits", "--logits-output-dir", path.parent, "--embedding"]
    run("llama-debug", "-m", path, "-p", PROMPT, "--embd-normalize", 2, *saving, *EXACT)
    return np.fromfile(path.parent / f"llamacpp-{path.stem}-embeddings.bin", np.float32)


def compute(path, *token_lists):
    script = Path(__file__).with_name("run_encoder.py")
    command = [sys.executable, script, path, *map(json.dumps, token_lists)]
    done = subprocess.run(command, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-3000:]
    return json.loads(done.stdout)


@torch.no_grad()
def expected_t5_logits(model, inputs, outputs):
    result = model(torch.tensor([inputs]), decoder_input_ids=torch.tensor([[0, *outputs]]))
    return result.logits[0, -1]


def is_encoder(case):
    return not case.is_causal and case.model_type in {"bert", "roberta", "xlm-roberta", "t5"}


@pytest.mark.parametrize("name", families_that(is_encoder))
def test_a_small_model_gives_the_outputs_of_transformers(name, tmp_path):
    model = tiny_family(tmp_path / "model", name)
    if FAMILIES[name].auto == "AutoModelForMaskedLM":
        model = model.base_model
    for kind, tolerance in (("F32", 5e-3), ("Q8_0", 0.3)):
        path = export(tmp_path / "model", tmp_path / "model.gguf", kind)
        if FAMILIES[name].auto == "AutoModelForSeq2SeqLM":
            # Some tokens are further apart than the last bucket's 128.
            ids = tokens_of(path, TEXT[:2000])[:160]
            found, expected = compute(path, ids, ids), expected_t5_logits(model, ids, ids)
        else:
            ids = tokens_of(path, PROMPT)
            found, expected = compute(path, ids), outputs_of(model, ids)
        assert distance(found, expected) < tolerance, kind


@pytest.mark.parametrize(
    ("name", "mode"),
    [("bert", "cls"), ("xlm-roberta", "mean"), ("t5-encoder", "mean"), ("qwen3", "lasttoken")],
)
def test_a_small_model_pools_as_sentence_transformers_does(name, mode, tmp_path):
    model = tiny_family(tmp_path / "model", name)
    model.base_model.save_pretrained(tmp_path / "model")
    write_modules(tmp_path / "model", pooling_mode=mode)
    path = export(tmp_path / "model", tmp_path / "model.gguf")
    ids = torch.tensor([tokens_of(path, PROMPT)])
    original = SentenceTransformer(str(tmp_path / "model"), device="cpu").eval()
    with torch.no_grad():
        expected = original({"input_ids": ids, "attention_mask": torch.ones_like(ids)})
    assert distance(embed(path), expected["sentence_embedding"]) < 5e-3


def test_minilm_gives_its_embeddings_there_and_back(tmp_path):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    folder = hub_folder(name, "1_Pooling/config.json")
    path = export(folder, tmp_path / "model.gguf")
    expected = SentenceTransformer(str(folder), device="cpu").encode(PROMPT, convert_to_tensor=True)
    assert distance(embed(path), expected) < 5e-3
    back = SentenceTransformer(str(restore(path)[0]), device="cpu")
    assert distance(back.encode(PROMPT), expected) < 1e-5


def test_a_cross_encoder_gives_its_scores_for_one_token_type(tmp_path):
    folder = hub_folder("cross-encoder/ms-marco-MiniLM-L6-v2")
    path = export(folder, tmp_path / "model.gguf")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    query, scores = "How many people live in Berlin?", []
    for passage in ("Berlin has 3.5 million registered inhabitants.", SENTENCE):
        ids = tokenizer(query, passage).input_ids
        scores += compute(path, ids)
        assert scores[-1] == pytest.approx(float(outputs_of(model, ids)), abs=0.02)
    assert scores[0] > scores[1]


@pytest.mark.parametrize("name", ["FacebookAI/xlm-roberta-base", "FacebookAI/roberta-base"])
def test_a_roberta_gives_its_hidden_states(name, tmp_path):
    folder = hub_folder(name)
    path = export(folder, tmp_path / "model.gguf", "F16")
    ids = transformers.AutoTokenizer.from_pretrained(folder)(SENTENCE).input_ids
    assert tokens_of(path, SENTENCE) == ids
    expected = outputs_of(transformers.AutoModel.from_pretrained(folder), ids)
    assert distance(compute(path, ids), expected) < 0.01
    path.unlink()


@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small"])
def test_a_t5_gives_its_logits(name, tmp_path):
    folder = hub_folder(name)
    path = export(folder, tmp_path / "model.gguf")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    prompt = f"translate English to German: {SENTENCE}"
    inputs, outputs = tokenizer(prompt).input_ids, tokenizer("Der schnelle braune").input_ids[:-1]
    # llama-tokenize adds no special token to the text of a model that has no BOS.
    assert tokens_of(path, prompt) == inputs[:-1]
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    expected = expected_t5_logits(model, inputs, outputs)
    assert distance(compute(path, inputs, outputs), expected) < 5e-3
