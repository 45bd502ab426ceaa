"""Mixes of types, importance matrices and split files, beside llama.cpp's own programs."""

import os
import re
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest

import tensorkeep
from gguf_mix_support import importance_for, in_layers, keys_in, write_importance, write_model
from quantized_support import TEXT, tiny_model, train_bpe
from tensorkeep import SafetensorError
from test_gguf_writing import TYPES, WEIGHTED_TYPES, values_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

QUANTIZE = Path(os.environ["LLAMA_CPP"]) / "llama-quantize"
# Rows of whole large blocks, of small blocks only, and of neither.
M, ODD, RAGGED = (2, 256), (2, 96), (2, 40)
ENDS = {"token_embd.weight": M, "output_norm.weight": (256,), "output.weight": M}
TIED = {"token_embd.weight": M}
ATTENTION = {"attn_q": M, "attn_k": M, "attn_v": M, "attn_output": M, "attn_norm": (256,)}
DENSE = {"ffn_gate": M, "ffn_up": M, "ffn_down": M}
SHARED = {"ffn_gate_shexp": M, "ffn_up_shexp": M, "ffn_down_shexp": M}
SSM = {"ssm.conv_kernel": 4, "ssm.inner_size": 256, "ssm.state_size": 16}
SSM |= {"ssm.time_step_rank": 16, "ssm.group_count": 1}


def keys(layers, key_heads=8, experts=0, **others):
    return {
        "block_count": layers,
        "context_length": 64,
        "embedding_length": 256,
        "feed_forward_length": 256,
        "attention.head_count": 8,
        "attention.head_count_kv": key_heads,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "attention.layer_norm_epsilon": 1e-5,
        **({"expert_count": experts, "expert_used_count": 2} if experts else {}),
        **others,
    }


def experts(count):
    return {"ffn_gate_inp": (count, 256)} | {f"{role}_exps": (count, *M) for role in DENSE}


def llama(layers, key_heads, shape=M, ends=ENDS):
    shapes = ends | in_layers(range(layers), **ATTENTION, **DENSE)
    shapes = {name: shape if each == M else each for name, each in shapes.items()}
    return "llama", keys(layers, key_heads), shapes


MLA = {"attn_q_a": M, "attn_q_b": M, "attn_kv_a_mqa": M, "attn_kv_b": M, "attn_output": M}
MLA_KEYS = {"attention.q_lora_rank": 32, "attention.kv_lora_rank": 32}
MLA_KEYS |= {"leading_dense_block_count": 1, "expert_shared_count": 1}
MLA_KEYS |= {"expert_feed_forward_length": 256}
T5 = {"attn_q": M, "attn_k": M, "attn_v": M, "attn_o": M, "attn_rel_b": M, **DENSE}
MODELS = {
    "plain": llama(17, 8),
    "grouped and tied": llama(9, 2, ends=TIED),
    "70B": llama(80, 4),
    "small blocks": llama(9, 2, ODD),
    "no blocks": llama(2, 2, RAGGED, ends={"token_embd.weight": (3, 256)}),
    "eight experts": (
        "llama",
        keys(16, 2, 8),
        ENDS | in_layers(range(16), **ATTENTION, **experts(8)),
    ),
    "shared experts": (
        "qwen2moe",
        keys(17, experts=4),
        ENDS
        | in_layers(range(17), **ATTENTION, **experts(4), **SHARED, ffn_gate_inp_shexp=(1, 256)),
    ),
    "latent attention": (
        "deepseek2",
        keys(17, 1, 3, **MLA_KEYS),
        ENDS
        | in_layers(range(17), **MLA)
        | in_layers([0], **DENSE)
        | in_layers(range(1, 17), **experts(3), **SHARED),
    ),
    "hybrid": (
        "jamba",
        keys(24, [0, 0, 2] * 8, 4, **SSM),
        ENDS
        | in_layers(range(2, 24, 3), **ATTENTION)
        | in_layers(
            [at for at in range(24) if at % 3 < 2], ssm_in=M, ssm_conv1d=M, ssm_dt=RAGGED, ssm_out=M
        )
        | in_layers(range(0, 24, 2), **DENSE)
        | in_layers(range(1, 24, 2), **experts(4))
        | {"blk.0.ssm_a": M},
    ),
    "falcon": (
        "falcon",
        keys(32, 1),
        ENDS | in_layers(range(32), attn_qkv=M, attn_output=M, ffn_up=M, ffn_down=M),
    ),
    "t5": (
        "t5",
        keys(12, **{"attention.relative_buckets_count": 32}),
        ENDS
        | in_layers(range(12), "enc.blk", **T5)
        | in_layers(range(12), "dec.blk", **T5, cross_attn_k=M, cross_attn_v=M, cross_attn_o=M),
    ),
    "bert": (
        "bert",
        keys(12, **{"attention.causal": False}),
        TIED
        | {f"{name}.weight": M for name in ("position_embd", "token_types", "cls", "cls.output")}
        | in_layers(range(12), **ATTENTION, ffn_up=M, ffn_down=M, attn_output_norm=M),
    ),
    "rwkv": (
        "rwkv6",
        keys(8, **{"wkv.head_size": 32, "time_mix_extra_dim": 32, "time_decay_extra_dim": 32}),
        ENDS | in_layers(range(8), time_mix_w1=M, time_mix_first=M, time_mix_key=M),
    ),
}


