"""An opened model's steps give what `convert` does, and its tensors and settings can change."""

import ctypes
import json
import os
import pickle
import struct

import pytest
import torch
from safetensors.torch import load_file, save_file

import tensorkeep
from model_support import config_of, fixture_as, fixture_config, metadata_of, write_folder
from quantized_support import tiny_model, train_bpe
from support import assert_same
from tensorkeep import SafetensorError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    tiny_model(folder := tmp_path_factory.mktemp("edits") / "llama")
    train_bpe(folder)
    return folder


def contents_of(path):
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return {file.name: file.read_bytes() for file in files}


def names_changed_by(work, folder):
    """Return what inotify saw appear in a folder and leave it, in order."""
    libc, kinds = ctypes.CDLL(None), {0x80: "named", 0x100: "named", 0x200: "removed"}
    with os.fdopen(libc.inotify_init1(os.O_NONBLOCK), "rb") as watcher:
        assert libc.inotify_add_watch(watcher.fileno(), bytes(folder), sum(kinds)) >= 0
        work()
        data, events = watcher.read(), []
    while data:
        _, mask, _, size = struct.unpack_from("iIII", data)
        events.append((kinds[mask], data[16 : 16 + size].rstrip(b"\0").decode()))
        data = data[16 + size :]
    return events


@pytest.mark.parametrize(
    ("name", "edit", "options"),
    [
        ("out", lambda model: model, {}),
        (
            "out",
            lambda model: model.select(exclude="*.layers.1.*").cast("bfloat16"),
            {"exclude": "*.layers.1.*", "dtype": "bfloat16"},
        ),
        (
            "out",
            lambda model: model.cast(dtype_for={"*norm*": "float16"}),
            {"dtype_for": {"*norm*": "float16"}},
        ),
        (
            "out",
            lambda model: model.quantize("fp8", keep_float="*.down_proj.*"),
            {"quantize": "fp8", "keep_float": "*.down_proj.*"},
        ),
        ("out.gguf", lambda model: model, {}),
        (
            "out.gguf",
            lambda model: model.quantize("q8_0", dtype_for={"output.weight": "Q4_0"}),
            {"quantize": "Q8_0", "dtype_for": {"output.weight": "Q4_0"}},
        ),
    ],
)
def test_steps_write_what_convert_writes(name, edit, options, llama, tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "b").mkdir()
    expected = tensorkeep.convert(llama, tmp_path / "a" / name, durable=False, **options)
    report = edit(tensorkeep.open(llama)).save(tmp_path / "b" / name, durable=False)
    assert contents_of(tmp_path / "b" / name) == contents_of(tmp_path / "a" / name)
    assert (report.tensors, report.changed) == (expected.tensors, expected.changed)
    assert pickle.loads(pickle.dumps(report)) == report


def test_a_step_leaves_its_model_as_it_was(llama):
    model = tensorkeep.open(llama, "pt")
    quantized = model.quantize("fp8")
    assert (len(quantized.quantized), model.quantized) == (14, {})
    assert "quantization_config" in quantized.config()
    assert model.config() == quantized.dequantize().config() == config_of(llama)
    assert list(model.select("norm.*", root="model")) == ["norm.weight"]
    assert model.cast("float16")["lm_head.weight"][0].dtype == torch.float16


def test_a_save_warns_where_it_is_called(llama, tmp_path):
    model = tensorkeep.open(llama).select(exclude="nothing")
    with pytest.warns(UserWarning, match="excludes nothing") as caught:
        model.save(tmp_path / "out", dry_run=True)
    assert (caught[0].filename, list(tmp_path.iterdir())) == (__file__, [])


def test_a_model_with_a_type_of_gguf_is_saved_only_as_gguf(llama, tmp_path):
    with pytest.raises(SafetensorError, match=r"must end in \.gguf"):
        tensorkeep.open(llama).quantize("Q8_0").save(tmp_path / "out")


def test_ema_weights_are_swapped_in_onto_the_source(path):
    weights = {name: torch.randn(4) for name in ("w", "ema.w", "other")}
    save_file(weights, path, {"note": "kept"})
    model = tensorkeep.open(path, "pt")
    edited = model.select(exclude="ema.*").with_tensors(model.select(root="ema"))
    with pytest.raises(SafetensorError, match="it exists"):
        edited.save(path)
    edited.save(path, force=True)
    assert_same(load_file(path), {"w": weights["ema.w"], "other": weights["other"]})
    assert metadata_of(path)["note"] == "kept"
    assert_same(model.load(), weights)


