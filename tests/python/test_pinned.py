"""What goes through the lasting pinned memory, against the fake driver."""

import os
import textwrap

import pytest
import torch

from read_ahead_support import layers
from support import MIB, run_python, write_sparse
from tensorkeep.torch import save_file

# The fake device's memory is the host's.
ON_A_FAKE_DEVICE = """
import ctypes, os, sys, weakref, pytest, safetensors.torch, torch
path, driver, tests = sys.argv[1:]
sys.path.insert(0, tests)
fake = ctypes.CDLL(driver)
fake.fake_counter.restype = ctypes.c_long
from read_ahead_support import background_threads, wait_for_rest
from support import MIB, assert_same
import tensorkeep.torch as ours
from tensorkeep import SafetensorError, safe_open
ours._gpu.stream_for = lambda device: (False, 0, 77)
stored = safetensors.torch.load_file(path)

def counter(name):
    return fake.fake_counter(name.encode())

def assert_nothing_left():
    names = "pinned_now", "pending", "misuses"
    assert [*map(counter, names), background_threads()] == [0, 0, 0, 0]
"""


@pytest.fixture
def on_device(fake_driver, path):
    def run(code):
        if not path.exists():
            pairs = torch.arange(12, dtype=torch.uint8).reshape(4, 3).view(torch.float4_e2m1fn_x2)
            odd = {"large": torch.randn(11, MIB), "empty": torch.ones(0, 2), "pairs": pairs}
            save_file({**layers(12), **odd, "scalar": torch.tensor(3)}, path)
        code = f"{ON_A_FAKE_DEVICE}{textwrap.dedent(code)}\nassert counter('misuses') == 0"
        run_python(code, path, fake_driver, os.path.dirname(__file__))

    return run


def test_every_way_to_load_shares_pinned_memory_across_calls_and_threads(on_device):
    on_device("""
        from concurrent.futures import ThreadPoolExecutor

        def loop(threads):
            with safe_open(path, "pt") as file, ThreadPoolExecutor(threads) as pool:
                return dict(zip(file.keys(), pool.map(file.get_tensor, file.keys())))

        def copied(pairs):
            # Each is whole at the moment when it is given.
            return {name: each.view(-1).view(torch.uint8).clone().view(each.dtype).view(each.shape)
                    for name, each in pairs}

        loads = [
            lambda: loop(1), lambda: loop(4), lambda: ours.load_file(path),
            lambda: copied(safe_open(path, "pt").prefetch()),
            lambda: copied(ours.iterate_weights(path)),
        ]
        for load in loads * 2:
            copies = counter("copies")
            assert_same(load(), stored)
            assert counter("copies") > copies + 12
            assert (counter("stream"), counter("pending")) == (77, 0)
        assert 0 < counter("pinned_bytes") == counter("pinned_now") < 256e6
        ours.release_pinned_memory()
        wait_for_rest()
        assert_nothing_left()
        assert counter("held") == 0
    """)


def test_slices_and_casts_go_through_it(on_device):
    on_device("""
        with safe_open(path, "pt") as file:
            large = file.get_slice("large")
        for key in (..., 3, slice(2, 9), (slice(None), slice(5, 900, 3)), (None, 1, 2), [1, 4]):
            copies = counter("copies")
            assert_same({"": large[key]}, {"": stored["large"][key]})
            assert counter("copies") > copies
        assert large[4:4].shape == (0, MIB)
        with pytest.raises(IndexError):
            large[11]

        # What was read ahead for one dtype is never given as another.
        file = safe_open(path, "pt")
        for at, name in enumerate(name for name in file.keys() if name != "pairs"):
            dtype = (torch.bfloat16, torch.float16, None, torch.float64)[at // 7]
            loaded = file.get_slice(name)._read_to("cpu", dtype)
            assert_same({name: loaded}, {name: stored[name].to(dtype)})
    """)


def test_iterating_copies_the_next_tensor_while_the_caller_has_this_one(on_device):
    on_device("""
        weights = ours.iterate_weights(path)
        for name, tensor in weights:
            if name == "layers.1.weight":
                assert counter("pending") > 0
                assert torch.equal(tensor, stored[name])
                break
        weights.close()
        assert_nothing_left()
    """)


