"""Saves that run in the background, and the order of the saves to one path."""

import logging
import os
import threading
from collections.abc import Callable

from tensorkeep import _native, _system
from tensorkeep._errors import SafetensorError

# Unfinished saves, oldest first. Each list operation is atomic, so there is no lock that a fork
# or a signal handler could find held.
_turns: list["Turn"] = []
_system.after_fork(_turns.clear)


def _wait_for(turns: list["Turn"]) -> None:
    while turns:
        turns.pop().finished.wait()


def _ahead_at(file: str, turns: list["Turn"]) -> list["Turn"]:
    # A signal handler that saves or loads must not wait for the call that it interrupted.
    thread = threading.get_ident()
    return [turn for turn in turns if turn.file == file and turn.thread != thread]


def _file_at(path: str) -> str:
    """A URL names the same file whatever its signature and the working folder are."""
    if _native.is_url(path):
        return _native.without_secrets(path)
    return os.path.normcase(os.path.realpath(path))


def wait_for_saves(path: str) -> None:
    if _turns:
        _wait_for(_ahead_at(_file_at(path), _turns.copy()))


def wait_for_all_saves() -> None:
    _wait_for([turn for turn in _turns.copy() if turn.thread is None])


class Turn:
    """A place in the queue for one file. Whoever takes it must `finish` it."""

    def __init__(self, path: str) -> None:
        self.file = _file_at(path)
        #: The thread whose call holds it, or None once it is in the background.
        self.thread: int | None = threading.get_ident()
        self.finished = threading.Event()
        self._ahead: list[Turn] = []

    def take(self) -> None:
        _turns.append(self)
        turns = _turns.copy()
        self._ahead = _ahead_at(self.file, turns[: turns.index(self)])

    def wait(self) -> None:
        _wait_for(self._ahead)

    def finish(self) -> None:
        if self in _turns:
            _turns.remove(self)
        self.finished.set()


class PendingSave:
    """What `save_state(..., blocking=False)` returns.

    A failure is logged when it happens, and raised by every `wait` and `result`.
    """

    __module__ = "tensorkeep"

    def __init__(self, path: str, write: Callable[[], None]) -> None:
        self._path = _native.without_secrets(path)
        self._write: Callable[[], None] | None = write
        self._error: BaseException | None = None
        self._process = os.getpid()
        self._turn = Turn(path)
        self._start()

    def _start(self) -> None:
        # The interpreter joins threads that are not daemons, but not those started as it exits.
        thread = threading.Thread(target=self._run, name="tensorkeep-save", daemon=False)
        try:
            self._turn.take()
            self._turn.thread = None
            if threading.main_thread().is_alive():
                thread.start()
                return
        except RuntimeError:  # no more threads
            pass
        except BaseException:
            self._turn.finish()
            raise
        self._run()

    def _run(self) -> None:
        write, self._write = self._write, None
        try:
            self._turn.wait()
            if write:
                write()
        except BaseException as error:
            self._error = error
            logging.getLogger("tensorkeep").error(
                "The background save of %s failed: %s", self._path, error
            )
            if not isinstance(error, Exception):
                raise
        finally:
            # The error's traceback holds this frame, and must not hold the snapshot.
            del write
            self._turn.finish()

    def done(self) -> bool:
        """Return whether the save has ended, well or not."""
        if self._turn.finished.is_set():
            return True
        if os.getpid() != self._process:
            raise SafetensorError(
                f"the save of {self._path} belongs to the process that this one was forked from"
            )
        return False

    def wait(self, timeout: float | None = None) -> bool:
        """Return True once the file is in place, or False after `timeout` seconds."""
        if not self.done() and not self._turn.finished.wait(timeout):
            return False
        if self._error is not None:
            raise self._error
        return True

    def result(self, timeout: float | None = None) -> None:
        """Wait as a future does: raise `TimeoutError` after `timeout` seconds."""
        if not self.wait(timeout):
            raise TimeoutError(f"the save of {self._path} is still running")
