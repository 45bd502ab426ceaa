"""Every Python call that loads a model by its path takes `adapters`."""

import json

import pytest
import torch
import torch.distributed as dist
from safetensors.torch import save_file
from torch import nn

import tensorkeep
from support import assert_same
from tensorkeep.torch import iterate_weights, load_distributed, load_model, load_rank, save_sharded

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def network():
    return nn.ModuleDict({name: nn.Linear(8, 8, bias=False) for name in ("first", "second")})


@pytest.fixture
def case(tmp_path):
    """Two shards, an adapter on both, and a function from its scale to the merged weights."""
    # Small integers, whose sums are exact.
    weights = {name: torch.randint(-9, 9, (8, 8)).float() for name in network().state_dict()}
    save_sharded(weights, tmp_path / "base", 256)
    down, up = torch.randint(-3, 3, (2, 8)).float(), torch.randint(-3, 3, (8, 2)).float()
    (lora := tmp_path / "lora").mkdir()
    factors = {
        f"base_model.model.{module}.lora_{letter}.weight": matrix.clone()
        for module in network()
        for letter, matrix in (("A", down), ("B", up))
    }
    save_file(factors, lora / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 2, "target_modules": list(network())}
    (lora / "adapter_config.json").write_text(json.dumps(config))
    return (
        tmp_path / "base",
        lora,
        lambda scale: {name: each + scale * up @ down for name, each in weights.items()},
    )


@pytest.mark.parametrize(
    ("spell", "scale"),
    [
        (lambda lora: lora, 1),
        (lambda lora: (str(lora), 0.5), 0.5),
        (lambda lora: (lora, lora), 2),
        (lambda lora: [bytes(lora), (lora, -3)], -2),
        (lambda lora: {lora: 4}, 4),
        (lambda lora: [], 0),
    ],
)
def test_adapters_are_paths_with_or_without_scales(spell, scale, case):
    base, lora, merged = case
    assert_same(tensorkeep.open(base, "pt", adapters=spell(lora)).load(), merged(scale))


@pytest.mark.parametrize("is_listed", [False, True])
def test_the_loaders_merge_them(is_listed, case):
    base, lora, merged = case
    source = sorted(base.glob("*.safetensors")) if is_listed else base
    assert_same(dict(iterate_weights(source, adapters=lora)), merged(1))
    load_model(model := network(), source, adapters=lora)
    assert_same(model.state_dict(), merged(1))
    share = load_rank(source, {"*": 1}, 1, 2, adapters=lora)
    assert_same(share, {name: each[:, 4:] for name, each in merged(1).items()})


def test_the_distributed_loaders_merge_them(case, monkeypatch):
    base, lora, merged = case
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        load_distributed(model := network(), base, adapters=lora)
        share = load_rank(base, {"*": 0}, group=dist.group.WORLD, adapters=lora)
    finally:
        dist.destroy_process_group()
    assert_same(model.state_dict(), merged(1))
    assert_same(share, merged(1))


def test_an_adapted_model_is_edited_and_saved(case, tmp_path):
    base, lora, merged = case
    model = tensorkeep.open(base, adapters=lora)
    model.with_tensors({"first.weight": model["first.weight"].T}).save(tmp_path / "out")
    expected = merged(1) | {"first.weight": merged(1)["first.weight"].T}
    assert_same(tensorkeep.open(tmp_path / "out", "pt").load(), expected)
