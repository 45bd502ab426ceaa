"""What the encoder, the decoder and each framework agree on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

from tensorkeep._errors import SafetensorError
from tensorkeep._memory import View

VERSION = 2
VERSION_KEY = "tensorkeep.state.version"
STRUCTURE_KEY = "tensorkeep.state"

MAX_DEPTH = 64
#: A longer structure is stored as a tensor.
MAX_HEADER_STRUCTURE_BYTES = 32_000_000
#: The values and characters that shared containers and texts may add by being repeated.
MAX_REPEATED = 16_000_000

# A JSON object, whose one field that is not an option says what it holds.
Node: TypeAlias = dict[str, Any]


class UnsavableError(SafetensorError, TypeError, ValueError):
    """A part of the state that cannot be stored."""


class UnreadableError(SafetensorError):
    """A sound file whose state this reader cannot give."""


class MalformedError(SafetensorError):
    """A structure that no writer of its version produces."""


class UnbuildableError(Exception):
    """A value of a known type that cannot be made here, and so stays a record."""


@dataclass(slots=True)
class Recipe:
    """How an object is made, as the fields of an `instance` node say."""

    #: A class or a function, as "module:qualified.name".
    maker: str
    args: Sequence[Any] = ()
    keywords: Mapping[str, Any] = field(default_factory=dict)
    is_new: bool = False
    names: Sequence[str] = ()
    data: Any = None
    items: Sequence[Any] = ()
    pairs: Sequence[tuple[Any, Any]] = ()
    state: Any = None


@dataclass(frozen=True, slots=True)
class Builder:
    """Makes one known type from a file's values, which it must not trust."""

    make: Callable[..., Any]
    #: The state is `make`'s first argument, as the type's own `__setstate__` checks too little.
    takes_state: bool = False
    #: It is then given its items, pairs and attributes, which may lead back to it.
    is_container: bool = False


@dataclass(slots=True)
class Leaf:
    """A framework's tensor, found in the state."""

    value: Any
    #: Unique in the file.
    name: str
    #: For messages, such as "state['model']['bias']".
    path: str
    node: Node = field(default_factory=dict)


class Framework(Protocol):
    #: The framework's class for shapes, a subclass of `tuple` or `tuple` itself.
    size_type: type[tuple[int, ...]]
    #: Whether a tensor may be a dict's key.
    has_tensor_keys: bool

    def is_tensor(self, value: object) -> bool: ...

    def recipe_for(self, value: object, place: Callable[[], str]) -> Recipe | None:
        """Return None to leave it to its class. Raise for what the framework cannot store."""

    def constants(self) -> Mapping[str, object]:
        """Return the framework's harmless globals, by dotted name."""

    def builders(self) -> Mapping[str, Builder]:
        """Return those of the framework's own types, by dotted name."""

    def registered(self) -> Mapping[str, object]:
        """Return what the program has registered with the framework, by dotted name."""

    def as_class(self, tensor: Any, kind: object) -> Any:
        """Return a tensor as one of a subclass."""

    def set_state(self, tensor: Any, state: object) -> None:
        """Give a tensor its attributes."""

    def store(self, leaves: Sequence[Leaf], new_name: Callable[[str], str]) -> dict[str, View]:
        """Fill in each leaf's node, and return the tensors that the nodes name."""

    def restorer(self, tensors: dict[str, Any]) -> Callable[[Node], Any]:
        """Return a function from a `tensor` node to its value. It may change `tensors`."""


def require(condition: object, fault: str) -> None:
    if not condition:
        raise MalformedError(fault)


def sequence_of(value: object, role: str) -> list[Any]:
    """Other values can be iterated over too, and a range or a meta tensor may never end."""
    if not isinstance(value, list | tuple):
        raise MalformedError(f"{role} must be a list or a tuple")
    return list(value)


def sizes_of(value: object, role: str) -> list[int]:
    """Return a node's shape or strides."""
    if type(value) is list and all(type(each) is int and 0 <= each < 1 << 63 for each in value):
        return value
    raise MalformedError(f"{role} must be a list of sizes")


def shape_of(value: object) -> list[int]:
    """Return a shape or strides that an object's recipe gives."""
    return sizes_of(sequence_of(value, "a shape"), "a shape")
