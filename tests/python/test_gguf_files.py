"""GGUF outputs in several files, and keys that are set by hand."""

import json
import os

import gguf
import numpy as np
import pytest

import tensorkeep
from gguf_mix_support import finish, in_layers, keys_in, write_model
from remote_support import S3, isolate, use_s3
from support import run_cli
from system_needs import posix_only
from tensorkeep import SafetensorError
from tensorkeep.numpy import load_file

Kind = gguf.GGUFValueType


@pytest.fixture
def model(tmp_path):
    (tmp_path / "out").mkdir()
    keys = {"block_count": 6, "attention.head_count": 4, "own_real": 0.5, "own_list": [1, 2]}
    return write_model(tmp_path / "in.gguf", "llama", keys, in_layers(range(6), ffn_up=(9, 256)))


def save(model, **options):
    return tensorkeep.convert(model, model.parent / "out/m.gguf", durable=False, **options)


def outputs(model):
    return {each.name: each.read_bytes() for each in sorted((model.parent / "out").iterdir())}


def parts(count):
    return [f"m-{at:05}-of-{count:05}.gguf" for at in range(1, count + 1)]


@pytest.mark.parametrize(("size", "count"), [(1, 6), (10_000, 3), (20_000, 2)])
def test_parts_keep_to_their_size_and_open_as_the_whole(model, size, count):
    assert save(model, max_shard_size=size, dry_run=True).written == parts(count)
    assert not outputs(model)
    assert save(model, max_shard_size=size).written == list(outputs(model)) == parts(count)
    assert size == 1 or max(map(len, outputs(model).values())) <= size
    last = model.parent / "out" / parts(count)[-1]
    assert "llama.block_count" not in keys_in(last)
    tensorkeep.convert(last, model.with_name("joined.gguf"))
    assert model.with_name("joined.gguf").read_bytes() == model.read_bytes()


def test_the_size_counts_the_header_exactly(model):
    size = model.stat().st_size
    assert save(model, max_shard_size=size).written == []
    assert list(outputs(model)) == ["m.gguf"]
    assert save(model, max_shard_size=size - 1, force=True).written == parts(2)
    first = len(outputs(model)[parts(2)[0]])
    for limit, tensors in ((first, 5), (first - 1, 4)):
        save(model, max_shard_size=limit, force=True)
        assert len(gguf.GGUFReader(model.parent / "out" / parts(2)[0]).tensors) == tensors


def test_each_part_has_the_models_alignment(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "in.gguf", "x")
    writer.add_custom_alignment(256)
    tensors = {name: np.full(3, at, np.float32) for at, name in enumerate("abcd")}
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    finish(writer)
    report = tensorkeep.convert(tmp_path / "in.gguf", tmp_path / "m.gguf", max_shard_size=800)
    tensorkeep.convert(tmp_path / report.written[0], tmp_path / "back.safetensors")
    np.testing.assert_equal(load_file(tmp_path / "back.safetensors"), tensors)


def test_an_older_set_needs_force_and_leaves_no_mix(model):
    others = ["m-large-00001-of-00002.gguf", "m-00001-of-00002.safetensors", "mmproj-m.gguf"]
    for name in others:
        (model.parent / "out" / name).touch()
    save(model, max_shard_size=1)
    with pytest.raises(SafetensorError, match=r"m-00001-of-00006\.gguf: it exists"):
        save(model, max_shard_size=10_000)
    for size, expected in (
        (10_000, parts(3)),
        (10_000, parts(3)),
        ("1GB", ["m.gguf"]),
        (20_000, parts(2)),
    ):
        save(model, max_shard_size=size, force=True)
        assert set(outputs(model)) == {*expected, *others}


def test_parts_replace_an_older_set_in_a_bucket(model, monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)
    with S3() as server:
        use_s3(server, monkeypatch)
        for size in (1, 10_000):
            tensorkeep.convert(model, "s3://bucket/a/m.gguf", max_shard_size=size, force=True)
    save(model, max_shard_size=10_000)
    assert server.files == {f"bucket/a/{name}": each for name, each in outputs(model).items()}


