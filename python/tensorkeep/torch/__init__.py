"""Save and load PyTorch tensors. This module stands in for `safetensors.torch`."""

from tensorkeep._frameworks import require as _require

_require("torch", "torch")

from tensorkeep import TensorSpec, deserialize, safe_open, serialize, serialize_file
from tensorkeep.torch import _compat, _sharing
from tensorkeep.torch._files import load, load_file, save, save_file
from tensorkeep.torch._gpu import release_pinned_memory
from tensorkeep.torch._iterate import iterate_weights
from tensorkeep.torch._load_model import load_model
from tensorkeep.torch._loading import load_tensors as _load_tensors  # noqa: F401
from tensorkeep.torch._ranks.load_distributed import load_distributed
from tensorkeep.torch._ranks.load_rank import load_rank
from tensorkeep.torch._save_model import save_model
from tensorkeep.torch._shards import save_sharded
from tensorkeep.torch._sharing import storage_ptr, storage_size
from tensorkeep.torch._state import load_state, save_state
from tensorkeep.torch._tensors import adapter_for as _adapter_for  # noqa: F401
from tensorkeep.torch._tensors import checked_view_of as _view_of  # noqa: F401
from tensorkeep.torch._uploads import uploader_for as _uploader_for  # noqa: F401

# Private in the reference, but other libraries import them.
_SIZE = _compat.SIZES
_TYPES = _compat.TYPES
_end_ptr = _sharing.end_address
_find_shared_tensors = _sharing.find_shared
_getdtype = _compat.dtype_named
_is_complete = _sharing.is_complete
_remove_duplicate_names = _sharing.duplicate_names
_to_ndarray = _compat.to_bytes_array

__all__ = [
    "TensorSpec",
    "deserialize",
    "iterate_weights",
    "load",
    "load_distributed",
    "load_file",
    "load_model",
    "load_rank",
    "load_state",
    "release_pinned_memory",
    "safe_open",
    "save",
    "save_file",
    "save_model",
    "save_sharded",
    "save_state",
    "serialize",
    "serialize_file",
    "storage_ptr",
    "storage_size",
]
