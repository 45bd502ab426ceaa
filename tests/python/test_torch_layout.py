"""--layout torch for Keras, TensorFlow and Flax: each layer's twin in PyTorch gives its outputs."""

import json
import shutil
import tarfile
import warnings

import h5py
import pytest
import torch
import transformers
from safetensors.torch import load_file
from torch import nn

import tensorkeep
from layout_support import LAYOUTS, kept_as_stored, placed
from support import assert_same, run_cli
from tensorkeep import SafetensorError

INPUTS = load_file(LAYOUTS / "inputs.safetensors")


class Separable(nn.Module):
    def __init__(self):
        super().__init__()
        self.depthwise = nn.Conv2d(4, 8, 2, groups=4, bias=False)
        self.pointwise = nn.Conv2d(8, 3, 1)

    def forward(self, x):
        return self.pointwise(self.depthwise(x))


class WideAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q_proj, self.k_proj, self.v_proj = (nn.Linear(4, 6) for _ in range(3))
        self.out_proj = nn.Linear(6, 4)

    def forward(self, x):
        projections = (self.q_proj, self.k_proj, self.v_proj)
        heads = [each(x).unflatten(-1, (2, 3)).transpose(1, 2) for each in projections]
        mixed = nn.functional.scaled_dot_product_attention(*heads)
        return self.out_proj(mixed.transpose(1, 2).flatten(2))


def twins():
    """By the names of the fixtures' layers: the name of an input, and a module."""
    first = {"batch_first": True}
    along = ("sequence", nn.Conv1d(4, 4, 4))
    each = ("image", nn.Conv2d(4, 16, 2, groups=4, bias=False))
    space = ("volume", nn.Conv3d(4, 4, 2))
    up_square = ("image", nn.ConvTranspose2d(4, 4, 2, 2))
    up_narrow = ("image", nn.ConvTranspose2d(4, 3, (2, 3)))
    return {
        "square": ("sequence", nn.Linear(4, 4)),
        "narrow": ("sequence", nn.Linear(4, 3, bias=False)),
        "summed": ("sequence", nn.Linear(4, 4)),
        **{"along": along, "each": each, "space": space},
        **{"Conv_0": along, "Conv_1": each, "Conv_2": space},
        **{"up_square": up_square, "up_narrow": up_narrow},
        **{"ConvTranspose_0": up_square, "deconv": up_narrow},
        "plane": ("image", nn.Conv2d(4, 4, (2, 3))),
        "grouped": ("image", nn.Conv2d(4, 6, 2, groups=2)),
        "separable": ("image", Separable()),
        "table": ("ids", nn.Embedding(4, 4)),
        "batch": ("image", nn.BatchNorm2d(4, eps=1e-3)),
        "unscaled": ("image", nn.BatchNorm2d(4, eps=1e-3)),
        "layer": ("sequence", nn.LayerNorm(4)),
        "rms": ("sequence", nn.RMSNorm(4, eps=1e-6)),
        "group": ("image", nn.GroupNorm(2, 4)),
        "slopes": ("image", nn.PReLU(4)),
        "PReLU_0": ("image", nn.PReLU()),
        "long": ("sequence", nn.LSTM(4, 4, **first)),
        "gated": ("sequence", nn.GRU(4, 4, **first)),
        "simple": ("sequence", nn.RNN(4, 4, **first)),
        "both": ("sequence", nn.GRU(4, 3, bidirectional=True, **first)),
        "LSTMCell_0": ("sequence", nn.LSTMCell(4, 4)),
        "GRUCell_0": ("sequence", nn.GRUCell(4, 4)),
        "SimpleCell_0": ("sequence", nn.RNNCell(4, 4)),
        "attention": ("sequence", nn.MultiheadAttention(4, 2, **first)),
        "wide": ("sequence", WideAttention()),
        "forward_long": ("sequence", nn.LSTM(4, 4, **first)),
        "backward_gated": ("sequence", nn.GRU(4, 4, **first)),
        "metrics": ("sequence", nn.Linear(4, 4)),
        "route_optimizer": ("sequence", nn.Linear(4, 4)),
        "conv_top": ("image", nn.Conv2d(4, 4, (2, 3))),
        "conv_t2": ("image", nn.ConvTranspose2d(4, 3, 2, 2)),
        "tconv": ("image", nn.ConvTranspose2d(4, 3, 2, 2)),
    }


