"""What torch writes, read without torch's reader and compared with it."""

import argparse
import collections
import io
import pickle
import struct
import types
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import tensorkeep
from pickle_support import (
    flatten,
    members_of,
    read_all,
    refusal,
    tensor_opcodes,
    torch_zip,
    write_tar_layout,
    zip_bytes,
)
from support import DTYPES, assert_same, flat_bytes, run_cli
from tensorkeep import SafetensorError
from tensorkeep.torch import load_file, load_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model.pt"


@pytest.fixture(params=["zip", "stream"])
def save(request, file):
    def save_in_layout(value, **options):
        torch.save(value, file, _use_new_zipfile_serialization=request.param == "zip", **options)
        return file

    return save_in_layout


def views():
    base = torch.arange(120.0).reshape(4, 5, 6)
    waves = torch.randn(3, 2, dtype=torch.complex64)
    return {
        "whole": base,
        "permuted": base.permute(2, 0, 1),
        "cut": base[1:3, ::2, 4],
        "broadcast": base[0, 0].expand(3, 6),
        "scalar": base[3, 4, 5],
        "empty": base[4:],
        "conjugated": waves.conj(),
        "negated": waves.clone().conj().imag,
        "parameter": nn.Parameter(torch.randn(2)),
    }


@pytest.mark.parametrize("protocol", [1, 2, 3, 4, 5])
def test_views_give_their_values(save, protocol):
    tensors = views()
    assert_same(read_all(save(tensors, pickle_protocol=protocol)), flatten(tensors))


@pytest.mark.parametrize("protocol", range(6))
def test_a_plain_pickle_of_tensors_opens(file, protocol):
    tensors = collections.OrderedDict(views())
    file.write_bytes(pickle.dumps(tensors, protocol))
    assert_same(read_all(file), flatten(tensors))


def test_every_dtype_keeps_its_bits(save):
    bits = torch.randint(256, (3, 16), dtype=torch.uint8)
    names = [*DTYPES.values(), "float4_e2m1fn_x2"]
    tensors = {
        name: bits.clone().view(getattr(torch, name))[:, 1:] for name in names if name != "bool"
    }
    assert_same(read_all(save(tensors)), tensors)


@given(st.data())
def test_any_strided_view_and_any_slice_of_it_match_torch(file, data):
    shape = data.draw(st.lists(st.integers(0, 5), min_size=1, max_size=4))
    strides = [data.draw(st.integers(0, 40)) for _ in shape]
    view = torch.arange(700.0).as_strided(shape, strides, data.draw(st.integers(0, 50)))
    torch.save({"v": view}, file)
    lazy = tensorkeep.open(file, "pt")["v"]
    start, step = data.draw(st.integers(0, 5)), data.draw(st.integers(1, 3))
    assert torch.equal(lazy.load(), view)
    assert torch.equal(lazy[..., start::step], view[..., start::step])


Moments = collections.namedtuple("Moments", "mean")


class Marked(torch.Tensor):
    pass


def test_nested_values_are_named_by_their_path_and_the_rest_is_listed(save):
    one = torch.ones(1)
    state = {
        "state_dict": nn.Linear(1, 1).state_dict(),
        "optimizer": {"state": {0: {"step": one}, -(2**70): (one, [one])}, "lr": 0.5},
        "args": argparse.Namespace(seed=1),
        "ema": types.SimpleNamespace(shadow=[one], decay=np.float64(0.9)),
        "moments": Moments(one),
        "array": np.arange(3),
        "subclass": one.as_subclass(Marked),
        "epoch": 3,
    }
    checkpoint = tensorkeep.open(save(state))
    assert list(checkpoint) == [
        *("state_dict.weight", "state_dict.bias", "optimizer.state.0.step"),
        *(f"optimizer.state.{-(2**70)}.0", f"optimizer.state.{-(2**70)}.1.0"),
        *("ema.shadow.0", "moments.0", "array", "subclass"),
    ]
    assert checkpoint.skipped == {
        "optimizer.lr": "the value 0.5",
        "args": "an object made by argparse.Namespace",
        "ema.decay": "a NumPy scalar",
        "epoch": "the value 3",
    }


def test_paths_that_flatten_to_one_name_are_both_kept(save):
    values = [torch.tensor(number) for number in range(5)]
    state = {
        "a.b": values[0],
        "a": {"b": values[1]},
        1: values[2],
        "1": values[3],
        "__metadata__": values[4],
    }
    assert_same(
        read_all(save(state)),
        dict(zip(["a.b", "a.b#2", "1", "1#2", "__metadata__#2"], values, strict=True)),
    )


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.LSTM(2, 2)
        self.blocks = nn.ModuleList(
            [nn.Sequential(nn.Linear(2, 2, bias=False), nn.BatchNorm1d(2))] * 2
        )
        self.register_buffer("cache", torch.ones(2), persistent=False)
        self.scale = nn.Parameter(torch.rand(1))


def test_a_whole_module_has_the_names_of_its_state_dict(save):
    model = Net()
    model.trainer = argparse.Namespace(model=model)
    checkpoint = tensorkeep.open(save(model), "pt")
    assert list(checkpoint) == list(model.state_dict())
    assert_same(checkpoint.load(), model.state_dict())
    assert "outside the state dict" in checkpoint.skipped["cache"]


def test_objects_that_point_at_each_other_are_entered_once(save):
    parent = argparse.Namespace(weight=torch.ones(1))
    parent.children = [argparse.Namespace(parent=parent, bias=torch.ones(1))]
    assert list(tensorkeep.open(save({"p": parent}))) == ["p.weight", "p.children.0.bias"]


