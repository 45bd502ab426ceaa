"""The plug-in ends with the default loader's parameters. Run `make test-serving`."""

import functools
import importlib
import shutil
import subprocess
import sys

import pytest
import torch
from comparing import OURS, default, ours_with, parameters_of
from ranks import SERVER, RankError, describe, load
from tiny_models import HIDDEN, weights

from remote_support import S3, Hub

# SGLang has no class for a dense model with Mistral's names.
OTHER_KINDS = ["pickle", "fp8", "untied", *["mistral"] * (SERVER == "vllm")]
HUB_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("name", ["dense", "moe"])
def test_a_folder_of_shards_gives_the_default_parameters(models, name, ranks):
    loaded = load(models / name, *OURS, ranks=ranks)
    assert parameters_of(loaded) == default(models / name, ranks=ranks)
    stored = weights(moe=name == "moe")
    for rank, rows in zip(loaded, stored["lm_head.weight"].chunk(ranks), strict=True):
        assert rank.devices == ["cpu"]
        assert rank.parameters["lm_head.weight"] == describe(rows)
        assert rank.parameters["model.norm.weight"] == describe(stored["model.norm.weight"])


@pytest.mark.parametrize("name", [*OTHER_KINDS, "consolidated"])
def test_other_kinds_of_folder_give_the_default_parameters(models, name):
    loaded = load(models / name, *OURS)
    assert parameters_of(loaded) == default(models / name)
    assert loaded[0].devices == ["cpu"]


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("name", ["dense", "moe"])
def test_a_url_gives_the_parameters_of_its_folder(models, web, name, ranks):
    url = f"{web.url}/models/{name}/"
    loaded = load(url, *OURS, ranks=ranks)
    assert parameters_of(loaded) == default(models / name, ranks=ranks)
    assert loaded[0].served_name == {"vllm": url, "sglang": name}[SERVER]


@pytest.mark.parametrize("name", OTHER_KINDS)
def test_a_bucket_gives_the_parameters_of_its_folder(models, name, monkeypatch):
    with S3() as s3:
        s3.is_public = True
        s3.add_folder("bucket/model", models / name)
        monkeypatch.setenv("AWS_ENDPOINT_URL", s3.url)
        assert parameters_of(load("s3://bucket/model/", *OURS)) == default(models / name)


def test_a_hub_url_gives_the_parameters_of_its_folder(models, monkeypatch):
    with Hub() as hub:
        hub.add_folder(hub.revisions["main"], models / "dense")
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        assert parameters_of(load("hf://owner/name", *OURS)) == default(models / "dense")


@pytest.mark.usefixtures("real_hub")
def test_a_hub_id_gives_the_default_parameters():
    probe = f"import huggingface_hub as hub; hub.hf_hub_download({HUB_MODEL!r}, 'config.json')"
    if subprocess.run([sys.executable, "-c", probe], check=False).returncode:
        pytest.skip("the Hugging Face Hub cannot be reached")
    loaded = load(HUB_MODEL, *OURS, afresh=True)
    assert parameters_of(loaded) == default(HUB_MODEL, afresh=True)
    assert loaded[0].devices == ["cpu"]


def add_secondary_weights(folder):
    source = importlib.import_module(f"{SERVER}_rank").DefaultModelLoader.Source
    torch.nn.Module.secondary_weights = [source(str(folder), None, prefix="model.")]


def test_secondary_weights_are_read_with_their_prefix(models):
    before = functools.partial(add_secondary_weights, models / "secondary")
    (rank,) = load(models / "dense", *OURS, before=before)
    assert rank.parameters["model.norm.weight"] == describe(torch.ones(HIDDEN).bfloat16())
    assert rank.devices == ["cpu", "cpu"]


def declare_unused_weights():
    torch.nn.Module.is_unused_checkpoint_weight = staticmethod(lambda name: "inv_freq" in name)


def test_a_model_that_names_unused_weights_loads_from_a_folder_and_a_url(models, web):
    for model in (models / "dense", f"{web.url}/models/dense/"):
        loaded = load(model, *OURS, before=declare_unused_weights)
        assert parameters_of(loaded) == default(models / "dense")


def test_the_format_option_chooses_among_the_files(models):
    folder = models / "consolidated"
    loaded = parameters_of(load(folder, *ours_with(format="safetensors")))
    assert loaded[0]["model.norm.weight"] == describe(torch.zeros(HIDDEN).bfloat16())
    assert loaded != default(folder)


def test_the_device_option_reaches_the_reader(models):
    (rank,) = load(models / "dense", *ours_with(device="cuda"))
    assert rank.devices == ["cuda"]


def test_a_shard_that_is_cut_short_is_named(models, tmp_path):
    # For the other model, the server opens each file before we do.
    name = {"vllm": "moe", "sglang": "dense"}[SERVER]
    folder = shutil.copytree(models / name, tmp_path / "model")
    shard = folder / "model-00002-of-00003.safetensors"
    shard.write_bytes(shard.read_bytes()[:-100])
    with pytest.raises(RankError, match=f"SafetensorError.*{shard.name}"):
        load(folder, *OURS)


@pytest.mark.skipif(SERVER != "vllm", reason="the flag is vLLM's")
def test_shuffled_files_give_the_default_parameters(models):
    loaded = load(models / "dense", *OURS, "--shuffle-safetensors-files", ranks=2)
    assert parameters_of(loaded) == default(models / "dense", ranks=2)


@pytest.mark.skipif(SERVER != "vllm", reason="the flag is vLLM's")
def test_torchao_is_left_to_vllms_own_reader(models):
    with pytest.raises(RankError, match="Please use torchao version"):
        load(models / "dense", *OURS, "--safetensors-load-strategy", "torchao")
