"""Loading a checkpoint into a model, in place."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import nn

from tensorkeep._errors import printable
from tensorkeep._frameworks import parse_device
from tensorkeep._native import Catalog
from tensorkeep._options import open_options
from tensorkeep._safe_open import check_backend
from tensorkeep._typing import Adapters, Backend, Source
from tensorkeep.torch._deferred import Deferred
from tensorkeep.torch._fill import check_has_memory, stored_shape
from tensorkeep.torch._sharing import view_identity
from tensorkeep.torch._tensors import adapter_for
from tensorkeep.torch._ties import Ties

# The norm layers only add a counter that old checkpoints lack.
_PLAIN_LOADERS = {
    kind._load_from_state_dict for kind in (nn.Module, nn.BatchNorm1d, nn.InstanceNorm1d)
}
_DEFERRED_FROM_BYTES = 64 << 10


def _is_plain(tensor: object) -> bool:
    return (
        isinstance(tensor, torch.Tensor)
        and type(tensor) in (torch.Tensor, nn.Parameter)
        and tensor.layout == torch.strided
        and not (tensor.is_quantized or tensor.is_nested)
    )


def _slots(model: nn.Module) -> Iterator[tuple[str, dict[str, Any], str]]:
    """Yield each parameter's and buffer's full name, the dict that holds it, and its key there."""
    for path, module in model.named_modules(remove_duplicate=False):
        holders: tuple[dict[str, Any], ...] = (module._parameters, module._buffers)
        for holder in holders:
            for key, tensor in holder.items():
                if tensor is not None:
                    yield (f"{path}.{key}" if path else key), holder, key


def _hooked_paths(model: nn.Module) -> set[str]:
    """Return the modules with loading code of their own, which must see the stored tensors."""
    if type(model).load_state_dict is not nn.Module.load_state_dict:
        return {""}
    return {
        path
        for path, module in model.named_modules(remove_duplicate=False)
        if module._load_state_dict_pre_hooks
        or type(module)._load_from_state_dict not in _PLAIN_LOADERS
    }


def _is_inside(name: str, paths: set[str]) -> bool:
    """Return whether a tensor belongs to one of these modules, or to a module inside one."""
    while paths and name:
        name = name.rpartition(".")[0]
        if name in paths:
            return True
    return "" in paths


def _give_memory(model: nn.Module, wanted: set[object], device: str | int) -> None:
    """Replace the wanted meta tensors with empty ones. What was tied stays tied."""
    memory: dict[object, torch.Tensor] = {}
    replacements: dict[int, torch.Tensor] = {}
    for holder, key, old in [(holder, key, holder[key]) for _, holder, key in _slots(model)]:
        if not _is_plain(old) or (identity := view_identity(old)) not in wanted:
            continue
        if id(old) not in replacements:
            if identity not in memory:
                memory[identity] = torch.empty_like(old, device=device)
            new = memory[identity].detach()
            if isinstance(old, nn.Parameter):
                new = nn.Parameter(new, old.requires_grad)
            vars(new).update(vars(old))
            replacements[id(old)] = new
        holder[key] = replacements[id(old)]


def load_error(model: nn.Module, faults: list[str]) -> RuntimeError:
    heading = f"Error(s) in loading state_dict for {type(model).__name__}:"
    return RuntimeError("\n    ".join([heading, *map(printable, faults)]))


def _check_fit(model: nn.Module, stored: Catalog, targets: Mapping[str, torch.Tensor]) -> None:
    faults = []
    for name, target in targets.items():
        shape = stored_shape(stored, name)
        # torch lets a vector of one element load into a scalar.
        if shape != target.shape and (target.dim(), shape) != (0, (1,)):
            faults.append(
                f"size mismatch for {name}: copying a param with shape {shape} from checkpoint, "
                f"the shape in current model is {target.shape}."
            )
        if not target.is_meta:
            check_has_memory(name, target)
    if faults:
        raise load_error(model, faults)


def _refuse_names(model: nn.Module, missing: set[str], unexpected: list[str], ties: Ties) -> None:
    faults = [
        f"{kind} key(s) in state_dict: " + ", ".join(f'"{name}"' for name in sorted(set(names)))
        for kind, names in (("Missing", missing), ("Unexpected", unexpected))
        if names
    ]
    faults += [
        f'The model ties "{name}" to "{ties.through[name]}", and the checkpoint\'s values differ.'
        for name in ties.conflicts
    ]
    raise load_error(model, faults)


def _warn_of_meta(model: nn.Module) -> None:
    if names := [name for name, holder, key in _slots(model) if holder[key].is_meta]:
        warnings.warn(
            f"{len(names)} tensors are still on the meta device, as the checkpoint has no values "
            f"for them: {', '.join(names[:8])}. Initialise them before using the model",
            stacklevel=3,
        )


def _load_through_torch(
    model: nn.Module, stored: Catalog, filled: Mapping[str, object], needed: list[str]
) -> Any:
    """Run `load_state_dict` on the `needed` tensors. It also says which names are wrong."""
    own = {name: holder[key] for name, holder, key in _slots(model)}
    # Of a name that no module takes, it needs only the name. Given the model's own tensors, it
    # copies nothing.
    given = dict.fromkeys(stored.keys(), torch.empty(0)) | {name: own[name] for name in filled}
    large = {name for name in needed if stored.describe(name)[2] >= _DEFERRED_FROM_BYTES}
    small = [name for name in needed if name not in large]
    given |= stored.tensors(adapter_for("cpu"), None, small)
    try:
        deferred = {name: Deferred.of(stored, name) for name in large}
        result = model.load_state_dict(given | deferred, strict=False)
    except RuntimeError:
        if not large:
            raise
        # Such as `Parameter(tensor)` and `weight.data = tensor`, which take no subclass.
        given |= stored.tensors(adapter_for("cpu"), None, list(large))
        result = model.load_state_dict(given, strict=False)
    for _, holder, key in _slots(model):
        if isinstance(holder[key], Deferred):
            holder[key] = holder[key].read()
    return result


def load_model(
    model: nn.Module,
    filename: Source,
    strict: bool = True,
    device: str | int | torch.device = "cpu",
    *,
    backend: Backend = None,
    verify: bool = False,
    variant: str | None = None,
    adapters: Adapters = None,
    dequantize: bool = False,
) -> tuple[set[str], list[str]]:
    """Fill a model in place from anything that `tensorkeep.open` takes, casting as needed.

    Returns the missing and the unexpected names; with `strict`, any is an error. A tied weight
    needs only one of its names. Tensors on the meta device get memory on `device`. With
    `dequantize`, quantized and sparse weights are taken as plain ones.
    """
    check_backend(backend)
    device = parse_device(device, current=True)
    options = open_options(dequantize=dequantize, verify=verify, variant=variant, adapters=adapters)
    stored = Catalog.open(filename, options)
    state = model.state_dict(keep_vars=True)
    ties = Ties({name: each for name, each in state.items() if _is_plain(each)}, stored)
    hooked = _hooked_paths(model)
    own = {name: holder[key] for name, holder, key in _slots(model)}
    targets: dict[str, Any] = {
        name: tensor
        for name, tensor in own.items()
        if name in stored
        and state.get(name) is tensor
        and _is_plain(tensor)
        and not _is_inside(name, hooked)
    }
    _check_fit(model, stored, targets)

    def give_memory(names: Iterable[str]) -> None:
        plain = [own[name] for name in names if _is_plain(own.get(name))]
        _give_memory(model, {view_identity(each) for each in plain if each.is_meta}, device)

    def fill_targets() -> None:
        give_memory(targets)
        ties.fill({name: holder[key] for name, holder, key in _slots(model) if name in targets})

    # A hook that runs after the load must find the values there.
    fill_first = any(module._load_state_dict_post_hooks for module in model.modules())
    if fill_first:
        fill_targets()
    rest = [name for name in stored.keys() if name not in targets]
    needed = [name for name in rest if name in state or _is_inside(name, hooked)]
    # A module's own code may load any of its tensors, under any stored name.
    through_torch = [name for name in state if _is_inside(name, hooked)] + needed
    give_memory(through_torch)
    result = _load_through_torch(model, stored, targets, needed)

    missing = set(result.missing_keys)
    reached = {ties.through.get(name, name) for name in state if name not in missing}
    for name, holder, key in _slots(model):
        # Memory that nothing was loaded into would pass for weights.
        was_meta = name in own and own[name].is_meta
        if name in missing and was_meta and ties.through.get(name, name) not in reached:
            holder[key] = own[name]
    missing.difference_update(ties.through)
    # The reference lists every second name of a weight. Only one that disagrees is a fault.
    unexpected = [*result.unexpected_keys, *(name for name in ties.through if name in stored)]
    if strict:
        if missing or result.unexpected_keys or ties.conflicts:
            _refuse_names(model, missing, unexpected, ties)
        unexpected = []
    if not fill_first:
        fill_targets()
    _warn_of_meta(model)
    return missing, unexpected
