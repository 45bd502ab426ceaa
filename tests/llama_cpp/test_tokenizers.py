"""Our tokenizers in llama.cpp, whose programs are in the folder `LLAMA_CPP`."""

import json
import os
import subprocess
import unicodedata
from pathlib import Path

import pytest
import transformers

from tokenizer_support import (
    KINDS,
    SAMPLES,
    add_weights,
    export,
    load,
    make_kind,
    restore,
    tekken_file,
    texts_for,
)


def tokens_of(path, text):
    """Without the last token, if there is no first: the program then adds neither."""
    path.with_suffix(".txt").write_bytes(text.encode())
    program = Path(os.environ["LLAMA_CPP"]) / "llama-tokenize"
    command = [program, "-m", path, "-f", path.with_suffix(".txt"), "--ids", "--no-escape"]
    done = subprocess.run(command, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-3000:]
    return json.loads(done.stdout)


def without_marks(text):
    """llama.cpp b9222 gets combining marks wrong in WordPiece, Tekken and o200k."""
    return "".join(each for each in text if not unicodedata.category(each).startswith("M"))


def ids_of(tokenizer, text):
    only_closes = tokenizer("").input_ids == [tokenizer.eos_token_id]
    return tokenizer(text, add_special_tokens=not only_closes).input_ids


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_gives_the_ids_of_transformers(kind, tmp_path):
    tokenizer = load(folder := make_kind(tmp_path / "model", kind))
    path, _ = export(folder)
    for text in texts_for(tokenizer):
        sample = without_marks(text) if kind in ("tekken", "gpt_oss") else text
        assert tokens_of(path, sample) == ids_of(tokenizer, sample)


def test_tekkens_own_file_gives_the_ids_of_transformers(tmp_path):
    tekken_file(folder := add_weights(tmp_path / "model"))
    tokenizer = transformers.TokenizersBackend.from_pretrained(folder)
    path, _ = export(folder)
    for text in map(without_marks, SAMPLES):
        assert tokens_of(path, text) == [1, *tokenizer(text, add_special_tokens=False).input_ids]


@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "google-bert/bert-base-cased",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        "google-t5/t5-small",
    ],
)
def test_a_real_tokenizer_keeps_its_ids_there_and_back(name, tmp_path):
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"cannot get {name}: {error}")
    tokenizer.save_pretrained(folder := add_weights(tmp_path / "model", len(tokenizer)))
    path, _ = export(folder)
    restored = load(restore(path)[0])
    for text in SAMPLES:
        assert restored(text).input_ids == tokenizer(text).input_ids
    # llama.cpp b9222 lowers the case and strips the accents of every WordPiece.
    texts = [SAMPLES[0].lower(), SAMPLES[2].lower()] if name.endswith("-cased") else SAMPLES
    for text in map(without_marks, texts) if "MiniLM" in name else texts:
        assert tokens_of(path, text) == ids_of(tokenizer, text)
