"""What a file may ask of a reader."""

from tensorkeep import _native


def limits() -> dict[str, int]:
    """Return every limit, by its name."""
    return {name: get_limit(name) for name in _native.limit_names()}


def get_limit(name: str) -> int:
    return _native.get_limit(name)


def set_limit(name: str, value: int) -> None:
    """Change a limit for every later call. 0 restores what the process started with."""
    if not 0 <= value < 1 << 64:
        raise ValueError(f"a limit must be a whole number from 0, not {value}")
    _native.set_limit(name, value)
