"""Keeping the work of a load in proportion to its file.

A node can name an earlier object many times, so a short text can describe a tuple whose hash takes
for ever or overflows the stack, or ask for thousands of copies of one long text.
"""

import numpy as np

from tensorkeep._state.format import MAX_DEPTH, require

_FREE_VALUES = 1 << 20
_FREE_BYTES = 1 << 26


class Budget:
    def __init__(self, structure_bytes: int, array_bytes: int) -> None:
        self._values = _FREE_VALUES + 2 * structure_bytes
        self._bytes = _FREE_BYTES + 4 * (structure_bytes + array_bytes)

    def spend_on(self, value: object, *, is_copied: bool, depth: int = 0) -> None:
        """Count a value that is about to be hashed, or copied into another."""
        kind = type(value)
        parts: object = ()
        if isinstance(value, tuple) or kind in (list, set, frozenset):
            parts = value
        elif isinstance(value, slice):
            parts = value.start, value.stop, value.step
        elif type(value) is dict:
            parts = [*value, *value.values()]
        elif is_copied:
            self._spend_on_copy(value)
        require(depth <= MAX_DEPTH + 2, f"a shared value is nested more than {MAX_DEPTH} deep")
        for part in parts:  # type: ignore[attr-defined]
            self._values -= 1
            require(self._values >= 0, "its shared values unfold to far more than the file holds")
            if part is not None and type(part) not in (int, float, bool):
                self.spend_on(part, is_copied=is_copied, depth=depth + 1)

    def _spend_on_copy(self, value: object) -> None:
        if isinstance(value, str | bytes | bytearray):
            self._bytes -= len(value)
        elif isinstance(value, np.ndarray):
            self._bytes -= value.nbytes
        elif isinstance(value, range):
            self._values -= max(0, (value.stop - value.start) // value.step)
        require(min(self._bytes, self._values) >= 0, "its values are far larger than the file")
