import json
import os
import signal
import subprocess

import numpy as np
import pytest
import safetensors
import torch
from safetensors.torch import load_file

import tensorkeep
from pickle_support import refusal
from support import CLI, GIB, MIB, assert_same, run_cli, run_python, write_sparse
from tensorkeep import SafetensorError
from tensorkeep.torch import load_state, save_state

EMBED = torch.randn(8, 4)
WEIGHTS = {
    "net.embed": EMBED,
    "net.head": EMBED.detach(),
    "net.bias": torch.randn(8),
    "net.ids": torch.arange(3),
}


@pytest.fixture
def file(tmp_path):
    torch.save(
        {"state_dict": WEIGHTS, "moments": [torch.ones(2)], "epoch": 3}, tmp_path / "last.ckpt"
    )
    return tmp_path / "last.ckpt"


def convert(*arguments):
    done = run_cli("convert", *arguments)
    assert done.returncode == 0, done.stderr
    return done


def metadata_of(path):
    with safetensors.safe_open(path, "pt") as opened:
        return opened.metadata()


def test_by_default_every_tensor_is_kept_and_the_rest_is_listed(file, path):
    assert "epoch  the value 3" in convert(file, path).stdout
    expected = {f"state_dict.{name}": tensor for name, tensor in WEIGHTS.items()}
    assert_same(load_file(path), expected | {"moments.0": torch.ones(2)})
    assert metadata_of(path) == {"format": "pt"}


def test_the_options_apply_in_their_order(file, path):
    convert(
        *("--root", "state_dict", "--include", "net.[bhi]*", "--include", "net.embed", file, path),
        *("--exclude", "*head", "--rename", "^net.=model.", "--rename", "s$=z", "--rename", "e=E"),
        *("--dtype", "bf16", "--metadata", "note=a=b", "--metadata", "format=x"),
    )
    expected = {
        "modEl.EmbEd": EMBED.bfloat16(),
        "modEl.biaz": WEIGHTS["net.bias"].bfloat16(),
        "modEl.idz": torch.arange(3),
    }
    assert_same(load_file(path), expected)
    assert metadata_of(path) == {"note": "a=b", "format": "x"}


def test_python_writes_what_the_command_does(file, path, tmp_path):
    convert(
        file,
        path,
        "--root",
        "state_dict",
        "--tied",
        "drop",
        "--dtype",
        "float16",
        "--rename",
        "net.=",
    )
    report = tensorkeep.convert(
        file,
        tmp_path / "py.safetensors",
        root="state_dict",
        tied="drop",
        dtype=torch.half,
        rename={"net.": ""},
    )
    assert (tmp_path / "py.safetensors").read_bytes() == path.read_bytes()
    assert report.tensors[0] == ("embed", "state_dict.net.embed", "F16", (8, 4), 0, 0)
    assert report.skipped["state_dict.net.head"] == "it is tied to 'embed'"
    assert (metadata_of(path)["head"], "head" in load_file(path)) == ("embed", False)


def test_different_views_of_one_storage_are_not_tied(file, path):
    square = torch.randn(2, 2)
    torch.save({"a": square, "b": square.T, "c": square[1], "d": square[0]}, file)
    assert len(tensorkeep.convert(file, path, tied="drop").tensors) == 4


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--root", "state"], "Names start with 'moments', 'state_dict'"),
        (["--include", "*.bias", "--include", "bias"], "no tensor matches 'bias'"),
        (["--exclude", "*"], "leave out every tensor"),
        (["--rename", "head=embed"], "would both be named"),
    ],
)
def test_options_that_would_lose_tensors_are_refused(file, options, cause):
    assert cause in refusal(file, *options)


@pytest.mark.parametrize(
    "options",
    [
        ["--dtype", "int8"],
        ["--rename", "a"],
        ["--tied", "x"],
        ["--max-shard-size", "big"],
        ["--format", "x"],
    ],
)
def test_wrong_usage_exits_with_2(file, path, options):
    done = run_cli("convert", file, path, *options)
    assert (done.returncode, options[0] in done.stderr) == (2, True)


def test_an_output_is_kept_unless_forced_and_a_dry_run_writes_nothing(file, path):
    assert "state_dict.net.ids" in convert(file, path, "--dry-run").stdout
    assert not path.exists()
    path.write_bytes(b"precious")
    assert "--force" in run_cli("convert", file, path).stderr
    convert(file, path, "--force", "--dry-run")
    assert path.read_bytes() == b"precious"
    convert(file, path, "--force")
    convert(path, path, "--force", "--include", "moments*")
    assert_same(load_file(path), {"moments.0": torch.ones(2)})


@pytest.mark.parametrize(
    "target", ["float16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"]
)
def test_values_out_of_range_are_counted_as_torch_loses_them(file, path, target):
    values = torch.arange(1 << 16).to(torch.int16).view(torch.bfloat16).repeat(40)
    torch.save({"w": values}, file)
    result = values.to(getattr(torch, target)).float()
    # The one dtype that saturates.
    too_large = values.abs() > 464 if target == "float8_e4m3fn" else ~result.isfinite()
    done = convert(file, path, "--dtype", target, "--json")
    (row,) = json.loads(done.stdout)["tensors"]
    assert row["overflowed"] == (too_large & values.isfinite()).sum()
    assert row["underflowed"] == ((result == 0) & (values != 0)).sum()
    assert f"{row['overflowed']:,} values out of range" in done.stderr


