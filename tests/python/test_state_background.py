"""`save_state(..., blocking=False)`."""

import io
import os
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import tensorkeep
from support import run_python
from tensorkeep import SafetensorError, _native
from tensorkeep.torch import load_state, save_state


@pytest.fixture
def gate(monkeypatch):
    """Holds back the write of the first background save until it is set."""
    opened = threading.Event()
    real = _native.Catalog

    def held_snapshot(views, metadata):
        monkeypatch.setattr(_native, "Catalog", real)
        snapshot = real.snapshot(views, metadata)
        return SimpleNamespace(save=lambda *given: (opened.wait(), snapshot.save(*given)))

    monkeypatch.setattr(_native, "Catalog", SimpleNamespace(snapshot=held_snapshot))
    yield opened
    opened.set()


def test_the_file_holds_the_state_as_it_was_at_the_call(gate, path):
    state = {"weight": torch.zeros(1 << 21), "array": np.zeros(3), "steps": [1]}
    save = save_state(state, path, blocking=False)
    state["weight"] += 1
    state["array"] += 1
    state["steps"].append(2)
    assert isinstance(save, tensorkeep.PendingSave)
    assert (save.done(), save.wait(0), path.exists()) == (False, False, False)
    with pytest.raises(TimeoutError):
        save.result(0)
    gate.set()
    assert (save.wait(), save.result(), save.done()) == (True, None, True)
    loaded = load_state(path)
    assert (loaded["weight"].sum(), loaded["array"].sum(), loaded["steps"]) == (0, 0, [1])


def test_both_kinds_of_save_write_the_same_bytes(path):
    state, file = {"b": torch.randn(3, 4).T, "a": b"x"}, io.BytesIO()
    save_state(state, file)
    save_state(state, path, blocking=False).wait()
    assert path.read_bytes() == file.getvalue()


def test_saves_to_one_file_land_in_order_and_others_do_not_wait(gate, path):
    link = path.with_name("latest")
    link.symlink_to(path)
    saves = [save_state(step, name, blocking=False) for step, name in enumerate((path, link, path))]
    assert save_state(9, path.with_name("other"), blocking=False).wait()
    assert not saves[1].wait(0.05)
    gate.set()
    assert load_state(link) == 2
    assert all(save.done() for save in saves)


@pytest.mark.parametrize("call", ["save", "load"])
def test_blocking_calls_wait_for_a_background_save(call, gate, path):
    save_state("oldest", path)
    save_state("background", path, blocking=False)
    with ThreadPoolExecutor() as threads:
        work = (save_state, "blocking", path) if call == "save" else (load_state, path)
        later = threads.submit(*work)
        threading.Timer(0.05, gate.set).start()
        assert later.result() == (None if call == "save" else "background")
    assert load_state(path) == ("blocking" if call == "save" else "background")


def test_a_relative_path_is_fixed_at_the_call(gate, path, monkeypatch):
    monkeypatch.chdir(path.parent)
    save = save_state(1, path.name, blocking=False)
    os.mkdir("elsewhere")
    os.chdir("elsewhere")
    gate.set()
    save.wait()
    assert (path.exists(), os.listdir()) == (True, [])


def test_a_failure_is_logged_and_raised_and_stops_no_later_save(tmp_path, caplog):
    path = tmp_path / "absent" / "state"
    save = save_state(1, path, blocking=False)
    for collect in (save.wait, save.result):
        with pytest.raises(FileNotFoundError, match="absent"):
            collect()
    assert save.done()
    assert f"background save of {path} failed" in caplog.text
    path.parent.mkdir()
    save_state(2, path, blocking=False)
    assert load_state(path) == 2


def test_a_kept_handle_does_not_keep_the_snapshot(path, monkeypatch):
    snapshots = weakref.WeakSet()

    class Snapshot:
        def __init__(self, _views, _metadata):
            snapshots.add(self)

        def save(self, _path, _durable):
            path.touch()

    monkeypatch.setattr(_native, "Catalog", SimpleNamespace(snapshot=Snapshot))
    save = save_state(1, path, blocking=False)
    assert save.wait()
    assert path.exists()
    assert not snapshots


def test_a_file_object_is_refused():
    with pytest.raises(TypeError, match="a path, with blocking=False"):
        save_state(1, io.BytesIO(), blocking=False)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_does_not_wait_for_its_parents_save(gate, path):
    save = save_state("parent", path, blocking=False)
    child = os.fork()
    if child == 0:
        status = 1
        try:
            with pytest.raises(SafetensorError, match="forked"):
                save.wait()
            save_state("child", path, blocking=False)
            status = int(load_state(path) != "child")
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    gate.set()
    assert load_state(path) == "parent"


def test_exit_finishes_every_save_and_reports_failures(tmp_path):
    printed = run_python(
        """
        import atexit, os, signal, sys, threading, torch
        from tensorkeep.torch import load_state, save_state
        os.chdir(sys.argv[1])
        sys.stderr = sys.stdout
        weights = torch.ones(1 << 23)

        def preempted(*_):
            os.unlink("interrupted")
            save_state("handler", "interrupted", blocking=False).wait()
            print(load_state("interrupted"))
            raise InterruptedError

        # With no reader, a save to a pipe lasts until the signal.
        os.mkfifo("interrupted")
        signal.signal(signal.SIGALRM, preempted)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            save_state(1, "interrupted")
        except InterruptedError:
            pass

        atexit.register(save_state, weights, "from exit handler", blocking=False)
        daemon = threading.Thread(
            target=lambda: save_state(weights, "from daemon", blocking=False), daemon=True
        )
        daemon.start()
        daemon.join()
        save_state(1, "absent/state", blocking=False)
        save_state(weights, "last", blocking=False)
        """,
        tmp_path,
    )
    assert printed.startswith("handler\n")
    assert f"background save of {tmp_path}/absent/state failed" in printed
    for name in ("from exit handler", "from daemon", "last"):
        assert load_state(tmp_path / name).sum() == 1 << 23
