"""Real processes, with gloo on the loopback interface."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
import transformers
from safetensors.torch import load_file

import tensorkeep
from quantized_support import FIXTURES, one_shard_for_each_tensor
from rank_programs import network
from read_ahead_support import layers, make_cold
from support import assert_same, run_cli
from tensorkeep import SafetensorError
from tensorkeep.torch import save_file, save_model
from tensorkeep.torch.dcp import StorageReader, StorageWriter


def run_ranks(ranks, folder, *programs, torchrun=False):
    launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--rdzv-backend=c10d"]
    launcher += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    script = Path(__file__).with_name("rank_programs.py")
    done = subprocess.run(
        [sys.executable, *(launcher if torchrun else []), script, folder, *programs],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "WORLD_SIZE": str(ranks)},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    torch.manual_seed(0)
    layer = {
        "rows": (8, 300),
        "columns": (1100, 4000),
        "fused": (2, 3, 24),
        "kv": (6, 5),
        "norm": (70_001,),
        "scalar": (),
        "empty": (0, 4),
    }
    layer |= {f"experts.{expert}": (5, 3) for expert in range(4)}
    tensors = {
        f"layers.{index}.{name}": torch.randn(shape)
        for index in range(3)
        for name, shape in layer.items()
    }
    tensors["layers.0.packed"] = torch.randint(256, (3, 8), dtype=torch.uint8).view(
        torch.float4_e2m1fn_x2
    )
    tensors["layers.1.wide.columns"] = torch.randint(256, (2, 20_000_004), dtype=torch.uint8)
    save_file(tensors | {"vocabulary": torch.randn(5, 3).bfloat16()}, folder / "mixed.safetensors")
    for name in ("small", "other"):
        save_file({"w": torch.randn(4, 4)}, folder / f"{name}.safetensors")
    save_model(network(0), folder / "network.safetensors")
    yield folder
    shutil.rmtree(folder)


@pytest.mark.slow
def test_a_llama_on_two_ranks_gives_the_logits_of_one(folder):
    sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    for name in ("llama", "qwen2"):
        config = transformers.AutoConfig.for_model(
            name, num_attention_heads=8, num_key_value_heads=2, head_dim=4, **sizes
        )
        model = transformers.AutoModelForCausalLM.from_config(config)
        for parameter in model.parameters():
            parameter.data.normal_(std=0.3)
        model.save_pretrained(folder / name)
    run_ranks(2, folder, "llama_logits", "packed_shares_equal_those_read_alone", torchrun=True)


def test_four_ranks_read_each_byte_once_into_tensors_dtensors_and_models(folder):
    run_ranks(
        4,
        folder,
        "shares_equal_those_read_alone",
        "dtensors",
        "parallel_models_are_filled_in_place",
    )


def test_ranks_of_one_machine_read_the_disk_once(tmp_path):
    tensorkeep.torch.save_file(layers(12, 8), tmp_path / "layers.safetensors")
    make_cold(tmp_path / "layers.safetensors")
    run_ranks(4, tmp_path, "ranks_of_one_machine_read_the_disk_once")


def test_ranks_fail_together_and_never_hang(folder):
    run_ranks(
        2,
        folder,
        "disagreements_and_failures_reach_every_rank",
        "a_failure_on_one_machine_reaches_every_rank",
        "a_death_is_noticed",
    )
    assert (folder / "noticed").exists()


def test_saves_are_all_or_nothing_under_every_option(tmp_path):
    programs = "saves_are_all_or_nothing", "a_rank_alone_cannot_replace_a_checkpoint_with_its_part"
    run_ranks(2, tmp_path, *programs)


def test_ranks_load_a_list_of_quantized_shards_together(tmp_path):
    one_shard_for_each_tensor(FIXTURES / "gptq-4", tmp_path / "listed")
    run_ranks(2, tmp_path, "listed_shards_are_cast_and_cut_as_alone")


@pytest.fixture(scope="module")
def saved(folder):
    run_ranks(4, folder, "save_with_torchs_writers", "save_without_pickle")
    return folder


@pytest.mark.parametrize("ranks", [pytest.param(2, marks=pytest.mark.slow), 3])
def test_a_checkpoint_of_four_ranks_loads_on_fewer(saved, ranks):
    run_ranks(ranks, saved, "load_without_pickle")


@pytest.mark.parametrize("name", ["ours", "distcp", "hf"])
def test_convert_merges_a_distributed_checkpoint(saved, name, path):
    done = run_cli("convert", saved / name, path)
    assert (done.returncode, done.stderr) == (0, "")
    expected = load_file(saved / "expected.safetensors")
    assert_same(
        load_file(path),
        {key: each for key, each in expected.items() if name != "hf" or key.startswith("model.")},
    )


def test_a_checkpoint_is_plain_safetensors_and_appears_only_whole(saved):
    assert {file.suffix for file in (saved / "ours").iterdir()} == {".safetensors", ".json"}
    assert len(list((saved / "async").iterdir())) == 5
    assert all(load_file(file) for file in (saved / "async").glob("*.safetensors"))
    with pytest.raises(SafetensorError, match="did not finish"):
        tensorkeep.open(saved / "never")


@pytest.mark.parametrize(("name", "lost"), [("hf", "shard-00002-*"), ("distcp", "__1_0.distcp")])
def test_a_missing_file_is_noticed(saved, name, lost, tmp_path):
    shutil.copytree(saved / name, tmp_path / name, ignore=shutil.ignore_patterns(lost))
    assert run_cli("verify", tmp_path / name).returncode == 1


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_saves_keep_other_files_and_no_checkpoint_hides_a_newer_one(tmp_path):
    save_file({}, tmp_path / "rank-0.safetensors")
    dcp.save({"w": torch.ones(1)}, storage_writer=StorageWriter(tmp_path))
    assert (tmp_path / "rank-0.safetensors").exists()
    dcp.save({"w": torch.zeros(1), "step": 3}, checkpoint_id=tmp_path)
    with pytest.raises(dcp.CheckpointException, match="several models"):
        dcp.load({"w": torch.ones(1)}, storage_reader=StorageReader(tmp_path))
    (tmp_path / "tensorkeep.pieces.json").unlink()
    with pytest.raises(dcp.CheckpointException, match="'step' is stored as a pickle"):
        dcp.load({"step": 0}, storage_reader=StorageReader(tmp_path))


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_lost_part_of_the_hugging_face_writers_folder_is_noticed(tmp_path):
    writer = dcp.HuggingFaceStorageWriter(str(tmp_path), {"a": 1, "b": 2}, save_distributed=True)
    dcp.save({"a": torch.ones(1), "b": torch.ones(1)}, storage_writer=writer)
    assert list(tensorkeep.open(tmp_path)) == ["a", "b"]
    next(tmp_path.glob("*-00002-of-*")).unlink()
    with pytest.raises(SafetensorError, match="missing"):
        tensorkeep.open(tmp_path)
