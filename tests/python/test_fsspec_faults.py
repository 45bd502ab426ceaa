"""A file system that fails, stalls or changes gives an error, and never wrong or lost tensors."""

import gc
import os
import threading

import fsspec
import numpy as np
import pytest

import tensorkeep
from fsspec_support import Connection, Objects, added
from support import assert_same, run_python
from tensorkeep import SafetensorError
from tensorkeep.numpy import load_file, save, save_file

OLD = {name: np.full(2_500_000, at, np.float64) for at, name in enumerate("ab")}
NEW = {name: values + 5 for name, values in OLD.items()}
OLD_BYTES, NEW_BYTES = save(OLD), save(NEW)
HERE = {"PYTHONPATH": os.path.dirname(__file__)}


@pytest.fixture(params=[Objects, Connection])
def fs(request):
    return request.param({"bucket/m": OLD_BYTES})


def failing(method, error, after=0):
    seen = []

    def hook(name, *_):
        if name == method:
            seen.append(name)
            if len(seen) > after:
                raise error

    return hook


@pytest.mark.parametrize("change", [NEW_BYTES, OLD_BYTES[:100], None], ids=["same", "cut", "gone"])
def test_a_file_that_changes_during_a_read_is_an_error(fs, change):
    def replace(method, *_):
        if method == "read":
            fs.files = {} if change is None else {"bucket/m": change}

    with tensorkeep.safe_open(f"{added(fs)}/m", "np") as file:
        fs.hook = replace
        with pytest.raises(SafetensorError, match=r"bucket/m: .*changed on the server"):
            file.get_tensor("b")


def test_a_file_that_changes_while_it_is_opened_is_the_new_one(fs):
    fs.hook = lambda method, *_: fs.files.update(
        {"bucket/m": NEW_BYTES} if method == "read" else {}
    )
    assert_same(load_file(f"{added(fs)}/m"), NEW)


@pytest.mark.parametrize("extra", [-1, 1])
def test_a_read_of_the_wrong_length_is_an_error(fs, extra):
    def misread(method, _path, start=0, end=0):
        return bytes(end - start + extra) if method == "read" and start > 0 else None

    fs.hook = misread
    with pytest.raises(SafetensorError, match=r"gave [\d,]+ bytes for the"):
        load_file(f"{added(fs)}/m")


@pytest.mark.parametrize("is_trusted", [False, True])
def test_a_file_with_no_version_is_read_in_one_call_unless_it_is_trusted(is_trusted, monkeypatch):
    class Unversioned(Objects):
        def describe(self, path):
            return super().describe(path) | {"ETag": None}

    monkeypatch.setenv("TENSORKEEP_ASSUME_UNCHANGED", str(int(is_trusted)))
    fs = Unversioned({"bucket/m": OLD_BYTES})
    assert_same(load_file(f"{added(fs)}/m"), OLD)
    assert (fs.count("read") > 2) == is_trusted


def test_reads_are_parallel_where_the_file_system_allows_it():
    several = threading.Barrier(3, timeout=60)
    fs, waiting = Objects({"bucket/m": OLD_BYTES}), iter(range(3))

    def meet(method, _path, start=0, _end=0):
        if method == "read" and start > 0 and next(waiting, None) is not None:
            several.wait()

    fs.hook = meet
    assert_same(load_file(f"{added(fs)}/m"), OLD)
    assert not several.broken


