"""From nested state to a structure in JSON and a flat dict of tensors."""

import json
import math
import re
import struct
from collections import Counter, OrderedDict
from typing import Any, TypeAlias

import numpy as np

from tensorkeep import _arrays
from tensorkeep._memory import View
from tensorkeep._state.format import (
    MAX_DEPTH,
    MAX_STRUCTURE_BYTES,
    STRUCTURE_KEY,
    VERSION,
    VERSION_KEY,
    Framework,
    Leaf,
    Node,
    UnsavableError,
)

_Path: TypeAlias = tuple[object, ...]

_MAPPINGS: dict[type, str] = {dict: "dict", OrderedDict: "ordered_dict", Counter: "counter"}
_SURROGATE = re.compile("[\ud800-\udfff]")
# Beyond this, many JSON readers round.
_LARGEST_PLAIN_INT = (1 << 53) - 1
_TOO_LARGE = (
    f"the state takes more than {MAX_STRUCTURE_BYTES:,} bytes of JSON besides its tensors. "
    "Keep long lists of numbers as tensors, and long texts as bytes"
)


def _shown(key: object) -> str:
    try:
        return repr(key)
    except ValueError:  # an integer of thousands of digits
        return "..."


def _path_text(path: _Path) -> str:
    return "state" + "".join(f"[{_shown(key)}]" for key in path)


def _float_node(number: float) -> object:
    return number if math.isfinite(number) else {"float": struct.pack(">d", number).hex()}


def _int_node(number: int) -> object:
    return number if abs(number) <= _LARGEST_PLAIN_INT else {"int": f"{number:x}"}


def _str_node(text: str) -> object:
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return {"str": text.encode("utf-8", "surrogatepass").hex()}


def _refusal(value: object, path: _Path) -> UnsavableError:
    kind = type(value)
    name = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
    advice = "Convert it to tensors, dicts, lists, tuples, numbers, strings, bytes or None"
    if hasattr(kind, "state_dict"):
        advice = "Save its `.state_dict()`"
    elif isinstance(value, dict | list | tuple):
        base = next(each.__name__ for each in (dict, list, tuple) if isinstance(value, each))
        advice = f"Convert it to a plain {base}"
    return UnsavableError(
        f"{_path_text(path)} is a {name}, which cannot be rebuilt without running code. {advice}"
    )


class _Encoder:
    """Types are matched exactly, since a subclass would come back as something else."""

    def __init__(self, framework: Framework) -> None:
        self.views: dict[str, View] = {}
        self.leaves: list[Leaf] = []
        self._framework = framework
        self._name_counts = {"__metadata__": 1}
        self._open_containers: dict[int, _Path] = {}
        # By id. Holding the object keeps its id from being used again.
        self._stored: dict[int, tuple[object, Node]] = {}
        self._repeated = 0
        self._values = 0

    def node(self, value: Any, path: _Path) -> object:
        # Shared containers are repeated, so a small state can unfold without end.
        self._values += 1
        if self._values * 2 > MAX_STRUCTURE_BYTES:
            raise UnsavableError(_TOO_LARGE)
        kind = type(value)
        if value is None or kind is bool:
            return value
        if kind is int:
            return _int_node(value)
        if kind is float:
            return _float_node(value)
        if kind is str:
            return _str_node(value)
        if kind is complex:
            return {"complex": [_float_node(value.real), _float_node(value.imag)]}
        if kind in _MAPPINGS or kind in (list, tuple, self._framework.size_type):
            return self._container(value, path)
        return self._stored_node(value, path)

    def _container(self, value: Any, path: _Path) -> object:
        if id(value) in self._open_containers:
            outer = _path_text(self._open_containers[id(value)])
            raise UnsavableError(f"{_path_text(path)} is {outer} again. Remove the cycle")
        if len(self._open_containers) == MAX_DEPTH:
            raise UnsavableError(f"{_path_text(path)} is nested more than {MAX_DEPTH} deep")
        self._open_containers[id(value)] = path
        node: object
        if type(value) in _MAPPINGS:
            node = self._mapping(value, path)
        else:
            node = [self.node(item, (*path, index)) for index, item in enumerate(value)]
            if type(value) is not list:
                node = {"tuple" if type(value) is tuple else "size": node}
        del self._open_containers[id(value)]
        return node

    def _mapping(self, mapping: Any, path: _Path) -> Node:
        pairs = []
        for key, value in mapping.items():
            self._check_key(key, path)
            pairs.append([self.node(key, (*path, "<key>")), self.node(value, (*path, key))])
        node: Node = {_MAPPINGS[type(mapping)]: pairs}
        for name, value in getattr(mapping, "__dict__", {}).items():
            if name != "_metadata" or type(mapping) is not OrderedDict:
                raise UnsavableError(
                    f"{_path_text(path)} has the attribute {name!r}. Make it an item, or delete it"
                )
            node["metadata"] = self.node(value, (*path, name))
        return node

    def _check_key(self, key: object, path: _Path) -> None:
        parts = [key]
        while parts:
            part = parts.pop()
            if isinstance(part, tuple):
                parts.extend(part)
            elif self._framework.is_tensor(part):
                raise UnsavableError(f"{_path_text(path)} has a tensor as a key. Use its name")

    def _stored_node(self, value: Any, path: _Path) -> Node:
        if id(value) in self._stored:
            node = self._stored[id(value)][1]
            if self._framework.is_tensor(value) and "object" not in node:
                node["object"] = self._repeated
                self._repeated += 1
            return node
        if self._framework.is_tensor(value):
            self.leaves.append(Leaf(value, self._new_name(path), _path_text(path)))
            node = self.leaves[-1].node
        elif type(value) is bytes:
            node = {"bytes": self._add_array(np.frombuffer(value, np.uint8), path)}
        elif type(value) is np.ndarray:
            node = {"ndarray": self._add_array(value, path)}
        elif isinstance(value, np.generic) and type(value) is value.dtype.type:
            node = {"numpy_scalar": self._add_array(np.asarray(value), path)}
        else:
            raise _refusal(value, path)
        self._stored[id(value)] = value, node
        return node

    def _add_array(self, array: _arrays.Array, path: _Path) -> str:
        name = self._new_name(path)
        self.views[name] = _arrays.view_of(_path_text(path), array)
        return name

    def _new_name(self, path: _Path) -> str:
        dotted = ".".join(key if type(key) is str else _shown(key) for key in path) or "state"
        name = wanted = dotted.encode("utf-8", "backslashreplace").decode()
        while name in self._name_counts:
            self._name_counts[wanted] += 1
            name = f"{wanted}#{self._name_counts[wanted]}"
        self._name_counts[name] = 1
        return name


def encode(state: object, framework: Framework) -> tuple[dict[str, View], dict[str, str]]:
    """Return the tensors and the metadata of a file. The tensors are not copied."""
    encoder = _Encoder(framework)
    root = encoder.node(state, ())
    views = {**encoder.views, **framework.store(encoder.leaves)}
    structure = json.dumps(root, separators=(",", ":"), allow_nan=False, check_circular=False)
    if len(structure) > MAX_STRUCTURE_BYTES:
        raise UnsavableError(_TOO_LARGE)
    return views, {VERSION_KEY: str(VERSION), STRUCTURE_KEY: structure}