def test_a_gguf_file_is_edited_in_place(llama, tmp_path):
    tensorkeep.convert(llama, file := tmp_path / "model.gguf", quantize="Q8_0")
    model = tensorkeep.open(file, "pt")
    name = "blk.0.attn_norm.weight"
    expected = model.load() | {name: 2 * model[name].load()}
    model.with_tensors({name: 2 * model[name]}).save(file, force=True)
    assert_same(tensorkeep.open(file, "pt").load(), expected)
    assert tensorkeep.open(file).quantized == model.quantized


def test_a_gguf_file_that_loses_a_layer_needs_its_count_set(llama, tmp_path):
    tensorkeep.convert(llama, tmp_path / "in.gguf")
    model = tensorkeep.open(tmp_path / "in.gguf").select(exclude="blk.1.*")
    with pytest.warns(UserWarning, match="block_count: it is 2, and the model has 1 layers"):
        model.save(tmp_path / "out.gguf", dry_run=True)
    model.save(tmp_path / "out.gguf", metadata={"llama.block_count": "1"})
    assert tensorkeep.open(tmp_path / "out.gguf").metadata()["llama.block_count"] == "1"


def test_new_weights_never_lie_beside_the_config_of_the_old(tmp_path):
    folder = write_folder(tmp_path, {"w": torch.ones(4)}, {"size": 4})
    model = tensorkeep.open(folder).with_tensors({"w": torch.ones(5)}).with_config({"size": 5})
    events = names_changed_by(lambda: model.save(folder, force=True), folder)
    assert [each for each in events if each[1] in ("config.json", "model.safetensors")] == [
        ("removed", "config.json"),
        ("named", "model.safetensors"),
        ("named", "config.json"),
    ]
    assert (config_of(folder), len(contents_of(folder))) == ({"size": 5}, 2)


def test_a_failed_save_onto_the_source_leaves_it_as_it_was(tmp_path):
    folder = write_folder(tmp_path / "in", {"w": torch.ones(4)}, {"a": 1})
    save_file({"w": torch.ones(4096)}, other := tmp_path / "other.safetensors")
    before = contents_of(folder)
    model = tensorkeep.open(folder).with_tensors(tensorkeep.open(other)).with_config({"a": 2})
    other.write_bytes(b"")
    with pytest.raises(SafetensorError, match=r"other\.safetensors"):
        model.save(folder, force=True)
    assert contents_of(folder) == before


def test_tied_names_follow_the_stored_one_unless_they_get_their_own(path, tmp_path):
    save_file({"embed": torch.zeros(2)}, path, {"head": "embed", "other": "embed"})
    model = tensorkeep.open(path).with_tensors({"embed": torch.ones(2), "other": torch.ones(3)})
    model.save(out := tmp_path / "out.safetensors")
    assert_same(load_file(out), {"embed": torch.ones(2), "other": torch.ones(3)})
    assert (metadata_of(out)["head"], "other" in metadata_of(out)) == ("embed", False)


@pytest.mark.parametrize("name", ["a.weight", "a.qweight", "a.scales"])
def test_a_quantized_weight_is_replaced_only_as_floats(name, tmp_path):
    model = tensorkeep.open(write_folder(tmp_path, fixture_as("awq", "a"), fixture_config("awq")))
    with pytest.raises(SafetensorError, match="Dequantize the model first"):
        model.with_tensors({name: torch.ones(2)})
    assert model.with_tensors(model).quantized == model.quantized


EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
TIED_FORMS = ["embedding alone", "shared storage", "head is an alias", "embedding is an alias"]


def tied_model(form, value, folder, is_tied=True):
    values = torch.full((4, 2), value)
    stored, alias = (HEAD, EMBEDDING) if form == "embedding is an alias" else (EMBEDDING, HEAD)
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps({"tie_word_embeddings": is_tied}))
    if form == "shared storage":
        torch.save({HEAD: values, EMBEDDING: values}, folder / "pytorch_model.bin")
    else:
        ties = {} if form == "embedding alone" else {alias: stored}
        save_file({stored: values}, folder / "model.safetensors", ties)
    return tensorkeep.open(folder)


def tie_and_values(model, folder):
    """Return the saved config's tie, and the values that a loader gives the embedding and head."""
    model.save(folder, durable=False)
    saved = tensorkeep.open(folder)
    ties = {HEAD: EMBEDDING} | (saved.metadata() or {})
    values = [saved[name if name in saved else ties[name]][0, 0] for name in (EMBEDDING, HEAD)]
    return config_of(folder)["tie_word_embeddings"], *values


