"""Edits of lazy tensors give what torch gives, and saves take them mixed with real ones."""

import gc
import io
import operator
import random

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

import tensorkeep
import tensorkeep.numpy
import tensorkeep.torch
from support import MIB, assert_same, run_python, write_sparse
from tensorkeep import LazyTensor, SafetensorError, concatenate, weighted_sum

FLOATS = [torch.float32, torch.float16, torch.bfloat16]


@pytest.fixture
def stored(tmp_path):
    """Return a function that saves tensors and gives them back as lazy ones."""

    def store(*tensors, framework="pt"):
        file = tmp_path / f"stored-{len(list(tmp_path.iterdir()))}.safetensors"
        safetensors.torch.save_file({str(at): each for at, each in enumerate(tensors)}, file)
        opened = tensorkeep.open(file, framework)
        return [opened[str(at)] for at in range(len(tensors))]

    return store


def check(lazy, expected):
    assert isinstance(lazy, LazyTensor)
    assert (lazy.shape, lazy.nbytes) == (expected.shape, expected.nbytes)
    assert_same({"": lazy.load()}, {"": expected})


def random_key(rng, shape):
    key = []
    for size in shape[: rng.randint(0, len(shape))]:
        if size and rng.random() < 0.15:
            key.append(rng.randrange(-size, size))
        else:
            ends = [rng.choice([None, None, rng.randint(-size - 1, size + 1)]) for _ in range(2)]
            key.append(slice(*ends, rng.choice([1, 1, 2, -1, -3])))
    if rng.random() < 0.2:
        key.insert(rng.randint(0, len(key)), None)
    return tuple(key)


def indexed(tensor, key):
    """As NumPy indexes, since torch has no negative steps."""
    places = np.array(np.arange(tensor.numel()).reshape(tensor.shape)[key])
    return tensor.reshape(-1)[torch.from_numpy(places)]


