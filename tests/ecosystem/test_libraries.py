"""Libraries built on safetensors give the same results without it. Run `make test-ecosystem`."""

import importlib.util
import json
import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from huggingface_hub import hf_hub_download

import tensorkeep
from tensorkeep.torch import save_sharded

PROGRAMS = Path(__file__).with_name("programs.py")
REFERENCE = Path(sys.prefix) / "reference"
MODELS = {
    "openai-community/gpt2": "AutoModelForCausalLM",
    "google-bert/bert-base-uncased": "AutoModelForMaskedLM",
    "google-t5/t5-small": "AutoModelForSeq2SeqLM",
}


@pytest.fixture
def run(tmp_path):
    """Runs a program with one package or the other, and returns its results."""

    def run_with(package, program, *arguments):
        folder = tmp_path / package
        folder.mkdir(exist_ok=True)
        ours = package == "tensorkeep"
        launcher = ["-m", "tensorkeep.run"] if ours else []
        done = subprocess.run(
            [sys.executable, *launcher, PROGRAMS, program, folder, *arguments],
            env=os.environ | {"PYTHONPATH": "" if ours else str(REFERENCE)},
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        used = Path(done.stdout.splitlines()[-1])
        assert used.is_relative_to(tensorkeep.__path__[0] if ours else REFERENCE)
        return torch.load(folder / "results.pt")

    yield run_with
    shutil.rmtree(tmp_path)


@pytest.fixture(params=MODELS)
def model_name(request):
    try:
        for file in ("config.json", "model.safetensors"):
            hf_hub_download(request.param, file)
    except OSError as error:
        pytest.skip(f"cannot download {request.param}: {error}")
    return request.param


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def content_of(file):
    """The reference writes metadata in a random order, so headers are compared parsed."""
    data = file.read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    return json.loads(data[8:start]), data[start:]


def assert_same_files(folder):
    ours, theirs = (
        sorted(file.relative_to(root) for file in root.rglob("*.safetensors"))
        for root in (folder / "tensorkeep", folder / "safetensors")
    )
    assert ours == theirs != []
    for name in ours:
        is_same = content_of(folder / "tensorkeep" / name) == content_of(
            folder / "safetensors" / name
        )
        assert is_same, name


def test_the_reference_is_not_installed():
    assert importlib.util.find_spec("safetensors") is None


def test_a_real_model_gives_the_same_logits_and_files(model_name, run, tmp_path):
    arguments = "pretrained", MODELS[model_name], model_name
    assert_equal(run("tensorkeep", *arguments), run("safetensors", *arguments))
    assert_same_files(tmp_path)


def test_transformers_loads_what_save_sharded_writes(model_name, run, tmp_path):
    class_name = MODELS[model_name]
    original = run("tensorkeep", "export", class_name, model_name)
    sizes = {"shards": "100MB", "whole": "5GB"}
    for name, size in sizes.items():
        save_sharded(original["tensors"], tmp_path / name, size)
        shutil.copy(tmp_path / "tensorkeep" / "config.json", tmp_path / name)
    assert len(tensorkeep.open(tmp_path / "shards").files) > 1
    assert len(tensorkeep.open(tmp_path / "shards")) < len(original["tensors"])
    for package in ("tensorkeep", "safetensors"):
        loaded = run(package, "load_folders", class_name, *(tmp_path / name for name in sizes))
        assert_equal(loaded, dict.fromkeys(sizes, original["logits"]))


def test_transformers_loads_a_pickled_model_that_was_converted(model_name, run, tmp_path):
    class_name = MODELS[model_name]
    original = run("safetensors", "export", class_name, model_name)
    (pickled := tmp_path / "pickled").mkdir()
    torch.save(original["tensors"], pickled / "pytorch_model.bin")
    shutil.copy(tmp_path / "safetensors" / "config.json", pickled)
    code = """
import sys
sys.modules["torch"] = None
import tensorkeep
tensorkeep.convert("pickled", "keep")
tensorkeep.convert("pickled", "drop", tied="drop", max_shard_size="100MB")
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    loaded = run("safetensors", "load_folders", class_name, tmp_path / "keep", tmp_path / "drop")
    assert_equal(loaded, dict.fromkeys(("keep", "drop"), original["logits"]))


@pytest.mark.parametrize("library", ["trainer", "accelerate", "peft", "diffusers", "hub"])
def test_a_library_saves_and_loads_the_same(library, run, tmp_path):
    results = run("tensorkeep", f"with_{library}")
    assert_equal(results, run("safetensors", f"with_{library}"))
    torch.testing.assert_close(results, dict.fromkeys(results, results["first"]))
    assert_same_files(tmp_path)
