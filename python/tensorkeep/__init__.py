"""Store and load model weights. This module stands in for `safetensors`."""

from tensorkeep._errors import SafetensorError
from tensorkeep._native import version as __version__
from tensorkeep._raw import TensorSpec, deserialize, serialize, serialize_file
from tensorkeep._safe_open import _safe_open_handle, safe_open  # noqa: F401
from tensorkeep._threads import num_threads, set_num_threads

__all__ = [
    "SafetensorError",
    "TensorSpec",
    "__version__",
    "deserialize",
    "num_threads",
    "safe_open",
    "serialize",
    "serialize_file",
    "set_num_threads",
]
