"""Every way of loading sees the same model, so it casts and cuts the same tensors."""

import io
import json
import shutil

import pytest
import torch

import tensorkeep
import tensorkeep.numpy
from model_support import fixture_as, fixture_config, floats_of, write_folder
from quantized_support import FIXTURES, one_shard_for_each_tensor, tiny_model
from support import assert_same, flat_bytes, mapped_file, run_python
from tensorkeep import SafetensorError
from tensorkeep.torch import (
    iterate_weights,
    load,
    load_file,
    load_model,
    load_rank,
    save_file,
    save_sharded,
)

SCHEMES = sorted(each.name for each in FIXTURES.iterdir() if each.is_dir())


@pytest.fixture(params=SCHEMES)
def folder(request, tmp_path):
    """A quantized weight beside a plain one."""
    folder = shutil.copytree(FIXTURES / request.param, tmp_path / "model")
    file = folder / "model.safetensors"
    metadata = tensorkeep.open(file).metadata()
    save_file(load_file(file) | {"norm.weight": torch.rand(6)}, file, metadata)
    return folder


def expected_of(folder):
    """The parts of a weight stay as they are stored."""
    model = tensorkeep.open(folder, "pt")
    parts = {part for weight in model.quantized.values() for part in weight.parts}
    expected = model.load(dtype="float64")
    assert parts
    assert_same({name: expected[name] for name in parts}, model.load(names=parts))
    assert expected["norm.weight"].dtype == torch.float64
    return expected


def test_a_path_is_cast_alike_by_every_entry_point(folder, tmp_path):
    file, expected = folder / "model.safetensors", expected_of(folder)
    files = one_shard_for_each_tensor(folder, tmp_path / "shards")
    model = tensorkeep.open(folder, "pt")
    for loaded in (
        load_file(file, dtype="float64"),
        load_file(file, dtype="float64", backend="pread"),
        {name: model.load(dtype="float64", names=[name])[name] for name in model},
        tensorkeep.open(files, "pt").load(dtype="float64"),
        dict(iterate_weights(folder, dtype="float64")),
        dict(iterate_weights(files, dtype="float64")),
        dict(iterate_weights(iter(files), dtype="float64")),
        load_rank(files, {}, 0, 1, dtype="float64"),
    ):
        assert_same(loaded, expected)
    arrays = tensorkeep.numpy.load_file(file, dtype="float64")
    for name, tensor in expected.items():
        assert flat_bytes(arrays[name]).tobytes() == flat_bytes(tensor).tobytes(), name


def test_bytes_and_file_objects_are_cast_as_their_path_is(folder):
    data, expected = (folder / "model.safetensors").read_bytes(), expected_of(folder)
    for loaded in (
        load(data, dtype="float64"),
        load_file(io.BytesIO(data), dtype="float64"),
        tensorkeep.open(io.BytesIO(data), "pt").load(dtype="float64"),
        dict(iterate_weights(io.BytesIO(data), dtype="float64")),
    ):
        assert_same(loaded, expected)


@pytest.mark.parametrize("scheme", ["gptq-4", "awq", "nf4", "fp8-channel", "packed-4", "mlx-4"])
def test_a_list_of_shards_is_cut_and_decoded_as_the_folder_is(scheme, tmp_path):
    files = one_shard_for_each_tensor(FIXTURES / scheme, tmp_path / "shards")
    for rank in range(2):
        arguments = {"layer.weight": 0}, rank, 2
        assert_same(
            load_rank(files, *arguments, dtype="bfloat16"),
            load_rank(FIXTURES / scheme, *arguments, dtype="bfloat16"),
        )
    assert_same(
        tensorkeep.open(files, "pt", dequantize=True).load(),
        tensorkeep.open(FIXTURES / scheme, "pt", dequantize=True).load(),
    )


