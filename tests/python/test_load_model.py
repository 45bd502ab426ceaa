import pytest
import safetensors.torch
import torch
from torch import nn

from support import MIB, assert_same, run_python, write_sparse
from tensorkeep.torch import load_model, save_file, save_model, save_sharded


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(8, 4)
        self.conv = nn.Conv2d(2, 3, 2).to(memory_format=torch.channels_last)
        self.norm = nn.BatchNorm1d(4)
        self.head = nn.Linear(4, 8, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("steps", torch.randint(100, (3,), device=self.norm.bias.device))


@pytest.fixture(params=["file", "shards"])
def saved(request, path):
    model = Net()
    model.norm(torch.randn(5, 4))
    if request.param == "file":
        save_model(model, path)
    else:
        save_sharded(model.state_dict(), path.parent, 100)
    return model, path if request.param == "file" else path.parent


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_parameters_are_filled_in_place_with_a_cast(saved, dtype):
    source, path = saved
    model = Net().to(dtype)
    places = {name: (each.data_ptr(), each.stride()) for name, each in model.state_dict().items()}
    assert load_model(model, path) == (set(), [])
    assert_same(model.state_dict(), source.to(dtype).state_dict())
    assert places == {name: (t.data_ptr(), t.stride()) for name, t in model.state_dict().items()}
    assert model.head.weight is model.embed.weight


def test_a_meta_model_gets_memory_and_stays_tied(saved):
    source, path = saved
    with torch.device("meta"):
        model = Net().half()
    model.conv.bias.requires_grad = False
    assert load_model(model, path) == (set(), [])
    assert_same(model.state_dict(), source.half().state_dict())
    assert model.head.weight is model.embed.weight
    assert (model.conv.weight.requires_grad, model.conv.bias.requires_grad) == (True, False)


def test_what_stays_on_meta_is_named(saved):
    with torch.device("meta"):
        model = Net()
        model.register_buffer("rotary", torch.ones(2), persistent=False)
    with pytest.warns(UserWarning, match="meta device.*rotary"):
        load_model(model, saved[1])


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"bias": torch.ones(3)}, "size mismatch for bias"), ({"more": torch.ones(1)}, "Unexpected")],
)
def test_a_refused_checkpoint_changes_nothing(path, change, cause):
    save_file(nn.Linear(2, 2).state_dict() | change, path)
    model = nn.Linear(2, 2)
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    with pytest.raises(RuntimeError, match=cause):
        load_model(model, path)
    assert_same(model.state_dict(), before)


class Transposing(nn.Linear):
    def _load_from_state_dict(self, state, prefix, *rest):
        state[prefix + "weight"] = state.pop(prefix + "kernel").T
        super()._load_from_state_dict(state, prefix, *rest)


def test_modules_with_loading_code_of_their_own_get_to_run_it(path):
    tensors = {"0.kernel": torch.randn(2, 3), "1.weight": torch.arange(6).reshape(2, 3)}
    save_file(tensors | {"extra": torch.ones(1), "0.bias": torch.ones(3)}, path)
    results = []
    for load in (load_model, safetensors.torch.load_model):
        torch.manual_seed(0)
        model = nn.Sequential(Transposing(2, 3), nn.Linear(3, 2))
        results.append((load(model, path, strict=False), model.state_dict()))
    assert results[0][0] == results[1][0] == ({"1.bias"}, ["extra"])
    assert_same(results[0][1], results[1][1])


def test_autograd_notices_the_change(path):
    model = nn.Linear(2, 2)
    save_model(model, path)
    loss = model(torch.ones(2, requires_grad=True)).sum()
    load_model(model, path)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_model_made_for_inference_loads(saved):
    with torch.inference_mode():
        model = Net()
        load_model(model, saved[1])
    assert_same(model.state_dict(), saved[0].state_dict())


def test_strided_targets_are_filled_in_pieces(path):
    values = torch.arange(2 * 3 * MIB * 2, dtype=torch.int32).reshape(2, 3 * MIB, 2)
    save_file({"table": values}, path)
    model = nn.Module()
    model.register_buffer("table", torch.zeros(2, 2, 3 * MIB, dtype=torch.int64).transpose(1, 2))
    load_model(model, path)
    assert torch.equal(model.table, values.long())


