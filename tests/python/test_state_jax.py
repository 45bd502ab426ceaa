"""Training state as JAX pytrees."""

import json

import numpy as np
import pytest
import safetensors.numpy
import torch

import tensorkeep.torch
from state_support import assert_identical
from support import entry, file_bytes, mapped_file
from tensorkeep import RecordWarning, SafetensorError

jax = pytest.importorskip("jax")
jnp = jax.numpy

from tensorkeep.flax import load_state, save_state  # noqa: E402


def test_a_pytree_comes_back(path):
    weight = jnp.arange(6.0).reshape(2, 3)
    state = {
        "params": [{"w": weight, "tied": weight}, (jnp.ones(2, jnp.bfloat16), None)],
        3: [jnp.int32(7), jnp.zeros((0, 2)), np.arange(3), 2**70, "name", b"raw"],
    }
    save_state(state, path)
    loaded = load_state(path)
    assert_identical(loaded, state)
    assert loaded["params"][0]["w"] is loaded["params"][0]["tied"]
    with safetensors.safe_open(path, "np") as file:
        assert np.array_equal(file.get_tensor("params.0.w"), weight)
        assert "params.0.tied" not in file.keys()


def test_loaded_arrays_own_their_memory(path):
    save_state(jnp.ones(1 << 20), path)
    assert mapped_file(np.asarray(load_state(path))) is None


@pytest.mark.parametrize("generator", ["threefry2x32", "rbg"])
def test_keys_draw_the_same_numbers(generator, path):
    keys = jax.random.split(jax.random.key(5, impl=generator), 3)
    save_state(keys, path)
    loaded = load_state(path)
    assert (loaded.dtype, loaded.shape) == (keys.dtype, keys.shape)
    assert jax.random.bits(loaded[2]) == jax.random.bits(keys[2])


def test_weak_types_stay_weak(path):
    state = [jnp.asarray(0.5), jnp.full(2, 3), jnp.float32(0.5)]
    save_state(state, path)
    loaded = load_state(path)
    assert_identical(loaded, state)
    assert [array.weak_type for array in loaded] == [True, True, False]


def test_the_options_of_version_1_are_read(path):
    nodes = [{"tensor": "a", "prng": "threefry2x32"}, {"tensor": "b", "weak_type": True}]
    metadata = {"tensorkeep.state": json.dumps(nodes), "tensorkeep.state.version": "1"}
    tensors = {"a": entry("U32", [2], 0, 8), "b": entry("I32", [], 8, 12)}
    data = np.array([0, 5, 9], "<u4").tobytes()
    path.write_bytes(file_bytes({"__metadata__": metadata, **tensors}, data))
    key, count = load_state(path)
    assert (key == jax.random.key(5), count, count.weak_type) == (True, 9, True)

    path.write_bytes(path.read_bytes().replace(b"threefry2x32", b"no-generator"))
    with pytest.raises(SafetensorError, match="'a' is not a key"):
        load_state(path)


def test_what_cannot_be_stored_is_refused_with_its_path(path):
    deleted = jnp.ones(2)
    deleted.delete()
    for value, cause in ((deleted, "donated"), (lambda: 0, "function"), (torch.ones(1), "torch")):
        with pytest.raises(SafetensorError, match=rf"state\['a'\]\[0\] .*{cause}"):
            save_state({"a": [value]}, path)
    with pytest.raises(SafetensorError, match=r"state\[0\] is being traced"):
        jax.jit(lambda array: save_state([array], path))(1.0)
    assert not path.exists()


def test_state_crosses_between_torch_and_jax(path):
    weight = torch.nn.Parameter(torch.arange(6.0).view(2, 3).T)
    tensorkeep.torch.save_state({"w": weight, "shape": weight.shape}, path)
    state = load_state(path)
    assert_identical(state, {"w": jnp.arange(6.0).reshape(2, 3).T, "shape": (3, 2)})
    save_state(state, path)
    assert torch.equal(tensorkeep.torch.load_state(path)["w"], weight)

    tensorkeep.torch.save_state([weight, weight[0]], path)
    with pytest.raises(SafetensorError, match="JAX has no views"):
        load_state(path)


def test_narrowing_is_never_silent(path):
    tensorkeep.torch.save_state(torch.ones(1, dtype=torch.float64), path)
    with pytest.warns(Warning, match="x64"):
        load_state(path)


def test_a_resumed_run_matches_an_uninterrupted_one_bit_for_bit(path):
    def step(state):
        key, batch, dropout = jax.random.split(state["key"], 3)
        inputs = jax.random.normal(batch, (8, 4)) * jax.random.bernoulli(dropout, 0.7, (8, 4))
        gradient = jax.grad(lambda w: jnp.mean((inputs @ w - 1) ** 2))(state["weight"])
        mean = 0.9 * state["moments"][0] + 0.1 * gradient
        variance = 0.99 * state["moments"][1] + 0.01 * gradient**2
        weight = state["weight"] - state["rate"] * mean / (jnp.sqrt(variance) + 1e-3)
        rate = state["rate"] * 0.9
        return {"key": key, "weight": weight, "moments": (mean, variance), "rate": rate}

    def train(state, steps):
        for _ in range(steps):
            state = donating_step(state)
        return state

    donating_step = jax.jit(step, donate_argnums=0)
    weight, *moments = (jnp.zeros(4, jnp.bfloat16) for _ in range(3))
    start = {"key": jax.random.key(0), "weight": weight, "moments": tuple(moments), "rate": 0.1}
    halfway = train(start, 4)
    save_state(halfway, path, blocking=False)
    expected, resumed = train(halfway, 4), train(load_state(path), 4)
    assert resumed.pop("key") == expected.pop("key")
    assert_identical(resumed, expected)


def test_an_optax_run_resumes_bit_for_bit(path):
    optax = pytest.importorskip("optax")
    adam = optax.inject_hyperparams(optax.adamw)(optax.linear_schedule(0.1, 0.01, 8))
    optimizer = optax.MultiSteps(optax.chain(optax.clip_by_global_norm(1), adam), 2)

    def train(weights, state):
        for _ in range(3):
            updates, state = optimizer.update({"w": jnp.sin(weights["w"])}, state, weights)
            weights = optax.apply_updates(weights, updates)
        return weights, state

    weights = {"w": jnp.arange(4.0)}
    halfway = train(weights, optimizer.init(weights))
    save_state(halfway, path)
    assert_identical(train(*load_state(path, like=optimizer.init(weights))), train(*halfway))
    with pytest.warns(RecordWarning, match="MultiStepsState"):
        assert load_state(path)[1].mini_step == 1


def test_a_configs_dtypes_come_back(path):
    save_state([jnp.bfloat16, jnp.int32, jnp.ones(1, jnp.bfloat16).dtype], path)
    scalar_types = load_state(path)
    assert scalar_types == [jnp.bfloat16, jnp.int32, jnp.dtype("bfloat16")]
    assert scalar_types[0] is jnp.bfloat16
