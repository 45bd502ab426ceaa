"""The package's own calls to the operating system."""

import os
import threading
import time

from tensorkeep import _system


def test_a_positional_read_leaves_the_position_alone(path):
    path.write_bytes(b"01\r\n\x1a56789")
    with path.open("rb", buffering=0) as file:
        file.seek(1)
        assert _system.read_at(file.fileno(), 4, 2) == b"\r\n\x1a5"
        assert _system.read_at(file.fileno(), 4, 8) == b"89"
        assert file.read(1) == b"1"


def test_an_open_file_has_a_path_whatever_the_working_folder_becomes(tmp_path, monkeypatch):
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text(name)
    monkeypatch.chdir(tmp_path / "first")
    with open("file", "rb") as file:
        with open(_system.path_to(file), "rb") as again:
            assert again.read() == b"first"
        monkeypatch.chdir(tmp_path / "second")
        found = _system.path_to(file)
        assert found is None or os.stat(found).st_ino == os.fstat(file.fileno()).st_ino


def test_a_file_that_appends_is_told_from_one_that_does_not(path):
    with path.open("wb") as plain, path.open("ab") as appending:
        assert (_system.appends(plain), _system.appends(appending)) == (False, True)


def test_a_folders_lock_has_one_holder_and_leaves_no_file(tmp_path):
    events = []

    def hold():
        with _system.locked(str(tmp_path)):
            events.append("in")
            time.sleep(0.15)
            _system.flush_folder(str(tmp_path))
            events.append("out")

    threads = [threading.Thread(target=hold) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert events == ["in", "out"] * 3
    assert os.listdir(tmp_path) == []