def test_a_fault_in_the_last_part_leaves_the_older_set_whole(model):
    save(model, max_shard_size=10_000)
    before = outputs(model)
    model.write_bytes(model.read_bytes()[:-2] + np.float16("nan").tobytes())
    with pytest.raises(SafetensorError, match=r"blk\.5.*NaN"):
        save(model, max_shard_size=1, quantize="Q8_0", force=True)
    assert outputs(model) == before


@pytest.mark.parametrize("size", [1, 10_000, "1GB"])
def test_parts_that_are_the_input_are_never_replaced(model, size):
    save(model, max_shard_size=10_000)
    before = outputs(model)
    folder = model.parent / "out"
    with pytest.raises(SafetensorError, match="it is the input"):
        tensorkeep.convert(folder / parts(3)[0], folder / "m.gguf", max_shard_size=size, force=True)
    assert outputs(model) == before


@posix_only("FIFOs")
def test_the_command_lists_the_parts_and_refuses_a_pipe(model, monkeypatch):
    monkeypatch.chdir(model.parent / "out")
    command = ["convert", model, "m.gguf", "--max-shard-size", "20KB", "--force"]
    assert all(name in run_cli(*command).stdout for name in parts(2))
    assert json.loads(run_cli(*command, "--json").stdout)["written"] == parts(2)
    os.mkfifo("m.gguf")
    assert "cannot hold several files" in run_cli(*command).stderr


@pytest.mark.parametrize(
    ("key", "text", "kinds", "value"),
    [
        ("llama.pooling_type", "3", [Kind.UINT32], 3),
        ("llama.rope.freq_base", "1e6", [Kind.FLOAT32], 1e6),
        ("llama.rope.scaling.factor", "4", [Kind.FLOAT32], 4),
        ("llama.rope.scaling.type", "yarn", [Kind.STRING], "yarn"),
        ("llama.attention.head_count", "[4, 2]", [Kind.ARRAY, Kind.UINT32], [4, 2]),
        ("llama.attention.sliding_window_pattern", "[true]", [Kind.ARRAY, Kind.BOOL], [True]),
        ("tokenizer.ggml.add_bos_token", "False", [Kind.BOOL], False),
        ("general.sampling.top_k", "-1", [Kind.INT32], -1),
        ("general.tags", '["a", "é"]', [Kind.ARRAY, Kind.STRING], ["a", "é"]),
        ("general.version", "2", [Kind.STRING], "2"),
        ("llama.own_real", "2", [Kind.FLOAT32], 2),
        ("llama.own_list", "[-7]", [Kind.ARRAY, Kind.INT32], [-7]),
        ("mine.context_length", "long", [Kind.STRING], "long"),
    ],
)
def test_a_key_is_written_with_its_type(model, key, text, kinds, value):
    assert not save(model, metadata={key: text}).left_alone
    field = gguf.GGUFReader(model.parent / "out/m.gguf").fields[key]
    assert (field.types, field.contents()) == (kinds, value)


@pytest.mark.parametrize(
    ("key", "text", "message"),
    [
        ("llama.pooling_type", "mean", "'llama.pooling_type' takes a whole number.*'mean'"),
        *(
            ("llama.context_length", each, "whole number")
            for each in ("-1", "1.5", "4294967296", "", "[1]")
        ),
        ("llama.rope.freq_base", "1e39", "fits F32"),
        ("llama.rope.freq_base", "nan", "fits F32"),
        ("tokenizer.ggml.add_bos_token", "yes", "true or false"),
        ("general.tags", "a,b", "JSON list"),
        ("llama.own_list", "[1, 0.5]", "JSON list"),
        ("general.alignment", "64", "layout"),
        ("split.count", "2", "layout"),
    ],
)
def test_a_value_of_another_type_is_an_error(model, key, text, message):
    with pytest.raises(SafetensorError, match=message):
        save(model, metadata={key: text})
    assert not outputs(model)


@pytest.mark.parametrize(
    ("key", "message"),
    [("llama.context_lenght", "written as text"), ("qwen2.context_length", "start with 'llama.'")],
)
def test_a_key_that_llama_cpp_would_not_read_is_a_warning(model, key, message):
    with pytest.warns(UserWarning, match=message):
        save(model, metadata={key: "8"})
