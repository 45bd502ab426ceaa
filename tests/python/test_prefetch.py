"""The interface that `safetensors` 0.9 added, on the host and on URLs."""

import io
import os
import pickle
import random
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
import safetensors
import torch

import tensorkeep
from read_ahead_support import layers, memory, wait_for_rest
from remote_support import Web, isolate
from support import MIB, assert_same, entry, file_bytes, run_python, write_sparse
from tensorkeep import SafetensorError, safe_open
from tensorkeep.torch import iterate_weights, save, save_file

TENSORS = {
    **layers(5),
    "large": torch.arange(3 * MIB).reshape(-1, 3),
    "empty": torch.ones(0, 3),
    "scalar": torch.tensor(1.5),
    "narrow": torch.ones(4, 2).to(torch.float8_e4m3fn),
    "pairs": torch.arange(12, dtype=torch.uint8).reshape(4, 3).view(torch.float4_e2m1fn_x2),
}


@pytest.fixture
def saved(path):
    save_file(TENSORS, path, checksum=True)
    return path


def test_tensor_meta_is_the_references(saved, backend):
    ours, theirs = safe_open(saved, "np", backend=backend), safetensors.safe_open(saved, "np")
    for name in theirs.keys():
        mine, expected = ours.get_tensor_meta(name), theirs.get_tensor_meta(name)
        assert isinstance(mine, tensorkeep.TensorMeta)
        assert repr(mine) == repr(expected)
        for field in "dtype", "shape", "data_offsets":
            assert getattr(mine, field) == getattr(expected, field)
            with pytest.raises(AttributeError):
                setattr(mine, field, None)
    assert isinstance(ours.get_slice("large"), tensorkeep.PySafeSlice)
    with pytest.raises(SafetensorError, match="does not contain tensor absent"):
        ours.get_tensor_meta("absent")


@pytest.mark.parametrize("verify", [False, True])
def test_a_loader_gives_each_tensor_once_and_outlives_its_handle(saved, backend, verify):
    with safe_open(saved, "pt", backend=backend, verify=verify) as file:
        loader, order = file.prefetch(), file.offset_keys()
    assert isinstance(loader, tensorkeep.PrefetchLoader)
    assert (loader.names(), len(loader)) == (order, len(TENSORS))
    taken = {"scalar": loader.take("scalar")}
    for name, tensor in loader:
        assert name not in taken
        taken[name] = tensor
        if len(taken) == 2:
            taken[order[-1]] = loader.take(order[-1])
    assert_same(taken, TENSORS)
    assert list(loader) == []
    with pytest.raises(SafetensorError, match="large: tensor already delivered"):
        loader.take("large")
    with pytest.raises(SafetensorError, match="tensor other is not in the prefetch plan"):
        loader.take("other")
    loader.close()
    for use in lambda: loader.take("large"), lambda: list(loader):
        with pytest.raises(SafetensorError, match="prefetch loader closed"):
            use()


def test_a_plan_takes_rows_from_a_file_a_file_object_and_a_url(saved, monkeypatch, tmp_path):
    plan = {
        "scalar": None,
        "pairs": slice(1, 3),
        "large": slice(-700_000, None),
        "narrow": slice(3, 1),
        "empty": slice(None),
        "layers.1.weight": slice(None, 7, 1),
    }
    expected = {name: TENSORS[name][rows or ...] for name, rows in plan.items()}
    isolate(monkeypatch, tmp_path)
    with Web() as web:
        web.files["m"] = saved.read_bytes()
        for target in saved, io.BytesIO(web.files["m"]), f"{web.url}/m":
            with safe_open(target, "pt") as file, file.prefetch(plan, threads=3) as loader:
                assert loader.names() == [name for name in file.offset_keys() if name in plan]
                assert_same(dict(loader), expected)
        wanted = sum(each.nbytes for each in expected.values())
        assert wanted <= sum(each.sent for each in web.log) < wanted + 2 * MIB


