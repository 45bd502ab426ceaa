"""The last norm's weights say which columns of the output matrix matter."""

import gguf
import numpy as np
import pytest

import tensorkeep
from gguf_mix_support import finish, write_importance

EMBEDDINGS, HEAD, UP = "token_embd.weight", "output.weight", "blk.0.ffn_up.weight"
LOUD = slice(5, None, 64)
WEIGHTS = np.random.default_rng(0).standard_normal((64, 256), np.float32)


def loud_shares(folder, names, kind, means=None):
    """For each matrix, the error in the columns that the norm amplifies, over that in all."""
    norm = np.ones(256, np.float32)
    norm[LOUD] = -15
    writer = gguf.GGUFWriter(folder / "in.gguf", "x")
    writer.add_block_count(1)
    writer.add_tensor("output_norm.weight", norm)
    for name in [*names, UP]:
        writer.add_tensor(name, WEIGHTS)
    finish(writer)
    options = {"imatrix": write_importance(folder / "matrix.gguf", means)} if means else {}
    tensorkeep.convert(folder / "in.gguf", folder / "out.gguf", quantize=kind, **options)
    errors = {
        each.name: (gguf.dequantize(each.data, each.tensor_type) - WEIGHTS) ** 2
        for each in gguf.GGUFReader(folder / "out.gguf").tensors
    }
    return {name: errors[name][:, LOUD].mean() / errors[name].mean() for name in [*names, UP]}


@pytest.mark.parametrize("names", [[EMBEDDINGS], [EMBEDDINGS, HEAD]], ids=["tied", "untied"])
@pytest.mark.parametrize("kind", ["Q3_K_M", "IQ4_XS"])
def test_only_the_matrix_behind_the_norm_is_weighted_by_it(tmp_path, names, kind):
    shares = loud_shares(tmp_path, names, kind)
    assert shares.pop(names[-1]) < 0.3
    assert min(shares.values()) > 0.7


def test_an_older_type_is_not_weighted_without_a_matrix(tmp_path):
    assert loud_shares(tmp_path, [HEAD], "Q4_K_M")[HEAD] > 0.7


def test_an_older_type_is_weighted_with_a_matrix(tmp_path):
    assert loud_shares(tmp_path, [HEAD], "Q4_K_M", {UP: np.ones(256)})[HEAD] < 0.3


def test_an_entry_for_the_output_matrix_comes_first(tmp_path):
    means = {HEAD: np.ones(256), UP: np.ones(256)}
    assert loud_shares(tmp_path, [HEAD], "Q4_K_M", means)[HEAD] > 0.7
