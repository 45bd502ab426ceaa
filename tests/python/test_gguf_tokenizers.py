"""The tokenizer in a GGUF file that we write. tests/llama_cpp runs it."""

import json
import shutil

import pytest
from gguf import TokenType
from tokenizers import AddedToken, Tokenizer, models, pre_tokenizers

from quantized_support import edit_json, train_sentencepiece
from tensorkeep import SafetensorError
from tokenizer_support import (
    KINDS,
    LLAMA3,
    O200K,
    add_weights,
    export,
    framed,
    keys_of,
    load,
    make_kind,
    save,
    tekken_file,
    train_bytes,
    write_json,
)


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    return tmp_path_factory.mktemp("tokenizers")


@pytest.fixture
def make(originals, tmp_path):
    def copy(kind):
        if not (originals / kind).exists():
            make_kind(originals / kind, kind)
        return shutil.copytree(originals / kind, tmp_path / "model")

    return copy


@pytest.fixture
def folder(make):
    return make("gpt2")


def exported(folder, **options):
    path, remarks = export(folder, **options)
    return keys_of(path), remarks


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_has_the_ids_and_special_tokens_of_transformers_and_no_remarks(make, kind):
    folder = make(kind)
    tokenizer = load(folder)
    keys, remarks = exported(folder)
    assert not remarks
    assert (keys["model"], keys["pre"]) == KINDS[kind][1:]
    added = tokenizer.get_added_vocab()
    for text, at in tokenizer.get_vocab().items():
        if keys["model"] == "bert" and text not in added:
            text = text[2:] if text.startswith("##") else "▁" + text  # noqa: PLW2901
        assert keys["tokens"][at] == text
    assert {keys["token_type"][at] for at in added.values()} <= {2, 3, 4}
    ends = [keys[f"{role}_token_id"] for role in ("bos", "eos") if keys[f"add_{role}_token"]]
    assert ends == tokenizer("").input_ids
    assert keys.get("mask_token_id") == tokenizer.mask_token_id


@pytest.mark.parametrize(("kind", "doubles"), [("bert", False), ("xlm_roberta_files", True)])
def test_a_pair_of_texts_gets_the_tokenizers_separators(make, kind, doubles):
    keys, _ = exported(make(kind))
    assert keys["add_sep_token"] == doubles
    assert keys["seperator_token_id"] == keys["eos_token_id"]


@pytest.mark.parametrize("kind", ["bert", "bert_files"])
def test_a_cased_vocabulary_says_so_and_warns_of_older_llama_cpp(make, kind):
    write_json((folder := make(kind)) / "tokenizer_config.json", do_lower_case=False)
    keys, remarks = exported(folder)
    assert (keys["normalizer.lowercase"], keys["normalizer.strip_accents"]) == (False, False)
    assert "b9222" in remarks["tokenizer: do_lower_case"]


def test_an_added_word_that_is_also_a_piece_stays_apart_from_it(make):
    tokenizer = load(folder := make("bert"))
    piece = next(
        text[2:] for text in tokenizer.vocab if text[:2] == "##" and text[2:] not in tokenizer.vocab
    )
    tokenizer.add_tokens([piece])
    tokenizer.save_pretrained(folder)
    keys, remarks = exported(folder)
    assert keys["tokens"][len(tokenizer) - 1] == "▁" + piece
    assert "word's start" in remarks[piece]


def test_a_word_list_from_windows_is_the_same_and_one_in_utf16_is_refused(make):
    folder = make("bert_files")
    expected, _ = exported(folder)
    text = (folder / "vocab.txt").read_text()
    (folder / "vocab.txt").write_text("\ufeff" + text + "\n", newline="\r\n")
    assert exported(folder)[0] == expected
    (folder / "vocab.txt").write_text(text, encoding="utf-16")
    with pytest.raises(SafetensorError, match=r"vocab\.txt.*UTF-8"):
        export(folder)


