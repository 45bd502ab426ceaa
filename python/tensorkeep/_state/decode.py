"""From a stored structure and its tensors back to nested state.

Each stored tensor is read and converted once, however many nodes name it, so memory stays in
proportion to the file.
"""

import json
import re
import struct
from collections import Counter, OrderedDict
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorkeep._arrays import Array
from tensorkeep._state.format import (
    MAX_DEPTH,
    MAX_STRUCTURE_BYTES,
    STRUCTURE_KEY,
    VERSION,
    VERSION_KEY,
    Framework,
    MalformedError,
    Node,
    UnreadableError,
    require,
)

_TENSOR_OPTIONS = {
    **{"object": int, "parameter": bool, "requires_grad": bool, "strides": list, "view": dict},
    **{"prng": str, "weak_type": bool},
}
# Each kind of node: the type of its content, and of each option.
_KINDS: dict[str, tuple[type, Mapping[str, type]]] = {
    **dict.fromkeys(("int", "float", "str", "bytes", "ndarray", "numpy_scalar"), (str, {})),
    **dict.fromkeys(("complex", "tuple", "size", "dict", "counter"), (list, {})),
    "ordered_dict": (list, {"metadata": object}),
    "tensor": (str, _TENSOR_OPTIONS),
}
_MAPPINGS = {"dict": dict, "ordered_dict": OrderedDict, "counter": Counter}
_ARRAY_KINDS = ("bytes", "ndarray", "numpy_scalar")
_HEX = re.compile("-?[0-9a-f]+")


def _structure_text(metadata: Mapping[str, str]) -> str:
    if VERSION_KEY not in metadata and STRUCTURE_KEY not in metadata:
        raise UnreadableError("it was not written by `save_state`. Use `load_file`")
    version = metadata.get(VERSION_KEY, "")
    require(re.fullmatch("[1-9][0-9]{0,8}", version), "its version is not a number from 1 up")
    if int(version) > VERSION:
        raise UnreadableError(
            f"its state has format version {version}, and this tensorkeep reads up to version "
            f"{VERSION}. Upgrade tensorkeep"
        )
    require(STRUCTURE_KEY in metadata, "it has a version and no structure")
    text = metadata[STRUCTURE_KEY]
    require(len(text) <= MAX_STRUCTURE_BYTES, f"it has more than {MAX_STRUCTURE_BYTES:,} bytes")
    return text


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


class Structure:
    """A parsed structure, which knows the tensors that it needs before any is read."""

    def __init__(self, metadata: Mapping[str, str] | None) -> None:
        text = _structure_text(metadata or {})
        #: The names to read as the framework's tensors, and as NumPy arrays.
        self.tensor_names: set[str] = set()
        self.array_names: set[str] = set()
        try:
            self._root = json.loads(
                text, object_pairs_hook=self._note_names, parse_constant=_refuse_constant
            )
        except (ValueError, RecursionError) as error:
            raise MalformedError(f"its JSON cannot be read ({error})") from None

    def _note_names(self, fields: list[tuple[str, Any]]) -> Node:
        node = dict(fields)
        require(len(node) == len(fields), "a node has a field twice")
        for kind, name in fields:
            if type(name) is str and kind == "tensor":
                self.tensor_names.add(name)
            elif type(name) is str and kind in _ARRAY_KINDS:
                self.array_names.add(name)
        return node

    def build(
        self, framework: Framework, tensors: dict[str, Any], arrays: Mapping[str, Array]
    ) -> Any:
        return _Decoder(framework, tensors, arrays).value(self._root, 0)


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
        self, framework: Framework, tensors: dict[str, Any], arrays: Mapping[str, Array]
    ) -> None:
        self._size_type = framework.size_type
        self._restore = framework.restorer(tensors)
        self._arrays = arrays
        self._bytes: dict[str, bytes] = {}
        self._objects: dict[int, tuple[Node, object]] = {}

    def value(self, node: Any, depth: int, is_key: bool = False) -> Any:
        if type(node) is list:
            require(not is_key, "a key is a list")
            return self._items(node, depth, is_key)
        if type(node) is not dict:
            return node
        kind = _kind_of(node)
        content = node[kind]
        if is_key and kind in (*_MAPPINGS, "ndarray", "tensor"):
            raise MalformedError(f"a key is a {kind} node")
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
            return tuple(self._items(content, depth, is_key))
        if kind == "size":
            sizes = self._items(content, depth, is_key)
            require(all(type(size) is int for size in sizes), "a size node must hold integers")
            return self._size_type(sizes)
        return _from_hex(kind, content)

    @staticmethod
    def _deeper(depth: int) -> int:
        if depth == MAX_DEPTH:
            raise MalformedError(f"it is nested more than {MAX_DEPTH} deep")
        return depth + 1

    def _items(self, nodes: list[Any], depth: int, is_key: bool) -> list[Any]:
        depth = self._deeper(depth)
        return [self.value(node, depth, is_key) for node in nodes]

    def _mapping(self, kind: str, node: Node, depth: int) -> object:
        depth = self._deeper(depth)
        mapping = _MAPPINGS[kind]()
        for pair in node[kind]:
            require(type(pair) is list and len(pair) == 2, "an item must be a key and a value")
            mapping[self.value(pair[0], depth, is_key=True)] = self.value(pair[1], depth)
        require(len(mapping) == len(node[kind]), "a dict has a key twice")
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
            require(array.dtype == np.uint8 and array.ndim == 1, f"tensor {name!r} is not bytes")
            self._bytes[name] = array.tobytes()
        return self._bytes[name]

    def _tensor(self, node: Node) -> object:
        if "object" not in node:
            return self._restore(node)
        if node["object"] not in self._objects:
            self._objects[node["object"]] = node, self._restore(node)
        first, tensor = self._objects[node["object"]]
        require(node == first, "two different nodes claim to be one object")
        return tensor
