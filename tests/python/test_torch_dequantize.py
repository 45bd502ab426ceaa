"""torch's quantized and sparse tensors, and its quantized modules, against torch itself."""

import json

import pytest
import torch
from torch import nn
from torch.ao import quantization as ao
from torch.distributed import checkpoint
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

import tensorkeep
from pickle_support import refusal
from support import assert_same, run_cli
from tensorkeep import SafetensorError
from tensorkeep.torch import load_file, load_model

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning", "ignore::DeprecationWarning", "ignore::FutureWarning"
)


@pytest.fixture
def file(tmp_path):
    torch.manual_seed(0)
    return tmp_path / "model.pt"


def floats_of(file):
    return tensorkeep.open(file, "pt", dequantize=True).load()


def check(file, tensors, expected):
    for is_zip in (True, False):
        torch.save(tensors, file, _use_new_zipfile_serialization=is_zip)
        model = tensorkeep.open(file, "pt", dequantize=True)
        assert_same(model.load(), expected)
        for name, whole in expected.items():
            for key in [
                tuple(slice(size // 3, None) for size in whole.shape),
                tuple(slice(None, size // 2 + 1, 2) for size in whole.shape),
            ]:
                assert_same({name: model[name][key]}, {name: whole[key]})


def quantized_tensors():
    values, tensors = torch.randn(3, 5, 7), {}
    for dtype in (torch.qint8, torch.quint8, torch.qint32, torch.quint4x2, torch.quint2x4):
        step = 1.1e-8 if dtype == torch.qint32 else 0.037
        tensors[f"{dtype}"] = torch.quantize_per_tensor(values, step, 1, dtype)
        for axis, size in enumerate(values.shape):
            scales = (torch.rand(size, dtype=torch.float64) + 0.5) * step
            if dtype in (torch.qint8, torch.quint8, torch.qint32):
                zeros = torch.randint(0, 9, (size,))
                each = torch.quantize_per_channel(values, scales, zeros, axis, dtype)
                tensors[f"{dtype}.{axis}"] = each
            if dtype != torch.qint32:
                each = torch.quantize_per_channel(
                    values, scales.float(), torch.rand(size), axis, dtype
                )
                tensors[f"{dtype}.{axis}.float"] = each
    whole = tensors["torch.qint8"]
    return tensors | {
        "view": whole.permute(2, 0, 1)[1:, :, ::2],
        "scalar": torch.quantize_per_tensor(torch.tensor(1.0), 0.3, 1, torch.quint8),
        "empty": torch.quantize_per_tensor(torch.ones(0, 2), 0.3, 1, torch.quint8),
        "large": torch.quantize_per_channel(
            torch.randn(600, 500), torch.rand(500).double(), torch.ones(500).long(), 1, torch.qint8
        ),
    }


def test_quantized_tensors_equal_their_dequantize(file):
    tensors = quantized_tensors()
    check(file, tensors, {name: each.dequantize() for name, each in tensors.items()})


def sparse_tensors():
    def holed(*shape):
        return torch.randn(shape) * (torch.rand(shape) < 0.4)

    batch = torch.randn(2, 3, 4, 6, 2) * (torch.rand(4, 6, 1) < 0.3)
    places = torch.randint(0, 4, (2, 40))
    rows = holed(4, 6).to_sparse_csr()
    narrow = (rows.crow_indices().int(), rows.col_indices().int(), rows.values())
    tall = torch.zeros(20000, 3)
    tall[::3], tall[6000:15000] = 1, 0
    tensors = {
        "coo": holed(3, 4, 5).to_sparse(),
        "hybrid": holed(5, 4, 3).to_sparse(1),
        "parameter": nn.Parameter(holed(4, 4).to_sparse()),
        "no_entries": torch.zeros(2, 3).to_sparse(),
        "no_rows": torch.zeros(2, 3).to_sparse_csr(),
        "scalar": torch.tensor(2.0).to_sparse(),
        "int32": torch.sparse_csr_tensor(*narrow, (4, 6)),
        "many": holed(300, 400).to_sparse(),
        "many_rows": torch.cat([tall, holed(20000, 3)]).to_sparse_csr(),
        "many_columns": holed(300, 400).to_sparse_csc(),
        "repeated_rows": torch.sparse_coo_tensor(places[:1], torch.randn(40, 3), (4, 3)),
    }
    for layout, block in {"csr": None, "csc": None, "bsr": (2, 3), "bsc": (2, 3)}.items():
        options = {"layout": getattr(torch, f"sparse_{layout}"), "blocksize": block}
        tensors[layout] = holed(6, 9).to_sparse(**options)
        tensors[f"{layout}.batched"] = batch.to_sparse(**options, dense_dim=1)
    for dtype in ["float32", "float64", "bfloat16", "int8", "int64", "bool", "complex64"]:
        values = (torch.randn(40) * 30).to(getattr(torch, dtype))
        tensors[f"repeated.{dtype}"] = torch.sparse_coo_tensor(places, values, (4, 5))
    return tensors


def test_sparse_tensors_equal_their_to_dense(file):
    tensors = sparse_tensors()
    check(file, tensors, {name: each.detach().to_dense() for name, each in tensors.items()})


def test_torchscript_holds_them_too(file):
    module = nn.Module()
    module.register_buffer("coo", torch.eye(3).to_sparse())
    module.register_buffer("csr", torch.eye(3).to_sparse_csr())
    torch.jit.save(torch.jit.script(module), file)
    assert_same(floats_of(file), {"coo": torch.eye(3), "csr": torch.eye(3)})


def unchecked(layout, *parts):
    make = getattr(torch, f"sparse_{layout}_tensor")
    return make(*map(torch.tensor, parts), [1.0, 2.0], (2, 3), check_invariants=False)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (("coo", [[0, 2], [0, 0]]), "index 2 lies outside dimension 0"),
        (("coo", [[0, 1], [0, -1]]), "index -1 lies outside dimension 1"),
        (("csr", [0, 1, 2], [0, 3]), "index 3 lies outside dimension 1"),
        (("csr", [0, 3, 2], [0, 1]), "do not rise"),
        (("csr", [1, 1, 2], [0, 1]), "do not rise"),
        (("csr", [0, 1, 1], [0, 1]), "do not rise"),
        (("csr", [0, 2], [0, 1]), "do not fit"),
    ],
)
def test_wrong_indices_are_an_error_that_names_the_tensor(parts, message, file, path):
    torch.save({"bad": unchecked(*parts), "good": torch.ones(1)}, file)
    with pytest.raises(SafetensorError, match=f"model.pt.*'bad'.*{message}"):
        tensorkeep.convert(file, path, dequantize=True)
    assert not path.exists()
    assert list(tensorkeep.open(file, skip_unsupported=True)) == ["good"]


def test_the_limit_of_expansion_holds_and_a_trusted_file_is_read_in_slices(file):
    huge = torch.sparse_coo_tensor([[7], [10**6 - 1]], [2.0], (10**6, 10**6))
    torch.save({"huge": huge}, file)
    with pytest.raises(SafetensorError, match="--max-bytes"):
        floats_of(file)
    lazy = tensorkeep.open(file, "pt", dequantize=True, max_bytes=10**13)["huge"]
    assert lazy[6:8, -2:].tolist() == [[0, 0], [0, 2]]
    repeated = torch.zeros(1, 1).long().expand(1, 2**40), torch.ones(1).expand(2**40)
    torch.save(torch.sparse_coo_tensor(*repeated, (1,), check_invariants=False), file)
    with pytest.raises(SafetensorError, match="sparse values and indices"):
        floats_of(file)


class Dynamic(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(5, 8)
        self.fc = nn.Linear(8, 4)
        self.deep = nn.LSTM(4, 3, num_layers=2, bidirectional=True)
        self.both = nn.GRU(6, 3, bidirectional=True)
        self.stack = nn.GRU(6, 4, num_layers=2)
        self.cell = nn.LSTMCell(4, 3)
        self.head = nn.Linear(3, 2, bias=False)

    def forward(self, ids):
        x = self.stack(self.both(self.deep(self.fc(self.embed(ids)))[0])[0])[0]
        return self.head(self.cell(x[0])[0])


class Static(nn.Module):
    def __init__(self):
        super().__init__()
        self.quant = ao.QuantStub()
        self.plane = nn.Conv2d(2, 3, 2)
        self.norm = nn.BatchNorm2d(3)
        self.line = nn.Conv1d(3, 4, 2, bias=False)
        self.fc = nn.Linear(3, 2)

    def forward(self, x):
        return self.fc(self.line(self.norm(self.plane(self.quant(x))).flatten(2))).dequantize()


def unpacked(model):
    """The weights of a quantized model, through torch's own accessors."""
    found = {}
    for name, module in model.named_children():
        if hasattr(module, "get_weight"):
            own = module.get_weight() | module.get_bias()
        elif callable(getattr(module, "weight", None)):
            own = {"weight": module.weight(), "bias": getattr(module, "bias", lambda: None)()}
        else:
            own = {k: v for k, v in module.state_dict().items() if k not in ("scale", "zero_point")}
        for key, each in own.items():
            if each is not None:
                found[f"{name}.{key}"] = each.dequantize() if each.is_quantized else each.detach()
    return found


def quantized_model(kind):
    if kind == "static":
        model, example = Static().eval(), torch.randn(1, 2, 3, 3)
        model.qconfig = ao.get_default_qconfig()
        model = ao.prepare(model)
        model(example)
        return ao.convert(model), example
    config = ao.float16_dynamic_qconfig if kind == "float16" else ao.per_channel_dynamic_qconfig
    chosen = dict.fromkeys([nn.Linear, nn.LSTM, nn.GRU, nn.LSTMCell], config)
    chosen[nn.Embedding] = ao.float_qparams_weight_only_qconfig
    return ao.quantize_dynamic(Dynamic(), chosen), torch.zeros(2, 1).long()


@pytest.mark.parametrize("form", ["state_dict", "module", "script", "trace"])
@pytest.mark.parametrize("kind", ["dynamic", "float16", "static"])
def test_a_quantized_model_loads_into_its_float_model(kind, form, file, path):
    model, example = quantized_model(kind)
    expected = unpacked(model)
    if form in ("script", "trace"):
        program = torch.jit.script(model) if form == "script" else torch.jit.trace(model, example)
        torch.jit.save(program, file)
    else:
        torch.save(model if form == "module" else model.state_dict(), file)
    report = tensorkeep.convert(file, path, dequantize=True)
    # A trace also keeps the cell's first state, which is zeros.
    assert_same({k: v for k, v in load_file(path).items() if "constants" not in k}, expected)
    assert not report.left_alone
    if form == "state_dict":
        assert "activations" in report.skipped["fc.scale"]
    plain = Static() if kind == "static" else Dynamic()
    load_model(plain, file, strict=form != "trace", dequantize=True)
    assert_same(plain.state_dict(), expected)


def test_two_cells_that_could_be_layers_or_directions_get_a_warning(file, path):
    model = ao.quantize_dynamic(nn.Sequential(nn.LSTM(3, 3, bidirectional=True)))
    torch.save(model.state_dict(), file)
    (note,) = tensorkeep.convert(file, path, dequantize=True).left_alone
    assert "bidirectional" in note.reason
    torch.jit.save(torch.jit.script(model), file)
    assert_same(floats_of(file), unpacked(model))
    torch.save(model, file)
    assert_same(floats_of(file), unpacked(model))


def test_without_dequantize_they_are_refused_under_the_same_names(file):
    torch.save(ao.quantize_dynamic(nn.Sequential(nn.Linear(2, 2))).state_dict(), file)
    assert "'0.weight'" in refusal(file)
    assert "Add --dequantize" in refusal(file)
    assert set(tensorkeep.open(file, skip_unsupported=True)) == {
        "0.bias",
        "0.scale",
        "0.zero_point",
    }
    assert "0.weight" in run_cli("inspect", file).stdout


def test_shards_are_cast_selected_and_compared(tmp_path, path):
    codes = torch.quantize_per_tensor(torch.randn(4, 4), 0.01, 0, torch.qint8)
    tensors = {"a": codes, "b": torch.eye(3).to_sparse(), "c": codes}
    (folder := tmp_path / "model").mkdir()
    for name, each in tensors.items():
        torch.save({name: each}, folder / f"{name}.bin")
    index = {"weight_map": {name: f"{name}.bin" for name in tensors}}
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps(index))
    report = tensorkeep.convert(folder, path, dequantize=True, include=["[ab]"], dtype="bfloat16")
    assert not report.left_alone
    assert_same(load_file(path), {"a": codes.dequantize().bfloat16(), "b": torch.eye(3).bfloat16()})
    tensorkeep.convert(folder, path, dequantize=True, force=True)
    assert run_cli("diff", folder, path, "--dequantize").returncode == 0


def test_a_distributed_checkpoint_has_its_quantized_tensors_decoded(tmp_path):
    codes = torch.quantize_per_tensor(torch.randn(4, 4), 0.01, 3, torch.qint8)
    checkpoint.save({"codes": codes}, checkpoint_id=tmp_path, no_dist=True)
    assert_same(floats_of(tmp_path), {"codes": codes.dequantize()})
    with pytest.raises(SafetensorError, match=r"'codes'.*Add --dequantize"):
        tensorkeep.open(tmp_path)


def test_packed_weights_in_a_distributed_checkpoint_are_not_lost_in_silence(file, tmp_path):
    model, _ = quantized_model("dynamic")
    state = {k: v for k, v in model.state_dict().items() if k.startswith(("fc.", "both.", "cell."))}
    checkpoint.save(state, checkpoint_id=(folder := tmp_path / "distributed"), no_dist=True)
    with pytest.raises(SafetensorError, match=r"'fc\._packed_params.*dcp_to_torch_save"):
        floats_of(folder)
    skipped = tensorkeep.open(folder, skip_unsupported=True).skipped
    refused = {name.split(".")[0] for name, why in skipped.items() if "packed weights" in why}
    assert refused == {"fc", "both", "cell"}
    dcp_to_torch_save(folder, file)
    assert_same(
        floats_of(file), {k: v for k, v in unpacked(model).items() if k.split(".")[0] in refused}
    )


def test_a_frozen_module_has_its_weights_among_its_constants(file):
    model, _ = quantized_model("static")
    torch.jit.save(torch.jit.freeze(torch.jit.script(model)), file)
    found = [each for name, each in floats_of(file).items() if name.endswith(".weight")]
    expected = [model.plane.weight(), model.line.weight().unsqueeze(2), model.fc.weight()]
    assert_same(dict(enumerate(found)), dict(enumerate(map(torch.dequantize, expected))))


def test_a_state_keeps_them_as_they_were_saved(file, path, tmp_path):
    codes = torch.quantize_per_tensor(torch.randn(4), 0.01, 0, torch.qint8)
    torch.save({"codes": codes, "sparse": torch.eye(2).to_sparse()}, file)
    tensorkeep.convert(file, path, keep_structure=True)
    tensorkeep.convert(path, tmp_path / "back.pt", to_torch=True)
    back = torch.load(tmp_path / "back.pt")
    assert torch.equal(back["codes"], codes)
    assert back["sparse"].is_sparse
