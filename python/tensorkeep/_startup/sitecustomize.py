"""Redirects `torch.save` and `torch.load` in the children of a process that has done so.

Python runs the first `sitecustomize` on its path, so this one also runs the one that it hides.
"""

import importlib
import importlib.util
import os
import sys

_folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _folder]
_own = sys.modules.pop(__name__)
try:
    if importlib.util.find_spec(__name__) is not None:
        importlib.import_module(__name__)
finally:
    sys.modules.setdefault(__name__, _own)
    # A child of another environment may have no tensorkeep.
    if importlib.util.find_spec("tensorkeep") is not None:
        from tensorkeep._hooks import torch_settings

        torch_settings.enable()
