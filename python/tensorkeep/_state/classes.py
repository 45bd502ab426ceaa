"""The classes and functions that the loading program lets a file use."""

import enum
from collections.abc import Iterable, Mapping
from typing import Any

from tensorkeep._hooks.torch_settings import allowed_names, check_name
from tensorkeep._state.names import dotted, find_imported, name_of

# As in torch, no registration opens these modules. The others would let a file forge pointers, or
# unpickle, and programs register the first only because torch cannot read arrays without it.
_NEVER_MODULES = ("os", "sys", "posix", "nt")
_NEVER = ("numpy.ndarray", "torch.storage._load_from_bytes")

_by_name: dict[str, object] = {}
_names: list[str] = []


def register_classes(*classes: object) -> None:
    """Let every later load in this process rebuild objects of these classes.

    Each is a class, a function, a dotted name, or "package.*" for every class defined in a
    package. A name counts once the program has imported it. A file can call what is registered
    with any arguments, so register only what is harmless to construct.
    """
    for each in classes:
        if isinstance(each, str):
            _names.append(check_name(each))
        elif callable(each) and hasattr(each, "__name__"):
            _by_name[dotted(name_of(each))] = each
        else:
            raise TypeError(f"expected a class, a function or a name, not {type(each).__name__}")


def _classes_in(example: object) -> dict[str, object]:
    found: dict[str, object] = {}
    seen: set[int] = set()
    pending = [example]
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        is_dataclass = hasattr(type(value), "__dataclass_fields__")
        if is_dataclass or isinstance(value, enum.Enum) or hasattr(type(value), "_fields"):
            found[dotted(name_of(type(value)))] = type(value)
        if is_dataclass:
            fields: Any = type(value).__dataclass_fields__  # type: ignore[attr-defined]
            pending.extend(getattr(value, name, None) for name in fields)
        elif isinstance(value, dict):
            pending.extend([*value, *value.values()])
        elif isinstance(value, list | tuple | set | frozenset):
            pending.extend(value)
    return found


class Classes:
    """What is registered at the time of one load."""

    def __init__(self, by_framework: Mapping[str, object], example: object) -> None:
        names = [*_names, *allowed_names()]
        self._packages = tuple(name[:-1] for name in names if name.endswith("*"))
        self._known = {**by_framework, **_by_name, **_classes_in(example), **_imported(names)}

    def find(self, name: str) -> Any:
        """Return what a dotted name stands for, or None."""
        if name in _NEVER or name.partition(".")[0] in _NEVER_MODULES:
            return None
        return self._known[name] if name in self._known else self._in_packages(name)

    def find_member(self, name: str) -> object | None:
        """Some releases of Python pickle an enum's member as an attribute of its class."""
        outer, _, member = name.rpartition(".")
        kind = self.find(outer)
        return kind.__members__.get(member) if isinstance(kind, enum.EnumMeta) else None

    def _in_packages(self, name: str) -> type | None:
        found = find_imported(name) if name.startswith(self._packages) else None
        # A package's modules also hold whatever they import.
        return found if isinstance(found, type) and dotted(name_of(found)) == name else None


def _imported(names: Iterable[str]) -> dict[str, object]:
    """A public name, such as `optax.EmptyState`, also stands for the one that files have."""
    known = {name: found for name in names if (found := find_imported(name)) is not None}
    own = {dotted(name_of(each)): each for each in known.values() if hasattr(each, "__qualname__")}
    return known | own
