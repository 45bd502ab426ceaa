"""Sentence Transformers' files on the way to GGUF and back."""

import json
import shutil

import pytest

from family_support import distance, tiny_family
from quantized_support import TEXT
from tensorkeep import SafetensorError
from tokenizer_support import export, keys_of, restore, write_json


def write_modules(folder, kinds=("Transformer", "Pooling", "Normalize"), **pooling):
    modules = [
        {
            "idx": at,
            "name": str(at),
            "path": f"{at}_{kind}" if at else "",
            "type": f"sentence_transformers.models.{kind}",
        }
        for at, kind in enumerate(kinds)
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir(exist_ok=True)
    write_json(folder / "1_Pooling/config.json", word_embedding_dimension=64, **pooling)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    tiny_family(folder, "bert")
    write_json(folder / "config.json", hidden_act="gelu_new")
    return folder


@pytest.fixture
def bert(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


@pytest.mark.parametrize(
    ("pooling", "number"),
    [
        ({}, 1),
        ({"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": False}, 1),
        ({"pooling_mode_mean_tokens": False, "pooling_mode_cls_token": True}, 2),
        ({"pooling_mode_lasttoken": True}, 3),
        ({"pooling_mode": "cls", "pooling_mode_mean_tokens": True, "include_prompt": True}, 2),
        ({"pooling_mode": ["lasttoken"]}, 3),
    ],
)
def test_each_form_of_the_pooling_is_carried(pooling, number, bert):
    write_modules(bert, **pooling)
    path, skipped = export(bert)
    assert (keys_of(path)["bert.pooling_type"], skipped) == (number, {})


def test_a_pooled_decoder_needs_no_head(tmp_path):
    folder = tmp_path / "model"
    tiny_family(folder, "qwen3").model.save_pretrained(folder)
    with pytest.raises(SafetensorError, match=r"lm_head\.weight"):
        export(folder)
    write_modules(folder, pooling_mode_lasttoken=True)
    path, skipped = export(folder)
    assert (keys_of(path)["qwen3.pooling_type"], skipped) == (3, {})
    pooling = json.loads((restore(path)[0] / "1_Pooling/config.json").read_text())
    assert pooling["pooling_mode_lasttoken"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"pooling_mode_max_tokens": True}, r"1_Pooling/config.json.*\[.max.\]"),
        ({"pooling_mode": ["cls", "mean"]}, "one of mean, cls and lasttoken"),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": True}, "mean.*cls"),
        ({"pooling_mode_cls_token": "yes"}, "'pooling_mode_cls_token' must be true or false"),
        ({"kinds": ["Transformer", "Pooling", "Dense"]}, r"modules.json.*module 2, '\S+Dense'"),
        ({"kinds": ["Transformer", "Normalize", "Pooling"]}, r"module 1, '\S+Normalize'"),
        ({"kinds": ["MLMTransformer", "Pooling"]}, r"module 0, '\S+MLMTransformer'"),
        ({"kinds": ["Transformer", "Dropout", "Pooling"]}, "2_Pooling/config.json' is missing"),
    ],
)
def test_what_llama_cpp_would_not_compute_is_refused(settings, message, bert):
    write_modules(bert, **settings)
    with pytest.raises(SafetensorError, match=message):
        export(bert)
    assert not bert.with_suffix(".gguf").exists()


def test_what_is_left_to_the_user_is_reported(bert):
    write_modules(bert, ["Transformer", "Pooling"], include_prompt=False, next_year=1)
    module, usage = "sentence_bert_config.json", "config_sentence_transformers.json"
    write_json(bert / module, max_seq_length=128, do_lower_case=True, next_year=1)
    write_json(
        bert / usage,
        prompts={"query": "query: ", "document": ""},
        default_prompt_name="query",
        similarity_fn_name="dot",
        truncate_dim=32,
        next_year=1,
    )
    skipped = export(bert)[1]
    keys = {
        "1_Pooling/config.json": "include_prompt next_year",
        module: "max_seq_length do_lower_case next_year",
        usage: "prompts.query similarity_fn_name truncate_dim next_year",
    }
    names = {f"{file}: {key}" for file, each in keys.items() for key in each.split()}
    assert skipped.keys() == names | {"modules.json"}
    assert "Put 'query: ' before each text yourself" in skipped[f"{usage}: prompts.query"]


@pytest.mark.parametrize(("name", "normalizes"), [("bert", True), ("xlm-roberta", False)])
def test_what_the_library_saves_comes_back_with_its_embeddings(name, normalizes, tmp_path):
    from sentence_transformers import SentenceTransformer

    tiny_family(tmp_path / "old", name)
    kinds = ["Transformer", "Pooling", "Normalize"][: 2 + normalizes]
    write_modules(tmp_path / "old", kinds, pooling_mode="cls")
    model = SentenceTransformer(str(tmp_path / "old"), device="cpu")
    model.max_seq_length = 254
    model.save(str(tmp_path / "model"), create_model_card=False)
    path, skipped = export(tmp_path / "model")
    names = {name for name in skipped if not name.startswith(("hidden_act", "tokenizer"))}
    assert names == (set() if normalizes else {"modules.json"})

    folder, skipped = restore(path)
    assert not skipped
    texts = [TEXT[:90], TEXT[100:300]]
    found = SentenceTransformer(str(folder), device="cpu").encode(texts)
    assert distance(found, model.encode(texts, convert_to_tensor=True)) < 1e-5
