"""From nested state to a structure in JSON and a flat dict of tensors."""

import enum
import functools
import json
import math
import re
import struct
from collections import Counter, OrderedDict
from pathlib import PurePath
from typing import Any, TypeAlias

import numpy as np

from tensorkeep import _arrays
from tensorkeep._memory import View
from tensorkeep._state.format import (
    MAX_DEPTH,
    MAX_HEADER_STRUCTURE_BYTES,
    MAX_REPEATED,
    STRUCTURE_KEY,
    VERSION_KEY,
    Framework,
    Leaf,
    Node,
    Recipe,
    UnsavableError,
)
from tensorkeep._state.objects import is_made_last
from tensorkeep._state.recipes import recipe_for

_Path: TypeAlias = tuple[object, ...]

_MAPPINGS: dict[type, str] = {dict: "dict", OrderedDict: "ordered_dict", Counter: "counter"}
_SURROGATE = re.compile("[\ud800-\udfff]")
# Beyond this, many JSON readers round.
_LARGEST_PLAIN_INT = (1 << 53) - 1
_LONG_TEXT = 1024
_LONG_LIST = 16
_VERSION_2_FIELDS = frozenset({"device", "storage"})


class _Attribute(str):
    """A step of a path that is written with a dot."""

    __slots__ = ()


_TEXTS = (str, _Attribute)
_SCALARS = (str, int, float, complex, bytes, type(None), np.generic)


def _shown(key: object) -> str:
    if type(key) is str:
        return repr(key)
    if isinstance(key, enum.Enum):
        return key.name or "?"
    if isinstance(key, tuple) and not all(isinstance(each, _SCALARS) for each in key):
        return "..."
    try:
        # Other objects may show an address, or all of a tensor.
        return repr(key) if isinstance(key, (*_SCALARS, tuple, PurePath)) else "..."
    except ValueError:  # an integer of thousands of digits
        return "..."


def _path_text(path: _Path) -> str:
    steps = [f".{key}" if type(key) is _Attribute else f"[{_shown(key)}]" for key in path]
    return "state" + "".join(steps)


def _cycle(path: _Path, outer: _Path) -> UnsavableError:
    return UnsavableError(f"{_path_text(path)} is {_path_text(outer)} again. Remove the cycle")


def _is_storable_scalar(value: object) -> bool:
    is_scalar = isinstance(value, np.generic) and type(value) is value.dtype.type
    return is_scalar and _arrays.is_storable(value.dtype)  # type: ignore[attr-defined]


def _float_node(number: float) -> object:
    return number if math.isfinite(number) else {"float": struct.pack(">d", number).hex()}


def _int_node(number: int) -> object:
    return number if abs(number) <= _LARGEST_PLAIN_INT else {"int": f"{number:x}"}


def _str_node(text: str) -> object:
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return {"str": text.encode("utf-8", "surrogatepass").hex()}


def _is_plain_numbers(values: Any) -> bool:
    """Return whether JSON holds each as it is, which spares a long list a call for each."""
    kinds = set(map(type, values))
    if kinds == {int}:
        return bool(max(map(abs, values)) <= _LARGEST_PLAIN_INT)
    return kinds == {float} and all(map(math.isfinite, values))


def _is_plain_mapping(mapping: object) -> bool:
    attributes = getattr(mapping, "__dict__", None)
    return not attributes or (type(mapping) is OrderedDict and attributes.keys() == {"_metadata"})