@pytest.mark.parametrize(
    ("plan", "words"),
    [
        ({}, "prefetch plan selects no tensors"),
        ({3: None}, "prefetch plan keys must be tensor names"),
        ({"absent": None}, "File does not contain tensor absent"),
        ({"a": 3}, "prefetch plan values must be None or a slice, got int for a"),
        ({"scalar": slice(None)}, "cannot slice rows of the 0-d tensor scalar"),
        ({"a": slice(0.5, 2)}, "prefetch plan slice bounds for a must be integers or None"),
        ({"a": slice(0, 5)}, "prefetch plan slice stop 5 for a is out of range for 4 rows"),
        ({"a": slice(-5, 2)}, "prefetch plan slice start -5 for a is out of range for 4 rows"),
        ({"a": slice(0, 4, 0)}, "invalid prefetch plan slice for a"),
        ({"a": slice(0, 4, 2)}, "prefetch plan slices must have step 1, got 2 for a"),
        ({"odd": slice(0, 1)}, "cannot slice rows of odd: a row is not a whole number of bytes"),
        ({"six": None}, "prefetch cannot hand out dtype F6_E2M3: torch has no matching dtype"),
        (None, "prefetch cannot hand out dtype F6_E2M3"),
    ],
)
def test_a_bad_plan_is_refused_in_the_references_words(plan, words, path):
    header = {
        "a": entry("U8", [4], 0, 4),
        "scalar": entry("U8", [], 4, 5),
        "odd": entry("F4", [2, 3], 5, 8),
        "six": entry("F6_E2M3", [4], 8, 11),
    }
    path.write_bytes(file_bytes(header, bytes(11)))
    with pytest.raises(SafetensorError, match=words):
        safe_open(path, "pt").prefetch(plan)


def test_it_needs_torch_and_an_open_handle(saved):
    with safe_open(saved, "np") as file, pytest.raises(SafetensorError, match='framework="pt"'):
        file.prefetch()
    with pytest.raises(SafetensorError, match="File is closed"):
        file.prefetch()


def test_threads_that_race_for_every_tensor_get_each_once(saved):
    def take_all(seed):
        taken = {}
        for name in random.Random(seed).sample(sorted(TENSORS), len(TENSORS)):
            try:
                taken[name] = loader.take(name)
            except SafetensorError as error:
                if "already delivered" not in str(error):
                    raise
        return taken

    with safe_open(saved, "pt").prefetch() as loader, ThreadPoolExecutor(4) as pool:
        shares = list(pool.map(take_all, range(4)))
    assert sum(map(len, shares)) == len(TENSORS)
    assert_same({name: each for share in shares for name, each in share.items()}, TENSORS)


def test_many_loaders_with_a_slow_caller_share_one_budget_and_close_frees_it(path):
    write_sparse(path, {"first": [8], "huge": [900 * MIB], "last": [8]})
    before = memory("RssAnon")
    loaders = [safe_open(path, "pt").prefetch() for _ in range(6)]
    for loader in loaders:
        loader.take("first")
    wait_for_rest()
    assert 150 * MIB < memory("RssAnon") - before < 230 * MIB
    for loader in loaders:
        loader.close()
    assert memory("RssAnon") - before < 30 * MIB


def test_a_file_cut_short_fails_at_the_tensor_and_one_replaced_keeps_its_values(path):
    write_sparse(path, {str(index): [100 * MIB] for index in range(4)})
    with safe_open(path, "pt").prefetch() as loader:
        os.truncate(path, 350 * MIB)
        with pytest.raises(SafetensorError, match="truncated") as caught:
            loader.take("3")
        assert str(path) in caught.value.args[0]
        assert "tensor '3'" in caught.value.args[0]
        assert not loader.take("0").any()

    save_file(TENSORS, path)
    with safe_open(path, "pt").prefetch() as loader:
        save_file({name: torch.zeros(3) for name in TENSORS}, path)
        assert_same(dict(loader), TENSORS)


def test_a_url_that_changes_is_an_error(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)
    with Web() as web:
        web.files["m"] = save(TENSORS)
        file = safe_open(f"{web.url}/m", "pt")
        web.files["m"] = web.files["m"][:-1] + b"x"
        with file.prefetch() as loader, pytest.raises(SafetensorError, match="changed"):
            loader.take("large")


def test_fork_and_exit_while_it_reads(saved):
    code = """
        import os, sys, warnings, tensorkeep, tensorkeep.torch as ours
        warnings.simplefilter("ignore", DeprecationWarning)
        import torch; torch.set_num_threads(1)
        expected = ours.save(ours.load_file(sys.argv[1]))
        for _ in range(15):
            loader = tensorkeep.safe_open(sys.argv[1], "pt").prefetch()
            child = os.fork()
            is_right = ours.save(dict(loader)) == expected
            loader.close()
            if not child:
                os._exit(not is_right)
            assert is_right and os.waitpid(child, 0)[1] == 0
        left_running = [tensorkeep.safe_open(each, "pt").prefetch()
                        for each in (sys.argv[1], open(sys.argv[1], "rb"))]
    """
    assert run_python(code, saved) == ""


