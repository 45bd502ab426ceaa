"""Calls into a file system, made so that their caller can stop waiting.

Nothing can cancel a call of fsspec from outside, so each runs on a thread of its own. After Ctrl-C
or another thread's failure, the native library leaves it to end by itself.
"""

import threading
from collections.abc import Callable
from typing import Any

from tensorkeep._stores.faults import StoreError, translated

_POLL_SECONDS = 0.05
_DISCARD_SECONDS = 5
# These touch no file system.
_QUICK = frozenset({"is_writable", "identity", "with_path", "prepare"})
# A save that is cleaning up must know whether these have happened.
_DECISIVE = frozenset({"commit", "remove"})


class Call:
    def __init__(self, function: Callable[[], object], name: str) -> None:
        self.value: object = None
        #: An error code of the native library, and the cause.
        self.failure: tuple[str, str] | None = None
        self._function, self._name = function, name
        self._ended = threading.Event()

    def run(self) -> None:
        try:
            self.value = self._function()
        except Exception as error:
            fault = translated(error, "use the file system", ())
            self.failure = fault.code, fault.text
        except BaseException as error:
            if threading.current_thread() is threading.main_thread():
                raise
            fault = StoreError("unavailable", f"the file system raised {type(error).__name__}")
            self.failure = fault.code, fault.text
        finally:
            self._ended.set()

    def wait(self) -> bool:
        """Return False if the caller should look for an interruption, and then wait again."""
        if self._name == "discard":
            self._ended.wait(_DISCARD_SECONDS)  # the server may be what ended the upload
            return True
        if self._name not in _DECISIVE:
            return self._ended.wait(_POLL_SECONDS)
        try:
            return self._ended.wait()
        finally:
            self._ended.wait()  # only a second Ctrl-C gives up


def begin(target: object, name: str, *arguments: Any) -> Call:
    call = Call(lambda: getattr(target, name)(*arguments), name)
    if name not in _QUICK:
        try:
            threading.Thread(target=call.run, name="tensorkeep-fsspec", daemon=True).start()
        except RuntimeError:  # no more threads, or the interpreter is exiting
            pass
        else:
            return call
    call.run()
    return call
