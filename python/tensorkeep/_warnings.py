"""Warnings that point at the caller's own line."""

import sys
import warnings

from tensorkeep._errors import printable


def warn_caller(text: str, category: type[Warning] = UserWarning, *, always: bool = False) -> None:
    """With `always`, Python shows it even if that line has had the same warning before."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("tensorkeep."):
        frame = frame.f_back
    warnings.warn_explicit(
        printable(text),
        category,
        frame.f_code.co_filename,
        frame.f_lineno,
        frame.f_globals.get("__name__", "<unknown>"),
        None if always else frame.f_globals.setdefault("__warningregistry__", {}),
    )
