"""Choosing types for GGUF: mixes, `dtype_for` and importance matrices.

tests/llama_cpp compares the mixes with `llama-quantize`.
"""

import gguf
import numpy as np
import pytest

import tensorkeep
from gguf_mix_support import (
    importance_for,
    in_layers,
    keys_in,
    types_in,
    write_importance,
    write_model,
)
from quantized_support import tiny_model, train_bpe
from remote_support import Web, isolate
from support import MIB, run_cli, run_python
from tensorkeep import SafetensorError
from test_gguf_writing import WEIGHTED_TYPES, values_of

MATRIX = (8, 256)
UP, EXPERTS, ROUTER = (
    "blk.0.ffn_up.weight",
    "blk.0.ffn_down_exps.weight",
    "blk.0.ffn_gate_inp.weight",
)
SHAPES = {"token_embd.weight": MATRIX, "output.weight": MATRIX} | in_layers(
    [0],
    attn_norm=(256,),
    attn_k_b=(2, 8, 96),
    attn_q=MATRIX,
    ffn_up=MATRIX,
    ffn_gate_inp=(3, 256),
    ffn_down_exps=(3, *MATRIX),
)
MEANS = importance_for(SHAPES)


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "in.gguf", "x", {"block_count": 1, "expert_count": 3}, SHAPES)


def convert(model, name="out.gguf", **options):
    tensorkeep.convert(model, model.with_name(name), durable=False, force=True, **options)
    return model.with_name(name)


def weighted_error(model, output, name, means):
    exact, found = (values_of(gguf.GGUFReader(each))[name] for each in (model, output))
    return ((found - exact) ** 2 * means[:, None, :]).sum(axis=(1, 2))


def test_only_experts_become_mxfp4(model):
    types = types_in(convert(model, quantize="MXFP4_MOE"))
    assert [types[name] for name in (EXPERTS, UP, ROUTER)] == ["MXFP4", "Q8_0", "F16"]
    assert types["blk.0.attn_k_b.weight"] == "Q8_0"
    with pytest.warns(UserWarning, match="the model has none"):
        convert(model, quantize="MXFP4_MOE", exclude=EXPERTS)


def test_a_projector_keeps_its_patches_and_positions(tmp_path):
    shapes = {"v.patch_embd.weight": (2, 3, 2, 32), "v.position_embd.weight": MATRIX}
    shapes |= {"mm.0.weight": MATRIX} | in_layers([0], "v.blk", attn_v=MATRIX, ffn_up=(2, 40))
    output = convert(write_model(tmp_path / "in.gguf", "clip", {}, shapes), quantize="Q4_K")
    assert list(types_in(output).values()) == ["F16", "F16", "Q4_K", "Q6_K", "F16"]
    assert keys_in(output)["general.file_type"] == gguf.LlamaFileType.MOSTLY_Q4_K_M


@pytest.mark.parametrize("kind", WEIGHTED_TYPES)
def test_a_type_that_needs_a_matrix_says_so_and_works_with_one(model, kind):
    with pytest.raises(SafetensorError, match="needs an importance matrix"):
        convert(model, quantize=kind, dry_run=True)
    output = convert(
        model, quantize=kind, imatrix=write_importance(model.with_name("m.dat"), MEANS)
    )
    assert gguf.LlamaFileType(keys_in(output)["general.file_type"]).name == f"MOSTLY_{kind}"
    error = weighted_error(model, output, EXPERTS, MEANS[EXPERTS])
    assert (error < 0.2 * MATRIX[0] * MEANS[EXPERTS].sum(axis=1)).all()


@pytest.mark.parametrize("kind", ["Q4_0", "Q4_K_S", "Q2_K", "IQ4_XS", "IQ3_S"])
def test_each_expert_is_weighted_by_its_own_row_in_both_formats(model, kind):
    new, old = (
        convert(
            model,
            f"{name}-out.gguf",
            quantize=kind,
            imatrix=write_importance(model.with_name(name), MEANS),
        )
        for name in ("m.gguf", "m.dat")
    )
    np.testing.assert_equal(*(values_of(gguf.GGUFReader(each)) for each in (new, old)))
    rolled = write_importance(
        model.with_name("r.dat"), MEANS | {EXPERTS: np.roll(MEANS[EXPERTS], 1, 0)}
    )
    wrong = convert(model, quantize=kind, imatrix=rolled)
    errors = [weighted_error(model, each, EXPERTS, MEANS[EXPERTS]) for each in (new, wrong)]
    assert (errors[0] < errors[1]).all()