def their_types(model, kind, matrix):
    """Return None if it cannot quantize the model, and an empty dict if it lacks a matrix."""
    command = [QUANTIZE, "--dry-run", *(["--imatrix", matrix] if matrix else []), model, kind]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        return None
    if "will require an imatrix" in done.stdout + done.stderr:
        return {}
    lines = re.findall(
        r"\] (\S+) +- \[.*type = +(\w+), size = .*?(?:\((\w+)\))?$", done.stderr, re.M
    )
    return {name: (after or before).upper() for name, before, after in lines}


def our_types(model, kind, matrix):
    try:
        report = tensorkeep.convert(
            model, model.with_name("out.gguf"), quantize=kind, imatrix=matrix, dry_run=True
        )
    except SafetensorError as error:
        if "needs an importance matrix" not in str(error):
            raise
        return {}
    plain = {each.name: each.dtype for each in report.tensors}
    return plain | {each.name: each.scheme for each in report.quantized}


@pytest.mark.parametrize("name", MODELS)
def test_each_tensor_gets_the_type_that_llama_quantize_gives(name, tmp_path):
    architecture, settings, shapes = MODELS[name]
    model = write_model(tmp_path / "in.gguf", architecture, settings, shapes)
    importance = write_importance(tmp_path / "matrix.gguf", importance_for(shapes))
    refused = set()
    # Its F32 leaves the tensors that it does not quantize in 16 bits.
    for kind in [each for each in TYPES + WEIGHTED_TYPES if each != "F32"]:
        for matrix in (None, importance):
            expected = their_types(model, kind, matrix)
            if expected is None:
                refused.add(kind)
            else:
                assert our_types(model, kind, matrix) == expected, (kind, matrix)
    # Older releases have no fallback from a type with blocks of 32.
    assert not refused or (name in ("no blocks", "hybrid") and "Q4_K_M" not in refused)


def run(program, *arguments):
    command = [QUANTIZE.with_name(program), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, check=False)
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def floats(tmp_path_factory):
    """A model that llama.cpp runs, and a text for it."""
    folder = tmp_path_factory.mktemp("floats")
    tiny_model(folder, hidden_size=256, intermediate_size=256)
    train_bpe(folder)
    (folder / "text.txt").write_text(TEXT * 4)
    tensorkeep.convert(folder, folder / "floats.gguf", quantize="F32")
    return folder / "floats.gguf"


def test_both_formats_of_llama_imatrix_lower_the_weighted_error(floats, tmp_path):
    measure = ["-m", floats, "-f", floats.with_name("text.txt"), "-c", 64, "--chunks", 4, "-t", 1]
    run("llama-imatrix", *measure, "-o", tmp_path / "new.gguf")
    run("llama-imatrix", *measure, "-o", tmp_path / "old.dat", "--output-format", "dat")
    name = "blk.0.ffn_down.weight"
    weights = values_of(gguf.GGUFReader(tmp_path / "new.gguf"))[f"{name}.in_sum2"].ravel()
    exact = values_of(gguf.GGUFReader(floats))[name]

    def error(matrix):
        output = tmp_path / f"{matrix}-out.gguf"
        tensorkeep.convert(floats, output, quantize="Q2_K", imatrix=matrix and tmp_path / matrix)
        return ((values_of(gguf.GGUFReader(output))[name] - exact) ** 2 @ weights).sum()

    new, old, none = map(error, ["new.gguf", "old.dat", None])
    assert old == pytest.approx(new, rel=0.01)
    assert new < none
    run("llama-quantize", "--imatrix", tmp_path / "old.dat", floats, tmp_path / "peer.gguf", "Q2_K")
    ours, theirs = keys_in(tmp_path / "old.dat-out.gguf"), keys_in(tmp_path / "peer.gguf")
    for key in ("entries_count", "chunks_count"):
        assert ours[f"quantize.imatrix.{key}"] == theirs[f"quantize.imatrix.{key}"]


def test_split_files_load_and_merge_to_the_whole(floats, tmp_path):
    whole, merged = tmp_path / "whole.gguf", tmp_path / "merged.gguf"
    tensorkeep.convert(floats, whole, quantize="Q8_0")
    report = tensorkeep.convert(
        floats, tmp_path / "m.gguf", quantize="Q8_0", max_shard_size="300KB"
    )
    first = tmp_path / report.written[0]
    assert len(report.written) > 3
    run("llama-gguf-split", "--merge", first, merged)
    np.testing.assert_equal(*(values_of(gguf.GGUFReader(each)) for each in (whole, merged)))
    texts = {run("llama-simple", "-m", each, "-n", 8, "The") for each in (whole, first, merged)}
    assert len(texts) == 1
