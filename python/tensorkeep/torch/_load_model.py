"""Loading a checkpoint into a model, in place."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn

from tensorkeep._frameworks import parse_device
from tensorkeep._native import Catalog
from tensorkeep._safe_open import check_backend
from tensorkeep._typing import Backend, Target
from tensorkeep.torch._fill import check_has_memory, fill, stored_shape
from tensorkeep.torch._sharing import duplicate_names, view_identity
from tensorkeep.torch._tensors import adapter_for

# The norm layers only add a counter that old checkpoints lack.
_PLAIN_LOADERS = {
    kind._load_from_state_dict for kind in (nn.Module, nn.BatchNorm1d, nn.InstanceNorm1d)
}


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


def _hooked_prefixes(model: nn.Module) -> tuple[str, ...]:
    """Return the modules with loading code of their own, which must see the stored tensors."""
    if type(model).load_state_dict is not nn.Module.load_state_dict:
        return ("",)
    return tuple(
        f"{path}." if path else ""
        for path, module in model.named_modules(remove_duplicate=False)
        if module._load_state_dict_pre_hooks
        or module._load_state_dict_post_hooks
        or type(module)._load_from_state_dict not in _PLAIN_LOADERS
    )


def _tied_names(state: Mapping[str, Any], stored: Catalog) -> list[str]:
    """Return the names that get their values through another name."""
    plain = {name: tensor for name, tensor in state.items() if _is_plain(tensor)}
    groups = duplicate_names(plain, preferred_names=stored.keys())
    tied = [name for group in groups.values() for name in group]
    on_meta = defaultdict(list)
    for name, tensor in plain.items():
        if tensor.is_meta:
            on_meta[view_identity(tensor)].append(name)
    for names in on_meta.values():
        tied += sorted(names, key=lambda name: (name not in stored, name))[1:]
    return tied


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


def _load_error(model: nn.Module, faults: list[str]) -> RuntimeError:
    heading = f"Error(s) in loading state_dict for {type(model).__name__}:"
    return RuntimeError("\n    ".join([heading, *faults]))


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
        raise _load_error(model, faults)


def _check_names(model: nn.Module, missing: set[str], unexpected: list[str]) -> None:
    faults = [
        f"{kind} key(s) in state_dict: " + ", ".join(f'"{name}"' for name in sorted(set(names)))
        for kind, names in (("Missing", missing), ("Unexpected", unexpected))
        if names
    ]
    if faults:
        raise _load_error(model, faults)


def _warn_of_meta(model: nn.Module) -> None:
    if names := [name for name, holder, key in _slots(model) if holder[key].is_meta]:
        warnings.warn(
            f"{len(names)} tensors are still on the meta device, as the checkpoint has no values "
            f"for them: {', '.join(names[:8])}. Initialise them before using the model",
            stacklevel=3,
        )


def load_model(
    model: nn.Module,
    filename: Target,
    strict: bool = True,
    device: str | int | torch.device = "cpu",
    *,
    backend: Backend = None,
) -> tuple[set[str], list[str]]:
    """Fill a model in place from anything that `tensorkeep.open` takes, casting as needed.

    Returns the missing and the unexpected names; with `strict`, any is an error. A tied weight
    needs only one of its names. Tensors on the meta device get memory on `device`.
    """
    check_backend(backend)
    device = parse_device(device)
    stored = Catalog.open(filename)
    state = model.state_dict(keep_vars=True)
    tied = _tied_names(state, stored)
    hooked = _hooked_prefixes(model)
    own = {name: holder[key] for name, holder, key in _slots(model)}
    targets: dict[str, Any] = {
        name: tensor
        for name, tensor in own.items()
        if name in stored
        and state.get(name) is tensor
        and _is_plain(tensor)
        and not name.startswith(hooked)
    }
    _check_fit(model, stored, targets)

    # The rest goes through torch. Of a name that no module takes, it needs only the name.
    rest = [name for name in stored.keys() if name not in targets]
    needed = [name for name in rest if name in state or name.startswith(hooked)]

    def meta_among(names: list[str]) -> set[object]:
        plain = [own[name] for name in names if _is_plain(own.get(name))]
        return {view_identity(tensor) for tensor in plain if tensor.is_meta}

    _give_memory(model, meta_among(needed), device)
    # Given the model's own tensors, torch copies nothing, and still says which names are wrong.
    given = dict.fromkeys(rest, torch.empty(0))
    given |= {name: holder[key] for name, holder, key in _slots(model) if name in targets}
    given |= stored.tensors(adapter_for("cpu"), None, needed)
    result = model.load_state_dict(given, strict=False)
    del given
    missing = set(result.missing_keys)
    unexpected = [*result.unexpected_keys, *(name for name in tied if name not in missing)]
    missing.difference_update(tied)
    if strict:
        _check_names(model, missing, unexpected)

    _give_memory(model, meta_among(list(targets)), device)
    filled = targets.keys() - set(tied)
    fill(stored, {name: holder[key] for name, holder, key in _slots(model) if name in filled})
    _warn_of_meta(model)
    return missing, unexpected
