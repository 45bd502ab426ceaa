"""A handle that is read through reads ahead, and no other does."""

import os
import sys

import pytest
import torch

import tensorkeep
from read_ahead_support import cached_bytes, disk_bytes, layers, make_cold, memory, wait_for_rest
from remote_support import Web, isolate
from support import MIB, assert_same, mapped_file
from system_needs import linux_platform_only
from tensorkeep import SafetensorError, safe_open
from tensorkeep.torch import load_file, save, save_file

TENSORS = layers(24, 4)
WEIGHTS = sorted(name for name in TENSORS if "weight" in name)
ORDERS = {
    "offset": lambda file: file.offset_keys(),
    "name": lambda file: file.keys(),
    "number": lambda file: sorted(file.keys(), key=lambda name: (int(name.split(".")[1]), name)),
}


@pytest.fixture
def cold(path):
    save_file(TENSORS, path)
    make_cold(path)
    return path


@pytest.fixture
def web(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)
    with Web() as server:
        server.files["m"] = save(TENSORS)
        server.model = f"{server.url}/m"
        server.sent = lambda: sum(each.sent for each in server.log)
        yield server


@pytest.mark.parametrize("order", ORDERS)
@linux_platform_only("knowledge of the page cache")
def test_mapped_tensors_arrive_untouched_even_after_the_handle_is_closed(cold, order):
    with safe_open(cold, "pt") as file:
        loaded = {name: file.get_slice(name)[...] for name in ORDERS[order](file)}
    wait_for_rest()
    assert cached_bytes(cold) >= cold.stat().st_size
    assert mapped_file(loaded[WEIGHTS[0]]) == cold
    assert_same(loaded, TENSORS)


@linux_platform_only("knowledge of the page cache")
def test_what_comes_next_is_read_but_no_more_than_was_asked_for(cold):
    with safe_open(cold, "pt") as file:
        held = [file.get_tensor(name) for name in file.offset_keys()[:8]]
        wait_for_rest()
        asked = sum(each.nbytes for each in held)
        assert 2 * asked <= cached_bytes(cold) <= 2 * asked + 8 * MIB


def test_a_few_tensors_rows_and_load_file_read_nothing_from_a_local_file(cold):
    with safe_open(cold, "pt") as file:
        header = cached_bytes(cold)
        held = [file.get_tensor(name) for name in WEIGHTS[:3]]
        held += [file.get_slice(name)[:512] for name in WEIGHTS]
        held += load_file(cold).values()
        wait_for_rest()
        assert cached_bytes(cold) <= header + 4 * MIB


def test_scattered_tensors_that_are_read_cost_the_disk_only_their_size(path):
    save_file({f"{index:03}": torch.ones(150_000) for index in range(100)}, path)
    make_cold(path)
    with safe_open(path, "pt", backend="pread") as file:
        before = disk_bytes()
        held = [file.get_tensor(name) for name in file.keys()[10::10]]
        wait_for_rest()
        assert disk_bytes() - before < 1.1 * sum(each.nbytes for each in held)


@pytest.mark.parametrize("order", ORDERS)
def test_a_url_is_read_ahead_and_no_byte_comes_twice(web, order):
    with safe_open(web.model, "pt") as file:
        names = ORDERS[order](file)
        loaded = {name: file.get_tensor(name) for name in names[:20]}
        wait_for_rest()
        assert web.sent() > sum(each.nbytes for each in loaded.values()) + 8 * MIB
        loaded |= {name: file.get_tensor(name) for name in names[20:]}
    assert_same(loaded, TENSORS)
    if order != "number":  # which begins as the order of names does
        assert web.sent() < len(web.files["m"]) + 2 * MIB


def test_a_url_gives_only_the_few_tensors_and_the_rows_that_are_asked_for(web):
    with safe_open(web.model, "pt") as file:
        header = web.sent()
        held = [file.get_tensor(name) for name in WEIGHTS[5:8]]
        held += [file.get_slice(name)[512:] for name in WEIGHTS]
        wait_for_rest()
    assert web.sent() - header <= sum(each.nbytes for each in held)


def test_each_request_gets_memory_of_its_own(cold):
    with safe_open(cold, "pt", backend="pread") as file:
        for name in file.keys():
            file.get_tensor(name).zero_()
            assert torch.equal(file.get_tensor(name), TENSORS[name])


