"""Which model a folder stands for when it has the files of ranks and other weights too."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import tensorkeep
from support import assert_same, run_cli

FIXTURES = Path(__file__).parents[1] / "fixtures"
ZERO = FIXTURES / "deepspeed" / "stage3-bf16"
DTENSORS = FIXTURES / "dtensors" / "placements"
OWN = {"own": torch.ones(2)}


def write_own(folder, name):
    file = folder / name
    if name.endswith(".index.json"):
        torch.save(OWN, folder / "pytorch_model-00001-of-00001.bin")
        file.write_text(json.dumps({"weight_map": {"own": "pytorch_model-00001-of-00001.bin"}}))
    elif name.endswith(".safetensors"):
        save_file(OWN, file)
    elif name.endswith(".npz"):
        np.savez(file, own=np.ones(2, np.float32))
    elif name.endswith(".csv"):
        file.write_text("1.5,2.5\n3.5,4.5\n")
    else:
        torch.save(OWN, file)


def unreadable_ranks(folder):
    for rank in range(2):
        (folder / f"metrics_rank{rank}.pt").write_bytes(b"PK\3\4 cut short")


def bad_latest(folder):
    (folder / "logs").mkdir()
    (folder / "latest").write_text("../elsewhere")


def copier(source):
    return lambda folder: shutil.copytree(source, folder, dirs_exist_ok=True)


# What lies beside the folder's own weights, and the format that would join it.
BESIDE = {
    "dtensors": (copier(DTENSORS), "dtensor"),
    "partitions": (copier(ZERO / "global_step2"), "deepspeed"),
    "unreadable": (unreadable_ranks, None),
    "latest": (copier(ZERO), "deepspeed"),
    "bad latest": (bad_latest, None),
}
# These are chosen among other pickles too.
PREFERRED = [
    "model.safetensors",
    "other.safetensors",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    "diffusion_pytorch_model.bin",
    "diffusion_pytorch_model.bin.index.json",
]
ALONE = ["final.pt", "epoch3.ckpt", "rank0.pt", "sampler.bin", "arrays.npz", "table.csv"]
FOLDERS = [(own, beside) for own in PREFERRED for beside in BESIDE] + [
    (own, beside) for own in ALONE for beside in ("latest", "bad latest")
]


@pytest.mark.parametrize(("own", "beside"), FOLDERS)
def test_a_folders_own_weights_stay_its_model(own, beside, tmp_path):
    write_own(tmp_path, own)
    alone = tensorkeep.open(tmp_path, "pt").load()
    write, joining_format = BESIDE[beside]
    write(tmp_path)
    assert_same(tensorkeep.open(tmp_path, "pt").load(), alone)
    warnings = run_cli("inspect", tmp_path).stderr
    if joining_format:
        assert f"use --format {joining_format}" in warnings
        assert tensorkeep.open(tmp_path, format=joining_format).format == joining_format
    else:
        assert warnings == ""


def test_numbered_plain_files_beside_a_model_get_no_warning(tmp_path):
    for name in ("model.safetensors", "epoch1.pt", "epoch2.pt", "rank0.pt", "rank1.pt"):
        write_own(tmp_path, name)
    assert run_cli("inspect", tmp_path).stderr == ""


def test_a_file_that_the_joined_ranks_pass_over_is_named(tmp_path):
    folder = shutil.copytree(DTENSORS, tmp_path / "ranks")
    write_own(folder, "final.pt")
    done = run_cli("convert", folder, tmp_path / "out.safetensors")
    assert "final.pt: the ranks are joined, and this file beside them is not read" in done.stderr


@pytest.mark.parametrize("shards", [[], ["--max-shard-size", "100"]])
@pytest.mark.parametrize(("source", "name"), [(ZERO, "deepspeed"), (DTENSORS, "dtensor")])
def test_weights_that_were_joined_in_place_can_be_joined_again(source, name, shards, tmp_path):
    folder = shutil.copytree(source, tmp_path / "run")
    (folder / "config.json").write_text('{"dtype": "float32"}')
    stale = run_cli("convert", folder, f"{folder}/", "--dtype", "bf16", *shards)
    assert stale.returncode == 0
    assert "--format" not in stale.stderr
    assert f"use --format {name}" in run_cli("convert", folder, f"{folder}/", "--force").stderr

    done = run_cli("convert", folder, f"{folder}/", "--force", "--format", name)
    assert done.returncode == 0, done.stderr
    assert [each.name for each in folder.glob("*safetensors*")] == ["model.safetensors"]
    assert_same(load_file(folder / "model.safetensors"), tensorkeep.open(source, "pt").load())
    assert tensorkeep.open(folder, format=name).format == name
