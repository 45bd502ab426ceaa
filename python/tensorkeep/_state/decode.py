"""From a stored structure and its tensors back to nested state.

Each stored tensor is read and converted once, however many nodes name it, so memory stays in
proportion to the file.
"""

import json
import re
import struct
from collections import Counter, OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tensorkeep._arrays import Array
from tensorkeep._state.format import (
    MAX_DEPTH,
    STRUCTURE_KEY,
    VERSION,
    VERSION_KEY,
    Framework,
    MalformedError,
    Node,
    Recipe,
    UnreadableError,
    require,
)
from tensorkeep._state.objects import Objects

_TENSOR_OPTIONS = {
    **{"object": int, "parameter": bool, "requires_grad": bool, "strides": list, "view": dict},
    **{"prng": str, "weak_type": bool, "device": str, "storage": str},
}
_INSTANCE_OPTIONS = {
    **{"id": int, "new": bool, "data": dict, "state": object},
    **dict.fromkeys(("args", "keywords", "names", "items", "pairs"), list),
}
# Each kind of node: the type of its content, and of each option.
_KINDS: dict[str, tuple[type, Mapping[str, type]]] = {
    **dict.fromkeys(("int", "float", "str", "bytes", "ndarray", "numpy_scalar"), (str, {})),
    **dict.fromkeys(("complex", "tuple", "size", "dict", "counter"), (list, {})),
    "ordered_dict": (list, {"metadata": object}),
    "tensor": (str, _TENSOR_OPTIONS),
    "global": (str, {}),
    "instance": (str, _INSTANCE_OPTIONS),
    "same": (int, {}),
}
_MAPPINGS = {"dict": dict, "ordered_dict": OrderedDict, "counter": Counter}
_ARRAY_KINDS = ("bytes", "ndarray", "numpy_scalar")
_COMPOUND = (list, dict)
_HEX = re.compile("-?[0-9a-f]+")


def has_structure(metadata: Mapping[str, str]) -> bool:
    return VERSION_KEY in metadata or STRUCTURE_KEY in metadata


def _structure_text(metadata: Mapping[str, str]) -> str:
    if not has_structure(metadata):
        raise UnreadableError("it was not written by `save_state`. Use `load_file`")
    version = metadata.get(VERSION_KEY, "")
    require(re.fullmatch("[1-9][0-9]{0,8}", version), "its version is not a number from 1 up")
    if int(version) > VERSION:
        raise UnreadableError(
            f"its state has format version {version}, and this tensorkeep reads up to version "
            f"{VERSION}. Upgrade tensorkeep"
        )
    require(STRUCTURE_KEY in metadata, "it has a version and no structure")
    return metadata[STRUCTURE_KEY]


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


class Structure:
    """A parsed structure, which knows the tensors that it needs before any is read."""

    def __init__(self, metadata: Mapping[str, str], read_array: Callable[[str], Array]) -> None:
        #: The names to read as the framework's tensors, each with the device that it was on.
        self.devices: dict[str, str] = {}
        #: The names to read as NumPy arrays.
        self.array_names: set[str] = set()
        self._root = self._parse(_structure_text(metadata))
        if type(self._root) is dict and self._root.keys() == {"text"}:
            name = self._root["text"]
            require(type(name) is str, "its text is not the name of a tensor")
            self._root = self._parse(_bytes_of(read_array(name), name))

    def _parse(self, text: str | bytes) -> Any:
        self.size = len(text)
        try:
            return json.loads(
                text, object_pairs_hook=self._note_names, parse_constant=_refuse_constant
            )
        except (ValueError, RecursionError) as error:
            raise MalformedError(f"its JSON cannot be read ({error})") from None

    def _note_names(self, fields: list[tuple[str, Any]]) -> Node:
        node = dict(fields)
        require(len(node) == len(fields), "a node has a field twice")
        for kind, name in fields:
            if type(name) is str and kind == "tensor":
                device = node.get("device", "cpu")
                is_consistent = (
                    type(device) is str and self.devices.setdefault(name, device) == device
                )
                require(is_consistent, "a tensor has a wrong device, or two")
            elif type(name) is str and kind in _ARRAY_KINDS:
                self.array_names.add(name)
        return node

    def build(
        self,
        framework: Framework,
        objects: Objects,
        tensors: dict[str, Any],
        arrays: Mapping[str, Array],
    ) -> Any:
        return _Decoder(framework, objects, tensors, arrays).value(self._root, 0)


def _bytes_of(array: Array, name: str) -> bytes:
    require(array.dtype == np.uint8 and array.ndim == 1, f"tensor {name!r} is not bytes")
    return array.tobytes()


def _kind_of(node: Node) -> str:
    kind = next((name for name in node if name in _KINDS), None)
    if kind is None:
        raise MalformedError(f"a node is of no known kind: {list(node)[:4]!r:.80}")
    content_type, options = _KINDS[kind]
    for name, content in node.items():
        expected = content_type if name == kind else options.get(name)
        if expected is None or not isinstance(content, expected):
            raise MalformedError(f"a {kind} node has a wrong field, {name!r:.80}")
    return kind


