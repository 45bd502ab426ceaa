"""Checksums, against xz's CRC and the documented layout, and `hash`, against hashlib."""

import hashlib
import io
import json
import lzma
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint

import tensorkeep
import tensorkeep.numpy
import tensorkeep.torch as tk
from quantized_support import tiny_model
from support import FORMAT_FIXTURES, assert_same, flat_bytes, header_of, run_cli
from tensorkeep import SafetensorError
from tensorkeep.torch import dcp

KEY = "tensorkeep.checksums.v1"
TENSORS = {"weight": torch.arange(24.0).reshape(4, 6), "bias": torch.arange(4).bfloat16()}
DAMAGED = "tensor 'weight'.*do not match their checksum"


def crc64(data):
    """An xz file's only block ends in the CRC-64 of its content."""
    packed = lzma.compress(data, check=lzma.CHECK_CRC64)
    index_bytes = 4 * (int.from_bytes(packed[-8:-4], "little") + 1)
    return packed[: -12 - index_bytes][-8:][::-1].hex()


def flip(path, name="weight"):
    data = bytearray(path.read_bytes())
    end = header_of(data)[name]["data_offsets"][1]
    data[8 + int.from_bytes(data[:8], "little") + end - 1] ^= 1
    path.write_bytes(data)


def verify(path):
    done = run_cli("verify", path, "--require-checksums")
    return done.stdout + done.stderr


@pytest.fixture
def saved(path):
    tk.save_file(TENSORS, path, {"step": "3"}, checksum=True)
    return path


def test_the_stored_value_is_as_documented_and_the_reference_reads_the_file(saved):
    header = b"4:step=1:3\n4:bias BF16 [4]\n6:weight F32 [4,6]\n"
    sums = [crc64(header), *(crc64(flat_bytes(TENSORS[name])) for name in ("bias", "weight"))]
    with safetensors.safe_open(saved, "pt") as file:
        assert file.metadata() == {"step": "3", KEY: "crc64:" + ",".join(sums)}
    assert_same(safetensors.torch.load_file(saved), TENSORS)
    assert "checksums match" in verify(saved)


def load_into_model(path):
    model = torch.nn.Linear(6, 4)
    tk.load_model(model, path, verify=True)
    return model.weight.data


READERS = {
    "load_file": lambda path: tk.load_file(path, verify=True)["weight"],
    "mmap": lambda path: tk.load_file(path, backend="mmap", verify=True)["weight"],
    "cast": lambda path: tk.load_file(path, dtype="float16", verify=True)["weight"],
    "bytes": lambda path: tk.load(path.read_bytes(), verify=True)["weight"],
    "numpy": lambda path: tensorkeep.numpy.load_file(path, verify=True)["weight"],
    "slice": lambda path: tensorkeep.safe_open(path, "pt", verify=True).get_slice("weight")[:1],
    "column": lambda path: tensorkeep.open(path, verify=True)["weight"][:, :2],
    "iterate": lambda path: dict(tk.iterate_weights(path, verify=True))["weight"],
    "rank": lambda path: tk.load_rank(path, {"weight": 0}, 0, 2, verify=True)["weight"],
    "model": load_into_model,
}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_every_reader_names_the_damaged_tensor(read, saved):
    assert read(saved)[0, 1] == 1
    flip(saved)
    with pytest.raises(SafetensorError, match=DAMAGED):
        read(saved)
    tk.save_file(TENSORS, saved)
    with pytest.raises(SafetensorError, match="no checksums"):
        read(saved)


@pytest.mark.parametrize("rows", [2, 3000])
def test_each_read_of_a_whole_tensor_is_checked_afresh(rows, path):
    tk.save_file({"weight": torch.ones(rows, 1000)}, path, checksum=True)
    with tensorkeep.safe_open(path, "pt", verify=True) as file:
        assert file.get_slice("weight")[:1].all()
        for _ in range(2):
            flip(path)
            with pytest.raises(SafetensorError, match=DAMAGED):
                file.get_tensor("weight")
            flip(path)
            assert file.get_tensor("weight").eq(1).all()


@pytest.mark.parametrize("metadata", [{"source_dataset_checksum": "crc64:" + "0" * 16}, {KEY: ""}])
def test_metadata_that_only_looks_like_checksums_is_no_damage(metadata, path):
    safetensors.torch.save_file(TENSORS, path, metadata)
    assert "no checksums" in run_cli("verify", path).stdout


def test_the_cli_tells_damage_from_a_lack_of_checksums(saved):
    flip(saved)
    done = run_cli("verify", saved)
    assert done.returncode == 1
    assert "'weight'" in done.stderr
    tk.save_file(TENSORS, saved)
    assert "no checksums" in run_cli("verify", saved).stdout
    assert verify(saved).startswith("error")
    assert "no checksums" in verify(FORMAT_FIXTURES / "onnx" / "raw.onnx")


def test_every_writer_gives_the_same_file(saved, tmp_path):
    metadata, expected = {"step": "3"}, saved.read_bytes()
    assert tk.save(TENSORS, metadata, checksum=True) == expected
    file = io.BytesIO()
    tk.save_file(TENSORS, file, metadata, checksum=True)
    assert file.getvalue() == expected
    file = io.BytesIO()
    declared = {name: (each.dtype, each.shape) for name, each in TENSORS.items()}
    with tensorkeep.Writer(file, declared, metadata, checksum=True) as writer:
        for name in reversed(TENSORS):
            writer.write(name, TENSORS[name])
    assert file.getvalue() == expected
    tk.save_file(TENSORS, saved, metadata)
    tensorkeep.convert(saved, tmp_path / "b.safetensors", checksum=True)
    assert (tmp_path / "b.safetensors").read_bytes() == expected


