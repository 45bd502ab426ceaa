"""Models from the Hugging Face Hub."""

import filecmp

import pytest
from huggingface_hub import hf_hub_download, try_to_load_from_cache

from support import assert_same, run_cli


@pytest.fixture(scope="module", params=["openai-community/gpt2", "google-bert/bert-base-uncased"])
def model(request):
    cached = try_to_load_from_cache(request.param, "model.safetensors")
    try:
        return hf_hub_download(
            request.param, "model.safetensors", local_files_only=isinstance(cached, str)
        )
    except Exception as error:  # offline, the type depends on the Hub client's HTTP library
        pytest.skip(f"cannot get {request.param}: {error}")


def test_a_model_loads_equal_to_the_reference(model, framework):
    expected = framework.reference.load_file(model)
    for backend in ("mmap", "pread"):
        loaded = framework.ours.load_file(model, backend=backend)
        assert list(loaded) == list(expected)
        assert_same(loaded, expected)


@pytest.mark.slow
def test_a_model_saves_to_the_bytes_of_the_reference(model, framework, path):
    tensors, theirs = framework.ours.load_file(model), path.with_name("reference")
    framework.ours.save_file(tensors, path, {"format": "pt"})
    framework.reference.save_file(tensors, theirs, {"format": "pt"})
    same = filecmp.cmp(path, theirs, shallow=False)
    theirs.unlink()
    assert same


def test_inspect_folds_the_twelve_layers(model):
    assert "{0..11} (x12)" in run_cli("inspect", model).stdout