@pytest.mark.parametrize(("kind", "adds"), [("gpt2", False), ("llama3", True)])
def test_the_post_processor_decides_on_the_first_token(make, kind, adds):
    write_json((folder := make(kind)) / "tokenizer_config.json", add_bos_token=not adds)
    keys, remarks = exported(folder)
    assert keys["add_bos_token"] == adds == bool(load(folder)("").input_ids)
    assert "post-processor" in remarks["tokenizer_config.json: add_bos_token"]
    advised = {"tokenizer.ggml.add_bos_token": str(not adds).lower()}
    assert exported(folder, metadata=advised)[0]["add_bos_token"] is not adds


def test_two_first_tokens_as_in_glm_are_left_to_the_chat_template(folder):
    raw = train_bytes(LLAMA3, whole_words=True)
    framed(raw, "<s> <pad> $A")
    save(folder, raw)
    keys, remarks = exported(folder)
    assert not keys["add_bos_token"]
    assert "'<s><pad>'" in remarks["tokenizer: post_processor"]


@pytest.mark.parametrize("scheme", ["first", "always"])
def test_a_prepend_scheme_is_written_and_reported(make, scheme):
    step = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": False}
    write_json((folder := make("llama2")) / "tokenizer.json", normalizer=None, pre_tokenizer=step)
    keys, remarks = exported(folder)
    assert keys["metaspace.prepend_scheme"] == scheme
    assert list(remarks) == ["tokenizer: prepend_scheme"]


@pytest.mark.parametrize(("model_type", "is_first"), [("llama", True), ("mistral", False)])
def test_a_setting_counts_only_where_transformers_follows_it(make, model_type, is_first):
    folder = make("llama2")
    write_json(folder / "tokenizer_config.json", tokenizer_class="LlamaTokenizer", legacy=False)
    write_json(folder / "config.json", model_type=model_type)
    assert (load(folder).tokenize("</s>a")[1] == "a") == is_first
    assert ("tokenizer: prepend_scheme" in export(folder)[1]) == is_first


@pytest.mark.parametrize("flag", ["lstrip", "rstrip", "single_word"])
def test_ways_of_matching_added_tokens_that_llama_cpp_lacks_are_reported(folder, flag):
    raw = train_bytes()
    raw.add_tokens([AddedToken("<odd>", **{flag: True})])
    save(folder, raw)
    assert "'<odd>'" in export(folder)[1][f"tokenizer: {flag}"]


@pytest.mark.parametrize(
    ("kind", "name", "written"),
    [("phi3", "tuned", "tuned (Phi3)"), ("phi3", "Phi-3", "Phi-3"), ("gpt2", "aPhi-3", "aPhi 3")],
)
def test_the_name_says_phi3_just_where_llama_cpp_should_strip_spaces(make, kind, name, written):
    folder = make(kind)
    assert exported(folder.rename(folder.with_name(name)))[0]["general.name"] == written


def test_ignore_merges_is_reported_only_for_the_tokens_that_it_changes(folder):
    save(folder, train_bytes(O200K, whole_words=True))
    assert not export(folder)[1]
    edit_json(folder / "tokenizer.json", lambda each: each["model"]["vocab"].update(zqzq=1000))
    assert "'zqzq'" in export(folder)[1]["tokenizer.json: model.ignore_merges"]


def test_tekkens_own_file_is_read_and_corrects_a_wrong_pattern(make):
    tekken_file(folder := make("llama3"))
    keys, remarks = exported(folder)
    assert keys["pre"] == "tekken"
    assert list(remarks) == ["tokenizer.json: pre_tokenizer"]
    (folder / "tokenizer.json").unlink()
    keys, remarks = exported(folder)
    assert not remarks
    assert keys["tokens"][3:5] + keys["tokens"][42:44] == ["<pad>", "<SPECIAL_4>", "Ġ", "!"]
    assert keys["tokens"][800] == "[PAD800]"


