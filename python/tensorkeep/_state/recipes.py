"""Asking an object how it is made, as pickle does, but keeping the answer as data."""

import copyreg
import enum
import types
from collections.abc import Callable
from typing import Any

from tensorkeep._state.format import Recipe, UnsavableError
from tensorkeep._state.names import dotted, find_imported, joined, name_of
from tensorkeep._state.record import Record

_PROTOCOL = 4
_FUNCTIONS = (types.FunctionType, types.BuiltinFunctionType, types.MethodType)


def refusal(value: object, place: str, advice: str) -> UnsavableError:
    name = dotted(name_of(type(value))).removeprefix("builtins.")
    return UnsavableError(
        f"{place} is a {name}, which cannot be rebuilt without running code. {advice}"
    )


def _function_name(function: Any, place: Callable[[], str]) -> str:
    owner = getattr(function, "__self__", None)
    if not (owner is None or isinstance(owner, type | types.ModuleType)):
        raise refusal(function, place(), "Save the data of its object, and not its method")
    if isinstance(owner, type):
        return f"{name_of(owner)}.{function.__name__}"
    name = name_of(function)
    found = find_imported(dotted(name))
    is_found = found is function or getattr(found, "__func__", None) is function
    if type(function) is types.FunctionType and not is_found:
        advice = "Define it at the top of a module, so that its name is enough, or leave it out"
        raise refusal(function, place(), advice)
    return name


def _from_reduced(value: object, reduced: Any, place: Callable[[], str]) -> Recipe:
    parts: list[Any] = [*reduced, *[None] * (6 - len(reduced))]
    maker, args, state, items, pairs, set_state = parts
    if set_state is not None:
        raise refusal(value, place(), "Convert it to plain data")
    keywords: dict[str, Any] = {}
    special = getattr(maker, "__name__", "")
    if special == "__newobj__":
        maker, *args = args
    elif special == "__newobj_ex__":
        maker, args, keywords = args
    is_new = special in ("__newobj__", "__newobj_ex__")
    if not hasattr(maker, "__qualname__"):
        raise refusal(value, place(), "Convert it to plain data")
    name = name_of(maker) if isinstance(maker, type) else _function_name(maker, place)
    names = getattr(value, "_fields", ()) if isinstance(value, tuple) and is_new else ()
    return Recipe(
        name,
        args,
        keywords,
        is_new,
        names if len(names) == len(args) else (),
        items=list(items or ()),
        pairs=list(pairs or ()),
        state=state,
    )


def recipe_for(value: Any, place: Callable[[], str]) -> Recipe | str:
    """Return a name for what is known by its name alone, as a class is."""
    kind = type(value)
    if kind is Record:
        recipe: Recipe | str = value._recipe or value._name
        return recipe
    if isinstance(value, type):
        return name_of(value)
    if isinstance(value, _FUNCTIONS):
        return _function_name(value, place)
    if isinstance(value, enum.Enum):
        return Recipe(name_of(kind), [value.value], names=["value"])
    if kind in (set, frozenset) and all(type(each) is str for each in value):
        # Their order differs from one process to the next, and the file's bytes should not.
        return Recipe(name_of(kind), [sorted(value)])
    try:
        reduce = copyreg.dispatch_table.get(kind)
        reduced = reduce(value) if reduce else value.__reduce_ex__(_PROTOCOL)
    except Exception as error:
        advice = f"Leave it out, as pickle could not store it either ({error})"
        raise refusal(value, place(), advice) from error
    if isinstance(reduced, str):
        module = getattr(value, "__module__", None) or kind.__module__
        return joined(module, reduced.removeprefix(f"{module}."))
    return _from_reduced(value, reduced, place)
