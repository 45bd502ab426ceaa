"""Store and load model weights. This module stands in for `safetensors`."""

from tensorkeep._errors import SafetensorError
from tensorkeep._native import version as __version__
from tensorkeep._prefetch import PrefetchLoader
from tensorkeep._raw import TensorSpec, deserialize, serialize, serialize_file
from tensorkeep._safe_open import PySafeSlice, _safe_open_handle, safe_open  # noqa: F401
from tensorkeep._tensor_meta import TensorMeta
from tensorkeep._threads import num_threads, set_num_threads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tensorkeep._checkpoint import Checkpoint
    from tensorkeep._checkpoint import open as open
    from tensorkeep._convert import ConvertReport, convert, merge
    from tensorkeep._install import install
    from tensorkeep._lazy_tensor import LazyTensor, concatenate, weighted_sum
    from tensorkeep._limits import get_limit, limits, set_limit
    from tensorkeep._plans import plan_for
    from tensorkeep._scan import ScanReport, scan
    from tensorkeep._state.background import PendingSave
    from tensorkeep._state.classes import register_classes
    from tensorkeep._state.record import Record, RecordWarning
    from tensorkeep._stores.table import add_store
    from tensorkeep._writer import Writer

# Loaded at first use, which keeps the import quick.
_LAZY = {
    "Checkpoint": "_checkpoint",
    "ConvertReport": "_convert",
    "convert": "_convert",
    "merge": "_convert",
    "LazyTensor": "_lazy_tensor",
    "concatenate": "_lazy_tensor",
    "weighted_sum": "_lazy_tensor",
    "PendingSave": "_state.background",
    "Record": "_state.record",
    "RecordWarning": "_state.record",
    "register_classes": "_state.classes",
    "Writer": "_writer",
    "add_store": "_stores.table",
    "get_limit": "_limits",
    "install": "_install",
    "limits": "_limits",
    "set_limit": "_limits",
    "open": "_checkpoint",
    "plan_for": "_plans",
    "ScanReport": "_scan",
    "scan": "_scan",
}

# Without `open`, which would hide the built-in after `import *`.
__all__ = [
    "Checkpoint",
    "ConvertReport",
    "LazyTensor",
    "PendingSave",
    "PrefetchLoader",
    "PySafeSlice",
    "Record",
    "RecordWarning",
    "SafetensorError",
    "ScanReport",
    "TensorMeta",
    "TensorSpec",
    "Writer",
    "__version__",
    "add_store",
    "concatenate",
    "convert",
    "deserialize",
    "get_limit",
    "install",
    "limits",
    "merge",
    "num_threads",
    "plan_for",
    "register_classes",
    "safe_open",
    "scan",
    "serialize",
    "serialize_file",
    "set_limit",
    "set_num_threads",
    "weighted_sum",
]


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(__import__(f"{__name__}.{_LAZY[name]}", fromlist=[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
