"""Joining folders in which each rank has saved its DTensors with `torch.save`."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import tensorkeep
from remote_support import S3, Web, isolate, use_s3
from support import assert_same, run_cli
from tensorkeep import SafetensorError

FIXTURES = Path(__file__).parents[1] / "fixtures"
OLD = FIXTURES / "dtensors" / "placements"
CASES = ["placements", "fsdp", "fsdp_and_tensor_parallel", "parameters"]


@pytest.fixture(scope="module", params=["pickles", "saved states"])
def saved(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    runner = [] if request.param == "pickles" else ["-m", "tensorkeep.run", "--torch"]
    subprocess.run([sys.executable, *runner, FIXTURES / "make_dtensors.py", folder], check=True)
    start = (folder / "fsdp" / rank_file(3)).read_bytes()[:2]
    assert (start == b"PK") == (request.param == "pickles")
    return folder


def rank_file(rank, kind="model"):
    return f"{kind}_world_size_4_rank_{rank}.pt"


def joined(path, **options):
    return tensorkeep.open(path, "pt", **options).load()


def expected(folder):
    return joined(folder.with_suffix(".pt"))


def renamed(folder, to, names):
    to.mkdir()
    for rank, name in names.items():
        shutil.copy(folder / rank_file(rank), to / name)
    return to


@pytest.mark.parametrize("case", CASES)
def test_tensors_equal_full_tensor(saved, case):
    assert_same(joined(saved / case), expected(saved / case))


def test_the_files_of_torch_2_3():
    assert_same(joined(OLD), expected(OLD))


def test_slices(saved):
    for case, name in [("placements", "blocks"), ("fsdp_and_tensor_parallel", "0.weight")]:
        tensor = tensorkeep.open(saved / case, "pt")[name]
        assert torch.equal(tensor[2:-1, 1:5], expected(saved / case)[name][2:-1, 1:5])


def test_ties_and_other_values(saved, tmp_path):
    done = run_cli("convert", saved / "placements", tmp_path / "out.safetensors", "--tied", "drop")
    assert "nested.step" in done.stdout
    metadata = tensorkeep.open(tmp_path / "out.safetensors").metadata()
    assert metadata == {"format": "pt", "nested.tied": "nested.list.0"}


def test_partial_sums_and_unequal_replicas_are_named(saved):
    with pytest.raises(SafetensorError, match=r"'partial'.*its placement is 'Partial'"):
        tensorkeep.open(saved / "awkward")
    model = tensorkeep.open(saved / "awkward", "pt", skip_unsupported=True)
    assert list(model) == ["fine", "statistics"]
    assert "expert parallelism" in model.skipped["experts"]
    assert not model["statistics"].load().any()
    assert "statistics: its values in" in run_cli("inspect", saved / "awkward").stderr


def test_one_ranks_file_names_the_folder(saved):
    file = saved / "fsdp" / rank_file(1)
    assert f"name the folder '{saved / 'fsdp'}" in run_cli("inspect", file).stderr
    assert_same(joined(file, format="dtensor"), expected(saved / "fsdp"))


def test_shards_of_a_pickle_alone_are_an_error():
    with pytest.raises(SafetensorError, match=r"DTensor.*name the folder"):
        tensorkeep.open(OLD / rank_file(0))


@pytest.mark.parametrize("pattern", ["rank{}.pt", "model-{:05}.bin", "pytorch_model_rank{}.bin"])
def test_the_place_of_a_shard_comes_from_its_file(pattern, tmp_path):
    names = {rank: pattern.format(11 - rank) for rank in range(4)}
    assert_same(joined(renamed(OLD, tmp_path / "ranks", names)), expected(OLD))


@pytest.mark.filterwarnings("ignore:Unpickling")
def test_verls_folder_becomes_a_model_folder(tmp_path):
    folder = shutil.copytree(OLD, tmp_path / "actor")
    for rank in range(4):
        shutil.copy(folder / rank_file(rank), folder / rank_file(rank, "optim"))
        torch.save({"rng": torch.ones(1)}, folder / rank_file(rank, "extra_state"))
    (folder / "fsdp_config.json").write_text("{}")
    (folder / "huggingface").mkdir()
    (folder / "huggingface" / "config.json").write_text("{}")
    report = tensorkeep.convert(folder, tmp_path / "out")
    assert {each.name for each in (tmp_path / "out").iterdir()} == {
        "config.json",
        "model.safetensors",
    }
    assert {rank_file("*", "optim"), rank_file("*", "extra_state"), "fsdp_config.json"} <= {
        *report.skipped
    }
    assert_same(joined(tmp_path / "out"), expected(OLD))
    for beside in (folder / "huggingface", folder):
        tensorkeep.convert(folder, beside)
        assert (beside / "config.json").exists()
        assert_same(joined(beside), expected(OLD))


def test_missing_ranks_are_refused(tmp_path):
    errors = (SafetensorError, FileNotFoundError)
    with pytest.raises(errors, match=r"4 ranks saved .* has 3 such files"):
        joined(renamed(OLD, tmp_path / "counted", {rank: rank_file(rank) for rank in (0, 1, 2)}))
    with pytest.raises(errors, match=r"'uneven'.*A file is missing"):
        joined(renamed(OLD, tmp_path / "bare", {rank: f"rank{rank}.pt" for rank in (0, 1, 3)}))


def test_two_saves_are_not_mixed(tmp_path):
    names = {rank: f"step{100 if rank else 200}_rank{rank}.pt" for rank in range(4)}
    with pytest.raises(SafetensorError, match="several sets"):
        joined(renamed(OLD, tmp_path / "ranks", names))


def test_numbered_files_of_plain_tensors_stay_several_models(tmp_path):
    for rank in range(2):
        torch.save({"w": torch.ones(2)}, tmp_path / f"rank{rank}.pt")
    with pytest.raises(SafetensorError, match="several models"):
        tensorkeep.open(tmp_path)


def large(name="torch.a:b", **fields):
    return {"instance": name, "id": 0, "args": [0] * 240_000} | fields


def dtensor_with(spec):
    state = {"dict": [["_local_tensor", {"tensor": "w"}], ["_spec", spec]]}
    return {"instance": "torch.distributed.tensor:DTensor", "state": state}


SAME = {"same": 0}
PAIRS = [[f"key{number}", 0] for number in range(100_000)]


@pytest.mark.parametrize(
    ("first", "reference", "message"),
    [
        (large(), SAME, "1 tensor"),
        (large(pairs=PAIRS), {"instance": "a:b", "state": SAME}, "1 tensor"),
        (large("torch.distributed.tensor:DTensor"), SAME, "not plain tensors"),
        (large(state={"dict": PAIRS}), dtensor_with(SAME), "no valid shape"),
    ],
    ids=["arguments", "state", "dtensor", "spec"],
)
def test_many_references_to_one_large_object(first, reference, message, tmp_path):
    """Each would take minutes if the object were examined for every reference."""
    structure = json.dumps([first, *[reference] * 60_000])
    metadata = {"tensorkeep.state": structure, "tensorkeep.state.version": "2"}
    save_file({"w": torch.ones(1)}, tmp_path / "a_rank0.pt", metadata)
    done = run_cli("inspect", tmp_path)
    assert message in done.stdout + done.stderr


def test_urls(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)
    with Web() as web, S3() as s3:
        use_s3(s3, monkeypatch)
        web.add_folder("run", OLD)
        s3.add_folder("bucket/run", OLD)
        assert_same(joined("s3://bucket/run"), expected(OLD))
        assert_same(joined(f"{web.url}/run/{rank_file(2)}", format="dtensor"), expected(OLD))