def test_threads_that_iterate_over_one_loader_copy_each_tensor_once(on_device):
    on_device("""
        from concurrent.futures import ThreadPoolExecutor

        dict(safe_open(path, "pt").prefetch())
        once = counter("copies")
        for turn in range(2, 7):
            with safe_open(path, "pt").prefetch() as loader, ThreadPoolExecutor(4) as pool:
                shares = list(pool.map(dict, [loader] * 4))
            assert_same({name: each for share in shares for name, each in share.items()}, stored)
            assert counter("copies") == turn * once
    """)


def test_a_slow_caller_of_many_loaders_pins_a_bounded_amount(on_device, path):
    write_sparse(path, {str(index): [40 * MIB] for index in range(12)})
    on_device("""
        loaders = [safe_open(path, "pt").prefetch() for _ in range(8)]
        for loader in loaders:
            loader.take("0")
        wait_for_rest()
        ours.load_file(path)
        assert 100 * MIB < counter("pinned_bytes") < 256e6
        for loader in loaders:
            loader.close()
        assert_nothing_left()
    """)


def test_a_failure_anywhere_leaves_no_thread_pinned_buffer_or_tensor(on_device):
    on_device("""
        made, empty, room = [], torch.empty, None

        def allocate(*arguments, **options):
            if len(made) == room:
                raise failure("no more")
            made.append(weakref.ref(tensor := empty(*arguments, **options)))
            return tensor

        def loop():
            file = safe_open(path, "pt")
            for name in file.keys():
                file.get_tensor(name)

        def drain(pairs):
            while next(pairs, None):
                pass

        torch.empty = allocate
        loads = [
            loop, lambda: ours.load_file(path), lambda: drain(ours.iterate_weights(path)),
            lambda: drain(iter(safe_open(path, "pt").prefetch())),
        ]
        for load in loads:
            for failure in torch.cuda.OutOfMemoryError, KeyboardInterrupt:
                made.clear()
                room = 14
                with pytest.raises(failure) as caught:
                    load()
                assert isinstance(caught.value.args[0], str)
                assert not any(each() is not None for each in made)
                assert_nothing_left()

            room = None
            for function in "allocate_pinned", "copy_to_device", "record_event", "wait_for_event":
                fake.fake_reset(function.encode(), 1)
                try:
                    # A failure in what was only read ahead may be made good.
                    load()
                    ours.release_pinned_memory()
                    wait_for_rest()
                except SafetensorError as error:
                    assert "error 700" in error.args[0]
                    assert not any(each() is not None for each in made)
                assert_nothing_left()
            fake.fake_reset(b"", 0)
    """)


def test_background_saves_reuse_one_pinned_snapshot(on_device):
    on_device("""
        state = {"weight": torch.randn(5, MIB), "odd": torch.ones(3), "none": torch.ones(0),
                 "turned": torch.randn(4, 3).T, "step": 1}
        target = path + ".state"

        def save_and_check():
            expected = {name: state[name].clone() for name in ("weight", "odd", "none", "turned")}
            pending = ours.save_state(state, target, blocking=False)
            assert counter("pending") == 0
            for name in expected:
                state[name] += 1
            pending.wait()
            loaded = ours.load_state(target)
            assert_same({name: loaded[name] for name in expected}, expected)

        for _ in range(3):
            save_and_check()
        assert 20 * MIB < counter("pinned_bytes") < 21 * MIB

        state["weight"] = torch.randn(6, MIB)
        save_and_check()
        assert 24 * MIB < counter("pinned_now") < 25 * MIB
        ours.release_pinned_memory()
        assert_nothing_left()

        fake.fake_reset(b"allocate_pinned", 0)  # so the snapshot takes plain memory
        save_and_check()
        fake.fake_reset(b"copy_to_host", 1)
        with pytest.raises(SafetensorError, match="error 700"):
            ours.save_state(state, target, blocking=False)
        ours.release_pinned_memory()
        assert_nothing_left()
    """)