def test_ctrl_c_ends_a_wait_for_a_stalled_server_and_leaves_no_thread(monkeypatch, tmp_path):
    code = """
        import os, signal, sys, threading, tensorkeep, pytest
        sys.path.insert(0, sys.argv[2])
        from read_ahead_support import background_threads
        loader = tensorkeep.safe_open(sys.argv[1], "pt").prefetch()
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            loader.take("large")
        assert background_threads() == 0
    """
    isolate(monkeypatch, tmp_path)
    with Web() as web:
        web.files["m"] = save(TENSORS)
        # It takes the request, and never answers.
        web.fault = lambda request: bool(request.range and request.range[0] > 0)
        run_python(code, f"{web.url}/m", os.path.dirname(__file__))


def test_closing_ends_another_threads_wait_for_a_stalled_server(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)
    with Web() as web, ThreadPoolExecutor(1) as pool:
        web.files["m"] = save(TENSORS)
        web.fault = lambda request: bool(request.range and request.range[0] > 0)
        with safe_open(f"{web.url}/m", "pt").prefetch() as loader:
            taking = pool.submit(loader.take, "large")
            assert not wait([taking], 0.2).done
        with pytest.raises(SafetensorError, match="prefetch loader closed"):
            taking.result(20)


def test_a_collection_inside_a_file_objects_read_may_finalise_its_loader(saved):
    code = """
        import gc, io, sys, threading, tensorkeep, tensorkeep.torch

        class Collecting(io.FileIO):
            def collect(self):
                if threading.current_thread() is not threading.main_thread() and self.tell() > 9e6:
                    dropped.wait(0.5) and gc.collect() and collected.set()
            def read(self, size):
                return self.collect() or super().read(size)
            def readinto(self, buffer):
                return self.collect() or super().readinto(buffer)

        gc.disable()
        prefetch = lambda file: iter(tensorkeep.safe_open(file, "pt").prefetch())
        for start in prefetch, tensorkeep.torch.iterate_weights:
            dropped, collected = threading.Event(), threading.Event()
            cycle = [start(Collecting(sys.argv[1]))]
            cycle.append(cycle)
            next(cycle[0])
            del cycle
            dropped.set()
            assert collected.wait(20)
    """
    run_python(code, saved)


@pytest.mark.parametrize("spare", [40, 300])
def test_near_a_limit_on_address_space_nothing_is_read_ahead(path, spare):
    write_sparse(path, {f"{index:03}": [600_000] for index in range(400)})
    code = """
        import resource, sys, tensorkeep, tensorkeep.torch
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (int(sys.argv[2]) << 20), -1))
        file = tensorkeep.safe_open(sys.argv[1], "pt", backend="pread")
        print(sum(len(file.get_tensor(name)) for name in file.keys()))
        print(sum(len(each) for _, each in tensorkeep.torch.iterate_weights(sys.argv[1])))
    """
    assert run_python(code, path, spare).split() == ["240000000"] * 2


def test_small_tensors_that_are_cast_share_requests(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)
    tensors = {f"{index:04}": torch.randn(4096) for index in range(1500)}
    with Web() as web:
        web.files["m.safetensors"] = save(tensors)
        loaded = dict(iterate_weights(f"{web.url}/m.safetensors", dtype="bfloat16"))
    assert_same(loaded, {name: each.bfloat16() for name, each in tensors.items()})
    assert len(web.log) < 60
    assert sum(each.sent for each in web.log) < 1.1 * len(web.files["m.safetensors"])


def test_iterating_reads_across_files_and_leaves_out_what_is_not_kept(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)
    shards = [{f"{shard}.{name}": each for name, each in layers(2).items()} for shard in range(7)]
    with Web() as web:
        web.files.update({f"{at}.safetensors": save(each) for at, each in enumerate([*shards, {}])})
        urls = [f"{web.url}/{name}" for name in web.files]
        kept = list(iterate_weights(urls, keep=lambda name: "layers.0" not in name))
    expected = {name: each for shard in shards for name, each in shard.items() if "s.1" in name}
    assert [name for name, _ in kept] == list(expected)
    assert_same(dict(kept), expected)
    assert sum(each.sent for each in web.log) < 7 * 3.1 * MIB


def test_errors_hold_text_first_and_survive_pickling(tmp_path):
    missing = tmp_path / "no" / "model.safetensors"
    for fail in lambda: safe_open(missing, "pt"), lambda: save_file(TENSORS, missing):
        with pytest.raises(FileNotFoundError) as caught:
            fail()
        for error in caught.value, pickle.loads(pickle.dumps(caught.value)):
            assert "No such file or directory" in error.args[0]
            assert (error.errno, str(error)) == (2, str(caught.value))