def test_a_file_that_is_cut_short_meanwhile_is_an_error(cold, backend):
    with safe_open(cold, "pt", backend=backend) as file:
        for name in WEIGHTS[:8]:
            file.get_tensor(name)
        os.truncate(cold, 70 * MIB)
        with pytest.raises(SafetensorError, match="truncated after it was opened"):
            [file.get_tensor(name) for name in WEIGHTS[8:]]
    wait_for_rest()


def test_the_environment_sets_the_back_end_unless_reading_was_asked_for(path, monkeypatch):
    save_file({"a": torch.ones(3)}, path)
    for chosen, mapped in ("pread", None), ("mmap", path), ("", path):
        monkeypatch.setenv("TENSORKEEP_BACKEND", chosen)
        for backend in None, "mmap":
            assert mapped_file(load_file(path, backend=backend)["a"]) == mapped
            assert mapped_file(safe_open(path, "pt", backend=backend).get_tensor("a")) == mapped
        assert mapped_file(load_file(path, backend="pread")["a"]) is None
    monkeypatch.setenv("TENSORKEEP_BACKEND", "fast")
    with pytest.raises(SafetensorError, match='TENSORKEEP_BACKEND must be "mmap" or "pread"'):
        load_file(path)


@pytest.fixture
def slow(tmp_path, monkeypatch):
    """The benchmark's FUSE mount, which counts its reads."""
    monkeypatch.syspath_prepend(os.path.join(os.path.dirname(__file__), "..", "..", "bench"))
    import slow_mount

    del sys.modules["slow_mount"]
    if reason := slow_mount.why_unavailable():
        pytest.skip(reason)
    save_file(TENSORS, tmp_path / "model")
    with slow_mount.mounted(tmp_path, 2000, keep_cache=True) as mount:
        mount.model = mount.path / "model"
        yield mount
        wait_for_rest()
    for file in tmp_path.iterdir():
        file.unlink()


def loop(path):
    with safe_open(path, "pt") as file:
        return {name: file.get_tensor(name) for name in file.keys()}


@pytest.mark.parametrize("load", [loop, load_file])
def test_a_slow_mount_is_mapped_and_read_once_with_many_reads_in_flight(slow, load):
    loaded = load(slow.model)
    wait_for_rest()
    size = slow.model.stat().st_size
    assert size <= slow.bytes < 1.05 * size
    assert slow.most_in_flight >= 6
    assert mapped_file(loaded[WEIGHTS[0]]) == slow.model
    assert_same(loaded, TENSORS)
    assert_same(load(slow.model), TENSORS)
    assert slow.bytes < 1.05 * size


def test_on_a_slow_mount_rows_read_only_their_share(slow):
    with safe_open(slow.model, "pt") as file:
        rows = [file.get_slice(name)[256:512] for name in WEIGHTS]
        wait_for_rest()
        assert 0.7 * 24 * MIB < slow.bytes < 25 * MIB
        assert torch.equal(rows[3], TENSORS[WEIGHTS[3]][256:512])
        slow.reset_counts()
        few = [file.get_slice(name)[700:732].clone() for name in WEIGHTS]
        assert slow.bytes < 1.2 * sum(each.nbytes for each in few)


def test_on_a_slow_mount_tensors_that_are_dropped_are_not_read(slow, tmp_path):
    tensors = layers(100, 2)
    save_file(tensors, tmp_path / "many")
    slow.delay_us = 50_000
    shapes = {name: each.shape for name, each in load_file(slow.path / "many").items()}
    wait_for_rest()
    assert shapes == {name: each.shape for name, each in tensors.items()}
    assert slow.bytes < 100 * MIB


@linux_platform_only("knowledge of the page cache")
def test_a_cached_file_is_mapped_in_on_another_core_and_views_stay_private(cold):
    if tensorkeep.num_threads() < 2:
        pytest.skip("there is no other core")
    stored = cold.read_bytes()
    before = memory("RssFile")
    loaded = loop(cold)
    for each in loaded.values():
        each.view(-1)[0] = 7
    wait_for_rest()
    assert memory("RssFile") - before > 0.5 * len(stored)
    assert all(each.view(-1)[0] == 7 for each in loaded.values())
    assert cold.read_bytes() == stored