def test_threads_take_turns_on_one_connection():
    fs, loaded = Connection({"bucket/m": OLD_BYTES}), []
    threads = [
        threading.Thread(target=lambda url: loaded.append(load_file(f"{url}/m")), args=(added(fs),))
        for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(loaded) == 4
    for each in loaded:
        assert_same(each, OLD)


def test_a_failure_of_any_call_leaves_one_whole_file(fs):
    url = added(fs)
    for failing_call in range(100):
        fs.files, fs.calls = {"bucket/m": OLD_BYTES}, []

        def hook(*_, at=failing_call):
            if len(fs.calls) == at + 1:
                raise ConnectionError("reset")

        fs.hook = hook
        try:
            save_file(NEW, f"{url}/m")
            break
        except SafetensorError as error:
            message = str(error)
        gc.collect()
        assert "bucket/m: " in message
        assert "ConnectionError: reset" in message
        assert fs.files["bucket/m"] in (OLD_BYTES, NEW_BYTES)
        assert all(name.rpartition("/")[2] in message for name in fs.files)
    assert failing_call > 5
    assert fs.files == {"bucket/m": NEW_BYTES}


def test_an_abandoned_writer_leaves_the_old_file(fs):
    declared = {name: ("float64", [2_500_000]) for name in NEW}

    def write_half():
        with tensorkeep.Writer(f"{added(fs)}/m", declared) as writer:
            writer.write("a", NEW["a"])
            raise KeyError

    with pytest.raises(KeyError):
        write_half()
    gc.collect()
    assert fs.count("upload") > 0
    assert fs.files == {"bucket/m": OLD_BYTES}


def test_a_move_that_is_silently_refused_is_an_error():
    fs = Connection({"bucket/m": OLD_BYTES})
    fs.hook = lambda method, *_: method == "move" or None
    with pytest.raises(SafetensorError, match="did not move the new file"):
        save_file(NEW, f"{added(fs)}/m")
    assert fs.files == {"bucket/m": OLD_BYTES}


def test_a_copy_that_fails_halfway_keeps_the_whole_new_file_and_names_it():
    def cut_short(method, _source, target=None):
        if method == "copy":
            fs.files[target] = NEW_BYTES[:100]
            raise OSError("disk full")

    fs = Objects({"bucket/m": OLD_BYTES})
    fs.hook = cut_short
    with pytest.raises(SafetensorError, match="that is the whole new file") as caught:
        save_file(NEW, f"{added(fs)}/m")
    (kept,) = fs.files.keys() - {"bucket/m"}
    assert kept.removeprefix("bucket/") in str(caught.value)
    assert fs.files[kept] == NEW_BYTES


@pytest.mark.parametrize(
    "text",
    [
        "GET https://host/c/m?sv=2024&sig=hunter2 failed",
        "url='/c/m?X-Goog-Signature=hunter2'",
        "sftp://me:hunter2@host/m",
        "AccountName=a;AccountKey=hunter2==;",
        "{'Authorization': 'Bearer ya29.hunter2', 'x-amz-security-token': 'hunter2'}",
        "the key hunter2-option is wrong",
        "the key hunter2-variable is wrong",
    ],
)
def test_no_secret_in_an_exception_reaches_the_message(text, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", "hunter2-variable")
    fs = Objects(client_kwargs={"password": "hunter2-option"})
    fs.hook = failing("info", PermissionError(text))
    with pytest.raises(
        SafetensorError, match="bucket/m: cannot open it: access is denied"
    ) as caught:
        load_file(f"{added(fs)}/m")
    assert "hunter2" not in str(caught.value)
    assert caught.value.__cause__ is caught.value.__context__ is None


def test_a_password_in_the_url_reaches_the_file_system_and_no_message():
    class Server(Objects):
        protocol = "server"

        @staticmethod
        def _get_kwargs_from_urls(url):
            return {"password": fsspec.utils.infer_storage_options(url)["password"]}

        def __init__(self, password):
            raise FileNotFoundError(f"no account has {password}")

    fsspec.register_implementation("server", Server, clobber=True)
    with pytest.raises(SafetensorError, match=r"server://host/m: cannot set up .* has \*\*\*"):
        load_file("server://me:hunter2@host/m")


PROGRAM = """
    import os, signal, sys, threading, numpy as np, pytest, tensorkeep
    from fsspec_support import Connection, Objects, added
    from tensorkeep.numpy import load_file, save, save_file
    tensors = {name: np.arange(3_000_000.0) for name in "abc"}
    files = {"bucket/m": (old := save(tensors))}
"""


@pytest.mark.parametrize("method", ["read", "upload"])
def test_ctrl_c_ends_a_call_whose_server_never_answers(method):
    code = """
    first = threading.Lock()
    def stall(method, path, start=1, end=0):
        if method == sys.argv[1] and start > 0:
            if first.acquire(blocking=False):
                os.kill(os.getpid(), signal.SIGINT)
            threading.Event().wait()
    fs = Objects(files)
    fs.hook, url = stall, added(fs)
    with pytest.raises(KeyboardInterrupt):
        load_file(f"{url}/m") if sys.argv[1] == "read" else save_file(tensors, f"{url}/m")
    assert files == {"bucket/m": old}
    os._exit(0)  # the test's own executor is stalled too
    """
    run_python(PROGRAM + code, method, env=HERE)


def test_an_iterator_can_be_collected_on_the_thread_that_it_reads_ahead_through():
    code = """
    tensors = {f"w{at:02}": np.arange(200_000.0) for at in range(40)}
    fs, handles, dropped = Objects({"bucket/m": save(tensors)}), [], threading.Event()
    has_returned = threading.Event()
    def drop():
        handles.clear()
        dropped.set()
    def hold(method, path, start=0, end=0):
        if method == "read" and start > 20_000_000:
            has_returned.wait()
            fs.loop.call_soon_threadsafe(drop)
    fs.hook = hold
    import tensorkeep.torch
    handles.append(tensorkeep.torch.iterate_weights(f"{added(fs)}/m"))
    next(handles[0])
    has_returned.set()
    assert dropped.wait(60)
    """
    run_python(PROGRAM + code, env=HERE)


def test_ctrl_c_waits_for_a_commit_that_has_begun():
    code = """
    def interrupt(method, *_):
        if method == "move":
            os.kill(os.getpid(), signal.SIGINT)
            threading.Event().wait(0.3)
    fs = Connection(files)
    fs.hook = interrupt
    with pytest.raises(KeyboardInterrupt):
        save_file({"w": np.ones(2)}, f"{added(fs)}/m")
    assert files == {"bucket/m": save({"w": np.ones(2)})}
    """
    run_python(PROGRAM + code, env=HERE)


@pytest.mark.parametrize("kind", ["Objects", "Connection"])
def test_a_forked_child_reads_on_and_leaves_its_parents_upload_alone(kind):
    code = """
    url = added(fs := globals()[sys.argv[1]](files))
    file = tensorkeep.safe_open(f"{url}/m", "np")
    writer = tensorkeep.Writer(f"{url}/new", {name: ("float64", [3_000_000]) for name in "ab"})
    writer.write("a", tensors["a"])
    if (child := os.fork()) == 0:
        before = dict(files)
        with pytest.raises(tensorkeep.SafetensorError, match="forked from"):
            writer.write("b", tensors["b"])
        del writer
        os._exit(not (np.array_equal(file.get_tensor("c"), tensors["c"]) and files == before))
    assert os.waitpid(child, 0)[1] == 0
    with writer:
        writer.write("b", tensors["b"])
    assert np.array_equal(load_file(f"{url}/new")["b"], tensors["b"])
    """
    run_python(PROGRAM + code, kind, env=HERE)


def test_the_interpreter_exits_with_reads_and_an_upload_under_way(tmp_path):
    code = """
    save_file(tensors, target := f"local://{sys.argv[1]}/m")
    writer = tensorkeep.Writer(target, {name: ("float64", [3_000_000]) for name in "ab"})
    writer.write("a", tensors["a"] + 1)
    file = tensorkeep.safe_open(target, "np")
    file.get_tensor("a"), file.get_tensor("b")
    def load_for_ever():
        while True:
            load_file(target)
    threading.Thread(target=load_for_ever, daemon=True).start()
    load_file(target)
    """
    run_python(PROGRAM + code, tmp_path, env=HERE)
    assert load_file(tmp_path / "m")["a"][1] == 1


def test_a_background_save_ends_before_python_stops_its_executors(tmp_path):
    code = """
    import concurrent.futures, fsspec.implementations.local, tensorkeep.torch
    class LookingUp(fsspec.implementations.local.LocalFileSystem):
        def mv(self, *paths):
            threading.Event().wait(0.5)
            concurrent.futures.ThreadPoolExecutor().submit(super().mv, *paths).result()
    tensorkeep.add_store("mine", LookingUp())
    tensorkeep.torch.save_state(tensors, f"mine://{sys.argv[1]}/state", blocking=False)
    """
    run_python(PROGRAM + code, tmp_path, env=HERE)
    assert load_file(tmp_path / "state").keys() == {"a", "b", "c"}
