"""Every row of the benchmark. Each module here has a list, `CASES`."""

import pkgutil
from importlib import import_module

from case import Case

_MODULES = sorted(
    (each.name for each in pkgutil.iter_modules(__path__)), key=lambda name: name != "files"
)
CASES: dict[str, Case] = {
    case.key: case for name in _MODULES for case in import_module(f"{__name__}.{name}").CASES
}