def output_of(module, kind, x=None):
    x = INPUTS[kind] if x is None else x
    if kind in ("image", "volume") or isinstance(module, nn.Conv1d):
        return module(x.movedim(-1, 1)).movedim(1, -1)
    if isinstance(module, nn.MultiheadAttention):
        return module(x, x, x)[0]
    if isinstance(module, nn.RNNCellBase):
        states = [None]
        for step in x.unbind(1):
            states.append(module(step, states[-1]))
        return torch.stack([s[0] if isinstance(s, tuple) else s for s in states[1:]], 1)
    return module(x)[0] if isinstance(module, nn.RNNBase) else module(x)


def check_twins(state, outputs, without=None):
    expected = load_file(LAYOUTS / f"{outputs}.safetensors")
    expected.pop(without, None)
    chosen = {name: twin for name, twin in twins().items() if name in expected}
    assert chosen.keys() == expected.keys()
    nn.ModuleDict({name: twin[1] for name, twin in chosen.items()}).load_state_dict(state)
    for name, (kind, module) in chosen.items():
        got = output_of(module.eval(), kind)
        torch.testing.assert_close(got, expected[name], atol=1e-5, rtol=1e-4, msg=name)


@pytest.mark.parametrize(
    ("file", "outputs"),
    [
        ("keras3.keras", "keras3"),
        ("keras3.h5", "keras3"),
        ("keras3_more.keras", "keras3_more"),
        ("keras3_saved_model", "keras3_saved_model"),
        ("keras2.h5", "keras2"),
        ("keras2_saved_model", "keras2_saved_model"),
        ("linen.msgpack", "linen"),
        ("nnx", "nnx"),
    ],
)
def test_the_twins_load_strictly_and_give_the_same_outputs(file, outputs, tmp_path):
    state, report = placed(LAYOUTS / file, tmp_path)
    assert kept_as_stored(report) == set()
    check_twins(state, outputs)


@pytest.mark.parametrize(
    ("file", "whole", "unknown"),
    [
        ("keras3.weights.h5", "keras3.keras", {"summed.0", "summed.1"}),
        (
            "keras2_checkpoint",
            "keras2.h5",
            {"along.weight", "along.bias", "slopes.weight"},
        ),
    ],
)
def test_without_a_config_what_is_not_certain_stays_as_stored(file, whole, unknown, tmp_path):
    state, report = placed(LAYOUTS / file, tmp_path)
    expected, _ = placed(LAYOUTS / whole, tmp_path)
    kept = kept_as_stored(report)
    assert len(kept) == len(unknown)
    stored = tensorkeep.open(LAYOUTS / file, "pt").load(names=kept)
    lacking = {name.split(".")[0] for name in unknown}
    assert_same(
        state, stored | {k: v for k, v in expected.items() if k.split(".")[0] not in lacking}
    )


@pytest.mark.parametrize("file", ["awkward.keras", "awkward.h5"])
def test_what_pytorch_cannot_compute_is_kept_and_named(file, tmp_path):
    state, report = placed(LAYOUTS / file, tmp_path)
    kept = kept_as_stored(report)
    assert {name.split(".")[0] for name in kept} == {"everywhere", "turned", "old_gru", "own"}
    assert state.keys() - kept == {"strided.weight", "strided.bias", "last.weight", "last.bias"}
    stored = tensorkeep.open(LAYOUTS / file, "pt")
    assert_same({name: state[name] for name in kept}, stored.load(names=kept))
    advice = dict(report.left_alone)
    assert "channels last" in advice["flat"]
    assert "'same' padding" in advice["strided"]
    optimizer = {name for name in stored if name.startswith("optimizer")}
    assert optimizer
    assert all("training state" in report.skipped[name] for name in optimizer)


def take_module(state, name, module):
    """Load `module` with the tensors below `name`, and remove them from `state`."""
    own = [key for key in state if key.startswith(f"{name}.")]
    module.load_state_dict({key.removeprefix(f"{name}."): state.pop(key) for key in own})
    return module


@pytest.mark.parametrize(
    ("file", "stack"),
    [
        ("keras2_misleading.h5", "stack.stacked_rnn_cells"),
        ("keras3_misleading.h5", "stack.stacked_rnn_cells"),
        ("keras3_misleading.keras", "stack.cell.cells"),
    ],
)
def test_stacked_cells_and_layers_with_misleading_names(file, stack, tmp_path):
    state, report = placed(LAYOUTS / file, tmp_path)
    assert report.left_alone == []
    outputs, x = file.split(".")[0], INPUTS["sequence"]
    for name, cell in (("lstm_cell", nn.LSTMCell(4, 4)), ("gru_cell", nn.GRUCell(4, 4))):
        x = output_of(take_module(state, f"{stack}.{name}", cell), "sequence", x)
    torch.testing.assert_close(x, load_file(LAYOUTS / f"{outputs}.safetensors")["stack"])
    check_twins(state, outputs, without="stack")


