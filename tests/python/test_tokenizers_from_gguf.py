"""The tokenizer's files that `--layout transformers` makes of a GGUF file."""

import json

import gguf
import pytest
import transformers

from gguf_mix_support import finish
from tensorkeep import SafetensorError
from tokenizer_support import (
    KINDS,
    SAMPLES,
    export,
    keys_of,
    load,
    make_kind,
    restore,
    texts_for,
    write_json,
)


def rewritten(path, **changes):
    """With other keys under `tokenizer.ggml.`. None removes one."""
    reader = gguf.GGUFReader(path)
    writer = gguf.GGUFWriter(path.with_name("changed.gguf"), "llama")
    for key, field in reader.fields.items():
        name = key.removeprefix("tokenizer.ggml.")
        if name not in changes and not key.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(key, field.contents(), *field.types)
    for name, value in changes.items():
        if value is not None:
            writer.add_key_value(
                f"tokenizer.ggml.{name}", value, gguf.GGUFValueType.get_type(value)
            )
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data)
    finish(writer)
    return path.with_name("changed.gguf")


@pytest.fixture
def path(tmp_path):
    return export(make_kind(tmp_path / "model", "llama3"))[0]


@pytest.mark.parametrize("kind", [kind for kind in KINDS if not kind.endswith("_files")])
def test_each_kind_comes_back_and_encodes_and_decodes_as_before(kind, tmp_path):
    original = load(folder := make_kind(tmp_path / "model", kind))
    path, _ = export(folder)
    folder, remarks = restore(path)
    assert not remarks
    restored = load(folder)
    assert restored.get_vocab() == original.get_vocab()
    for text in texts_for(original):
        ids = original(text).input_ids
        assert restored(text).input_ids == ids
        for skips in (False, True):
            expected = original.decode(ids, skip_special_tokens=skips)
            assert restored.decode(ids, skip_special_tokens=skips) == expected
    if kind in ("bert", "roberta", "t5", "xlm_roberta"):
        assert restored(*SAMPLES[:2]) == original(*SAMPLES[:2])
    first = keys_of(path)
    again, remarks = export(folder)
    assert not remarks
    for key in ("model", "pre", "tokens", "token_type", "add_bos_token", "eos_token_id"):
        assert keys_of(again)[key] == first[key]


def test_templates_stop_tokens_and_sampling_come_back(tmp_path):
    tokenizer = load(folder := make_kind(tmp_path / "model", "llama3"))
    tokenizer.add_tokens(["<halt>", "<|im_end|>"], special_tokens=True)
    tokenizer.chat_template = {"default": "{{ messages[0].content }}", "tool_use": "é"}
    tokenizer.save_pretrained(folder)
    stops = tokenizer.convert_tokens_to_ids(["</s>", "<halt>", "<|im_end|>"])
    sampling = {"do_sample": True, "temperature": 0.6, "top_k": 20, "repetition_penalty": 1.05}
    write_json(folder / "generation_config.json", eos_token_id=stops, **sampling)
    restored, remarks = restore(export(folder)[0])
    assert not remarks
    assert load(restored).chat_template == tokenizer.chat_template
    generation = transformers.GenerationConfig.from_pretrained(restored)
    assert {key: getattr(generation, key) for key in sampling} == sampling
    assert generation.eos_token_id == stops
    config = json.loads((restored / "config.json").read_text())
    assert [config[f"{role}_token_id"] for role in ("bos", "eos", "pad")] == [0, 2, None]

    write_json(folder / "generation_config.json", do_sample=False)
    generation = transformers.GenerationConfig.from_pretrained(restore(export(folder)[0])[0])
    assert generation.do_sample is False
    generation.validate(strict=True)


def test_llama_cpps_defaults_apply_where_the_file_is_silent(path):
    folder, remarks = restore(rewritten(path, pre="llama3", add_bos_token=None))
    assert not remarks
    assert load(folder)("").input_ids == [0]


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"novel": 1}, "tokenizer.ggml.novel"),
        ({"pre": None}, "tokenizer.ggml.pre"),
        ({"padding_token_id": 5000}, "tokenizer.ggml.padding_token_id"),
        ({"merges": ["t h", "zq zq"]}, "tokenizer.ggml.merges"),
    ],
)
def test_what_transformers_cannot_be_given_is_reported(path, changes, named):
    folder, remarks = restore(rewritten(path, **changes))
    assert list(remarks) == [named]
    tokenizer = load(folder)
    assert tokenizer.decode(tokenizer(SAMPLES[1]).input_ids[1:]) == SAMPLES[1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pre": "next-year"}, "tokenizer.ggml.pre is 'next-year'"),
        ({"model": "rwkv"}, "'rwkv'"),
        ({"merges": None}, "no tokenizer.ggml.merges"),
        ({"merges": ["one"]}, "'one' is not two tokens"),
        ({"tokens": [1, 2]}, "list of texts"),
        ({"token_type": [1, 1]}, "2 entries for 1024 tokens"),
        ({"bos_token_id": None}, "needs a bos token"),
        ({"add_bos_token": "yes"}, "true or false"),
    ],
)
def test_a_tokenizer_that_cannot_be_written_is_an_error(path, changes, message):
    with pytest.raises(SafetensorError, match=message):
        restore(rewritten(path, **changes))
    assert not path.with_name("restored").exists()
