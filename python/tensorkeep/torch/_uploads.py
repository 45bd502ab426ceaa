"""One tensor or slice of an open file to a GPU, through pinned memory."""

import functools
from collections.abc import Callable

import torch

from tensorkeep._native import Catalog
from tensorkeep.torch import _gpu
from tensorkeep.torch._fill import CASTABLE
from tensorkeep.torch._loading import allocate_shaped, free_after
from tensorkeep.torch._tensors import CODES, adapter_for

Device = torch.device | str | int


def upload(
    device: Device, catalog: Catalog, index: int, key: object, dtype: torch.dtype | None = None
) -> torch.Tensor | None:
    """Return None if the framework must copy to this device, or must apply this index."""
    stream = _gpu.stream_for(device)
    shape = None if stream is None else catalog.slice_shape(index, key, adapter_for("cpu"))
    if stream is None or shape is None:
        return None
    stored = catalog.dtype(index)
    wanted = stored if dtype is None else CODES.get(dtype, "")
    code = wanted if {stored, wanted} <= CASTABLE else stored
    try:
        tensor = allocate_shaped(catalog.name(index), code, shape, device)
        catalog.upload(index, key, code, (tensor.data_ptr(), tensor.nbytes, stream))
        return tensor if code == wanted else tensor.to(dtype)
    except BaseException as error:
        tensor = None
        catalog.stop_reading_ahead()
        free_after(error)
        raise


def uploader_for(device: str | int) -> Callable[[Catalog, int, object], torch.Tensor | None] | None:
    """Return None for a device that surely has no ring. This does not start CUDA."""
    is_host = device == "cpu" and _gpu.stream_for(device) is None
    return None if is_host else functools.partial(upload, device)
