"""Lightning's checkpoints as saved states, with no pickle. See docs/trainers.md."""

from tensorkeep._frameworks import require as _require

_require("torch", "torch")
_require("fsspec", "lightning")

from tensorkeep.lightning._hooks import enable as _enable
from tensorkeep.lightning._plugin import CheckpointIO

__all__ = ["CheckpointIO"]

_enable()
