import json
import threading

import numpy as np
import pytest
import safetensors.torch
import torch
from huggingface_hub import split_torch_state_dict_into_shards

import tensorkeep
from support import assert_same, run_cli
from tensorkeep import SafetensorError
from tensorkeep.torch import save_file, save_sharded

INDEX = "model.safetensors.index.json"
FIRST, SECOND = (f"model-0000{number}-of-00003.safetensors" for number in (1, 2))


def weights(offset=0):
    return {f"layer.{at}": torch.arange(100.0).reshape(10, 10) + at + offset for at in range(6)}


def load(path):
    return tensorkeep.open(path, "pt").load()


def names_in(folder):
    return sorted(file.name for file in folder.iterdir())


@pytest.fixture
def folder(tmp_path):
    save_sharded(weights(), tmp_path / "model", 800)
    return tmp_path / "model"


def edit_index(folder, **changes):
    index = json.loads((folder / INDEX).read_text())
    index["weight_map"] |= {key.replace("_", "."): value for key, value in changes.items()}
    (folder / INDEX).write_text(json.dumps(index))


def test_the_layout_is_the_hubs(folder):
    expected = split_torch_state_dict_into_shards(weights(), max_shard_size=800)
    index = json.loads((folder / INDEX).read_text())
    assert index == {"metadata": {"total_size": 2400}, "weight_map": expected.tensor_to_filename}
    assert names_in(folder) == [*expected.filename_to_tensors, INDEX]
    for shard, names in expected.filename_to_tensors.items():
        part = {name: weights()[name] for name in names}
        assert (folder / shard).read_bytes() == safetensors.torch.save(part, {"format": "pt"})


def test_a_folder_and_its_index_open_alike(folder):
    assert_same(load(folder), weights())
    assert_same(load(folder / INDEX), weights())
    assert list(tensorkeep.open(folder / SECOND)) == ["layer.2", "layer.3"]


def test_tensors_are_lazy_and_can_be_sliced(folder):
    with tensorkeep.open(folder) as model:
        tensor = model["layer.4"]
        assert (len(model), model.metadata(), len(model.files)) == (6, {"format": "pt"}, 3)
        assert "layer.9" not in model
        assert model.get(3) is None
        assert model.load("pt", dtype=torch.bfloat16, names=["layer.1"])["layer.1"].itemsize == 2
    expected = weights()["layer.4"]
    assert (tensor.dtype, tensor.shape, tensor.nbytes) == ("F32", (10, 10), 400)
    assert np.array_equal(tensor[::-2, 3], expected.numpy()[::-2, 3])
    assert np.array_equal(tensor[[1, 5]], expected[[1, 5]])
    assert np.array_equal(tensor, expected)
    assert torch.equal(tensor.torch(), expected)


def test_the_index_decides_between_two_shards_with_one_name(folder):
    other = {"layer.0": torch.zeros(1), "layer.2": torch.ones(2), "stray": torch.ones(1)}
    save_file(other, folder / "a.safetensors")
    edit_index(folder, layer_2="a.safetensors")
    assert_same(load(folder), weights() | {"layer.2": torch.ones(2)})
    assert list(tensorkeep.open(folder).skipped) == ["stray"]


def test_a_missing_shard_is_named(folder):
    (folder / SECOND).unlink()
    with pytest.raises(SafetensorError, match=f"{INDEX}.*{SECOND}.*missing"):
        tensorkeep.open(folder)
    assert SECOND in run_cli("verify", folder).stderr


def test_a_missing_tensor_is_named(folder):
    edit_index(folder, layer_5=FIRST)
    with pytest.raises(SafetensorError, match=f"layer.5.*{FIRST}"):
        tensorkeep.open(folder)


@pytest.mark.parametrize("name", ["../out.safetensors", "a/../../out.safetensors", None, "", "a\0"])
def test_a_shard_cannot_be_outside_the_folder(folder, name):
    outside = folder.parent / "out.safetensors"
    save_file(weights(), outside)
    edit_index(folder, layer_0=str(outside) if name is None else name)
    with pytest.raises(SafetensorError, match="not a name inside its folder"):
        tensorkeep.open(folder)
    save_sharded(weights(1), folder, 800)
    assert_same(load(outside), weights())


def test_a_folder_of_links_opens_and_saving_leaves_their_targets(folder, tmp_path):
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    for file in folder.iterdir():
        (snapshot / file.name).symlink_to(file)
    assert_same(load(snapshot), weights())
    save_sharded(weights(1), snapshot, 800)
    assert_same(load(snapshot), weights(1))
    assert_same(load(folder), weights())


