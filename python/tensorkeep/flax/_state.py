"""JAX pytrees, without pickle."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, overload

import jax

from tensorkeep._frameworks import adapter_for, view_of_any
from tensorkeep._memory import View
from tensorkeep._native import Catalog
from tensorkeep._state import files
from tensorkeep._state.background import PendingSave
from tensorkeep._state.format import (
    Builder,
    Leaf,
    MalformedError,
    Node,
    UnreadableError,
    UnsavableError,
)
from tensorkeep._state.names import dotted, name_of
from tensorkeep._typing import Path, Target

# JAX also takes generators defined by a program, which a name cannot bring back.
_GENERATORS = ("threefry2x32", "rbg", "unsafe_rbg")
# Such as `jax.numpy.bfloat16`, which configs hold.
_SCALAR_TYPES = {
    dotted(name_of(each)): each
    for each in vars(jax.numpy).values()
    if isinstance(each, type(jax.numpy.float32))
}


def _data_of(leaf: Leaf) -> Any:
    array = leaf.value
    if isinstance(array, jax.core.Tracer):
        raise UnsavableError(f"{leaf.path} is being traced. Save it outside `jit` and `grad`")
    if array.is_deleted():
        raise UnsavableError(f"{leaf.path} was deleted or donated. Save the step's result")
    if not jax.numpy.issubdtype(array.dtype, jax.dtypes.prng_key):
        if array.weak_type:
            leaf.node["weak_type"] = True
        return array
    generator = str(jax.random.key_impl(array))
    if generator not in _GENERATORS:
        raise UnsavableError(f"{leaf.path} is a key of {generator}. Save `jax.random.key_data`")
    leaf.node["prng"] = generator
    return jax.random.key_data(array)


def _as_key(array: Any, node: Node) -> Any:
    try:
        return jax.random.wrap_key_data(array, impl=node["prng"])
    except (TypeError, ValueError) as error:
        raise MalformedError(f"tensor {node['tensor']!r} is not a key ({error})") from None


def _weakly_typed(array: Any) -> Any:
    """A weak type gives way in arithmetic, so losing it would change a resumed run's dtypes."""
    convert: Any = jax.lax.convert_element_type_p
    return convert.bind(array, new_dtype=array.dtype, weak_type=True, sharding=None)


class _Jax:
    size_type: type[tuple[int, ...]] = tuple

    has_tensor_keys = False

    def is_tensor(self, value: object) -> bool:
        return isinstance(value, jax.Array)

    def recipe_for(self, value: object, place: Callable[[], str]) -> None:
        # Its own recipe would hold a pickle.
        if type(value).__module__.partition(".")[0] == "torch" and hasattr(value, "data_ptr"):
            raise UnsavableError(f"{place()} is torch's. Use `tensorkeep.torch.save_state`")

    def constants(self) -> Mapping[str, object]:
        return _SCALAR_TYPES

    def builders(self) -> Mapping[str, Builder]:
        return {}

    def registered(self) -> Mapping[str, object]:
        return {}

    def as_class(self, tensor: Any, kind: object) -> Any:
        raise UnreadableError("JAX has no subclasses of arrays")

    def set_state(self, tensor: Any, state: object) -> None:
        raise UnreadableError("JAX's arrays have no attributes")

    def store(self, leaves: Sequence[Leaf], new_name: Callable[[str], str]) -> dict[str, View]:
        for leaf in leaves:
            leaf.node["tensor"] = leaf.name
        return {leaf.name: view_of_any(leaf.path, _data_of(leaf)) for leaf in leaves}

    def restorer(self, tensors: dict[str, Any]) -> Callable[[Node], Any]:
        converted: dict[str, Any] = {}

        def restore(node: Node) -> Any:
            name = node["tensor"]
            if "view" in node:
                raise UnreadableError(
                    f"it has a view into tensor {name!r}, and JAX has no views. "
                    "Use `tensorkeep.torch.load_state`"
                )
            if "prng" not in node and not node.get("weak_type"):
                return tensors[name]
            if name not in converted:
                array = tensors[name]
                converted[name] = _as_key(array, node) if "prng" in node else _weakly_typed(array)
            return converted[name]

        return restore


@overload
def save_state(
    obj: object,
    path: Target,
    *,
    blocking: Literal[True] = True,
    durable: bool = True,
    checksum: bool = False,
) -> None: ...
@overload
def save_state(
    obj: object,
    path: Path,
    *,
    blocking: Literal[False],
    durable: bool = True,
    checksum: bool = False,
) -> PendingSave: ...
@overload
def save_state(
    obj: object, path: Path, *, blocking: bool, durable: bool = True, checksum: bool = False
) -> PendingSave | None: ...
def save_state(
    obj: object,
    path: Target,
    *,
    blocking: bool = True,
    durable: bool = True,
    checksum: bool = False,
) -> PendingSave | None:
    """Write a pytree as one safetensors file, atomically.

    With `blocking=False` the arrays are copied, and the returned handle follows the write.
    `durable=False` skips the flush to the device.
    """
    return files.save(obj, path, _Jax(), blocking=blocking, durable=durable, checksum=checksum)


def _read_arrays(catalog: Catalog, devices: dict[str, str]) -> dict[str, Any]:
    return catalog.tensors(adapter_for("flax", "cpu"), None, list(devices))


def load_state(path: Target, *, verify: bool = False, like: object = None) -> Any:
    """Return what `save_state` was given. Arrays are on the CPU, in memory of their own.

    The named tuples, dataclasses and enums in `like`, such as a new optimizer's state, count as
    registered for this call.
    """
    catalog = files.open_state(path, mapped=False, verify=verify)
    state, unregistered = files.read(catalog, path, _Jax(), _read_arrays, like)
    files.warn_of_records(path, unregistered)
    return state