@pytest.mark.parametrize("name", ["m.gguf", "m.dat"])
def test_the_matrix_is_named_without_its_folders(model, name):
    output = convert(
        model, quantize="Q4_K_M", imatrix=write_importance(model.with_name(name), MEANS)
    )
    keys = {key[17:]: each for key, each in keys_in(output).items() if "imatrix" in key}
    assert keys == {"file": name, "dataset": "wiki.txt", "entries_count": 5, "chunks_count": 7}
    assert "quantize.imatrix.file" not in keys_in(convert(output, "again.gguf", quantize="Q8_0"))


def test_a_matrix_can_be_a_url_whose_query_stays_secret(model, monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)
    matrix = write_importance(model.with_name("m.dat"), MEANS)
    with Web() as server:
        server.files["m.dat"] = matrix.read_bytes()
        remote = convert(model, "a.gguf", quantize="Q2_K", imatrix=f"{server.url}/m.dat?sig=secret")
    assert remote.read_bytes() == convert(model, quantize="Q2_K", imatrix=matrix).read_bytes()


def test_an_expert_that_never_ran_counts_all_columns_alike(model):
    idle = write_importance(model.with_name("m.gguf"), MEANS, {EXPERTS: [8, 0, 8]})
    with pytest.warns(UserWarning, match="ffn_down_exps.*never ran"):
        found = convert(model, "a.gguf", quantize="Q3_K_S", imatrix=idle)
    means = MEANS[EXPERTS].copy()
    means[1] = 1
    even = write_importance(model.with_name("m.dat"), MEANS | {EXPERTS: means})
    expected = convert(model, "b.gguf", quantize="Q3_K_S", imatrix=even)
    np.testing.assert_equal(*(values_of(gguf.GGUFReader(each)) for each in (found, expected)))


@pytest.mark.parametrize("name", ["m.gguf", "m.dat"])
@pytest.mark.parametrize(
    ("means", "message"),
    [
        (MEANS | {UP: np.ones(128)}, r"m\.\w+: .*ffn_up.*128 values.*calls for 256"),
        (MEANS | {EXPERTS: np.ones((2, 256))}, "512 values.*calls for 768"),
        (MEANS | {UP: np.full(256, np.nan)}, r"m\.\w+: .*ffn_up.*NaN"),
        (MEANS | {UP: np.full(256, -1)}, "negative"),
        ({"model.layers.0.mlp.up_proj.weight": np.ones(256)}, "no entry.*up_proj.*names a tensor"),
        (
            {name: MEANS[name] for name in MEANS if name != EXPERTS},
            "has no entry for 'blk.0.ffn_down_exps.weight'.*--dtype-for",
        ),
    ],
)
def test_a_matrix_that_does_not_fit_is_refused_before_any_work(model, name, means, message):
    matrix = write_importance(model.with_name(name), means)
    with pytest.raises(SafetensorError, match=message):
        convert(model, quantize="IQ2_XS", imatrix=matrix, dry_run=True)


