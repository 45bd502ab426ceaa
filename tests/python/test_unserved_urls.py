"""A URL that no store serves is refused by name, and `file://` is a path."""

import os
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as torch_dcp

import tensorkeep
import tensorkeep.numpy
import tensorkeep.torch as tt
from support import run_cli
from tensorkeep.torch import dcp

TENSORS = {"weight": torch.ones(2, 2)}


def module():
    return torch.nn.Linear(2, 2, bias=False)


def stream(target):
    with tensorkeep.Writer(target, {"weight": ("float32", [2, 2])}) as writer:
        writer.write("weight", TENSORS["weight"])


SAVES = {
    "save_file": lambda to: tt.save_file(TENSORS, to),
    "numpy": lambda to: tensorkeep.numpy.save_file({"weight": TENSORS["weight"].numpy()}, to),
    "save_model": lambda to: tt.save_model(module(), to),
    "save_sharded": lambda to: tt.save_sharded(TENSORS, to),
    "save_state": lambda to: tt.save_state(TENSORS, to),
    "in the background": lambda to: tt.save_state(TENSORS, to, blocking=False).wait(),
    "Writer": stream,
    "dcp": lambda to: torch_dcp.save(TENSORS, storage_writer=dcp.StorageWriter(to), no_dist=True),
}
LOADS = {
    "open": tensorkeep.open,
    "safe_open": lambda at: tensorkeep.safe_open(at, "pt"),
    "load_file": tt.load_file,
    "numpy.load_file": tensorkeep.numpy.load_file,
    "load_model": lambda at: tt.load_model(module(), at),
    "load_state": tt.load_state,
    "load_rank": lambda at: tt.load_rank(at, rank=0, world_size=1),
    "iterate_weights": lambda at: list(tt.iterate_weights(at)),
    "convert": lambda at: tensorkeep.convert(at, "out/"),
    "dcp.StorageReader": dcp.StorageReader,
}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("call", [*SAVES, *LOADS])
def test_python_refuses_a_scheme_by_name(call):
    with pytest.raises((tensorkeep.SafetensorError, ValueError), match="nowhere://") as caught:
        (SAVES | LOADS)[call]("nowhere://me:hunter2@bucket/out")
    assert "hunter2" not in str(caught.value)
    assert os.listdir() == []


@pytest.mark.parametrize("call", SAVES)
def test_a_url_that_pathlib_has_shortened_makes_no_folder(call):
    with pytest.raises(tensorkeep.SafetensorError, match="lost a slash"):
        SAVES[call](Path("gs://bucket/out"))
    assert os.listdir() == []


def test_the_folder_of_an_earlier_mistake_does_not_hide_the_next():
    os.makedirs("gs:/bucket")
    with pytest.raises(tensorkeep.SafetensorError, match="lost a slash"):
        next(iter(SAVES.values()))(Path("gs://bucket/out"))


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("call", SAVES)
def test_a_file_url_is_a_path(call, tmp_path):
    url = (tmp_path / "a b").as_uri()
    SAVES[call](url)
    assert os.listdir() == ["a b"]
    assert [tensor.shape for tensor in tensorkeep.open(url).load().values()] == [(2, 2)]


@pytest.mark.parametrize(
    "command",
    [
        *(f"{name} URL" for name in ("inspect", "verify", "hash", "scan", "metadata")),
        "metadata URL --set a=b",
        "diff in.safetensors URL",
        "convert URL out/",
        "convert in.safetensors URL",
        "convert in.safetensors URLa.gguf",
        "split in.safetensors URL --tp 2",
        "split in.safetensors out --tp 2 --plan URL",
    ],
)
def test_every_command_refuses_a_scheme_by_name(command):
    tt.save_file(TENSORS, "in.safetensors")
    result = run_cli(*command.replace("URL", "nowhere://bucket/out/").split())
    assert result.returncode != 0
    assert "the scheme nowhere:// is not supported" in result.stderr
    assert os.listdir() == ["in.safetensors"]
