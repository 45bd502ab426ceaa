"""A background save, and the changes to its folder that must not happen before it has landed."""

import logging
import os
import threading
from collections.abc import Callable


class Landing:
    """Runs steps in order, off the caller's thread. A step that fails cancels the later ones."""

    def __init__(self, path: str, finish: Callable[[], object]) -> None:
        #: Whether each file that a step touches will exist once all have run.
        self.will_exist: dict[str, bool] = {}
        self.process = os.getpid()
        self._error: BaseException | None = None
        self._last: threading.Thread | None = None
        self.then(finish, path, exists=True)

    def then(self, step: Callable[[], object], path: str, *, exists: bool) -> None:
        self.will_exist[path] = exists
        # A normal exit waits for threads that are not daemons.
        thread = threading.Thread(
            target=self._run, args=(self._last, step), name="tensorkeep-lightning", daemon=False
        )
        try:
            thread.start()
        except RuntimeError:  # no more threads, or the interpreter is exiting
            self._run(self._last, step)
        else:
            self._last = thread

    def _run(self, before: threading.Thread | None, step: Callable[[], object]) -> None:
        if before is not None:
            before.join()
        if self._error is not None:
            return
        try:
            step()
        except BaseException as error:
            self._error = error
            if before is not None:  # the save logs its own failure
                logging.getLogger("tensorkeep").error(
                    "Removing or linking an older checkpoint failed: %s", error
                )

    def done(self) -> bool:
        return self._last is None or not self._last.is_alive()

    def wait(self) -> BaseException | None:
        """Return the failure, if there was one."""
        if self._last is not None:
            self._last.join()
        return self._error