class _Encoder:
    """Types are matched exactly, since a subclass would come back as something else."""

    def __init__(self, framework: Framework) -> None:
        self.views: dict[str, View] = {}
        self.leaves: list[Leaf] = []
        self.has_objects = False
        self._framework = framework
        self._name_counts = {"__metadata__": 1}
        self._depth = 0
        # Those inside the innermost object. A cycle that passes through an object ends there.
        self._open_containers: dict[int, _Path] = {}
        # By id. Holding the object keeps its id from being used again.
        self._seen: dict[int, object] = {}
        self._stored: dict[int, tuple[object, Node]] = {}
        self._instances: dict[int, tuple[object, Node]] = {}
        # Those whose arguments are being stored, and which a reader could not have made yet.
        self._unmade: dict[int, _Path] = {}
        self._shared_tensors = 0
        self._shared_instances = 0
        self._repeated = 0

    def node(self, value: Any, path: _Path) -> object:
        kind = type(value)
        if value is None or kind is bool:
            return value
        if kind is int:
            return _int_node(value)
        if kind is float:
            return _float_node(value)
        if kind is str:
            if len(value) > _LONG_TEXT:
                self._count_if_repeated(value, path)
            return _str_node(value)
        if kind is complex:
            return {"complex": [_float_node(value.real), _float_node(value.imag)]}
        if kind in _MAPPINGS and _is_plain_mapping(value):
            return self._container(value, path)
        if kind in (list, tuple, self._framework.size_type):
            return self._container(value, path)
        node = self._stored_node(value, path)
        return self._object(value, path) if node is None else node

    def _count_if_repeated(self, value: Any, path: _Path) -> None:
        """Shared containers and texts are repeated, so a small state could unfold without end."""
        if id(value) not in self._seen:
            self._seen[id(value)] = value
            return
        self._repeated += len(value)
        if self._repeated > MAX_REPEATED:
            raise UnsavableError(
                f"{_path_text(path)} is one of the shared containers or texts, which are stored "
                f"once for each place and would add more than {MAX_REPEATED:,} values. Keep each "
                "in one place, or as a tensor or bytes"
            )

    def _enter(self, path: _Path) -> None:
        if self._depth == MAX_DEPTH:
            raise UnsavableError(f"{_path_text(path)} is nested more than {MAX_DEPTH} deep")
        self._depth += 1

    def _container(self, value: Any, path: _Path, are_attributes: bool = False) -> object:
        if id(value) in self._open_containers:
            raise _cycle(path, self._open_containers[id(value)])
        self._enter(path)
        self._count_if_repeated(value, path)
        self._open_containers[id(value)] = path
        kind = type(value)
        node: Any
        if kind in _MAPPINGS:
            node = {_MAPPINGS[kind]: self._pairs(value.items(), path, are_attributes)}
            if hasattr(value, "_metadata"):
                node["metadata"] = self.node(value._metadata, (*path, "_metadata"))
        else:
            node = self._items(value, path)
            if kind is not list:
                node = {"tuple" if kind is tuple else "size": node}
        del self._open_containers[id(value)]
        self._depth -= 1
        return node

    def _items(self, values: Any, path: _Path) -> list[object]:
        if len(values) > _LONG_LIST and _is_plain_numbers(values):
            return list(values)
        return [self.node(item, (*path, index)) for index, item in enumerate(values)]

    def _pairs(self, pairs: Any, path: _Path, are_attributes: bool = False) -> list[object]:
        nodes: list[object] = []
        for key, value in pairs:
            if type(key) is not str and not self._framework.has_tensor_keys:
                self._check_key(key, path)
            step = _Attribute(key) if are_attributes and type(key) is str else key
            nodes.append([self.node(key, (*path, "<key>")), self.node(value, (*path, step))])
        return nodes

    def _check_key(self, key: object, path: _Path) -> None:
        parts = [key]
        while parts:
            part = parts.pop()
            if isinstance(part, tuple):
                parts.extend(part)
            elif self._framework.is_tensor(part):
                raise UnsavableError(f"{_path_text(path)} has a tensor as a key. Use its name")

    def _stored_node(self, value: Any, path: _Path) -> Node | None:
        """Return None for a value that is not stored as a tensor."""
        if id(value) in self._stored:
            node = self._stored[id(value)][1]
            if self._framework.is_tensor(value) and "object" not in node:
                node["object"] = self._shared_tensors
                self._shared_tensors += 1
            return node
        if self._framework.is_tensor(value):
            self.leaves.append(Leaf(value, self.new_name(path), _path_text(path)))
            node = self.leaves[-1].node
        elif type(value) is bytes:
            node = {"bytes": self.add_array(np.frombuffer(value, np.uint8), path)}
        elif type(value) in (np.ndarray, np.memmap) and _arrays.is_storable(value.dtype):
            node = {"ndarray": self.add_array(value, path)}
        elif _is_storable_scalar(value):
            node = {"numpy_scalar": self.add_array(np.asarray(value), path)}
        else:
            return None
        self._stored[id(value)] = value, node
        return node

    def _object(self, value: object, path: _Path) -> Node:
        self.has_objects = True
        if id(value) in self._unmade:
            raise _cycle(path, self._unmade[id(value)])
        if id(value) in self._instances:
            node = self._instances[id(value)][1]
            if "id" not in node:
                node["id"] = self._shared_instances
                self._shared_instances += 1
            return {"same": node["id"]}
        place = functools.partial(_path_text, path)
        recipe = self._framework.recipe_for(value, place) or recipe_for(value, place)
        if isinstance(recipe, str):
            return {"global": recipe}
        node = {"instance": recipe.maker}
        self._instances[id(value)] = value, node
        self._enter(path)
        outer, self._open_containers = self._open_containers, {}
        self._unmade[id(value)] = path
        self._add_arguments(node, recipe, path)
        if not is_made_last(recipe, self._framework):
            del self._unmade[id(value)]
        self._add_contents(node, recipe, path)
        self._unmade.pop(id(value), None)
        self._open_containers = outer
        self._depth -= 1
        return node

    def _add_arguments(self, node: Node, recipe: Recipe, path: _Path) -> None:
        if recipe.is_new:
            node["new"] = True
        if recipe.names:
            named = zip(recipe.names, recipe.args, strict=True)
            node["args"] = [self.node(value, (*path, _Attribute(name))) for name, value in named]
            node["names"] = list(recipe.names)
        elif recipe.args:
            node["args"] = self._items(recipe.args, path)
        if recipe.keywords:
            node["keywords"] = self._pairs(recipe.keywords.items(), path, are_attributes=True)
        if recipe.data is not None:
            node["data"] = self.node(recipe.data, path)

    def _add_contents(self, node: Node, recipe: Recipe, path: _Path) -> None:
        if recipe.items:
            node["items"] = self._items(recipe.items, path)
        if recipe.pairs:
            node["pairs"] = self._pairs(recipe.pairs, path)
        if type(recipe.state) is dict:
            node["state"] = self._container(recipe.state, path, are_attributes=True)
        elif recipe.state is not None:
            node["state"] = self.node(recipe.state, path)

    def add_array(self, array: _arrays.Array, path: _Path) -> str:
        name = self.new_name(path)
        self.views[name] = _arrays.view_of(_path_text(path), array)
        return name

    def new_name(self, path: _Path) -> str:
        dotted = (
            ".".join(str(key) if type(key) in _TEXTS else _shown(key) for key in path) or "state"
        )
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
    views = {
        **encoder.views,
        **framework.store(encoder.leaves, lambda name: encoder.new_name((name,))),
    }
    structure = json.dumps(root, separators=(",", ":"), allow_nan=False, check_circular=False)
    is_version_2 = encoder.has_objects or not all(
        _VERSION_2_FIELDS.isdisjoint(leaf.node) for leaf in encoder.leaves
    )
    if len(structure) > MAX_HEADER_STRUCTURE_BYTES:
        name = encoder.add_array(np.frombuffer(structure.encode(), np.uint8), ("__structure__",))
        views[name] = encoder.views[name]
        structure, is_version_2 = json.dumps({"text": name}), True
    return views, {VERSION_KEY: "2" if is_version_2 else "1", STRUCTURE_KEY: structure}
