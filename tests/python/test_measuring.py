"""`diff`, `inspect --stats` and `metadata`."""

import json

import numpy as np
import pytest
import safetensors
import torch

from support import DTYPES, assert_same, run_cli
from tensorkeep.numpy import load_file, save_file


def diff(tmp_path, left, right, *options):
    np.savez(tmp_path / "a.npz", **left)
    save_file(right, tmp_path / "b.safetensors")
    done = run_cli("diff", tmp_path / "a.npz", tmp_path / "b.safetensors", "--json", *options)
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["equal"] else 1)
    return report


def test_equal_values_are_equal_however_they_are_stored(tmp_path):
    values = np.array([[np.nan, np.inf], [0.0, 1.0]])
    other = np.array([[-np.nan, np.inf], [-0.0, 1.0]])
    assert diff(tmp_path, {"w": np.asfortranarray(values.astype(">f8"))}, {"w": other})["equal"]


def test_names_shapes_and_dtypes_are_reported(tmp_path):
    left = {"mine": np.ones(1), "shape": np.ones((2, 3)), "dtype": np.ones(2, "f4")}
    right = {"yours": np.ones(1), "shape": np.ones((3, 2)), "dtype": np.ones(2, "f2")}
    report = diff(tmp_path, left, right)
    assert (report["only_in_a"], report["only_in_b"]) == (["mine"], ["yours"])
    assert [row["equal"] for row in report["tensors"]] == [False, False]
    printed = run_cli("diff", tmp_path / "a.npz", tmp_path / "b.safetensors").stdout
    assert "shapes [2, 3] and [3, 2]" in printed
    assert "dtypes F32 and F16" in printed


@pytest.mark.parametrize(("atol", "rtol"), [(0, 0), (1e-4, 0), (0, 2e-4), (1e-5, 1e-4), (1e-2, 0)])
def test_errors_and_tolerances_are_numpys(tmp_path, atol, rtol):
    left = np.random.default_rng(0).uniform(0.1, 3, 1_500_001).astype("f4")
    right = left.astype("f2")
    (row,) = diff(tmp_path, {"w": left}, {"w": right}, "--atol", atol, "--rtol", rtol)["tensors"]
    left, right = left.astype("f8"), right.astype("f8")
    assert row["mismatches"] == (~np.isclose(left, right, rtol, atol)).sum()
    assert row["equal"] == np.allclose(left, right, rtol, atol)
    assert row["max_absolute_error"] == abs(left - right).max()
    assert row["max_relative_error"] == (abs(left - right) / right).max()


@pytest.mark.parametrize(
    ("left", "right"),
    [(2**62, 2**62 + 1), (np.nan, 1.0), (np.inf, -np.inf), (np.complex64(1j), np.complex64(2j))],
)
def test_one_different_value_at_the_end_is_found(tmp_path, left, right):
    values = np.full(700_000, left)
    assert (
        diff(tmp_path, {"w": values}, {"w": np.append(values[1:], right)}, "--atol", 0.5)[
            "tensors"
        ][0]["mismatches"]
        == 1
    )


def stats_of(path):
    return {
        row["name"]: row["stats"]
        for row in json.loads(run_cli("inspect", path, "--stats", "--json").stdout)["tensors"]
    }


def test_statistics_are_numpys_for_every_dtype(tmp_path):
    torch.manual_seed(0)
    values = torch.rand(600_000) * 90 + 1
    tensors = {
        name: values.to(getattr(torch, name))
        for name in DTYPES.values()
        if name not in ("bool", "complex64")
    }
    tensors["far from zero"] = values.double() + 1e9
    torch.save(tensors, tmp_path / "a.pt")
    for name, stats in stats_of(tmp_path / "a.pt").items():
        array = tensors[name].double().numpy()
        assert (stats["min"], stats["max"]) == (array.min(), array.max()), name
        assert (stats["mean"], stats["std"]) == pytest.approx((array.mean(), array.std()), 1e-7), (
            name
        )
        assert stats["histogram"] == pytest.approx(np.histogram(array, 16)[0].tolist(), abs=2), name


def test_statistics_of_odd_values_are_valid_json(path):
    tensors = {
        "mixed": [np.nan, np.inf, -np.inf, 2, 4],
        "nan": [np.nan],
        "empty": [],
        "huge": [-1.7e308, 1.7e308],
        "zeros": [0, 0],
    }
    save_file({name: np.array(values, "f8") for name, values in tensors.items()}, path)
    stats = stats_of(path)
    assert stats["mixed"] == {
        "min": 2,
        "max": 4,
        "mean": 3,
        "std": 1,
        "nan": 1,
        "inf": 2,
        "histogram": [1, *[0] * 14, 1],
    }
    assert (stats["nan"]["mean"], stats["empty"]["min"], stats["zeros"]["std"]) == (None, None, 0)
    assert stats["huge"]["std"] == pytest.approx(1.7e308)
    assert "|█              █|" in run_cli("inspect", path, "--stats").stdout


def test_metadata_is_read_set_and_removed(path):
    tensors = {"w": np.arange(5)}
    save_file(tensors, path, {"old": "1", "kept": "é\n"})
    mapped = load_file(path, backend="mmap")
    done = run_cli("metadata", "--set", "new=a=b", path, "--remove", "old", "--json")
    with safetensors.safe_open(path, "np") as file:
        assert file.metadata() == json.loads(done.stdout) == {"kept": "é\n", "new": "a=b"}
    assert_same(load_file(path), tensors)
    assert_same(mapped, tensors)
    assert run_cli("metadata", path).stdout == "kept=é\\n\nnew=a=b\n"
    assert run_cli("metadata", path, "--get", "new").stdout == "a=b\n"
    assert run_cli("metadata", path, "--get", "old").returncode == 1


def test_a_refused_change_of_metadata_leaves_the_file(path, tmp_path):
    save_file({"w": np.arange(5)}, path)
    torch.save({}, tmp_path / "a.pt")
    for file, pair in ((path, "k=\udcff"), (tmp_path / "a.pt", "k=v")):
        before = file.read_bytes()
        assert run_cli("metadata", file, "--set", pair).returncode == 1
        assert file.read_bytes() == before


def test_a_conversion_is_checked_with_its_own_options(tmp_path):
    left = {"ema.net.w": np.ones(2), "ema.net.steps": np.zeros(1), "raw.net.w": np.zeros(2)}
    options = ("--root", "ema", "--rename", "^net.=", "--exclude", "*steps")
    assert diff(tmp_path, left, {"w": np.ones(2)}, *options)["equal"]
    assert not diff(tmp_path, left, {"w": np.zeros(2)}, *options)["equal"]
    assert "--root" in run_cli("diff", tmp_path / "a.npz", tmp_path / "b.safetensors").stderr