@pytest.mark.parametrize("form", TIED_FORMS)
@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({EMBEDDING: 5.0}, (True, 5, 5)),
        ({HEAD: 5.0}, (False, 1, 5)),
        ({EMBEDDING: 5.0, HEAD: 6.0}, (False, 5, 6)),
    ],
)
def test_a_tie_goes_by_role_however_it_is_stored(form, given, expected, tmp_path):
    model = tied_model(form, 1.0, tmp_path / "in")
    edited = model.with_tensors({name: torch.full((4, 2), each) for name, each in given.items()})
    assert tie_and_values(edited, tmp_path / "out") == expected


@pytest.mark.parametrize("form", TIED_FORMS)
@pytest.mark.parametrize("donors_form", TIED_FORMS)
def test_a_tied_donor_keeps_a_model_tied(form, donors_form, tmp_path):
    model = tied_model(form, 1.0, tmp_path / "in")
    donor = tied_model(donors_form, 5.0, tmp_path / "donor")
    assert tie_and_values(model.with_tensors(donor), tmp_path / "out") == (True, 5, 5)


def test_a_head_that_the_config_unties_does_not_follow(tmp_path):
    model = tied_model("shared storage", 1.0, tmp_path / "in", is_tied=False)
    edited = model.with_tensors({EMBEDDING: torch.zeros(4, 2)})
    assert tie_and_values(edited, tmp_path / "out") == (False, 0, 1)


def test_a_donors_tied_names_count_as_given(path, tmp_path):
    save_file({"a": torch.zeros(2), "b": torch.zeros(2)}, path)
    save_file({"a": torch.ones(2)}, donor := tmp_path / "donor.safetensors", {"b": "a"})
    edited = tensorkeep.open(path, "pt").with_tensors(tensorkeep.open(donor))
    assert_same(edited.load(), {"a": torch.ones(2), "b": torch.ones(2)})


UP = "model.layers.0.mlp.up_proj.weight"


@pytest.mark.parametrize("has_config", [True, False])
@pytest.mark.parametrize(
    "edit",
    [
        lambda model, codes: codes.cast("float32"),
        lambda model, codes: codes.T.slice[1:].cast("float32"),
        lambda model, codes: 2 * codes,
        lambda model, codes: model[UP] - codes,
        lambda model, codes: tensorkeep.weighted_sum([model[UP], codes]),
        lambda model, codes: tensorkeep.concatenate([model[UP], codes]),
        lambda model, codes: tensorkeep.concatenate([codes, model[UP]]),
        lambda model, codes: model.with_tensors({UP: codes}),
        lambda model, codes: model.with_tensors({UP: tensorkeep.concatenate([codes, codes])}),
    ],
)
def test_codes_are_never_taken_for_values(edit, has_config, llama, tmp_path):
    model = tensorkeep.open(llama)
    quantized = model.quantize("fp8")
    if not has_config:
        save_file(quantized.load("pt"), file := tmp_path / "bare.safetensors")
        quantized = tensorkeep.open(file)
    with pytest.raises(SafetensorError, match=r"up_proj\.weight.*Dequantize"):
        edit(model, quantized[UP])


def test_a_quantized_weight_is_given_whole_or_as_floats(llama):
    model = tensorkeep.open(llama, "pt")
    quantized = model.quantize("fp8")
    whole = quantized.select(UP)
    assert_same(model.with_tensors(whole).load(names=whole), whole.load())
    assert quantized.with_tensors({UP: quantized[UP]}).quantized == quantized.quantized
    mean = tensorkeep.weighted_sum([model[UP], quantized.dequantize()[UP]])
    torch.testing.assert_close(mean.load(), model[UP].load(), rtol=0.04, atol=1e-4)


def test_a_save_counts_what_lazy_tensors_push_out_of_range(path, tmp_path):
    save_file({"a": torch.full((10,), 6e4).half(), "b": torch.full((7,), 1e6)}, path)
    model = tensorkeep.open(path)
    a, b = model["a"], model["b"]
    edits = {
        "doubled": a * 2,
        "cast": b.cast("float16").slice[2:],
        "joined": tensorkeep.concatenate([a, b]),
        "summed": b + b.cast("float16"),
        "from a model": model.cast("float16")["b"],
        "widened": (a * 2).cast("float32"),
        "halved": (a + a) / 4,
    }
    edits["doubled"].load()
    edited = model.with_tensors(edits).select(exclude=["a", "b"])
    for _ in range(2):
        with pytest.warns(UserWarning, match="36 values out of range, in 5 tensors"):
            report = edited.save(tmp_path / "out.safetensors", force=True)
    counts = {each.name: each.overflowed for each in report.tensors}
    assert [counts[name] for name in edits] == [10, 5, 7, 7, 7, 0, 0]


