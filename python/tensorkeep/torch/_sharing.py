"""Which tensors share memory, and which of them to store."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import torch

from tensorkeep.torch._overlaps import Footprint, overlapping_groups


def storage_ptr(tensor: torch.Tensor) -> int:
    """Return the address of a tensor's storage, or 0 for a sparse tensor, which has none."""
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else 0


def storage_size(tensor: torch.Tensor) -> int:
    """Return the size of a tensor's storage in bytes."""
    return tensor.untyped_storage().nbytes()


def end_address(tensor: torch.Tensor) -> int:
    """Return the address just past a tensor's last element."""
    if tensor.is_contiguous():
        return tensor.data_ptr() + tensor.numel() * tensor.element_size()
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr() + (last + 1) * tensor.element_size()


def view_identity(tensor: torch.Tensor) -> object:
    """Return a key that tensors share if they are the same view of one storage, even on meta."""
    storage = tensor.untyped_storage()
    place = storage._cdata if tensor.is_meta else storage.data_ptr()
    layout = tensor.storage_offset(), tensor.shape, tensor.stride()
    return tensor.device, place, layout, tensor.dtype, tensor.is_conj(), tensor.is_neg()


def is_dense(tensor: torch.Tensor) -> bool:
    """Return whether the elements fill one stretch of memory, each once, in any order."""
    expected = 1
    for step, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and step != expected:
            return False
        expected *= size
    return True


def is_complete(tensor: torch.Tensor) -> bool:
    """Return whether a tensor holds every byte of its storage."""
    fills = tensor.numel() * tensor.element_size() == storage_size(tensor)
    return fills and tensor.data_ptr() == storage_ptr(tensor) and is_dense(tensor)


def _overlapping_groups(views: Mapping[str, torch.Tensor]) -> list[set[str]]:
    return overlapping_groups(
        {
            name: Footprint.of(view.data_ptr(), view.element_size(), view.shape, view.stride())
            for name, view in views.items()
        }
    )


def find_shared(tensors: Mapping[str, torch.Tensor]) -> list[set[str]]:
    """Group the tensors that have data, so that those with an element in common are together."""
    by_storage: dict[object, dict[str, torch.Tensor]] = defaultdict(dict)
    for name, tensor in tensors.items():
        if not tensor.is_meta and tensor.numel() and (address := storage_ptr(tensor)):
            by_storage[tensor.device, address, storage_size(tensor)][name] = tensor
    groups: list[set[str]] = []
    for views in by_storage.values():
        groups.extend(_overlapping_groups(views) if len(views) > 1 else [set(views)])
    return groups


def _covering(group: set[str], tensors: Mapping[str, torch.Tensor]) -> set[str]:
    """Return the names whose tensor holds every element of the group."""
    views = {name: tensors[name] for name in group}
    layouts = {(view.data_ptr(), view.shape, view.stride(), view.dtype) for view in views.values()}
    if len(layouts) == 1:
        return group
    span = min(view.data_ptr() for view in views.values()), max(map(end_address, views.values()))
    return {
        name
        for name, view in views.items()
        if is_dense(view) and (view.data_ptr(), end_address(view)) == span
    }


def duplicate_names(
    state_dict: Mapping[str, torch.Tensor],
    *,
    preferred_names: Iterable[str] | None = None,
    discard_names: Iterable[str] | None = None,
) -> dict[str, list[str]]:
    """Map one name of each group of shared tensors to the others, which need not be stored."""
    preferred, discarded = set(preferred_names or ()), set(discard_names or ())
    duplicates: dict[str, list[str]] = defaultdict(list)
    for group in find_shared(state_dict):
        if len(group) == 1:
            continue
        candidates = _covering(group, state_dict)
        if not candidates:
            raise RuntimeError(
                f"The tensors {sorted(group)} overlap in part, and we found no suitable name to "
                "keep: None is covering the entire storage. Clone them, or save the whole tensor."
            )
        kept = min(candidates & preferred or candidates - discarded or candidates)
        duplicates[kept] = sorted(group - {kept})
    return duplicates
