"""Making `import safetensors` give tensorkeep.

`_stand_in/` holds a small package of that name and its distribution's metadata. With that folder
early on the path, every way of finding a package finds it, and child processes do too. The
metadata is an `.egg-info`, as a wheel cannot hold a second `.dist-info`.
"""

import os
import sys
from collections.abc import Iterable
from importlib.machinery import PathFinder

from tensorkeep import _hooks
from tensorkeep._errors import SafetensorError
from tensorkeep._hooks import torch_settings

_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_stand_in")
# A child process that imports only torch would never look there. It runs this folder's one file.
_STARTUP_FOLDER = os.path.join(os.path.dirname(_FOLDER), "_startup")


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


def _redirect_torch() -> None:
    inherited = os.environ["PYTHONPATH"].split(os.pathsep)
    first, *others = [each for each in inherited if each != _STARTUP_FOLDER]
    os.environ["PYTHONPATH"] = os.pathsep.join([first, _STARTUP_FOLDER, *others])
    torch_settings.enable()


def install(
    *,
    torch: bool = False,
    allow: str | Iterable[str] = (),
    pickle_save: bool = False,
    pickle_load: bool = False,
    durable: bool = True,
) -> None:
    """Make `safetensors` and its submodules resolve to tensorkeep, here and in child processes.

    Call it before anything imports `safetensors`; otherwise it raises `RuntimeError`.

    With `torch`, `torch.save` writes saved states, and `torch.load` reads those and pickles and
    runs nothing from either. `allow` names classes to rebuild, as `register_classes` takes them.
    `pickle_save` leaves to torch a save that needs code, and `pickle_load` a pickle that does; each
    then warns. `durable=False` skips `torch.save`'s flush to the device.
    """
    if not torch and (pickle_save or pickle_load or not durable):
        raise ValueError("pickle_save, pickle_load and durable need torch=True")
    names = list(map(torch_settings.check_name, [allow] if isinstance(allow, str) else allow))
    _check_in_time()
    _put_on_path()
    if sys.modules.get("safetensors") is None:
        sys.modules.pop("safetensors", None)
        # Once it is imported, later changes to the path cannot undo the redirect.
        __import__("safetensors")
    _hooks.enable()
    torch_settings.add(names, pickle_save=pickle_save, pickle_load=pickle_load, durable=durable)
    if torch:
        _redirect_torch()