def random_edit(rng, lazy, exact, dtype, stored):
    """`exact` has the values in F32, before they are rounded to `dtype`."""

    def operand(shape):
        # Few bits, so that sums are exact in any order.
        real = torch.randint(-64, 64, tuple(shape)).div(8).to(rng.choice(FLOATS))
        return real.float(), rng.choice([real, *stored(real)])

    kind = rng.choice(["slice", "cast", "permute", "reshape", "concatenate", "sum"])
    if kind == "slice":
        key = random_key(rng, exact.shape)
        return lazy.slice[key], indexed(exact, key), dtype
    if kind == "cast":
        dtype = rng.choice([each for each in FLOATS if each != dtype])
        return lazy.cast(dtype), exact.to(dtype).float(), dtype
    if kind == "permute":
        order = rng.sample(range(exact.ndim), exact.ndim)
        return lazy.permute(order), exact.permute(order), dtype
    if kind == "reshape" or exact.ndim == 0:
        rows = rng.choice([n for n in range(1, 13) if exact.numel() % n == 0])
        return lazy.reshape(rows, -1), exact.reshape(rows, exact.numel() // rows), dtype
    if kind == "concatenate":
        shape, axis = list(exact.shape), rng.randrange(exact.ndim)
        shape[axis] = rng.randint(0, 3)
        values, other = operand(shape)
        return concatenate([lazy, other], axis), torch.cat([exact, values], axis), dtype
    values, other = operand(exact.shape)
    return 0.375 * lazy - other / 4, 0.375 * exact - values / 4, dtype


@pytest.mark.parametrize("seed", range(60))
def test_chains_of_edits_give_what_torch_gives(seed, stored):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    dtype = rng.choice(FLOATS)
    shape = [rng.randint(2, 9) for _ in range(rng.randint(1, 4))]
    exact = torch.randint(-127, 128, shape).div(16)
    (lazy,) = stored(exact.to(dtype))
    for _ in range(5):
        lazy, exact, dtype = random_edit(rng, lazy, exact, dtype, stored)
        expected = exact.to(dtype).contiguous()
        torch.testing.assert_close(lazy.load(), expected, rtol=0, atol=0)
        key = random_key(rng, exact.shape)
        torch.testing.assert_close(lazy[key], indexed(expected, key), rtol=0, atol=0)
    saved = safetensors.torch.load(tensorkeep.torch.save({"x": lazy}))["x"]
    torch.testing.assert_close(saved, expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    "edit",
    [
        lambda x, join: x.reshape(-1, 2500).T,
        lambda x, join: x.transpose(1, 2),
        lambda x, join: x.transpose(1, 2).reshape(-1, 60).T,
        lambda x, join: (x + x).reshape(-1, 5, 4, 3).permute(3, 2, 1, 0),
        lambda x, join: x.permute(2, 0, 1),
        lambda x, join: join([x.transpose(1, 2), x.transpose(1, 2)], 2),
        lambda x, join: (0.5 * x.transpose(1, 2) + x.reshape(3, 2500, 600)).reshape(-1, 750).T,
    ],
)
def test_large_transposed_tensors_are_read_in_bands(edit, stored):
    values = torch.randn(3, 600, 2500)
    (lazy,) = stored(values)
    edited, expected = edit(lazy, concatenate), edit(values, torch.cat)
    check(edited, expected)
    check(edited.cast("bfloat16").slice[..., 1:], expected.bfloat16()[..., 1:])
    assert torch.equal(edited[1:], expected[1:])


def test_a_sum_is_rounded_once(stored):
    a, b, c = torch.randn(3, 64, 64).bfloat16().unbind()
    x, y, z = stored(a.clone(), b.clone(), c.clone())
    exact = 0.375 * a.float() + 0.625 * b.float()
    assert not torch.equal(exact.bfloat16(), 0.375 * a + 0.625 * b)
    check(0.375 * x + 0.625 * y, exact.bfloat16())
    check((0.375 * x + y * 0.625).T.cast("float16"), exact.T.half())
    check(weighted_sum([x, b], [0.375, 0.625]).cast(torch.float32), exact)
    check(weighted_sum([x, y]), ((a.float() + b.float()) / 2).bfloat16())
    check(sum([x, y, z]) / 4, ((a.float() + b.float() + c.float()) / 4).bfloat16())
    check(c - (x - y), (c.float() - a.float() + b.float()).bfloat16())
    check(-x, -a)


def test_a_small_difference_keeps_its_digits_when_it_is_scaled(stored):
    base = torch.randn(1000)
    tuned = base * (1 + 1e-6)
    x, y = stored(tuned, base)
    check((x - y) * 0.3, (tuned - base) * 0.3)


def test_a_long_moving_average(stored):
    steps = [torch.randn(16) for _ in range(200)]
    average, *rest = stored(*steps)
    expected = steps[0].double()
    for lazy, real in zip(rest, steps[1:], strict=True):
        average, expected = 0.9 * average + 0.1 * lazy, 0.9 * expected + 0.1 * real.double()
    torch.testing.assert_close(average.load(), expected.float())


@pytest.mark.parametrize(
    "step",
    [
        lambda e, x: e + 0.1 * (x - e),
        lambda e, x: e - (e - x) / 10,
        lambda e, x: 0.1 * x + 0.9 * e,
        lambda e, x: weighted_sum([e, x], [0.9, 0.1]),
    ],
)
def test_a_chain_of_sums_is_one_sum(step, stored, path):
    steps = [torch.randn(16) for _ in range(7)]
    lazy = stored(*steps)
    safetensors.torch.save_file({"w": steps[0]}, path)
    average, model, expected = lazy[0], tensorkeep.open(path, "pt"), steps[0].double()
    for at in range(1000):
        average = step(average, lazy[at % 7])
        model = model.with_tensors({"w": step(model["w"], lazy[at % 7])})
        expected = 0.9 * expected + 0.1 * steps[at % 7].double()
    torch.testing.assert_close(average.load(), expected.float())
    torch.testing.assert_close(model["w"].load(), expected.float())


@pytest.mark.parametrize(
    "step",
    [
        lambda e, x: concatenate([e, x.slice[:1]]),
        lambda e, x: (e + x).cast("float32"),
        lambda e, x: (e + x).T,
    ],
)
def test_other_chains_end_in_an_error_and_not_a_crash(step, stored):
    (one,) = stored(torch.ones(2, 2))
    chain = [concatenate([one])]
    with pytest.raises(SafetensorError, match=r"tensor '0'.*nested more than 256 deep"):
        chain.extend(step(chain[-1], one) for _ in range(300))
    assert len(chain) > 50
    assert chain[-1].load().sum() == 4 * len(chain) or chain[-1].shape == (len(chain) + 1, 2)


def test_ctrl_c_ends_a_read_that_would_take_for_ever():
    printed = run_python(
        """
        import numpy as np, signal, tensorkeep
        e = tensorkeep.concatenate([np.ones(4, "f4")])
        for _ in range(60):
            e = (e + e.slice[::-1]).cast("float32")
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            e.load()
        except KeyboardInterrupt:
            print("interrupted")
        """
    )
    assert printed.strip() == "interrupted"


@pytest.mark.parametrize("apply", [operator.add, operator.sub, operator.mul, operator.truediv])
@pytest.mark.parametrize(
    "other", [np.full((2, 3), 1e-10), np.ones(3, "f4"), np.array(2), np.float64(2), np.int64(2)]
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_numpy_operands_read_the_tensor_and_give_an_array(apply, other, dtype, stored):
    values = torch.arange(1, 7, dtype=dtype).reshape(2, 3)
    (lazy,) = stored(values)
    for result, expected in [
        (apply(lazy, other), apply(values.numpy(), other)),
        (apply(other, lazy), apply(other, values.numpy())),
    ]:
        assert type(result) is np.ndarray
        np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.moveaxis(x, 0, 1),
        lambda x: np.moveaxis(a=x, source=0, destination=1),
        np.transpose,
        lambda x: np.transpose(x, (1, 0)),
        lambda x: np.reshape(x, (3, 2)),
        lambda x: np.concatenate([np.ones((1, 3)), x]),
        lambda x: np.mean(x, 0),
    ],
)
def test_numpy_functions_read_the_tensor_and_give_an_array(call, stored):
    values = torch.arange(6.0).reshape(2, 3)
    result = call(*stored(values, framework="np"))
    assert type(result) is np.ndarray
    np.testing.assert_array_equal(result, call(values.numpy()), strict=True)