def test_every_stop_token_is_stored_known_to_llama_cpp_or_reported(folder):
    tokenizer = load(folder)
    stops = ["<|im_end|>", "<halt_a>", "<halt_b>", "<halt_c>"]
    tokenizer.add_tokens(stops, special_tokens=True)
    tokenizer.save_pretrained(folder)
    ids = tokenizer.convert_tokens_to_ids(["</s>", *stops, "a"])
    write_json(folder / "generation_config.json", eos_token_id=ids)
    keys, remarks = exported(folder)
    assert [keys[f"{role}_token_id"] for role in ("eos", "eot", "eom")] == [ids[0], *ids[2:4]]
    assert sorted(each.split("'")[1] for each in remarks.values()) == ["<halt_c>", "a"]


def test_sampling_defaults_are_carried_and_other_settings_are_reported(folder):
    given = {"temperature": 0.5, "top_k": 20, "top_p": 0.75, "min_p": 0, "repetition_penalty": 1.25}
    file = folder / "generation_config.json"
    write_json(file, **given, do_sample=True, num_beams=1, no_repeat_ngram_size=3)
    keys, remarks = exported(folder)
    names = ["temp", "top_k", "top_p", "min_p", "penalty_repeat"]
    assert [keys[f"general.sampling.{name}"] for name in names] == list(given.values())
    assert list(remarks) == ["generation_config.json: no_repeat_ngram_size"]
    write_json(file, do_sample=False)
    assert exported(folder)[0]["general.sampling.temp"] == 0


def objects_in(value):
    """Every JSON object whose keys are settings."""
    if isinstance(value, dict):
        yield value
        for key, each in value.items():
            if key in ("special_tokens", "added_tokens_decoder"):
                yield from objects_in(list(each.values()))
            elif key != "vocab":
                yield from objects_in(each)
    elif isinstance(value, list):
        for each in value:
            yield from objects_in(each)


@pytest.mark.parametrize("kind", ["llama3", "roberta", "llama2", "gemma4", "bert", "t5"])
def test_a_new_key_at_any_level_of_any_file_is_reported(make, kind):
    folder = make(kind)
    write_json(folder / "generation_config.json")
    write_json(folder / "special_tokens_map.json", eos_token={"content": "the"})
    planted = []
    for name in ("tokenizer", "tokenizer_config", "special_tokens_map", "generation_config"):
        content = json.loads((folder / f"{name}.json").read_text())
        for each in list(objects_in(content)):
            if each or each is content:
                planted.append(f"novel_{len(planted)}")
                each[planted[-1]] = 1
        (folder / f"{name}.json").write_text(json.dumps(content))
    named = {key.replace(" ", ".").split(".")[-1] for key in export(folder)[1]}
    assert named >= set(planted)


def test_special_tokens_and_padding(folder):
    added = {"1000": {"content": "<|end|>", "special": True}, "1024": {"content": "<late>"}}
    write_json(
        folder / "tokenizer_config.json",
        eos_token={"content": "</s>"},
        pad_token="<pad>",
        image_token="<absent>",
        added_tokens_decoder=added,
    )
    write_json(folder / "generation_config.json", eos_token_id=[2, 1000])
    keys, remarks = exported(folder)
    assert keys["tokens"][1000:1002] == ["<|end|>", "[PAD1001]"]
    assert keys["token_type"][899:] == [1, 4] + [5] * 99 + [3] + [5] * 23
    roles = ("bos", "padding", "eos", "eot")
    assert [keys[f"{role}_token_id"] for role in roles] == [0, 1, 2, 1000]
    assert set(remarks) == {"<late>", "tokenizer_config.json: image_token"}


def test_chat_templates_come_from_the_settings_their_own_files_and_the_processor(folder):
    def templates():
        keys, start = exported(folder)[0], "tokenizer.chat_template"
        return {key[len(start) :]: each for key, each in keys.items() if key.startswith(start)}

    write_json(folder / "chat_template.json", chat_template="images")
    assert templates() == {"": "images"}
    listed = [{"name": "default", "template": "images"}, {"name": "tools", "template": "é"}]
    write_json(folder / "tokenizer_config.json", chat_template=listed)
    assert templates() == {"": "images", ".tools": "é", "s": ["tools"]}
    (folder / "chat_template.jinja").write_bytes(b"new\r\ner")
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/with-rag.jinja").write_text("rag")
    assert templates() == {
        "": "new\ner",
        ".processor": "images",
        ".tools": "é",
        ".with_rag": "rag",
        "s": ["processor", "tools", "with_rag"],
    }