@pytest.mark.parametrize("dtype", ["uint8", "int8"], ids=["direct", "converted"])
def test_extra_memory_does_not_grow_with_the_model(path, dtype):
    write_sparse(path, {"table": [512, MIB]})
    code = """
        import sys, torch, tensorkeep.torch
        model = torch.nn.Module()
        model.register_buffer("table", torch.ones(512, 1 << 20, dtype=getattr(torch, sys.argv[2])))
        before = peak_memory()
        tensorkeep.torch.load_model(model, sys.argv[1])
        print(peak_memory() - before)
        assert model.table.max() == 0
    """
    assert int(run_python(code, path, dtype)) < 128e6


def tied_pair():
    model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))
    model[1].weight = model[0].weight
    return model


def test_both_names_of_a_tied_weight_load_if_they_agree(path):
    save_file({"0.weight": torch.ones(2, 2), "1.weight": torch.ones(2, 2)}, path)
    model = tied_pair()
    assert load_model(model, path) == (set(), [])
    assert model[0].weight.sum() == 4


def test_names_of_a_tied_weight_that_disagree_load_as_in_the_reference(path):
    save_file({"0.weight": torch.zeros(2, 2), "1.weight": torch.ones(2, 2)}, path)
    ours, theirs = tied_pair(), tied_pair()
    with pytest.raises(RuntimeError, match=r'ties "1\.weight" to "0\.weight"'):
        load_model(ours, path)
    expected = safetensors.torch.load_model(theirs, path, strict=False)
    assert load_model(ours, path, strict=False) == expected
    assert_same(ours.state_dict(), theirs.state_dict())


def test_a_view_of_another_weight_loads(path):
    def make(value):
        model = nn.Module()
        model.register_buffer("whole", torch.full((4, 2), value))
        model.register_buffer("part", model.whole[:2])
        return model

    save_sharded(make(3.0).state_dict(), path.parent)
    model = make(0.0)
    assert load_model(model, path) == (set(), [])
    assert model.whole.sum() == 24
    save_file({"part": torch.ones(2, 2)}, path)
    load_model(model, path, strict=False)
    assert model.whole.sum() == 16


class Doubling(nn.Linear):
    def _load_from_state_dict(self, state, prefix, *rest):
        state[prefix + "weight"].mul_(2)
        super()._load_from_state_dict(state, prefix, *rest)


class Adopting(nn.Linear):
    def _load_from_state_dict(self, state, prefix, *rest):
        self.weight = nn.Parameter(state[prefix + "weight"])
        self.bias.data = state[prefix + "bias"]


class Assigning(nn.Linear):
    def _load_from_state_dict(self, state, prefix, *rest):
        self.weight.data = state[prefix + "weight"]
        self.bias.data.copy_(state[prefix + "bias"])


@pytest.mark.parametrize("kind", [Doubling, Adopting, Assigning])
def test_loading_code_sees_the_values_of_large_tensors(kind, path):
    save_model(nn.Linear(256, 256), path)
    ours, theirs = kind(256, 256), kind(256, 256)
    assert load_model(ours, path) == safetensors.torch.load_model(theirs, path)
    assert_same(ours.state_dict(), theirs.state_dict())


def test_a_meta_model_with_loading_code_gets_values_or_stays_on_meta(path):
    kernel = torch.randn(2, 3)
    save_file({"kernel": kernel}, path)
    model = Transposing(2, 3, device="meta")
    with pytest.warns(UserWarning, match="meta device.*: bias"):
        assert load_model(model, path, strict=False) == ({"bias"}, [])
    assert torch.equal(model.weight, kernel.T)


@pytest.mark.slow
@pytest.mark.parametrize("hook", ["pre", "post"])
def test_hooks_cost_no_memory(path, hook):
    write_sparse(path, {"table" if hook == "post" else "old_name": [256, MIB]})
    code = """
        import sys, torch, tensorkeep.torch
        model = torch.nn.Module()
        model.register_buffer("table", torch.ones(256, 1 << 20, dtype=torch.uint8))
        def pre(module, state, *rest):
            state["table"] = state.pop("old_name")
        def post(module, keys):
            assert module.table[0, 0] == 0
        getattr(model, f"register_load_state_dict_{sys.argv[2]}_hook")(globals()[sys.argv[2]])
        before = peak_memory()
        tensorkeep.torch.load_model(model, sys.argv[1])
        print(peak_memory() - before)
        assert model.table.max() == 0
    """
    assert int(run_python(code, path, hook)) < 128e6
