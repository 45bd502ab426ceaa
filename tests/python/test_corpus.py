"""Files that other programs wrote."""

import hashlib
import json

import pytest
import safetensors

import tensorkeep
from support import SHARED, flat_bytes, run_cli
from tensorkeep import safe_open

CORPUS = SHARED / "corpus"
if not CORPUS.exists():
    pytest.skip(f"{CORPUS} is absent", allow_module_level=True)
EXPECTED = json.loads((CORPUS / "expected.json").read_text())
FILES = [name for name in EXPECTED if name.startswith("safetensors/") and (CORPUS / name).is_file()]


def digest(tensor):
    return hashlib.sha256(flat_bytes(tensor)).hexdigest()[:16]


@pytest.mark.parametrize("name", FILES)
def test_a_real_file_gives_the_expected_tensors(name, framework, backend):
    with safe_open(CORPUS / name, framework.name, backend=backend) as file:
        found = [
            [key, file.get_slice(key).get_dtype(), list(tensor.shape), digest(tensor)]
            for key, tensor in file.get_tensors().items()
        ]
    assert sorted(found) == sorted(EXPECTED[name]["tensors"])


def test_a_real_sharded_model_gives_the_expected_tensors():
    (name,) = (name for name in EXPECTED if name.startswith("safetensors/") and name not in FILES)
    model = tensorkeep.open(CORPUS / name)
    found = [
        [key, each.dtype, list(each.shape), digest(each.load())] for key, each in model.items()
    ]
    assert sorted(found) == sorted(EXPECTED[name]["tensors"])


def test_every_real_file_passes_verify():
    done = run_cli("verify", *(CORPUS / name for name in FILES))
    assert (done.returncode, done.stdout.count(": ok")) == (0, len(FILES))


@pytest.mark.parametrize(
    "name", [name for name in EXPECTED if name.startswith(("torch/", "numpy/", "gguf/", "ggml/"))]
)
def test_a_real_file_of_another_format_converts(name, path):
    assert run_cli("convert", CORPUS / name, path).returncode == 0
    with safetensors.safe_open(path, "pt") as file:
        found = [
            [key, file.get_slice(key).get_dtype(), list(tensor.shape), digest(tensor)]
            for key, tensor in file.get_tensors().items()
        ]
    # A bare tensor has no name. Every other hint at one is kept to.
    expected = [[key or "tensor", *rest] for key, *rest in EXPECTED[name]["tensors"]]
    assert [row for row in expected if row not in found] == []


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in EXPECTED
        if not name.startswith(("safetensors/", "torch/", "numpy/", "gguf/", "ggml/"))
    ],
)
def test_a_real_file_of_another_framework_converts(name, path):
    done = run_cli("convert", CORPUS / name, path)
    assert done.returncode == 0, done.stderr
    assert tensorkeep.open(CORPUS / name).format == name.split("/")[0]
    start = 0 if EXPECTED[name]["names"] == "exact" else 1
    found = [
        [key, each["dtype"], each["shape"], hashlib.sha256(each["data"]).hexdigest()[:16]][start:]
        for key, each in safetensors.deserialize(path.read_bytes())
    ]
    assert [row for row in EXPECTED[name]["tensors"] if row[start:] not in found] == []