def test_merges_as_pairs_as_text_or_in_their_own_file_are_the_same(folder):
    model = json.loads((folder / "tokenizer.json").read_text())["model"]
    joined = [" ".join(pair) for pair in model["merges"]]
    assert exported(folder)[0]["merges"] == joined
    edit_json(folder / "tokenizer.json", lambda each: each["model"].update(merges=joined))
    assert exported(folder)[0]["merges"] == joined
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.json").write_text(json.dumps(model["vocab"]))
    (folder / "merges.txt").write_text("\ufeff#version: 0.2\r\n" + "\r\n".join(joined))
    write_json(folder / "tokenizer_config.json", tokenizer_class="GPT2Tokenizer")
    assert exported(folder)[0]["merges"] == joined


def test_a_tokenizer_model_that_was_left_behind_is_not_used(tmp_path):
    pieces = train_sentencepiece(folder := add_weights(tmp_path / "model"))
    texts = [*map(pieces.id_to_piece, range(600)), "éé"]
    model = models.BPE({text: at for at, text in enumerate(texts)}, [], byte_fallback=True)
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.save(str(folder / "tokenizer.json"))
    keys, _ = exported(folder)
    assert keys["tokens"][:601] == texts
    assert keys["scores"][300] != pieces.get_score(300)


def test_a_configs_stray_id_makes_no_letter_special(folder):
    (folder / "tokenizer_config.json").unlink()
    write_json(folder / "config.json", bos_token_id=70)
    keys, _ = exported(folder)
    assert "bos_token_id" not in keys
    assert keys["token_type"][70] == TokenType.NORMAL


SPLIT = {"type": "Split", "pattern": {"Regex": "a+"}, "behavior": "Isolated"}
BYTES = {"type": "ByteLevel", "use_regex": False}
CHARSMAP = {"type": "Precompiled", "precompiled_charsmap": "////"}


@pytest.mark.parametrize(
    ("kind", "file", "change", "message"),
    [
        ("gpt2", "tokenizer", {"normalizer": {"type": "Lowercase"}}, "normalizer 'Lowercase'"),
        ("gpt2", "tokenizer", {"model": {"type": "WordLevel"}}, "'WordLevel'.*BPE"),
        ("gpt2", "tokenizer", {"post_processor": {"type": "New"}}, "post_processor 'New'"),
        (
            "gpt2",
            "tokenizer",
            {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [SPLIT, BYTES]}},
            "unknown way: 'a\\+'",
        ),
        ("gpt2", "generation_config", {"top_k": 0.5}, "'top_k' must be a whole number"),
        ("gpt2", "generation_config", {"eos_token_id": "</s>"}, "'eos_token_id' must be"),
        ("bert", "tokenizer", {"pre_tokenizer": {"type": "Whitespace"}}, "'Whitespace'"),
        ("t5", "tokenizer", {"normalizer": {"type": "NFKC"}}, "'NFKC'"),
        ("t5", "tokenizer", {"normalizer": CHARSMAP}, "precompiled_charsmap is cut off"),
        ("t5_files", "tokenizer_config", {"tokenizer_class": "Other"}, "'Other'.*save_pretrained"),
        ("xlm_roberta_files", "tokenizer_config", {"tokenizer_class": None}, "not given"),
    ],
)
def test_a_tokenizer_that_llama_cpp_would_get_wrong_is_refused(make, kind, file, change, message):
    write_json((folder := make(kind)) / f"{file}.json", **change)
    with pytest.raises(SafetensorError, match=message):
        export(folder)
    assert not folder.with_suffix(".gguf").exists()
