"""What the encoder, the decoder and each framework agree on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

from tensorkeep._errors import SafetensorError
from tensorkeep._memory import View

VERSION = 1
VERSION_KEY = "tensorkeep.state.version"
STRUCTURE_KEY = "tensorkeep.state"

MAX_DEPTH = 64
MAX_STRUCTURE_BYTES = 32_000_000

# A JSON object, whose one field that is not an option says what it holds.
Node: TypeAlias = dict[str, Any]


class UnsavableError(SafetensorError, TypeError, ValueError):
    """A part of the state that cannot be stored."""


class UnreadableError(SafetensorError):
    """A sound file whose state this reader cannot give."""


class MalformedError(SafetensorError):
    """A structure that no writer of its version produces."""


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

    def is_tensor(self, value: object) -> bool: ...

    def store(self, leaves: Sequence[Leaf]) -> dict[str, View]:
        """Fill in each leaf's node, and return the tensors that the nodes name."""

    def restorer(self, tensors: dict[str, Any]) -> Callable[[Node], Any]:
        """Return a function from a `tensor` node to its value. It may change `tensors`."""


def require(condition: object, fault: str) -> None:
    if not condition:
        raise MalformedError(fault)


def sizes_of(value: object, role: str) -> list[int]:
    """Return a node's shape or strides."""
    if type(value) is list and all(type(each) is int and 0 <= each < 1 << 63 for each in value):
        return value
    raise MalformedError(f"{role} must be a list of sizes")
