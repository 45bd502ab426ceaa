"""tensorkeep under the name `safetensors`. `tensorkeep.install()` puts it on the path."""

import importlib
import importlib.util
import os
import sys

if importlib.util.find_spec("tensorkeep") is None:
    # A child process of another environment inherited PYTHONPATH. It gets its own package.
    _folder = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _folder]
    del sys.modules[__name__]
    importlib.import_module(__name__)
else:
    from tensorkeep import (  # noqa: F401
        PrefetchLoader,
        PySafeSlice,
        SafetensorError,
        TensorMeta,
        TensorSpec,
        deserialize,
        safe_open,
        serialize,
        serialize_file,
    )
    from tensorkeep import __version__ as __tensorkeep__  # noqa: F401
    from tensorkeep._safe_open import _safe_open_handle  # noqa: F401

    # The release whose interface this is. Libraries choose their code path by it.
    __version__ = "0.9.0"

    from tensorkeep import _hooks

    _hooks.enable()
