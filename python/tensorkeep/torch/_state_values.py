"""torch's own values in a state: dtypes, devices, generators, and tensors of unusual kinds."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from tensorkeep._state.classes import Classes
from tensorkeep._state.format import Builder, UnbuildableError, require, sequence_of, shape_of
from tensorkeep._state.names import dotted, name_of
from tensorkeep._state.record import attributes_in
from tensorkeep.torch._state_placement import Placement

_utils: Any = torch._utils
_KINDS = (torch.dtype, torch.layout, torch.memory_format, torch.qscheme)
_BY_NAME = {f"torch.{name}": each for name, each in vars(torch).items() if type(each) in _KINDS}


_MOST_REPEATS = 64
_LAZY_PARAMETERS = (torch.nn.UninitializedParameter, torch.nn.UninitializedBuffer)
# What functions such as `torch.max` return.
_RESULTS = [
    each
    for each in vars(torch.return_types).values()
    if isinstance(each, type) and issubclass(each, tuple)
]


def _layout(name: str) -> object:
    require(type(_BY_NAME.get(name)) is torch.layout, "its name is not that of a layout")
    return _BY_NAME[name]


def _generator(state: Any, device: torch.device) -> torch.Generator:
    seed, _offset, values = state
    try:
        generator = torch.Generator(device)
    except RuntimeError:  # this machine lacks the device
        raise UnbuildableError from None
    return generator.manual_seed(seed).set_state(torch.Tensor.cpu(values))


def _check_view(storage: Any, offset: int, shape: Any, strides: Any, dtype: torch.dtype) -> None:
    """torch would grow some storages to fit, or not check at all."""
    require(isinstance(storage, torch.TypedStorage), "it has no storage")
    shape, strides = shape_of(shape), shape_of(strides)
    last = offset + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
    # These two pack several values into a byte.
    packed = {"torch.quint4x2": 2, "torch.quint2x4": 4}.get(str(dtype), 1)
    count = storage._untyped_storage.nbytes() * packed // dtype.itemsize
    require(offset >= 0 and (last < count or not all(shape)), "a view leaves its storage")


def _strided(storage: Any, offset: int, shape: Any, strides: Any, *rest: Any) -> object:
    """The rest are `requires_grad`, the hooks, and perhaps a dtype and the lazy signs."""
    dtype = next((each for each in rest if type(each) is torch.dtype), storage.dtype)
    _check_view(storage, offset, shape, strides, dtype)
    require(len(rest) < 2 or not rest[1], "it has hooks")
    tensor = torch.empty(0, dtype=dtype, device=storage._untyped_storage.device)
    tensor.set_(storage._untyped_storage, offset, shape, strides)
    signs = rest[-1] if len(rest) > 2 and type(rest[-1]) is dict else {}
    tensor = tensor.conj() if signs.get("conj") else tensor
    tensor = torch._neg_view(tensor) if signs.get("neg") else tensor
    return tensor.requires_grad_(bool(rest and rest[0]))


def _quantized(storage: Any, offset: int, shape: Any, strides: Any, *rest: Any) -> object:
    _check_view(storage, offset, shape, strides, storage.dtype)
    scheme, requires_grad, hooks = rest
    require(not hooks and all(strides), "it has hooks, or repeats its values")
    return _utils._rebuild_qtensor(storage, offset, shape, strides, scheme, requires_grad, hooks)


def _check_stored(*tensors: Any) -> None:
    """A view with no strides could ask for any amount of work."""
    for each in tensors:
        require(type(each) is torch.Tensor, "a part of it is not a tensor")
        is_stored = each.nbytes <= _MOST_REPEATS * each.untyped_storage().nbytes()
        require(is_stored, "a part of it is far larger than its storage")


def _check_compressed(
    layout: torch.layout, starts: Any, indices: Any, values: Any, shape: Any
) -> None:
    try:
        torch._validate_sparse_compressed_tensor_args(starts, indices, values, shape, layout)
    except RuntimeError as error:
        # torch's own products leave their indices unsorted, and it stops checking at the first.
        if "sorted" not in str(error):
            raise
        batches = starts.ndim - 1
        axis = batches + (layout in (torch.sparse_csr, torch.sparse_bsr))
        block = values.shape[axis + 1] if layout in (torch.sparse_bsr, torch.sparse_bsc) else 1
        is_inside = indices.min() >= 0 and indices.max() < shape[axis] // block
        has_ends = (starts[..., 0] == 0).all() and (starts[..., -1] == indices.shape[-1]).all()
        require(is_inside and has_ends and (starts.diff() >= 0).all(), "an index is out of range")


def _sparse(layout: torch.layout, parts: Any) -> object:
    """An index outside the shape would let later operations write anywhere, so it is checked.

    That is done on the CPU, as a failed check on a GPU ends every use of it.
    """
    count = 2 if layout is torch.sparse_coo else 3
    *tensors, shape = sequence_of(parts, "its parts")[: count + 1]
    shape = shape_of(shape)
    _check_stored(*tensors)
    device = tensors[-1].device
    options: dict[str, Any] = {"is_coalesced": parts[3]} if count == 2 and len(parts) > 3 else {}
    if device.type != "meta":
        on_cpu: Any = [*map(torch.Tensor.cpu, tensors), shape]
        if count == 2:
            torch.sparse_coo_tensor(*on_cpu, **options, device="cpu", check_invariants=True)
        else:
            _check_compressed(layout, *on_cpu)
    options |= {"size": shape, "device": device, "check_invariants": False}
    if count == 2:
        return torch.sparse_coo_tensor(*tensors, **options)
    return torch.sparse_compressed_tensor(*tensors, layout=layout, **options)


def _nested(values: torch.Tensor, *layout: torch.Tensor) -> object:
    _check_stored(values, *layout)
    require(all(each.dtype is torch.int64 for each in layout), "its layout is not integers")
    return _utils._rebuild_nested_tensor(values, *map(torch.Tensor.cpu, layout))


def _meta(dtype: torch.dtype, shape: Any, strides: Any, requires_grad: bool) -> object:
    return torch.empty_strided(
        shape, strides, dtype=dtype, device="meta", requires_grad=requires_grad
    )


def with_attributes(tensor: torch.Tensor, state: object) -> torch.Tensor:
    if type(tensor).__setstate__ is not torch.Tensor.__setstate__:
        type(tensor).__setstate__(tensor, state)  # type: ignore[no-untyped-call]
        return tensor
    attributes = attributes_in(state)
    require(attributes is not None, "its state is not a dict of attributes")
    for name, value in (attributes or {}).items():
        # Any other name of the class is a property or a method, such as `data` or `__class__`.
        is_slot = name in getattr(type(tensor), "__slots__", ())
        if is_slot or not hasattr(torch.Tensor, name):
            setattr(tensor, name, value)
        else:
            vars(tensor)[name] = value
    return tensor


def _parameter(data: torch.Tensor, requires_grad: bool, hooks: Any, state: Any = None) -> object:
    require(not hooks, "it has hooks")
    return with_attributes(torch.nn.Parameter(data, requires_grad), state)


def as_class(tensor: Any, kind: Any) -> Any:
    require(isinstance(kind, type) and issubclass(kind, torch.Tensor), "its class is no tensor's")
    if type(tensor) is kind:
        return tensor
    return torch.Tensor._make_subclass(kind, tensor, tensor.requires_grad)


def _wrapper(placement: Placement, kind: Any, dtype: Any, shape: Any, *rest: Any) -> object:
    require(isinstance(kind, type) and issubclass(kind, torch.Tensor), "its class is no tensor's")
    strides, offset, layout, device, requires_grad = rest
    return torch.Tensor._make_wrapper_subclass(
        kind,
        shape,
        strides=strides,
        dtype=dtype,
        storage_offset=offset,
        layout=layout,
        device=torch.device(placement.device_for(str(device))),
        requires_grad=requires_grad,
    )


def _on_device(placement: Placement, data: Any, dtype: Any, device: Any, grad: bool) -> object:
    _check_stored(torch.from_numpy(data) if type(data) is np.ndarray else data)
    target = placement.device_for(str(device))
    return torch.as_tensor(data, dtype=dtype, device=target).requires_grad_(grad)


def registered() -> dict[str, object]:
    listed: list[Any] = getattr(torch.serialization, "get_safe_globals", list)()
    pairs = [each if type(each) is tuple else (each, dotted(name_of(each))) for each in listed]
    return {name: thing for thing, name in pairs}


def _of_type(makers: dict[str, Any], make: Any, kind: Any, args: Any, state: object) -> object:
    name = dotted(name_of(make))
    is_known = name in makers or Classes(registered(), None).find(name) is make
    require(is_known, "the function that makes it is not one for tensors")
    tensor = makers.get(name, make)(*sequence_of(args, "its arguments"))
    return with_attributes(as_class(tensor, kind), state)


def _tensor_makers(placement: Placement | None) -> dict[str, Callable[..., object]]:
    on_device = functools.partial(_on_device, placement)  # type: ignore[arg-type]
    makers: dict[str, Callable[..., object]] = {
        **dict.fromkeys(("tensor", "tensor_v2", "tensor_v3"), _strided),
        **dict.fromkeys(("parameter", "parameter_with_state"), _parameter),
        **dict.fromkeys(("device_tensor_from_cpu_tensor", "device_tensor_from_numpy"), on_device),
        "qtensor": _quantized,
        "sparse_tensor": _sparse,
        "nested_tensor": _nested,
        "meta_tensor_no_storage": _meta,
        "wrapper_subclass": functools.partial(_wrapper, placement),  # type: ignore[arg-type]
    }
    return {f"torch._utils._rebuild_{kind}": make for kind, make in makers.items()}


def builders_for(placement: Placement) -> dict[str, Builder]:
    makers = _tensor_makers(placement)
    of_type = Builder(functools.partial(_of_type, makers))
    return {
        **{name: Builder(make) for name, make in makers.items()},
        "torch._tensor._rebuild_from_type": of_type,
        "torch._tensor._rebuild_from_type_v2": of_type,
        "torch.serialization._get_layout": Builder(_layout),
        "torch.device": Builder(torch.device),
        "torch.nn.utils.rnn.PackedSequence": Builder(_packed_sequence),
        **{dotted(name_of(kind)): Builder(kind) for kind in _LAZY_PARAMETERS},
        **{dotted(name_of(kind)): Builder(functools.partial(_result, kind)) for kind in _RESULTS},
        "torch._C.Generator": Builder(_generator, takes_state=True),
        "torch.torch_version.TorchVersion": Builder(_version),
    }


def _packed_sequence(*parts: object) -> object:
    """Protocols 0 and 1 give the parts as one tuple."""
    return torch.nn.utils.rnn.PackedSequence._make(
        sequence_of(parts[0], "its parts") if len(parts) == 1 else parts
    )


def _result(kind: type, values: object, _others: object = None) -> object:
    return kind(sequence_of(values, "its values"))


def _version(text: str) -> object:
    require(type(text) is str, "it is not text")
    return torch.torch_version.TorchVersion(text)


_FUNCTIONS = {name: vars(_utils).get(name.rpartition(".")[2]) for name in _tensor_makers(None)}
_CLASSES = (
    torch.Tensor,
    torch.nn.Parameter,
    torch.Size,
    torch.device,
    torch.dtype,
    torch.torch_version.TorchVersion,
    torch.nn.utils.rnn.PackedSequence,
)
# Up to torch 2.3, the state of `OneCycleLR` has one of these two formulas.
_SCHEDULES = [
    getattr(torch.optim.lr_scheduler.OneCycleLR, f"_annealing_{kind}", None)
    for kind in ("cos", "linear")
]
CONSTANTS: dict[str, object] = {
    **{dotted(name_of(function)): function for function in _SCHEDULES if function},
    **_BY_NAME,
    **{name: function for name, function in _FUNCTIONS.items() if function},
    **{dotted(name_of(kind)): kind for kind in (*_CLASSES, *torch._tensor_classes)},
}
