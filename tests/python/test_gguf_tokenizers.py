"""The tokenizer in a GGUF file that we write. tests/llama_cpp runs it."""

import json
import shutil

import gguf
import pytest

import tensorkeep
from quantized_support import edit_json, tiny_model, train_bpe, train_sentencepiece


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    tiny_model(folder)
    train_bpe(folder)
    return folder


@pytest.fixture
def llama(original, tmp_path):
    return shutil.copytree(original, tmp_path / "llama")


def export(folder, **options):
    tensorkeep.convert(folder, folder.parent / "out.gguf", force=True, durable=False, **options)
    return gguf.GGUFReader(folder.parent / "out.gguf")


def setting(file, **changes):
    return lambda folder: edit_json(folder / file, lambda content: content.update(changes))


def test_special_tokens_padding_and_templates(llama):
    templates = [{"name": "default", "template": "{{ a }}"}, {"name": "tools", "template": "é"}]
    added = {"600": {"content": "<|end|>", "special": True}, "640": {"content": "<late>"}}
    settings = {"eos_token": {"content": "</s>"}, "pad_token": "<pad>"}
    (llama / "tokenizer_config.json").write_text(
        json.dumps(settings | {"chat_template": templates, "added_tokens_decoder": added})
    )
    (llama / "generation_config.json").write_text('{"eos_token_id": [2, 600]}')
    fields = {
        key: each.contents()
        for key, each in export(llama, metadata={"general.name": "n"}).fields.items()
    }
    assert fields["tokenizer.ggml.tokens"][600:602] == ["<|end|>", "[PAD601]"]
    assert fields["tokenizer.ggml.token_type"][599:] == [1, 3] + [5] * 39
    assert [
        fields[f"tokenizer.ggml.{role}_token_id"] for role in ("padding", "bos", "eos", "eot")
    ] == [0, 1, 2, 600]
    assert [fields["tokenizer.chat_template" + end] for end in ("", ".tools", "s")] == [
        "{{ a }}",
        "é",
        ["tools"],
    ]
    assert fields["general.name"] == "n"
    (llama / "chat_template.jinja").write_text("newer")
    assert export(llama).fields["tokenizer.chat_template"].contents() == "newer"


def test_merges_as_pairs_as_text_or_in_their_own_file_are_the_same(llama):
    def merges():
        return export(llama).fields["tokenizer.ggml.merges"].contents()

    model = json.loads((llama / "tokenizer.json").read_text())["model"]
    joined = [" ".join(pair) for pair in model["merges"]]
    assert merges() == joined
    edit_json(llama / "tokenizer.json", lambda each: each["model"].update(merges=joined))
    assert merges() == joined
    (llama / "tokenizer.json").unlink()
    (llama / "vocab.json").write_text(json.dumps(model["vocab"]))
    (llama / "merges.txt").write_text("\ufeff#version: 0.2\r\n" + "\r\n".join(joined))
    (llama / "tokenizer_config.json").write_text('{"tokenizer_class": "GPT2Tokenizer"}')
    assert merges() == joined


def test_a_tokenizer_model_that_was_left_behind_is_not_used(llama):
    from tokenizers import Tokenizer, models, pre_tokenizers

    pieces = train_sentencepiece(llama)
    texts = [*map(pieces.id_to_piece, range(600)), "éé"]
    model = models.BPE({text: at for at, text in enumerate(texts)}, [], byte_fallback=True)
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.save(str(llama / "tokenizer.json"))
    assert export(llama).fields["tokenizer.ggml.tokens"].contents()[:601] == texts


def test_a_configs_stray_id_makes_no_letter_special(llama):
    setting("config.json", bos_token_id=70)(llama)
    fields = export(llama).fields
    assert "tokenizer.ggml.bos_token_id" not in fields
    assert fields["tokenizer.ggml.token_type"].contents()[70] == gguf.TokenType.NORMAL
