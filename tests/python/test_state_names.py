"""A saved state as a model: it gives the names that the same state gives as a pickle."""

import json
import random
import warnings

import pytest
import torch

import tensorkeep
from quantized_support import tiny_model, train_bpe
from state_support import assert_identical, state_bytes
from support import assert_same, header_of, run_cli
from tensorkeep.torch import _save_load, load_file, load_model, load_state, save, save_state


def tied_state():
    weight = torch.rand(8, 4)
    image = torch.rand(2, 3, 4, 5).to(memory_format=torch.channels_last)
    model = {"embed": weight, "head": weight.detach(), "same": weight, "turned": weight.T}
    model |= {"rows": weight[2:4], "image": image, "plane": image[1, :, ::2]}
    return {"model": model, "ema": [weight[:, 1]], "step": 3}


@pytest.fixture
def files(tmp_path):
    """One state, as a saved state and as a pickle."""
    state = tied_state()
    save_state(state, tmp_path / "ours.pt", checksum=True)
    torch.save(state, tmp_path / "theirs.pt")
    return tmp_path / "ours.pt", tmp_path / "theirs.pt"


def read(path):
    return tensorkeep.open(path, "pt").load()


def test_open_inspect_and_diff_know_every_name(files):
    ours, theirs = files
    assert_same(read(ours), read(theirs))
    assert_same(tensorkeep.open(ours, "pt", verify=True).load(), read(theirs))
    assert "model.plane" in run_cli("inspect", ours, "--json").stdout
    assert run_cli("diff", ours, theirs).returncode == 0
    assert load_file(ours).keys() == {"model.embed", "model.image"}


@pytest.mark.parametrize(
    "arguments",
    [
        "out.safetensors --root model",
        "out.safetensors --rename head=lm_head",
        "out.safetensors --dtype bf16",
        "out.safetensors --tied drop",
        "out/",
        "out/ --max-shard-size 200",
    ],
)
def test_convert_gives_what_it_gives_for_the_pickle(files, arguments):
    results = []
    for file in files:
        (folder := file.with_suffix("")).mkdir()
        done = run_cli("convert", file, *arguments.split(), cwd=folder)
        assert done.returncode == 0, done.stderr
        output = folder / arguments.split()[0]
        assert tensorkeep.open(output).metadata()["format"] == "pt"
        results.append(load_file(output) if output.is_file() else read(output))
    assert_same(*results)


def test_a_folder_stores_each_name_and_a_copy_of_it_keeps_them(files, tmp_path, path):
    tensorkeep.convert(files[0], f"{tmp_path}/folder/")
    assert_same(load_file(tmp_path / "folder/model.safetensors"), read(files[1]))
    tensorkeep.convert(tmp_path / "folder", path)
    assert_same(load_file(path), read(files[1]))


def test_a_plain_copy_is_the_same_saved_state(files, path):
    with pytest.warns(UserWarning, match=r"only tensorkeep finds the names .*6 in all"):
        report = tensorkeep.convert(files[0], path)
    assert path.read_bytes() == files[0].read_bytes()
    assert len(report.tensors) == 2
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tensorkeep.open(files[0]).save(path, force=True)
    assert load_file(path).keys() == {"model.embed", "model.image"}
    assert_identical(load_state(path), load_state(files[0]))


def test_keeping_the_structure_stores_nothing_again(files, path):
    report = tensorkeep.convert(files[0], path, keep_structure=True)
    assert (report.skipped, report.left_alone) == ({}, [])
    assert path.read_bytes() == files[0].read_bytes()


def test_to_torch_reports_a_stored_other_name_only_if_it_differs(tmp_path, path):
    node = {"dict": [["embed", {"tensor": "embed"}], ["head", {"tensor": "embed"}]]}
    for head, skipped in [(torch.ones(2), []), (torch.zeros(2), ["head"])]:
        path.write_bytes(state_bytes(node, save({"embed": torch.ones(2), "head": head})).getvalue())
        report = tensorkeep.convert(path, tmp_path / "out.pt", to_torch=True, force=True)
        assert list(report.skipped) == skipped


def test_the_hash_is_that_of_the_pickle(files):
    assert tensorkeep.open(files[0]).hash() == tensorkeep.open(files[1]).hash()


def test_shards_of_only_the_stored_tensors_give_every_name(files, tmp_path):
    """As earlier releases cut a saved state: each shard has the whole structure."""
    save_state(load_state(files[0]), whole := tmp_path / "whole.pt")
    metadata = header_of(whole.read_bytes())["__metadata__"]
    (folder := tmp_path / "shards").mkdir()
    places = {}
    for number, (name, tensor) in enumerate(load_file(whole).items(), 1):
        places[name] = f"model-0000{number}-of-00002.safetensors"
        (folder / places[name]).write_bytes(save({name: tensor}, metadata))
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    for source in (folder, [folder / name for name in places.values()]):
        assert_same(read(source), read(files[1]))
        assert tensorkeep.open(source).skipped == {}