def test_a_pipe_gets_checksums_and_losses_are_counted_once(path):
    tk.save_file({"a": torch.tensor([1e9, 1.0])}, path)
    options = ("--checksum", "--dtype", "f16")
    piped = run_cli("convert", path, "/dev/stdout", *options, errors="surrogateescape")
    assert tk.load(piped.stdout.encode(errors="surrogateescape"), verify=True)["a"][1] == 1
    assert "1 value" in piped.stderr


@pytest.mark.parametrize("blocking", [True, False])
def test_a_saved_states_structure_is_covered_too(blocking, path):
    pending = tk.save_state({"step": 4000, **TENSORS}, path, blocking=blocking, checksum=True)
    assert pending is None or pending.wait()
    assert tk.load_state(path, verify=True)["step"] == 4000
    path.write_bytes(path.read_bytes().replace(b"4000", b"4001"))
    with pytest.raises(SafetensorError, match="metadata do not match"):
        tk.load_state(path, verify=True)


def test_metadata_that_is_passed_on_gets_new_checksums(saved):
    with tensorkeep.safe_open(saved, "pt") as file:
        metadata = file.metadata() | {"tensorkeep.checksums.v9": "x"}
    tk.save_file({"other": torch.ones(3)}, saved, metadata)
    assert "checksums match" in verify(saved)
    assert "v9" not in saved.read_text("latin1")


@pytest.mark.parametrize(
    "command",
    [
        ("convert", "--dtype", "f16"),
        ("convert", "--rename", "model.=m.", "--exclude", "*norm*"),
        ("convert", "--max-shard-size", "100KB"),
        ("convert", "--quantize", "nf4"),
        ("split", "--tp", "2"),
    ],
    ids=" ".join,
)
def test_a_transform_writes_new_checksums_but_never_over_damage(command, tmp_path):
    model, out = tmp_path / "llama", tmp_path / "out"
    tk.save_sharded(tiny_model(model).state_dict(), model, checksum=True)
    assert run_cli(command[0], model, out, *command[1:]).returncode == 0
    assert "checksums match" in verify(out)
    tensorkeep.convert(out, tmp_path / "joined.safetensors")
    assert "checksums match" in verify(tmp_path / "joined.safetensors")
    shutil.rmtree(out)
    flip(model / "model.safetensors", "lm_head.weight")
    assert "'lm_head.weight'" in run_cli(command[0], model, out, *command[1:]).stderr
    assert not out.exists()


def test_editing_metadata_keeps_checksums_unless_they_are_removed(saved):
    assert run_cli("metadata", saved, "--set", "a=b").returncode == 0
    assert "checksums match" in verify(saved)
    flip(saved)
    assert "'weight'" in run_cli("metadata", saved, "--set", "a=c").stderr
    assert run_cli("metadata", saved, "--remove", KEY).stdout == "a=b\nstep=3\n"


def test_a_distributed_checkpoint_can_have_checksums(tmp_path):
    def load():
        state = {name: torch.zeros_like(each) for name, each in TENSORS.items()}
        reader = dcp.StorageReader(tmp_path, verify=True)
        torch.distributed.checkpoint.load(state, storage_reader=reader, no_dist=True)
        return state

    writer = dcp.StorageWriter(tmp_path, checksum=True)
    torch.distributed.checkpoint.save(TENSORS, storage_writer=writer, no_dist=True)
    assert_same(load(), TENSORS)
    flip(next(tmp_path.glob("*.safetensors")))
    with pytest.raises(torch.distributed.checkpoint.CheckpointException, match=DAMAGED):
        load()


def documented_hash(path):
    digest = hashlib.sha256()
    for name, each in sorted(safetensors.deserialize(path.read_bytes())):
        shape = json.dumps(each["shape"], separators=(",", ":"))
        values = hashlib.sha256(each["data"]).hexdigest()
        digest.update(f"{len(name.encode())}:{name} {each['dtype']} {shape} {values}\n".encode())
    return digest.hexdigest()


def test_the_hash_is_the_same_whatever_the_container(path, tmp_path):
    tensors = {"é": torch.rand(1500, 1001).T, "b": torch.tensor(3), "a": torch.ones(0, 2)}
    tk.save_file(tensors, path, {"a": "b"})
    tk.save_sharded(tensors, tmp_path / "shards", 100, checksum=True)
    torch.save(dict(reversed(tensors.items())), tmp_path / "a.pt")
    np.savez_compressed(tmp_path / "a.npz", **{key: each.numpy() for key, each in tensors.items()})
    models = [path, *(tmp_path / name for name in ("shards", "a.pt", "a.npz"))]
    expected = documented_hash(path)
    assert run_cli("hash", *models).stdout == "".join(f"{expected}  {each}\n" for each in models)
    assert tensorkeep.open(models[2]).hash() == expected


def test_the_hash_changes_with_a_name_a_dtype_a_shape_or_a_bit():
    zeros = torch.zeros(2, 3)
    variants = [{"a": each} for each in (zeros, zeros.T, zeros.int(), -zeros)] + [{"b": zeros}]
    assert len({tensorkeep.open(io.BytesIO(tk.save(each))).hash() for each in variants}) == 5