@pytest.mark.parametrize("module", ["torch", "jax.numpy", "mlx.core"])
def test_operands_of_other_frameworks_give_a_lazy_tensor(module, stored):
    ones = pytest.importorskip(module).ones
    (lazy,) = stored(torch.arange(3.0))
    check((lazy - ones(3)) * (ones(()) + 1), torch.tensor([-2.0, 0, 2]))


@pytest.mark.parametrize("view", [lambda x: x[1:], lambda x: x.T[:, 1:]])
def test_a_torch_tensor_may_move_to_shared_memory(view):
    real = torch.rand(2049, 2048)
    lazy, expected = concatenate([view(real)]) * 2, 2 * view(real).contiguous()
    real.share_memory_()
    check(lazy, expected)


def test_a_derived_tensor_keeps_its_name_and_framework_and_indexing_reads(stored):
    values = torch.arange(24).reshape(2, 3, 4)
    (lazy,) = stored(values, framework="np")
    derived = lazy.transpose(0, -1).slice[1:]
    assert (derived.name, derived.dtype) == ("0", "I64")
    assert_same({"": derived[[0, 2]]}, {"": values.numpy().T[1:][[0, 2]]})
    assert torch.equal(lazy.transpose().torch(), values.mT)
    assert np.array_equal(np.ones(4) + lazy, values + 1)


def test_real_tensors_are_kept_alive_and_cannot_be_moved(stored):
    (lazy,) = stored(torch.zeros(1, 1 << 18))
    rows = torch.ones(1, 1 << 18)
    joined = concatenate([lazy, np.full((1 << 18, 1), 2.0).T, rows])
    with pytest.raises(RuntimeError, match="not resizable"):
        rows.untyped_storage().resize_(0)
    del rows
    gc.collect()
    check(joined, torch.tensor([[0.0], [2.0], [1.0]]).repeat(1, 1 << 18))


@pytest.mark.parametrize(
    ("edit", "error", "message"),
    [
        (lambda x, n: x.slice[2], IndexError, "tensor '0'.*index 2 is out of bounds"),
        (lambda x, n: x.slice[[0, 1]], IndexError, "no list, array or mask"),
        (lambda x, n: x.reshape(4, -1), ValueError, r"\(2, 3\) cannot be reshaped to \(4, -1\)"),
        (lambda x, n: x.reshape(-2, -3), ValueError, "cannot be reshaped"),
        (lambda x, n: x.permute(0, 0), ValueError, "does not name each once"),
        (lambda x, n: x.transpose(0, 2), ValueError, "has no dimension 2"),
        (lambda x, n: x.cast("int8"), ValueError, "dtype must be"),
        (lambda x, n: n.cast("float16"), SafetensorError, "tensor '1'.*I64"),
        (lambda x, n: x + x.T, SafetensorError, r"one shape.*\[2, 3\] and \[3, 2\]"),
        (lambda x, n: x + n, SafetensorError, "one term is I64"),
        (lambda x, n: x + 1, TypeError, "unsupported operand"),
        (lambda x, n: x * x, TypeError, "unsupported operand"),
        (lambda x, n: x * float("nan"), SafetensorError, "finite"),
        (lambda x, n: concatenate([x, x.T]), SafetensorError, "cannot be concatenated"),
        (lambda x, n: concatenate([x, n]), SafetensorError, "cannot be concatenated"),
        (lambda x, n: concatenate([x, [1, 2, 3]]), ValueError, "expected a tensor"),
        (lambda x, n: concatenate([x, torch.empty(3, device="meta")]), ValueError, "meta"),
        (lambda x, n: concatenate([]), ValueError, "no tensors"),
        (lambda x, n: weighted_sum([x, x], [1]), ValueError, "2 tensors need as many weights"),
        (lambda x, n: weighted_sum([x, x], "12"), TypeError, "list of numbers"),
        (lambda x, n: weighted_sum({x: 0.9, x.T.T: 0.1}), TypeError, "not a dict"),
    ],
)
def test_a_bad_edit_fails_at_once(edit, error, message, stored):
    with pytest.raises(error, match=message):
        edit(*stored(torch.ones(2, 3), torch.ones(2, 3, dtype=torch.int64)))


