"""Making `import safetensors` give tensorkeep.

`_stand_in/` holds a small package of that name and its distribution's metadata. With that folder
early on the path, every way of finding a package finds it, and child processes do too. The
metadata is an `.egg-info`, as a wheel cannot hold a second `.dist-info`.
"""

import os
import sys
from importlib.machinery import PathFinder

from tensorkeep import _hooks
from tensorkeep._errors import SafetensorError

_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_stand_in")


class TooLateError(SafetensorError, RuntimeError):
    """The real package is in use already."""


def _check_in_time() -> None:
    loaded = sys.modules.get("safetensors")
    if loaded is not None and not hasattr(loaded, "__tensorkeep__"):
        raise TooLateError(
            "tensorkeep.install() was called too late: safetensors is already imported, and the "
            "modules that imported it would keep it. Call install() before importing them, or "
            "start the program with `python -m tensorkeep.run`"
        )


def _put_on_path() -> None:
    if _FOLDER in sys.path:
        sys.path.remove(_FOLDER)
    # Programs take the first entry to be their own folder, so it stays first if it can.
    first_has_it = PathFinder.find_spec("safetensors", sys.path[:1]) is not None
    sys.path.insert(0 if first_has_it else 1, _FOLDER)

    inherited = os.environ.get("PYTHONPATH")
    others = [each for each in inherited.split(os.pathsep) if each != _FOLDER] if inherited else []
    os.environ["PYTHONPATH"] = os.pathsep.join([_FOLDER, *others])


def install() -> None:
    """Make `safetensors` and its submodules resolve to tensorkeep, here and in child processes.

    Call it before anything imports `safetensors`; otherwise it raises `RuntimeError`.
    """
    _check_in_time()
    _put_on_path()
    if sys.modules.get("safetensors") is None:
        sys.modules.pop("safetensors", None)
        # Once it is imported, later changes to the path cannot undo the redirect.
        __import__("safetensors")
    _hooks.enable()
