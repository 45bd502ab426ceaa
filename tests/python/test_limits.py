"""The limits of docs/limits.md. bench/scaling.py times the same files."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import tensorkeep
from past_limits import FILES, npy_of_rank, write_broadcast
from sized_files import ONE_TENSOR, WRITERS, write_onnx, write_pickle, write_safetensors, write_text
from support import run_cli, run_python
from tensorkeep import SafetensorError


@pytest.fixture(autouse=True)
def usual_limits():
    yield
    for name in tensorkeep.limits():
        tensorkeep.set_limit(name, 0)


def test_the_docs_give_every_limit_and_its_default():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| ([\d,]+) \|", page, re.MULTILINE)
    assert {name: int(value.replace(",", "")) for name, value in rows} == tensorkeep.limits()


def test_every_format_can_be_made_at_any_size():
    assert set(WRITERS) == {line.split()[0] for line in run_cli("formats").stdout.splitlines()}


@pytest.mark.parametrize("format", sorted(set(WRITERS) - ONE_TENSOR - {"safetensors"}))
def test_the_count_of_tensors_is_limited_exactly(format, tmp_path):
    WRITERS[format](tmp_path / "model", 12, 3)
    tensorkeep.set_limit("tensors", 12)
    loaded = tensorkeep.open(tmp_path / "model", format=format).load()
    assert [each.sum() for each in loaded.values()] == [3] * 12
    tensorkeep.set_limit("tensors", 11)
    with pytest.raises(SafetensorError, match=r"more than \d+ .*--limit tensors=N"):
        tensorkeep.open(tmp_path / "model", format=format)


@pytest.mark.parametrize(
    ("name", "enough", "write"),
    [
        ("header_bytes", 1000, lambda path: write_safetensors(path, 12, 1)),
        ("header_bytes", 2500, lambda path: write_onnx(path, 12, 1)),
        ("rank", 100, lambda path: path.write_bytes(npy_of_rank(100))),
        ("nesting", 4, lambda path: path.write_bytes(pickle.dumps([[[[np.ones(1)]]]]))),
        ("pickle_steps", 1000, lambda path: write_pickle(path, 12, 1)),
        ("expansion", 600, write_broadcast),
        ("line_bytes", 400_000, lambda path: write_text(path, 2, 100_000)),
    ],
)
def test_a_limit_can_be_lowered_and_raised(name, enough, write, tmp_path):
    write(tmp_path / "model")
    assert run_cli("inspect", tmp_path / "model", "--limit", f"{name}={enough}").returncode == 0
    refused = run_cli("inspect", tmp_path / "model", "--limit", f"{name}={enough // 2}")
    assert refused.returncode == 1
    assert f"--limit {name}=N" in refused.stderr


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "format", "write"), FILES.values(), ids=FILES)
def test_a_refusal_takes_little_memory(limit, format, write, path):
    write(path)
    code = """
        import sys, tensorkeep
        try:
            tensorkeep.open(sys.argv[1], format=sys.argv[2])
        except tensorkeep.SafetensorError as error:
            print(peak_memory(), error)
        """
    peak, message = run_python(code, path, format).split(" ", 1)
    assert f"--limit {limit}=N" in message
    assert int(peak) < 256e6


def test_the_index_of_a_distributed_checkpoint_may_grow_with_its_ranks(tmp_path):
    import torch
    import torch.distributed.checkpoint as dcp

    dcp.save({str(at): torch.ones(1) for at in range(100)}, checkpoint_id=tmp_path, no_dist=True)
    tensorkeep.set_limit("pickle_steps", 1000)
    assert len(tensorkeep.open(tmp_path)) == 100
    tensorkeep.set_limit("header_bytes", (tmp_path / ".metadata").stat().st_size - 1)
    with pytest.raises(SafetensorError, match="--limit header_bytes=N"):
        tensorkeep.open(tmp_path)


def test_the_environment_sets_what_a_process_starts_with():
    code = """
        import tensorkeep
        tensorkeep.set_limit("rank", 5), tensorkeep.set_limit("rank", 0)
        print(tensorkeep.limits()["rank"], tensorkeep.limits()["nesting"])
        """
    assert run_python(code, env={"TENSORKEEP_LIMITS": " rank = 70,nesting=9,"}) == "70 9"


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("size=1", "header_bytes"),
        ("rank", "such as"),
        ("rank=-1", "such as"),
        ("rank=5000", "1,000"),
    ],
)
def test_a_wrong_setting_is_explained(setting, message, path):
    write_onnx(path, 1, 1)
    assert message in run_cli("inspect", path, "--limit", setting).stderr
    assert message in run_cli("inspect", path, env={"TENSORKEEP_LIMITS": setting}).stderr