@pytest.mark.parametrize("name", ["m.gguf", "m.dat"])
def test_a_matrix_that_is_cut_off_or_another_file_is_refused(model, name):
    matrix = write_importance(model.with_name(name), MEANS)
    whole = matrix.read_bytes()
    for size in (0, 3, 10, 40, 700, len(whole) // 2, len(whole) - 60):
        matrix.write_bytes(whole[:size])
        with pytest.raises(SafetensorError, match=name):
            convert(model, quantize="Q4_0", imatrix=matrix)
    matrix.write_text("<html>Not found</html>")
    for other in (matrix, model):
        with pytest.raises(SafetensorError, match="not an importance matrix"):
            convert(model, quantize="Q4_0", imatrix=other)
    with pytest.raises(FileNotFoundError):
        convert(model, quantize="Q4_0", imatrix=model.with_name("absent"))


def test_what_a_matrix_and_a_model_do_not_share_is_reported(model):
    matrix = write_importance(model.with_name("m.gguf"), {UP: MEANS[UP], "blk.9.a.weight": [1]})
    with pytest.warns(UserWarning, match="importance matrix") as seen:
        convert(model, quantize="Q4_0", imatrix=matrix)
    assert "blk.9.a.weight: this entry" in str(seen[0].message)
    assert "no entry for this tensor" in str(seen[1].message)
    assert "2 more" in str(seen[1].message)
    with pytest.warns(UserWarning, match="has no effect"):
        output = convert(model, quantize="Q8_0", imatrix=write_importance(matrix, MEANS))
    assert "quantize.imatrix.file" not in keys_in(output)
    with pytest.raises(SafetensorError, match="it is the input"):
        convert(model, "m.gguf", quantize="Q4_0", imatrix=matrix)


def test_a_large_matrix_is_not_held_in_memory(tmp_path):
    shapes = in_layers(range(24), ffn_up_exps=(256, 1, 4096))
    model = write_model(tmp_path / "in.gguf", "x", {}, shapes)
    write_importance(tmp_path / "m.dat", dict.fromkeys(shapes, np.ones((256, 4096), np.float32)))
    code = """
        import os, sys, tensorkeep
        os.chdir(sys.argv[1])
        before = peak_memory()
        tensorkeep.convert("in.gguf", "out.gguf", quantize="Q4_0", imatrix="m.dat", durable=False)
        print(peak_memory() - before)
    """
    assert int(run_python(code, tmp_path, env={"TENSORKEEP_THREADS": "2"})) < 70 * MIB
    for each in (model, tmp_path / "m.dat", tmp_path / "out.gguf"):
        each.unlink()


def test_a_rule_sets_only_its_own_tensors_type(model):
    plain = types_in(convert(model, quantize="Q4_K_M"))
    rules = {UP: "q2_k", "*_exps.weight": "IQ4_NL", "token_embd": "bfloat16"}
    changed = {UP: "Q2_K", EXPERTS: "IQ4_NL", "token_embd.weight": "BF16"}
    assert types_in(convert(model, quantize="Q4_K_M", dtype_for=rules)) == plain | changed
    assert types_in(convert(model, dtype_for=rules)) == types_in(model) | changed
    assert types_in(convert(model, dtype_for={"*": "Q8_0"}))[ROUTER] == "F16"
    with pytest.warns(UserWarning, match="such as norms and routers"):
        assert types_in(convert(model, quantize="Q4_K_M", dtype_for={ROUTER: "Q8_0"})) == plain


def test_a_rule_takes_the_inputs_name_too(tmp_path):
    tiny_model(tmp_path / "in", hidden_size=256)
    train_bpe(tmp_path / "in")
    rules = ["--dtype-for", "*.0.mlp.up_proj.weight=Q6_K", "--dtype-for", "blk.1.ffn_up.*=Q5_0"]
    assert run_cli("convert", tmp_path / "in", tmp_path / "out.gguf", *rules).returncode == 0
    types = types_in(tmp_path / "out.gguf")
    assert (types[UP], types["blk.1.ffn_up.weight"]) == ("Q6_K", "Q5_0")


@pytest.mark.parametrize(
    ("output", "rules", "message"),
    [
        ("out.gguf", {"*.attn_k_b.*": "Q6_K"}, "attn_k_b.*rows of 96.*blocks of 256.*Q8_0"),
        ("out.gguf", {"absent": "IQ1_S"}, "cannot be written as 'IQ1_S'.*Q6_K"),
        ("out.gguf", {UP: "IQ2_XXS"}, "ffn_up.*needs an importance matrix"),
        ("out.safetensors", {UP: "Q6_K"}, "safetensors cannot hold.*ends in .gguf"),
    ],
)
def test_a_rule_that_cannot_be_followed_is_an_error(model, output, rules, message):
    with pytest.raises(SafetensorError, match=message):
        convert(model, output, dtype_for=rules)
    assert list(model.parent.iterdir()) == [model]


def test_fp8_in_a_rule_is_still_a_dtype(model):
    output = model.with_name("out.safetensors")
    assert run_cli("convert", model, output, "--dtype-for", f"{UP}=f8_e4m3").returncode == 0
    assert b"F8_E4M3" in output.read_bytes()