@pytest.mark.parametrize(
    ("module", "make"), [("numpy", "numpy"), ("flax", "jax.numpy"), ("mlx", "mlx.core")]
)
def test_each_framework_saves_lazy_tensors_among_its_own(module, make, stored, path):
    ones = pytest.importorskip(make).ones((2, 2))
    module = pytest.importorskip(f"tensorkeep.{module}")
    (lazy,) = stored(torch.arange(6.0).reshape(3, 2))
    tensors = {"real": ones, "lazy": lazy.T, "grown": concatenate([lazy, ones])}
    module.save_file(tensors, path)
    assert path.read_bytes() == module.save(tensors)
    assert {name: each.tolist() for name, each in safetensors.numpy.load_file(path).items()} == {
        "real": [[1, 1], [1, 1]],
        "lazy": [[0, 2, 4], [1, 3, 5]],
        "grown": [[0, 1], [2, 3], [4, 5], [1, 1], [1, 1]],
    }


def test_torch_saves_lazy_tensors_onto_their_own_file(path):
    old = {"a": torch.randn(300, 200), "b": torch.randn(5)}
    safetensors.torch.save_file(old, path)
    model = tensorkeep.open(path, "pt")
    new = torch.ones(3)
    tensorkeep.torch.save_file({**model, "a": model["a"].T, "c": new}, path, checksum=True)
    expected = old | {"a": old["a"].T, "c": new}
    assert_same(tensorkeep.torch.load_file(path, verify=True), expected)
    assert_same(model.load(), old)
    with pytest.raises(RuntimeError, match="share memory"):
        tensorkeep.torch.save_file({**model, "c": new, "d": new}, io.BytesIO())


def test_shards_take_lazy_tensors_from_the_shards_that_they_replace(tmp_path):
    old = {f"w{at}": torch.randn(100) for at in range(6)}
    tensorkeep.torch.save_sharded(old, tmp_path, 800)
    model, tied = tensorkeep.open(tmp_path, "pt"), torch.ones(3)
    tensors = {name: each.slice[10:] for name, each in model.items()} | {"x": tied, "y": tied}
    tensorkeep.torch.save_sharded(tensors, tmp_path, 800)
    saved = tensorkeep.open(tmp_path, "pt")
    assert_same(saved.load(), {name: each[10:] for name, each in old.items()} | {"x": tied})
    assert (len(saved.files), saved.metadata()["y"]) == (3, "x")


@pytest.mark.parametrize(
    "save",
    [
        "tensorkeep.numpy.save_file(edited, out, durable=False)",
        "model.with_tensors(edited).save(out, durable=False)",
        "with tensorkeep.Writer(out, declared, durable=False) as to: to.write('a', edited['a'])",
    ],
    ids=["save_file", "save", "Writer"],
)
def test_edits_stream_in_fixed_memory(save, tmp_path):
    write_sparse(tmp_path / "in.safetensors", {"a": (16384, 16384)})
    growth = run_python(
        f"""
        import numpy as np, sys, tensorkeep, tensorkeep.numpy
        model, out = tensorkeep.open(sys.argv[1]), sys.argv[2]
        before = peak_memory()
        rows = np.ones((2, 16384), "u1")
        edited = {{"a": tensorkeep.concatenate([model["a"].T.slice[1:], rows])}}
        declared = {{"a": ("U8", edited["a"].shape)}}
        {save}
        print(peak_memory() - before)
        """,
        tmp_path / "in.safetensors",
        out := tmp_path / "out.safetensors",
        env={"TENSORKEEP_THREADS": "2"},
    )
    assert int(growth) < 100 * MIB
    assert tensorkeep.open(out)["a"][-3:, 0].tolist() == [0, 1, 1]
    out.unlink()