def test_directions_with_unrelated_names_are_two_modules(tmp_path):
    state, report = placed(LAYOUTS / "halves.h5", tmp_path)
    assert "reverse its input" in dict(report.left_alone)["halves.other"]
    forward, backward = (
        take_module(state, f"halves.{name}", nn.GRU(4, 4, batch_first=True))
        for name in ("forward_one", "other")
    )
    x = INPUTS["sequence"]
    both = torch.cat([forward(x)[0], backward(x.flip(1))[0].flip(1)], -1)
    torch.testing.assert_close(both, load_file(LAYOUTS / "halves.safetensors")["halves"])


def test_flaxs_short_names_are_guesses_and_a_lone_gamma_is_no_norm(tmp_path):
    state, report = placed(LAYOUTS / "linen_misleading.msgpack", tmp_path)
    kept = kept_as_stored(report)
    assert kept == {"params.layer_scale.gamma", "params.snake.beta"}
    assert "'tconv'" in dict(report.left_alone)["conv_t2"]
    check_twins({name: state[name] for name in state.keys() - kept}, "linen_misleading")


def test_only_the_recurrent_cells_of_tensorflow_1_are_kept_as_stored(tmp_path):
    state, report = placed(LAYOUTS / "cells", tmp_path)
    stored = tensorkeep.open(LAYOUTS / "cells", "pt").load()
    assert kept_as_stored(report) == {name for name in stored if "lstm" in name}
    assert torch.equal(state["normal_cell_1.dense.weight"], stored["normal_cell_1/dense/kernel"].T)


def test_epsilon_and_guesses_are_warnings(tmp_path):
    assert "eps=0.001" in dict(placed(LAYOUTS / "keras2.h5", tmp_path)[1].left_alone)["batch"]
    advice = dict(placed(LAYOUTS / "linen.msgpack", tmp_path)[1].left_alone)
    assert advice.keys() == {"plane", "ConvTranspose_0"}
    assert "transpose_kernel" in advice["ConvTranspose_0"]


@pytest.mark.parametrize("name", ["", "model.meta", "model.index"])
def test_the_graph_of_tensorflow_1_tells_the_orientation(name, tmp_path):
    state, report = placed(LAYOUTS / "tensorflow1" / name, tmp_path)
    query, rows = "bert.encoder.layer.0.attention.self.query", INPUTS["sequence"][0]
    linear, image = nn.functional.linear, INPUTS["image"].movedim(-1, 1)
    got = {
        "W1": linear(rows, state.pop("W1")),
        "W2": linear(rows, state.pop("W2")),
        "slim": torch.conv2d(image, state.pop("slim.weight"), state.pop("slim.bias")).movedim(
            1, -1
        ),
        "query": linear(rows, state.pop(f"{query}.weight"), state.pop(f"{query}.bias")),
        "words": state.pop("bert.embeddings.word_embeddings.weight")[INPUTS["ids"]],
    }
    torch.testing.assert_close(got, load_file(LAYOUTS / "tensorflow1.safetensors"))
    norm = "bert.embeddings.LayerNorm"
    assert state.keys() - kept_as_stored(report) == {f"{norm}.weight", f"{norm}.bias"}
    assert "training state" in report.skipped["W1/Adam_1"]


def test_without_its_graph_a_bare_matrix_is_not_guessed(tmp_path):
    folder = shutil.copytree(LAYOUTS / "tensorflow1", tmp_path / "in")
    (folder / "model.meta").unlink()
    state, report = placed(folder, tmp_path)
    assert kept_as_stored(report) == {"W1", "W2"}
    assert torch.equal(state["W1"], tensorkeep.open(folder, "pt")["W1"].load())


LOGITS = load_file(LAYOUTS / "transformers/logits.safetensors")


@pytest.mark.parametrize("file", LOGITS)
def test_transformers_loads_its_old_files(file, tmp_path):
    tensorkeep.convert(LAYOUTS / "transformers" / file, f"{tmp_path}/out/", layout="torch")
    architecture = getattr(transformers, file.split("/")[0])
    model, info = architecture.from_pretrained(tmp_path / "out", output_loading_info=True)
    assert not any(info.values())
    ids = torch.tensor([[1, 5, 3, 2]])
    logits = model(ids, **({"decoder_input_ids": ids} if "T5" in file else {})).logits
    torch.testing.assert_close(logits, LOGITS[file], atol=1e-4, rtol=1e-3)


