"""The types of Python's library that are rebuilt with no registration. The lists are closed."""

import argparse
import collections
import datetime
import decimal
import fractions
import os
import pathlib
import random
import types
import typing
import uuid
import zoneinfo
from collections.abc import Callable
from typing import Any

from tensorkeep._state.format import Builder, UnbuildableError, require, sequence_of
from tensorkeep._state.names import dotted, name_of

_PATHS = (pathlib.PosixPath, pathlib.WindowsPath, pathlib.PurePosixPath, pathlib.PureWindowsPath)
_DATES = (datetime.date, datetime.time, datetime.datetime, datetime.timedelta, datetime.timezone)
# Reducing a fraction takes quadratic time.
_MOST_FRACTION_BITS = 1 << 16


def _taking(kind: Callable[..., object], *kinds: type) -> Callable[..., object]:
    """Other arguments could make it allocate or compute without end, as `bytes(10**12)` does."""

    def make(*args: object) -> object:
        require(all(isinstance(each, kinds) for each in args), "an argument has a wrong type")
        return kind(*args)

    return make


def _path(kind: type) -> Callable[..., object]:
    """A path of another system can only be a pure one."""
    if issubclass(kind, pathlib.Path) and kind is not type(pathlib.Path()):
        is_posix = issubclass(kind, pathlib.PurePosixPath)
        kind = pathlib.PurePosixPath if is_posix else pathlib.PureWindowsPath
    return _taking(kind, str)


def _date(kind: type) -> Callable[..., object]:
    def make(*args: Any) -> object:
        # Python 2's packed fields are a `str`, and so may have been read as text.
        if args and type(args[0]) is str:
            args = (args[0].encode(), *args[1:])
        return kind(*args)

    return make


def _bytes_like(kind: type) -> Callable[..., object]:
    def make(content: object = b"", encoding: str = "latin1") -> object:
        require(isinstance(content, bytes | bytearray | str), "its content is not bytes")
        require(encoding in ("latin1", "latin-1"), "its encoding is not Latin-1")
        return kind(content.encode("latin1") if isinstance(content, str) else content)

    return make


def _deque(items: object = (), most: int | None = None) -> object:
    require(isinstance(items, list | tuple), "its items are not a list")
    return collections.deque(items, most)  # type: ignore[call-overload]


def _mapping(kind: type) -> Callable[..., object]:
    def make(pairs: object = ()) -> object:
        if type(pairs) is dict:
            return kind(pairs)
        return kind([sequence_of(pair, "an item") for pair in sequence_of(pairs, "its items")])

    return make


def _defaultdict(factory: Any = None) -> object:
    return collections.defaultdict(factory)


def _fraction(*args: object) -> object:
    if len(args) == 1 and isinstance(args[0], str):
        return _taking(fractions.Fraction, int)(*map(int, args[0].split("/")))
    if any(isinstance(each, int) and each.bit_length() > _MOST_FRACTION_BITS for each in args):
        raise UnbuildableError
    return _taking(fractions.Fraction, int)(*args)


def _time_zone(key: str, _is_cached: bool = True) -> object:
    # For a zone that the system lacks, `ZoneInfo` would import `tzdata`.
    if not any(os.path.isfile(os.path.join(root, key)) for root in zoneinfo.TZPATH):
        raise UnbuildableError
    return zoneinfo.ZoneInfo(key)


def _random(state: Any) -> object:
    generator = random.Random(0)
    generator.setstate(state)
    return generator


def _type_of(value: object) -> type:
    if not (value is None or value is ... or value is NotImplemented):
        raise UnbuildableError
    return type(value)


_CONTAINERS: dict[type, Callable[..., object]] = {
    argparse.Namespace: _taking(argparse.Namespace),
    types.SimpleNamespace: _taking(types.SimpleNamespace),
    collections.OrderedDict: _mapping(collections.OrderedDict),
    collections.Counter: _taking(collections.Counter, dict),
    collections.defaultdict: _defaultdict,
    collections.deque: _deque,
    dict: _mapping(dict),
    list: _taking(list, list, tuple),
}
_VALUES: dict[type, Callable[..., object]] = {
    **{kind: _taking(kind, list, tuple) for kind in (set, frozenset, tuple)},
    **{kind: _bytes_like(kind) for kind in (bytes, bytearray)},
    **{kind: _path(kind) for kind in _PATHS},
    **{kind: _date(kind) for kind in _DATES},
    range: _taking(range, int),
    slice: slice,
    complex: _taking(complex, int, float),
    object: object,
    decimal.Decimal: _taking(decimal.Decimal, str),
    fractions.Fraction: _fraction,
}

BUILDERS: dict[str, Builder] = {
    **{dotted(name_of(k)): Builder(make, is_container=True) for k, make in _CONTAINERS.items()},
    **{dotted(name_of(kind)): Builder(make) for kind, make in _VALUES.items()},
    "builtins.type": Builder(_type_of),
    "random.Random": Builder(_random, takes_state=True),
    "uuid.UUID": Builder(lambda state: uuid.UUID(int=state["int"]), takes_state=True),
    "zoneinfo.ZoneInfo._unpickle": Builder(_time_zone),
}

#: Calling any of these with no arguments, as a `defaultdict` would, is harmless.
CONSTANTS: dict[str, object] = {
    **{dotted(name_of(k)): k for k in (*_CONTAINERS, *_VALUES, bool, int, float, str, uuid.UUID)},
    "pathlib.Path": pathlib.Path,
    "random.Random": random.Random,
    "builtins.Ellipsis": ...,
    "builtins.NotImplemented": NotImplemented,
    "builtins.NoneType": type(None),
    "typing.Any": typing.Any,
}
