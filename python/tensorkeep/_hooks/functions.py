"""Recognising the functions that the hooks wrap."""

import inspect
from types import FunctionType, ModuleType


def is_original(module: ModuleType | None, name: str, parameters: str) -> bool:
    """Whether `module` has a function of its own, which nobody wrapped, with these parameters."""
    function = getattr(module, name, None)
    return (
        isinstance(function, FunctionType)
        and function.__globals__ is vars(module)
        and list(inspect.signature(function).parameters) == parameters.split()
    )
