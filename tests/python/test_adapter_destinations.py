"""A merged model is lazy, so it gives the same values by every route, in fixed memory."""

import os
import random

import pytest
import torch
from safetensors.torch import load_file, save_file

import tensorkeep
from adapter_support import train_adapter
from family_support import load_whole
from model_support import convert
from quantized_support import tiny_model, train_bpe
from remote_support import S3, Web, isolate, use_s3
from support import GIB, MIB, assert_same, entry, file_bytes, run_cli, run_python
from tensorkeep.torch import iterate_weights, load_model, load_rank


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A tied base, an adapter that unties it, and the two merged."""
    folder = tmp_path_factory.mktemp("adapted")
    tiny_model(folder / "base", dtype=torch.bfloat16, tie_word_embeddings=True, hidden_size=256)
    train_bpe(folder / "base")
    targets = ["q_proj", "k_proj", "o_proj", "down_proj", "embed_tokens"]
    train_adapter(folder / "base", folder / "lora", target_modules=targets)
    train_adapter(folder / "base", folder / "dora", target_modules=targets[2:4], use_dora=True)
    convert(folder / "base", folder / "merged", adapters=[folder / "lora", folder / "dora"])
    return folder


@pytest.fixture
def adapters(folder):
    return [folder / "lora", folder / "dora"]


@pytest.fixture
def flags(adapters):
    return [f"--adapter={each}" for each in adapters]


@pytest.fixture
def expected(folder):
    return load_file(folder / "merged/model.safetensors")


def test_slices_have_the_values_of_the_whole(folder, adapters, expected):
    model = tensorkeep.open(folder / "base", "pt", adapters=adapters)
    chance = random.Random(0)
    for name in chance.choices(list(expected), k=200):
        ends = [sorted(chance.sample(range(size + 1), 2)) for size in expected[name].shape]
        key = tuple(slice(*pair, chance.choice([1, 1, 3])) for pair in ends)
        assert torch.equal(model[name][key], expected[name][key]), (name, key)


def test_loaders_and_ranks(folder, adapters, expected):
    base = folder / "base"
    assert_same(dict(iterate_weights(base, adapters=adapters)), expected)
    model = load_whole(folder / "merged")
    for parameter in model.parameters():
        parameter.data.zero_()
    load_model(model, base, adapters=adapters)
    assert_same(dict(model.state_dict()), expected)
    for rank in range(2):
        place = {"rank": rank, "world_size": 2}
        assert_same(
            load_rank(base, **place, adapters=adapters), load_rank(folder / "merged", **place)
        )


def test_the_other_commands(folder, flags, tmp_path):
    assert run_cli("diff", folder / "base", folder / "merged", *flags).returncode == 0
    assert run_cli("diff", folder / "base", folder / "merged").returncode == 1
    assert run_cli("split", folder / "base", tmp_path / "ranks", "--tp", 2, *flags).returncode == 0
    convert(tmp_path / "ranks", tmp_path / "joined")
    assert (
        tensorkeep.open(tmp_path / "joined").hash()
        in run_cli("hash", folder / "base", *flags).stdout
    )
    assert not load_whole(tmp_path / "joined").config.tie_word_embeddings


def test_selection_and_shards_come_after_the_adapter(folder, adapters, expected, tmp_path):
    options = {"root": "model.layers", "rename": {"self_attn": "attn"}, "max_shard_size": "200KB"}
    convert(folder / "base", tmp_path / "out", adapters=adapters, checksum=True, **options)
    wanted = {
        name.removeprefix("model.layers.").replace("self_attn", "attn"): tensor
        for name, tensor in expected.items()
        if "layers" in name
    }
    assert_same(tensorkeep.open(tmp_path / "out", "pt", verify=True).load(), wanted)


@pytest.mark.parametrize(("output", "scheme"), [("out.gguf", "Q4_K_M"), ("out", "nvfp4")])
def test_one_pass_quantizes_the_unrounded_sum(folder, adapters, tmp_path, output, scheme):
    convert(folder / "base", tmp_path / "floats", adapters=adapters, dtype="float32")
    convert(tmp_path / "floats", tmp_path / f"two-{output}", quantize=scheme)
    convert(folder / "base", tmp_path / output, adapters=adapters, quantize=scheme)
    one, two = (tensorkeep.open(tmp_path / name, "pt") for name in (output, f"two-{output}"))
    parts = [part for weight in one.quantized.values() for part in weight.parts]
    assert parts
    assert_same(one.load(names=parts), two.load(names=parts))


def test_urls_for_the_base_the_adapter_and_the_output(folder, expected, tmp_path, monkeypatch):
    isolate(monkeypatch, tmp_path)
    with Web() as web, S3() as store:
        use_s3(store, monkeypatch)
        web.add_folder("files", folder)
        store.add_folder("bucket/dora", folder / "dora")
        adapters = [f"{web.url}/files/lora/", "s3://bucket/dora/"]
        convert(f"{web.url}/files/base/", "s3://bucket/out/", adapters=adapters)
        assert_same(tensorkeep.open("s3://bucket/out/", "pt").load(), expected)


def test_memory_depends_on_neither_the_base_nor_the_adapter(tmp_path):
    count, side, rank = 64, 2896, 256
    size = 2 * side * side
    header = {
        f"{at}.weight": entry("BF16", (side, side), at * size, (at + 1) * size)
        for at in range(count)
    }
    start = (tmp_path / "base.safetensors").write_bytes(file_bytes(header))
    os.truncate(tmp_path / "base.safetensors", start + count * size)
    shapes = {"A": (rank, side), "B": (side, rank)}
    tensors = {
        f"{at}.lora_{half}.weight": torch.full(shape, 0.25, dtype=torch.bfloat16)
        for at in range(count)
        for half, shape in shapes.items()
    }
    save_file(tensors, tmp_path / "lora.safetensors")
    code = """
        import sys, tensorkeep
        model = tensorkeep.open(sys.argv[1], adapters=sys.argv[2])
        assert all((tensor[5:11] == 16).all() for tensor in model.values())
        model.select("?.weight").save("/dev/null", force=True)
        print(peak_memory())
    """
    assert count * size > GIB - 8 * MIB
    assert (
        int(run_python(code, tmp_path / "base.safetensors", tmp_path / "lora.safetensors"))
        < 160 * MIB
    )