@pytest.mark.parametrize("size", [400, 800, 1200, "5GB"])
def test_saving_over_a_set_leaves_only_the_new_one(folder, tmp_path, size):
    others = ["config.json", "model.fp16-00001-of-00002.safetensors"]
    for name in others:
        (folder / name).write_text("mine")
    mapped = tensorkeep.torch.load_file(folder / FIRST)
    save_sharded(weights(7), folder, size)
    save_sharded(weights(7), tmp_path / "fresh", size)
    assert names_in(folder) == sorted(names_in(tmp_path / "fresh") + others)
    assert_same(load(folder), weights(7))
    assert torch.equal(mapped["layer.0"], weights()["layer.0"])


def test_concurrent_saves_do_not_mix(folder):
    savers = [
        threading.Thread(target=save_sharded, args=(weights(at), folder, 800)) for at in range(6)
    ]
    for saver in savers:
        saver.start()
    for saver in savers:
        saver.join()
    loaded = load(folder)
    assert_same(loaded, weights(int(loaded["layer.0"][0, 0])))
    assert len(names_in(folder)) == 4


def test_several_candidates_are_never_merged(folder):
    for name in ("consolidated", "adapter_model"):
        save_file({name: torch.ones(1)}, folder / f"{name}.safetensors")
    assert_same(load(folder), weights())
    (folder / INDEX).rename(folder / "model.safetensors.index.fp16.json")
    with pytest.raises(SafetensorError, match=r"several.*adapter_model.*consolidated.*fp16"):
        tensorkeep.open(folder)
    (folder / "model.safetensors.index.fp16.json").unlink()
    with pytest.raises(SafetensorError, match="no index"):
        tensorkeep.open(folder)


def test_an_index_saved_by_an_editor_works(folder):
    index = json.loads((folder / INDEX).read_text())
    reordered = {"weight_map": dict(reversed(index["weight_map"].items())), "note": [1.5, None]}
    text = "\ufeff\n" + json.dumps(reordered, indent="\t")
    (folder / "renamed.json").write_bytes(text.replace("\n", "\r\n").encode())
    assert_same(load(folder / "renamed.json"), weights())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"", "cut off"),
        (b'{"weight_map": {"a": "x', "cut off"),
        (b'{"hidden_size": 8}', "not a shard index"),
        (b'{"weight_map": {}}', "no tensors"),
        (b'{"weight_map": {"a": 1}}', "'a'.*string"),
        (b'{"weight_map": {"a": "x", "a": "y"}}', "'a'.*both"),
        ('{"weight_map": {}}'.encode("utf-16"), "UTF-8"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
    ],
)
def test_a_bad_index_is_explained_and_can_be_saved_over(folder, text, cause):
    (folder / INDEX).write_bytes(text)
    with pytest.raises(SafetensorError, match=f"{INDEX}.*{cause}"):
        tensorkeep.open(folder)
    save_sharded(weights(1), folder, 1200)
    assert_same(load(folder), weights(1))


def test_a_tied_weight_is_stored_under_its_first_name(tmp_path):
    weight = torch.randn(4, 4)
    save_sharded({"wte": weight, "head": weight.detach(), "row": weight[0]}, tmp_path)
    assert_same(load(tmp_path), {"wte": weight, "row": weight[0]})
    assert tensorkeep.open(tmp_path).metadata() == {"format": "pt", "head": "wte"}


@pytest.mark.parametrize("size", [0, "big", -1])
def test_a_bad_size_makes_no_folder(tmp_path, size):
    with pytest.raises(SafetensorError, match="not a size"):
        save_sharded(weights(), tmp_path / "new", size)
    assert names_in(tmp_path) == []


def test_the_cli_takes_a_folder(folder):
    report = json.loads(run_cli("inspect", folder, "--json").stdout)
    assert (report["parameters"], len(report["files"])) == (600, 3)
    assert "in 3 shards" in run_cli("inspect", folder / INDEX).stdout
    assert run_cli("verify", folder).returncode == 0


def test_a_set_is_replaced_on_a_fuse_mount(tmp_path, mount):
    (tmp_path / "backing").mkdir()
    mounted = mount("bindfs", tmp_path / "backing")
    for offset in range(3):
        save_sharded(weights(offset), mounted, 800)
        assert_same(load(mounted), weights(offset))


def test_a_private_model_stays_private_when_its_shards_change_in_number(tmp_path):
    save_sharded({name: torch.ones(4) for name in "ab"}, tmp_path, 16)
    for file in tmp_path.iterdir():
        file.chmod(0o600)
    save_sharded({name: torch.ones(4) for name in "abc"}, tmp_path, 16)
    assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}


def test_shards_that_another_index_lists_are_kept(tmp_path):
    save_sharded({name: torch.ones(4) for name in "ab"}, tmp_path, 16)
    other = tmp_path / "model.safetensors.index.fp16.json"
    other.write_bytes((tmp_path / "model.safetensors.index.json").read_bytes())
    save_sharded({name: torch.zeros(4) for name in "abc"}, tmp_path, 16)
    assert tensorkeep.open(other)["b"].load().sum() == 4