@pytest.mark.parametrize("rule", [{"layers.": "layers.{+1}"}, {"layers.{}.": "layers.{0}{}."}])
def test_braces_that_stand_for_no_number_are_reported(rule, path, tmp_path):
    save_file({"layers.0.w": torch.ones(1)}, path)
    with pytest.warns(UserWarning, match="braces of .* are written into the names"):
        tensorkeep.open(path).rename(rule).save(tmp_path / "out.safetensors")


def test_settings_are_changed_by_their_paths(tmp_path):
    config = {"a": 1, "text_config": {"b": 2, "c": 3}, "x.y": 4, "limit": float("inf")}
    model = tensorkeep.open(write_folder(tmp_path / "in", {"w": torch.ones(1)}, config))
    (tmp_path / "in" / "generation_config.json").write_text("{}")
    edited = model.with_config({"a": None, "text_config.b": [5], "x.y": 6, "new": {"k": 1}})
    edited.with_config({"top_k": 7}, "generation_config.json").save(out := tmp_path / "out")
    expected = config | {"a": None, "text_config": {"b": [5], "c": 3}, "x.y": 6, "new": {"k": 1}}
    assert list(config_of(out).items()) == list(expected.items())
    assert json.loads((out / "generation_config.json").read_text()) == {"top_k": 7}
    with pytest.raises(SafetensorError, match=r"no object 'a' to hold the setting 'a\.b'"):
        model.with_config({"a.b": 1})


def test_a_file_beside_another_models_config_has_none(path):
    save_file({"w": torch.ones(1)}, file := path.with_name("mine.safetensors"))
    path.with_name("config.json").write_text("{}")
    assert tensorkeep.open(file).config() is None
    with pytest.raises(SafetensorError, match=r"has no 'config\.json' to change"):
        tensorkeep.open(file).with_config({"a": 1})


def test_a_pipelines_tensors_and_configs_go_by_their_components(tmp_path):
    layers = {f"transformer_blocks.{at}.w": torch.full((1,), at) for at in range(3)}
    write_folder(tmp_path / "in" / "transformer", layers, {"num_layers": 3})
    index = {"transformer": ["diffusers", "FluxTransformer2DModel"]}
    (tmp_path / "in" / "model_index.json").write_text(json.dumps(index))
    model = tensorkeep.open(tmp_path / "in")
    grown = model.with_tensors({"transformer.transformer_blocks.3.w": torch.full((1,), 3)})
    grown.with_config({"a": 1}, "transformer/config.json").save(tmp_path / "out")
    assert config_of(tmp_path / "out" / "transformer") == {"num_layers": 4, "a": 1}
    with pytest.raises(SafetensorError, match="must start with a component"):
        model.with_tensors({"w": torch.ones(1)})


def test_merge_takes_the_options_of_convert(tmp_path):
    models = [{"w": torch.randn(8), "x": torch.ones(1)} for _ in range(2)]
    folders = [write_folder(tmp_path / str(at), each) for at, each in enumerate(models)]
    a, b = (each["w"] for each in models)
    out = tmp_path / "out.safetensors"
    report = tensorkeep.merge(folders, out, weights=[2, -1], exclude="x", dtype="bfloat16")
    assert_same(load_file(out), {"w": (2 * a - b).bfloat16()})
    assert [each.name for each in report.tensors] == ["w"]
    tensorkeep.merge(iter(folders), out, force=True)
    assert torch.equal(load_file(out)["w"], (a + b) / 2)
    tensorkeep.merge(folders, out, method="slerp", force=True)
    angle = torch.cosine_similarity(a, b, 0).acos()
    torch.testing.assert_close(load_file(out)["w"], (a + b) * (angle / 2).sin() / angle.sin())
    with pytest.raises(TypeError, match="'quantise'"):
        tensorkeep.merge(folders, out, quantise="fp8")
    with pytest.raises(TypeError, match="list of paths"):
        tensorkeep.merge(str(folders[0]), out)
    with pytest.raises(TypeError, match=r"not a dict.*`weights=`"):
        tensorkeep.merge(dict(zip(folders, [0.9, 0.1], strict=True)), out)
    for weights in ("12", b"12", {1: 0.9, 2: 0.1}, {0.9, 0.1}, 0.5):
        with pytest.raises(TypeError, match="list of numbers"):
            tensorkeep.merge(folders, out, weights=weights)
    with pytest.raises(ValueError, match="'sum' or 'slerp'"):
        tensorkeep.merge(folders, out, method="ties")


@pytest.mark.parametrize("adapters", [3, [None], [("a", "b")], [("a", 1, 2)]])
def test_an_adapter_is_a_path_with_or_without_a_scale(adapters, path):
    with pytest.raises(TypeError, match="an adapter must be a path"):
        tensorkeep.open(path, adapters=adapters)
