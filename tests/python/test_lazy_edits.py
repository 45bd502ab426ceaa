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
    with pytest.raises(ValueError, match="'sum' or 'slerp'"):
        tensorkeep.merge(folders, out, method="ties")


@pytest.mark.parametrize("adapters", [3, [None], [("a", "b")], [("a", 1, 2)]])
def test_an_adapter_is_a_path_with_or_without_a_scale(adapters, path):
    with pytest.raises(TypeError, match="an adapter must be a path"):
        tensorkeep.open(path, adapters=adapters)