def test_doubles_that_do_not_fit_are_counted(file, path):
    torch.save(
        {"w": torch.tensor([1e300, 3.4e38, 1, 1e-300, 1e-44, 0, np.inf], dtype=torch.float64)}, file
    )
    with pytest.warns(UserWarning, match="2 values out of range"):
        assert tensorkeep.convert(file, path, dtype="bfloat16").tensors[0][-2:] == (2, 2)


def test_a_saved_state_keeps_its_structure_only_while_it_fits(path, tmp_path):
    save_state({"w": EMBED, "row": EMBED[1]}, path)
    tensorkeep.convert(path, tmp_path / "same")
    assert torch.equal(load_state(tmp_path / "same")["row"], EMBED[1])
    tensorkeep.convert(path, tmp_path / "cast", dtype="float64")
    with pytest.raises(SafetensorError, match="not written by `save_state`"):
        load_state(tmp_path / "cast")


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "model"
    (folder / "runs").mkdir(parents=True)
    shards = {
        name: f"pytorch_model-0000{1 + at // 2}-of-00002.bin" for at, name in enumerate(WEIGHTS)
    }
    for shard in set(shards.values()):
        torch.save(
            {name: WEIGHTS[name] for name in shards if shards[name] == shard}, folder / shard
        )
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": shards}))
    (folder / "config.json").write_text('{"torch_dtype" : "float32", "x": {"dtype": "int8"}}')
    (tmp_path / "blob").write_text("vocabulary")
    (folder / "vocab.txt").symlink_to(tmp_path / "blob")
    torch.save({}, folder / "training_args.bin")
    return folder


def test_a_folder_gives_a_folder_with_its_other_files(folder, tmp_path):
    out = tmp_path / "new" / "out"
    report = tensorkeep.convert(folder, out, dtype="float16")
    assert sorted(os.listdir(out)) == ["config.json", "model.safetensors", "vocab.txt"]
    assert json.loads((out / "config.json").read_text()) == {
        "torch_dtype": "float16",
        "x": {"dtype": "int8"},
    }
    assert ((out / "vocab.txt").read_text(), (out / "vocab.txt").is_symlink()) == (
        "vocabulary",
        False,
    )
    assert {"runs", "training_args.bin"} <= set(report.skipped)
    with pytest.raises(SafetensorError, match="exists"):
        tensorkeep.convert(folder, out)


def test_shards_split_and_merge(folder, path, tmp_path):
    convert(folder / "pytorch_model.bin.index.json", tmp_path / "split", "--max-shard-size", "130")
    assert len(tensorkeep.open(tmp_path / "split").files) == 3
    convert(tmp_path / "split", path)
    assert_same(load_file(path), WEIGHTS)


def test_a_folder_converts_in_place(folder):
    convert(folder, folder)
    assert_same(load_file(folder / "model.safetensors"), WEIGHTS)
    assert (folder / "vocab.txt").is_symlink()


def test_an_adapter_keeps_the_name_that_its_library_looks_for(tmp_path):
    torch.save(WEIGHTS, tmp_path / "adapter_model.bin")
    convert(tmp_path, tmp_path / "out")
    assert_same(load_file(tmp_path / "out/adapter_model.safetensors"), WEIGHTS)


@pytest.mark.parametrize("output", ["out.safetensors", "new/folder/"])
def test_a_terminal_shows_progress_and_ctrl_c_leaves_nothing(path, output):
    write_sparse(path, {"w": [4, GIB]})
    terminal, child_side = os.openpty()
    with subprocess.Popen(
        [CLI, "convert", path, f"{path.parent}/{output}"], stderr=child_side
    ) as child:
        os.close(child_side)
        shown = b""
        while b"left" not in shown:
            shown += os.read(terminal, 200)
        child.send_signal(signal.SIGINT)
        assert child.wait(60) == -signal.SIGINT
    os.close(terminal)
    assert b"of 4.3 GB" in shown
    assert b"B/s" in shown
    assert os.listdir(path.parent) == [path.name]


def test_memory_does_not_grow_with_the_model_and_torch_is_not_needed(file, path):
    torch.save({"w": torch.ones(300 * MIB, dtype=torch.uint8), "t": torch.ones(4096, 4096).T}, file)
    code = """
        import sys
        sys.modules["torch"] = None
        import tensorkeep
        tensorkeep.convert(sys.argv[1], sys.argv[2], dtype="float16")
        print(peak_memory())
    """
    assert int(run_python(code, file, path)) < 128e6
    file.unlink()


def test_a_part_of_a_model_does_not_replace_or_hide_it(folder, tmp_path):
    convert(folder, out := tmp_path / "out", "--max-shard-size", "130")
    shard = out / "model-00001-of-00003.safetensors"
    assert "one shard" in run_cli("convert", shard, out, "--force").stderr
    assert "--force" in run_cli("convert", shard, out / "model.safetensors").stderr
    assert len(tensorkeep.open(out)) == len(WEIGHTS)


def test_a_cast_in_place_changes_the_config(folder):
    convert(folder, folder, "--force", "--dtype", "bf16")
    assert json.loads((folder / "config.json").read_text())["torch_dtype"] == "bfloat16"
