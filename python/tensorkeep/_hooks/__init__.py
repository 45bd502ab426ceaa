"""Hooks that send other libraries' weights to a GPU through the ring of pinned buffers.

Those libraries ask for CPU tensors and copy them, so only they know where a tensor is going. Each
has a module here, with the `RELEASES` whose source was read and a `hook` that wraps its loader.
"""

import os
import sys

from tensorkeep._hooks.after_import import AfterImport

_LOADERS = ("transformers.core_model_loading", "diffusers.models.modeling_utils")


def _release_of(library: str) -> tuple[int, int] | None:
    """Return the major and minor version, or None for a build that is not a release."""
    parts = str(getattr(sys.modules.get(library), "__version__", "")).partition("+")[0].split(".")
    if len(parts) != 3 or not all(part.isdecimal() for part in parts):
        return None
    return int(parts[0]), int(parts[1])


def _hook(loader: str) -> None:
    library = loader.partition(".")[0]
    ours = __import__(f"{__name__}.{library}", fromlist=["hook"])
    if _release_of(library) in ours.RELEASES:
        ours.hook(sys.modules[loader])


def enable() -> None:
    """Hook each library now, or when the program imports it. This imports none of them."""
    if os.environ.get("TENSORKEEP_HOOKS") != "0":
        AfterImport(_LOADERS, _hook).start()