def test_any_view_of_a_tensor_with_strides_has_its_values(path):
    chance = random.Random(0)
    base = torch.rand(3, 1, 4, 5).permute(2, 0, 3, 1)
    views = {"base": base, "bits": base.view(torch.int32)[1:]}
    for index in range(300):
        shape = [chance.randint(1, 3) for _ in range(chance.randint(0, 3))]
        strides = [chance.choice([0, 1, 2, 3, 5, 6, 7]) for _ in shape]
        views[str(index)] = base.as_strided(shape, strides, chance.randint(1, 17))
    save_state(views, path)
    assert list(load_file(path)) == ["base"]
    assert_same(read(path), views)


def test_load_model_fills_untied_weights_from_tied_ones(tmp_path):
    def make():
        return torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 3))

    saved, fresh = make(), make()
    saved[1].weight = saved[0].weight
    saved[1].bias = torch.nn.Parameter(saved[0].weight.data[1])
    _save_load.save(saved.state_dict(), tmp_path / "pytorch_model.bin")
    load_model(fresh, tmp_path)
    assert_same(fresh.state_dict(), saved.state_dict())


def test_shards_that_are_saved_states_join_without_the_structure_of_one(tmp_path, path):
    weight = torch.rand(3)
    shards = {"pytorch_model-00001-of-00002.bin": {"a": weight, "b": weight}}
    shards["pytorch_model-00002-of-00002.bin"] = {"c": torch.rand(2)}
    for name, shard in shards.items():
        _save_load.save(shard, tmp_path / name)
    index = {"weight_map": {key: name for name, shard in shards.items() for key in shard}}
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps(index))
    whole = {key: tensor for shard in shards.values() for key, tensor in shard.items()}
    for source in (tmp_path, [tmp_path / name for name in shards]):
        assert_same(read(source), whole)
        assert "tensorkeep.state" not in (tensorkeep.open(source).metadata() or {})
    tensorkeep.convert(tmp_path, path)
    assert_same(load_file(path), whole)


def test_a_state_survives_being_cut_into_shards(tmp_path, path):
    state = {"a": torch.rand(30), "b": [torch.rand(30), 2]}
    save_state(state, tmp_path / "state.pt")
    tensorkeep.convert(tmp_path / "state.pt", tmp_path / "shards", max_shard_size=130)
    assert tensorkeep.convert(tmp_path / "shards", path).skipped == {}
    assert_identical(load_state(path), state)


def test_a_trainers_folder_opens_converts_and_scans(tmp_path):
    (folder := tmp_path / "checkpoint-5").mkdir()
    (folder / "config.json").write_text("{}")
    weights = {"a": (weight := torch.rand(3)), "b": weight}
    _save_load.save(weights, folder / "pytorch_model.bin")
    for name in ("optimizer.pt", "scheduler.pt", "rng_state.pth", "training_args.bin"):
        _save_load.save({"step": 5}, folder / name)
    assert_same(read(folder), weights)
    converted = run_cli("convert", folder, tmp_path / "out")
    assert "optimizer.pt" in converted.stdout
    assert_same(load_file(tmp_path / "out/model.safetensors"), weights)
    assert (
        header_of((tmp_path / "out/model.safetensors").read_bytes())["__metadata__"]["format"]
        == "pt"
    )
    scanned = run_cli("scan", folder, "--json")
    assert (scanned.returncode, scanned.stdout.count('"safetensors"')) == (0, 5)
    assert "pickle" not in converted.stdout + converted.stderr


def test_gguf_gets_a_weight_that_only_the_structure_names(tmp_path):
    weights = tiny_model(folder := tmp_path / "llama").state_dict()
    train_bpe(folder)
    (folder / "model.safetensors").unlink()
    weights["model.layers.0.mlp.up_proj.weight"] = weights["model.layers.0.mlp.gate_proj.weight"]
    for name, writer in [("ours", _save_load.save), ("theirs", torch.save)]:
        writer(weights, folder / "pytorch_model.bin")
        tensorkeep.convert(folder, tmp_path / f"{name}.gguf")
    assert_same(read(tmp_path / "ours.gguf"), read(tmp_path / "theirs.gguf"))


def test_what_cannot_be_named_is_listed_and_the_stored_tensors_still_open(path):
    stored = save({"w": torch.ones(2)})
    endless = {"dtype": "F32", "shape": [1 << 50], "strides": [0], "offset": 0}
    chain = [[{"instance": "a:B", "id": 0}, 0]]
    chain += [[{"instance": "a:B", "id": at + 1, "state": {"same": at}}, 0] for at in range(50_000)]
    for node, name in [
        ({"unheard": 1}, "tensorkeep.state"),
        ([{"dict": chain}, {"same": len(chain) - 1}], "tensorkeep.state"),
        ({"dict": [["w", {"tensor": "w"}], ["x", {"tensor": "w", "view": endless}]]}, "x"),
    ]:
        path.write_bytes(state_bytes(node, stored).getvalue())
        assert list(read(path)) == ["w"]
        assert list(tensorkeep.open(path).skipped) == [name]