def test_a_scale_on_a_stage_without_its_weight_is_not_cast(path):
    codes = torch.ones(2, 2).to(torch.float8_e4m3fn)
    name = "layer.1.output_scale"
    save_file(
        {"layer.0.weight": codes, "layer.1.weight": codes.clone(), name: torch.rand(())}, path
    )
    plan = {"layer.1.weight": {"stage": "first"}, "layer.{}.*": "layers"}
    share = load_rank(path, plan, 0, 1, stage=1, stages=2, dtype="bfloat16")
    assert_same(share, {name: load_file(path, dtype="bfloat16")[name]})
    assert share[name].dtype == torch.float32


def test_a_cast_leaves_the_other_tensors_mapped(path):
    save_file({"cast": torch.ones(4), "kept": torch.ones(4).half(), "count": torch.arange(4)}, path)
    loaded = load_file(path, dtype="float16")
    assert list(loaded) == list(load_file(path))
    assert {name for name, each in loaded.items() if mapped_file(each) == path} == {"kept", "count"}


def test_a_list_of_shards_has_the_built_in_plan_and_fills_a_model(tmp_path):
    model = tiny_model(tmp_path / "whole")
    save_sharded(model.state_dict(), tmp_path / "shards", "100KB")
    shutil.copy(tmp_path / "whole/config.json", tmp_path / "shards")
    files = sorted((tmp_path / "shards").glob("*.safetensors"))
    assert len(files) > 2
    assert_same(load_rank(files, None, 1, 2), load_rank(tmp_path / "whole", None, 1, 2))
    empty = type(model)(model.config)
    load_model(empty, files)
    assert_same(empty.state_dict(), model.state_dict())


def test_a_list_that_is_not_one_models_shards_is_refused(tmp_path):
    first, second = tmp_path / "a.safetensors", tmp_path / "b.safetensors"
    save_file({"w": torch.ones(2)}, first)
    save_file({"w": torch.zeros(2)}, second)
    for files, cause in (
        ([], "list of files is empty"),
        ([first, second], r"b\.safetensors.*'w'.*an earlier file"),
        ([first, FIXTURES / "awq"], "awq.*only single"),
    ):
        with pytest.raises(SafetensorError, match=cause):
            load_rank(files, {}, 0, 1)
    with pytest.raises(FileNotFoundError, match="absent"):
        tensorkeep.open([first, tmp_path / "absent.safetensors"])


@pytest.mark.parametrize("dtype", [None, "float64"])
def test_iterating_takes_several_models_and_repeated_names(dtype, tmp_path):
    files = [tmp_path / f"{number}.safetensors" for number in range(2)]
    for number, file in enumerate(files):
        save_file({"w": torch.full([1], float(number))}, file)
    given = list(iterate_weights([*files, FIXTURES / "awq"], dtype=dtype))
    assert [(name, each.item()) for name, each in given[:2]] == [("w", 0), ("w", 1)]
    assert_same(dict(given[2:]), tensorkeep.open(FIXTURES / "awq", "pt").load(dtype=dtype))
    assert list(iterate_weights([], dtype=dtype)) == []


def test_a_list_may_have_more_shards_than_there_are_descriptors(tmp_path):
    for number in range(300):
        save_file({f"w{number}": torch.ones(1)}, tmp_path / f"{number}.safetensors", durable=False)
    code = """
        import glob, json, resource, sys, tensorkeep
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        loaded = tensorkeep.open(glob.glob(sys.argv[1] + "/*")).load(dtype="float16")
        print(json.dumps({name: each.tolist() for name, each in loaded.items()}))
    """
    assert json.loads(run_python(code, tmp_path)) == {f"w{number}": [1] for number in range(300)}


def test_listed_files_are_not_decoded_with_each_others_config(tmp_path):
    folders = [
        write_folder(tmp_path / name, fixture_as(fixture, name), fixture_config(fixture))
        for name, fixture in (("a", "gptq-4"), ("b", "gptq_v2-4"), ("c", "gptq-4"))
    ]
    a, b, c = files = [folder / "model.safetensors" for folder in folders]
    expected = {name: each for folder in folders for name, each in floats_of(folder).items()}
    assert len(list(iterate_weights(files))) == sum(len(load_file(file)) for file in files)
    with pytest.raises(SafetensorError, match="other settings of quantization"):
        floats_of([a, b])
    del expected["b.weight"]
    assert_same(floats_of([a, c]), expected)