def test_the_other_options_see_the_new_names(tmp_path):
    whole, _ = placed(LAYOUTS / "keras3.keras", tmp_path)
    options = {"root": "both", "exclude": "bias*", "rename": {"weight": "w"}, "dtype": "bfloat16"}
    state, _ = placed(LAYOUTS / "keras3.keras", tmp_path, **options)
    expected = {k[5:].replace("weight", "w"): v for k, v in whole.items() if "both.w" in k}
    assert_same(state, {name: values.bfloat16() for name, values in expected.items()})


def test_the_step_follows_a_cast_and_a_selection(tmp_path):
    whole, _ = placed(LAYOUTS / "keras3.keras", tmp_path)
    model = tensorkeep.open(LAYOUTS / "keras3.keras", "pt").cast("float16")
    chosen = model.select(["long.*", "attention.*"], "attention.key_dense.kernel")
    with pytest.warns(UserWarning, match="eps=|joins this tensor with others that were left out"):
        state = chosen.to_torch_layout().load()
    assert "attention.in_proj_weight" not in state
    assert torch.equal(
        state.pop("attention.query_dense.kernel"), model["attention.query_dense.kernel"].load()
    )
    del state["attention.value_dense.kernel"]
    assert len(state) == 7
    assert_same(state, {name: whole[name].half() for name in state})


def test_the_step_refuses_names_that_were_changed():
    model = tensorkeep.open(LAYOUTS / "linen.msgpack").select(root="params")
    with pytest.raises(SafetensorError, match="Change the layout first"):
        model.to_torch_layout()


def test_a_second_time_changes_nothing():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        once = tensorkeep.open(LAYOUTS / "keras2.h5").to_torch_layout()
    with pytest.warns(UserWarning, match="PyTorch's layout already"):
        assert once.to_torch_layout().hash() == once.hash()


@pytest.mark.parametrize(
    ("file", "reason"),
    [("inputs.safetensors", "PyTorch's layout already"), ("../formats/caffe", "is not known")],
)
def test_other_formats_stay_as_they_are_and_say_so(file, reason, tmp_path):
    path = LAYOUTS / file
    path = next(iter(sorted(path.glob("*.caffemodel"))), path)
    state, report = placed(path, tmp_path)
    assert reason in dict(report.left_alone)["layout"]
    assert_same(state, tensorkeep.open(path, "pt").load())


def test_a_saved_model_in_an_archive(tmp_path):
    with tarfile.open(tmp_path / "model.tar.gz", "w:gz") as archive:
        archive.add(LAYOUTS / "keras2_saved_model", "1")
    check_twins(placed(tmp_path / "model.tar.gz", tmp_path)[0], "keras2_saved_model")


def test_diff_and_merge_take_the_layout(tmp_path):
    first, second = LAYOUTS / "keras3.keras", LAYOUTS / "keras3.h5"
    mean = tmp_path / "mean.safetensors"
    assert run_cli("merge", first, second, "-o", mean, "--layout", "torch").returncode == 0
    assert run_cli("diff", first, mean, "--layout", "torch").returncode == 0
    assert run_cli("diff", first, second, "--layout", "torch", "--both").returncode == 0
    assert run_cli("diff", first, mean).returncode == 1


def test_inspect_folds_the_constants_of_a_graph():
    model = LAYOUTS / "keras3_saved_model"
    listed = json.loads(run_cli("inspect", model, "--json").stdout)["tensors"]
    assert [each["name"] for each in listed] == list(tensorkeep.open(model))
    constants = [each["name"] for each in listed if each.get("graph_constant")]
    short, long = run_cli("inspect", model).stdout, run_cli("inspect", model, "--all").stdout
    assert constants
    assert all(name in long and name not in short for name in constants)
    assert "constants of the graph" in short
    assert "square/kernel" in short


def test_a_kernel_of_many_tiles(tmp_path):
    kernel = torch.randn(1500, 1100)
    with h5py.File(tmp_path / "large.h5", "w") as file:
        file["dense/kernel"] = kernel.numpy()
    state, _ = placed(tmp_path / "large.h5", tmp_path, dtype="bfloat16")
    assert_same(state, {"dense.weight": kernel.T.bfloat16()})
