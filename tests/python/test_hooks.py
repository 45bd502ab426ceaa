"""Transformers and Diffusers under `install()`, with the hooks and without them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from support import run_python
from tensorkeep.torch import save_file

PROGRAM = Path(__file__).with_name("hook_programs.py")

# For each case, which of the model's tensors come through the ring.
TRANSFORMERS = {
    "plain": "all",
    "bfloat16": "all",
    "float16": "all",
    "from float64": "none",
    "merged experts": "some",
    "two devices": "all",
    "offloaded": "some",
    "quantizing": "some",
    "quantized": "some",
    "tensor-parallel slice": "none",
    "no mapping": "none",
    "cpu": "none",
}
DIFFUSERS = {
    "plain": "all",
    "sharded": "all",
    "in parallel": "all",
    "kept in float32": "all",
    "from float64": "none",
    "old names": "all",
    "unused tensors": "all",
    "two devices": "all",
    "offloaded": "some",
    "pipeline": "all",
    "quantizing": "none",
    "changed by the model": "none",
    "changed by a reader": "none",
    "file replaced": "none",
    "no mapping": "none",
    "cpu": "none",
}


def run_cases(library, folder, driver, hooks):
    variables = {
        "TENSORKEEP_HOOKS": hooks,
        "TENSORKEEP_NATIVE_GPU": "1",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    done = subprocess.run(
        [sys.executable, PROGRAM, library, folder, driver],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.fixture(scope="module", params=["fake driver", "gpu"])
def driver(request):
    if request.param == "fake driver":
        return request.getfixturevalue("fake_driver")
    return "cuda" if torch.cuda.is_available() else pytest.skip("there is no GPU")


def without_and_with_hooks(library, driver, tmp_path_factory):
    folder = tmp_path_factory.mktemp(library) / "models"
    return [run_cases(library, folder, driver, hooks) for hooks in "01"]


@pytest.fixture(scope="module")
def transformers_runs(driver, tmp_path_factory):
    return without_and_with_hooks("transformers", driver, tmp_path_factory)


@pytest.fixture(scope="module")
def diffusers_runs(driver, tmp_path_factory):
    return without_and_with_hooks("diffusers", driver, tmp_path_factory)


def check_case(runs, case, share):
    plain, hooked = (run[case] for run in runs)
    assert hooked["tensors"] == plain["tensors"]
    assert hooked["storages"] == plain["storages"]
    assert plain["read"] == []
    if share == "none":
        assert hooked["read"] == []
    elif share == "all":
        assert len(hooked["read"]) == hooked["kept"] == hooked["storages"]
    else:
        assert 0 < hooked["kept"] < hooked["storages"]


@pytest.mark.parametrize("case", TRANSFORMERS)
def test_transformers_ends_with_the_same_tensors(transformers_runs, case):
    check_case(transformers_runs, case, TRANSFORMERS[case])


@pytest.mark.parametrize("case", DIFFUSERS)
def test_diffusers_ends_with_the_same_tensors(diffusers_runs, case):
    check_case(diffusers_runs, case, DIFFUSERS[case])


def test_diffusers_keeps_all_that_is_put_on_a_device(diffusers_runs):
    for case, result in diffusers_runs[1].items():
        assert len(result["read"]) == result["kept"], case


def test_each_tensor_goes_to_its_own_device(driver, transformers_runs, diffusers_runs):
    second = f"cuda:{torch.cuda.device_count() - 1}" if driver == "cuda" else "cpu:2"
    for runs, prefix in (transformers_runs, "model.layers.1."), (diffusers_runs, "up_blocks."):
        result = runs[1]["two devices"]
        names = [name for name in result["tensors"] if name.startswith(prefix)]
        expected = len(result["read"]) if second == "cuda:0" else len(names)
        assert result["read"].count(second) == expected > 0


def test_the_casts_that_are_taken_round_as_torchs_do(driver, path):
    patterns = torch.arange(-(1 << 15), 1 << 15, dtype=torch.int32)
    # Every upper half of an F32, with lower halves at and beside the ties of both narrow types.
    lower = torch.tensor([0, 1, 0xFFF, 0x1000, 0x1001, 0x3000, 0x7FFF, 0x8000, 0x8001, 0xFFFF])
    tensors = {
        "f16": patterns.short().view(torch.float16),
        "bf16": patterns.short().view(torch.bfloat16),
        "f32": (patterns[:, None] << 16 | lower).int().view(torch.float32),
        "counts": patterns,
    }
    # A cast of a whole model leaves scales alone, but these libraries cast whatever they like.
    save_file(tensors | {"f16_scale": tensors["f32"].clone()}, path)
    code = """
        import sys, torch, tensorkeep, hook_programs
        from support import assert_same
        from tensorkeep._hooks.reading import read_to
        device = "cuda:0" if sys.argv[2] == "cuda" else "cpu:1"
        if device == "cpu:1":
            hook_programs.simulate_gpus(sys.argv[2])
        file = tensorkeep.safe_open(sys.argv[1], "pt")
        for name in "f16", "bf16", "f32", "f16_scale":
            for dtype in None, torch.float16, torch.bfloat16, torch.float32:
                stored = file.get_slice(name)
                ours = read_to(stored, device, dtype).cpu()
                theirs = stored[...].to(device=device, dtype=dtype).cpu()
                assert torch.equal(ours.isnan(), theirs.isnan())
                compared = ~theirs.isnan() | (theirs.dtype == stored[...].dtype)
                assert_same({name: ours[compared]}, {name: theirs[compared]})
        counts = file.get_slice("counts")
        assert torch.equal(read_to(counts, device, torch.int32).cpu(), counts[...])
        for name, dtype in ("counts", torch.float32), ("f32", torch.float8_e4m3fn):
            assert read_to(file.get_slice(name), device, dtype) is None
    """
    folders = os.pathsep.join(filter(None, [str(PROGRAM.parent), os.environ.get("PYTHONPATH")]))
    run_python(code, path, driver, env={"PYTHONPATH": folders, "TENSORKEEP_NATIVE_GPU": "1"})
