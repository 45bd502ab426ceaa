"""gpt-oss's MXFP4 experts go into GGUF as they are."""

import re
import shutil

import gguf
import numpy as np
import pytest
import torch

from family_support import distance, load_whole, outputs_of, tiny_family
from gguf_mix_support import importance_for, types_in, write_importance
from gpt_oss_support import experts_in_gguf, mxfp4_gpt_oss
from model_support import convert, floats_of
from quantized_support import change_weights
from support import assert_same, run_cli
from tensorkeep import SafetensorError
from tensorkeep.torch import load_file, load_rank


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mxfp4")
    return folder, mxfp4_gpt_oss(folder)


def assert_experts(path, model, kind="MXFP4"):
    stored = {each.name: each for each in gguf.GGUFReader(path).tensors}
    for name, expected in experts_in_gguf(model).items():
        assert stored[name].tensor_type.name == kind, (path.name, name)
        values = gguf.dequantize(stored[name].data, stored[name].tensor_type)
        assert np.array_equal(values, expected), (path.name, name)


def test_transformers_reads_the_test_model_as_these_tests_do(packed):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    folder, model = packed
    stored = load_file(folder / "model.safetensors")
    name = "model.layers.0.mlp.experts.gate_up_proj"
    values = convert_moe_packed_tensors(stored[f"{name}_blocks"], stored[f"{name}_scales"])
    assert torch.equal(values.float(), model.get_parameter(name))


def test_every_type_of_file_has_the_stored_values(packed, tmp_path):
    folder, model = packed
    convert(folder, tmp_path / "own.gguf")
    assert_experts(tmp_path / "own.gguf", model)
    shapes = {
        each.name: each.shape[::-1] for each in gguf.GGUFReader(tmp_path / "own.gguf").tensors
    }
    weights = {name: tuple(map(int, shape)) for name, shape in shapes.items() if "weight" in name}
    matrix = write_importance(tmp_path / "matrix.gguf", importance_for(weights))

    refusal = run_cli("convert", folder, tmp_path / "a.gguf", "--quantize", "Q9").stderr
    kinds = set(re.findall(r"\b(?:B?F\d\d|I?Q\d_\w+|MXFP4_MOE)\b", refusal))
    assert len(kinds) >= 29, refusal
    for kind in kinds:
        path = tmp_path / f"{kind}.gguf"
        report = convert(folder, path, quantize=kind, imatrix=matrix)
        assert_experts(path, model)
        assert ("keep that type" in str(report.changed)) == (kind != "MXFP4_MOE"), kind


def test_codes_that_an_encoder_would_not_choose_are_kept(packed, tmp_path):
    def shrink(weights):
        # The negative zero and 0.5, under the least and the greatest scale.
        weights["model.layers.0.mlp.experts.down_proj_blocks"][0, 0, :2] = 0x18
        weights["model.layers.0.mlp.experts.down_proj_scales"][0, 0, :2] = torch.tensor([0, 254])

    change_weights(shutil.copytree(packed[0], tmp_path / "m"), shrink)
    convert(tmp_path / "m", tmp_path / "a.gguf", quantize="MXFP4_MOE")
    tensors = gguf.GGUFReader(tmp_path / "a.gguf").tensors
    (down,) = (each for each in tensors if each.name == "blk.0.ffn_down_exps.weight")
    assert down.data[0, 0, :34].tolist() == [0, *[0x88, 0x11] * 8, 254, *[0x88, 0x11] * 8]


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({"dtype": "bfloat16"}, "MXFP4"),
        ({"dequantize": True, "dtype": "bfloat16"}, "BF16"),
        ({"quantize": "Q8_0", "dtype_for": {"*_exps.weight": "float16"}}, "F16"),
    ],
)
def test_experts_are_decoded_only_on_request(packed, options, kind, tmp_path):
    convert(packed[0], tmp_path / "a.gguf", **options)
    assert_experts(tmp_path / "a.gguf", packed[1], kind)


def test_a_scale_that_is_nan_is_named(packed, tmp_path):
    name = "model.layers.2.mlp.experts.gate_up_proj"
    folder = shutil.copytree(packed[0], tmp_path / "m")
    change_weights(folder, lambda weights: weights[f"{name}_scales"][1, 3].fill_(255))
    with pytest.raises(SafetensorError, match=f"{name}.*NaN"):
        convert(folder, tmp_path / "a.gguf")
    assert not (tmp_path / "a.gguf").exists()


def test_ranks_get_whole_experts_and_join_again(packed, tmp_path):
    folder, model = packed
    whole = load_file(folder / "model.safetensors")
    share = load_rank(folder, rank=1, world_size=2)
    cut = [name for name in whole if ".experts." in name or name.endswith(".sinks")]
    assert len(cut) == 4 * 7
    assert all(torch.equal(share[name], whole[name][2:]) for name in cut)

    done = run_cli("split", folder, tmp_path / "ranks", "--tp", 2, "--pp", 2)
    assert done.returncode == 0, done.stderr
    convert(tmp_path / "ranks", tmp_path / "joined")
    assert_same(load_file(tmp_path / "joined/model.safetensors"), whole)
    convert(tmp_path / "ranks", tmp_path / "a.gguf")
    assert_experts(tmp_path / "a.gguf", model)


def test_the_file_comes_back_with_the_stored_values(packed, tmp_path):
    folder, model = packed
    convert(folder, tmp_path / "a.gguf")
    convert(tmp_path / "a.gguf", tmp_path / "back", layout="transformers")
    assert distance(outputs_of(load_whole(tmp_path / "back")), outputs_of(model)) < 1e-5


def test_float_experts_take_the_type_of_the_file(tmp_path):
    model = tiny_family(tmp_path / "m", "gpt_oss", torch.bfloat16).float()
    convert(tmp_path / "m", tmp_path / "a.gguf")
    assert_experts(tmp_path / "a.gguf", model, "BF16")

    convert(tmp_path / "m", tmp_path / "b.gguf", quantize="MXFP4_MOE")
    types, values = types_in(tmp_path / "b.gguf"), floats_of(tmp_path / "b.gguf")
    for name, expected in experts_in_gguf(model).items():
        assert (types[name], types[name.replace("weight", "bias")]) == ("MXFP4", "F32")
        assert distance(values[name], expected) < 0.15