def _from_hex(kind: str, digits: str) -> object:
    try:
        require(_HEX.fullmatch(digits), f"a {kind} node must hold hexadecimal digits")
        if kind == "int":
            return int(digits, 16)
        if kind == "float":
            return struct.unpack(">d", bytes.fromhex(digits))[0]
        return bytes.fromhex(digits).decode("utf-8", "surrogatepass")
    except (ValueError, struct.error) as error:
        raise MalformedError(f"a {kind} node has wrong digits ({error})") from None


def _float_of(node: Any) -> float:
    if type(node) is dict and _kind_of(node) == "float":
        node = _from_hex("float", node["float"])
    require(type(node) is float, "a complex node must hold two floats")
    return float(node)


class _Decoder:
    def __init__(
        self,
        framework: Framework,
        objects: Objects,
        tensors: dict[str, Any],
        arrays: Mapping[str, Array],
    ) -> None:
        self._objects = objects
        self._instances: dict[int, object] = {}
        self._size_type = framework.size_type
        self._restore = framework.restorer(tensors)
        self._arrays = arrays
        self._bytes: dict[str, bytes] = {}
        self._shared_tensors: dict[int, tuple[Node, object]] = {}

    def value(self, node: Any, depth: int) -> Any:
        if type(node) is list:
            return self._items(node, self._deeper(depth))
        if type(node) is not dict:
            return node
        kind = _kind_of(node)
        content = node[kind]
        if kind == "tensor":
            return self._tensor(node)
        if kind in _ARRAY_KINDS:
            return self._array(kind, content)
        if kind in _MAPPINGS:
            return self._mapping(kind, node, depth)
        if kind == "complex":
            require(len(content) == 2, "a complex node must hold two floats")
            return complex(*map(_float_of, content))
        if kind == "tuple":
            return tuple(self._items(content, self._deeper(depth)))
        if kind == "size":
            sizes = self._items(content, self._deeper(depth))
            require(all(type(size) is int for size in sizes), "a size node must hold integers")
            return self._size_type(sizes)
        if kind == "instance":
            return self._instance(node, self._deeper(depth))
        if kind == "global":
            return self._objects.named(content)
        if kind == "same":
            require(content in self._instances, "a node refers to an object that is not made yet")
            return self._instances[content]
        return _from_hex(kind, content)

    @staticmethod
    def _deeper(depth: int) -> int:
        if depth == MAX_DEPTH:
            raise MalformedError(f"it is nested more than {MAX_DEPTH} deep")
        return depth + 1

    def _items(self, nodes: list[Any], depth: int) -> list[Any]:
        return [self.value(node, depth) if type(node) in _COMPOUND else node for node in nodes]

    def _pairs(self, nodes: list[Any], depth: int) -> dict[Any, Any]:
        pairs = {}
        for pair in nodes:
            require(type(pair) is list and len(pair) == 2, "an item must be a key and a value")
            key, value = self._items(pair, depth)
            if type(key) is not str:
                self._objects.budget.spend_on(key, is_copied=False)
            try:
                pairs[key] = value
            except (TypeError, AttributeError):
                raise MalformedError(f"a key is a {type(key).__name__}, with no hash") from None
        require(len(pairs) == len(nodes), "a dict has a key twice")
        return pairs

    def _instance(self, node: Node, depth: int) -> object:
        args, names = self._items(node.get("args", []), depth), node.get("names", [])
        are_names = len(names) == len(args) and all(type(name) is str for name in names)
        require(are_names or not names, "an object's names do not fit its arguments")
        keywords = self._pairs(node.get("keywords", []), depth)
        recipe = Recipe(node["instance"], args, keywords, node.get("new", False), names)
        if "data" in node:
            require("tensor" in node["data"], "an object's data is not a tensor")
            recipe.data = self.value(node["data"], depth)
        number = node.get("id")
        require(number not in self._instances, "two objects have one id")

        def read_rest(made: object) -> None:
            if number is not None and made is not None:
                self._instances[number] = made
            recipe.items = self._items(node.get("items", []), depth)
            recipe.pairs = list(self._pairs(node.get("pairs", []), depth).items())
            recipe.state = self.value(node.get("state"), depth)

        made = self._objects.make(recipe, read_rest)
        if number is not None:
            self._instances[number] = made
        return made

    def _mapping(self, kind: str, node: Node, depth: int) -> object:
        depth = self._deeper(depth)
        pairs = self._pairs(node[kind], depth)
        mapping: Any = pairs if kind == "dict" else _MAPPINGS[kind](pairs)
        if "metadata" in node:
            mapping._metadata = self.value(node["metadata"], depth)
        return mapping

    def _array(self, kind: str, name: str) -> object:
        array = self._arrays[name]
        if kind == "ndarray":
            return array
        if kind == "numpy_scalar":
            require(array.ndim == 0, f"tensor {name!r} is not a scalar")
            return array[()]
        if name not in self._bytes:
            self._bytes[name] = _bytes_of(array, name)
        return self._bytes[name]

    def _tensor(self, node: Node) -> object:
        if "object" not in node:
            return self._restore(node)
        if node["object"] not in self._shared_tensors:
            self._shared_tensors[node["object"]] = node, self._restore(node)
        first, tensor = self._shared_tensors[node["object"]]
        require(node == first, "two different nodes claim to be one object")
        return tensor