def test_torchscript_gives_its_parameters_and_its_constants(file):
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4)).eval()
    torch.jit.script(model).save(file)
    assert_same(read_all(file), model.state_dict())
    torch.jit.freeze(torch.jit.script(model[0])).save(file)
    constants = read_all(file)
    assert all(name.startswith("constants.") for name in constants)
    assert any(torch.equal(each, model[0].bias) for each in constants.values())


def test_storages_of_a_gpu_need_none(file):
    torch.save({"w": torch.arange(3.0)}, file)
    members = members_of(file)
    members["model/data.pkl"] = members["model/data.pkl"].replace(
        b"\x03\0\0\0cpu", b"\x06\0\0\0cuda:7"
    )
    assert b"cuda:7" in members["model/data.pkl"]
    file.write_bytes(zip_bytes(members))
    assert_same(read_all(file), {"w": torch.arange(3.0)})


def test_a_big_endian_archive_matches_torch(file):
    members = {"byteorder": b"big", "data/0": struct.pack(">4f", 0, 1, 2, 3)}
    file.write_bytes(torch_zip({"w": tensor_opcodes((2, 2), (1, 2))}, **members))
    assert read_all(file)["w"].tolist() == [[0, 2], [1, 3]]
    assert torch.equal(read_all(file)["w"], torch.load(file, weights_only=False)["w"])


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_an_archive_that_was_zipped_again_as_zip64_opens(file, compression, monkeypatch):
    large = torch.randn(1500, 1024)
    tensors = views() | {"large": large, "transposed": large.T}
    torch.save(tensors, file)
    members = members_of(file)
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1)
    file.write_bytes(zip_bytes(dict(reversed(members.items())), compression))
    assert_same(read_all(file), flatten(tensors))


def test_a_file_saved_without_crcs_opens(file):
    with torch.utils.serialization.config.patch("save.compute_crc32", False):
        torch.save(views(), file)
    assert {
        entry.CRC for entry in zipfile.ZipFile(file).infolist() if "/data/" in entry.filename
    } == {0}
    assert run_cli("verify", file).returncode == 0


def test_the_tar_layout_matches_torch(file):
    write_tar_layout(file)
    assert read_all(file)["b"].tolist() == [3, 4]
    assert_same(read_all(file), flatten(torch.load(file, weights_only=False)))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: torch.eye(2).to_sparse(), "sparse"),
        (lambda: torch.eye(2).to_sparse_csr(), "sparse"),
        (lambda: nn.Parameter(torch.eye(2).to_sparse()), "sparse"),
        (lambda: torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8), "quantized"),
        (lambda: torch.ones(2, device="meta"), "meta device"),
        (lambda: torch.ones(2, dtype=torch.complex128), "complex128"),
    ],
)
def test_what_safetensors_cannot_hold_is_refused_by_name(save, make, cause):
    file = save({"plain": torch.ones(1), "odd": make()})
    message = refusal(file)
    assert "'odd'" in message
    assert cause in message
    with pytest.raises(SafetensorError, match=f"'odd'.*{cause}"):
        tensorkeep.open(file)
    assert cause in tensorkeep.open(file, skip_unsupported=True).skipped["odd"]
    assert (
        run_cli("convert", file, file.parent / "out.safetensors", "--exclude", "odd").returncode
        == 0
    )


def test_the_content_decides_the_format_unless_one_is_named(save, tmp_path):
    misnamed = save({"w": torch.ones(1)}).rename(tmp_path / "model.safetensors")
    assert tensorkeep.open(misnamed).format == "torch"
    assert tensorkeep.open(io.BytesIO(misnamed.read_bytes()))["w"].load() == 1
    with pytest.raises(SafetensorError, match="does not start as a"):
        tensorkeep.open(misnamed, format="npy")
    with pytest.raises(SafetensorError, match="tensorkeep convert"):
        load_file(misnamed)


def test_safetensors_whose_length_looks_like_a_pickle_is_not_one(path):
    files = (tensorkeep.torch.save({"w": torch.ones(1)}, {"k": "x" * size}) for size in range(640))
    path.write_bytes(next(data for data in files if data.startswith(b"\x80\x02")))
    assert tensorkeep.open(path).format == "safetensors"


def test_a_model_with_tied_weights_loads_from_a_pickle(save):
    def make():
        model = nn.Sequential(nn.Embedding(3, 2), nn.Linear(2, 3))
        model[1].weight = model[0].weight
        return model

    saved, model = make(), make()
    load_model(model, save(saved.state_dict()))
    assert np.array_equal(flat_bytes(model[1].weight), flat_bytes(saved[0].weight))


def test_a_traced_module_has_the_names_of_its_state_dict(save):
    model = torch.fx.symbolic_trace(nn.Sequential(nn.Linear(2, 2)))
    assert_same(read_all(save(model)), model.state_dict())


def test_the_packed_weights_of_a_quantized_module_are_refused(save):
    model = torch.ao.quantization.quantize_dynamic(
        nn.Sequential(nn.Embedding(2, 2), nn.LSTM(2, 2)), {nn.LSTM}
    )
    assert "quantized" in refusal(save(model))


def test_tensors_in_odd_places_are_listed(save):
    weight = nn.Parameter(torch.ones(1))
    weight.scale = torch.ones(1)
    checkpoint = tensorkeep.open(
        save({"w": weight, "by": {torch.ones(1): torch.ones(1)}, "list": [*range(500), weight]})
    )
    assert list(checkpoint) == ["w", "by.0", "list.500"]
    assert {"w.__dict__", "by.0.key", "list.*"} <= set(checkpoint.skipped)
