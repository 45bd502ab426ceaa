"""The names by which a file refers to classes, functions and constants."""

import sys

# Where releases of Python, NumPy and torch have kept the same thing.
_MOVED = {
    "__mp_main__": "__main__",
    "pathlib._local": "pathlib",
    "numpy.core.multiarray": "numpy._core.multiarray",
    "numpy.core.numeric": "numpy._core.numeric",
    "numpy.random._bit_generator": "numpy.random.bit_generator",
    "torch.tensor": "torch._tensor",
}


def joined(module: str, qualified: str) -> str:
    return f"{_MOVED.get(module, module)}:{qualified}"


def name_of(thing: object) -> str:
    """Return the stored name of a class or a function."""
    owner = getattr(thing, "__self__", None)
    module = getattr(thing, "__module__", None) or getattr(owner, "__module__", None)
    module = module or type(thing).__module__
    return joined(str(module), getattr(thing, "__qualname__", None) or thing.__name__)  # type: ignore[attr-defined]


def dotted(name: str) -> str:
    """Return a stored name as people and `add_safe_globals` write it."""
    module, _, qualified = name.partition(":")
    return f"{_MOVED.get(module, module)}.{qualified}"


def find_imported(name: str) -> object | None:
    """Look a dotted name up in the imported modules. `getattr` could import, so it is not used."""
    parts = name.split(".")
    for length in range(len(parts) - 1, 0, -1):
        found: object = sys.modules.get(".".join(parts[:length]))
        for part in parts[length:]:
            found = getattr(found, "__dict__", {}).get(part)
        if found is not None:
            return found
    return None
