"""Running a server's own method with our readers in the place of its readers."""

from collections.abc import Callable
from types import FunctionType
from typing import Any


def rebound(function: Any, **replacements: object) -> Callable[..., Any]:
    """Return a copy of `function` that sees `replacements` in the place of those globals.

    The servers choose files and read them in one method. A copy keeps every rule for choosing,
    and unlike a patch of their module, it changes nothing for other loaders and threads.
    """
    for name in replacements:
        if name not in function.__code__.co_names:
            raise AttributeError(f"{function.__qualname__} does not use {name}")
    copy = FunctionType(
        function.__code__,
        function.__globals__ | replacements,
        function.__name__,
        function.__defaults__,
        function.__closure__,
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
