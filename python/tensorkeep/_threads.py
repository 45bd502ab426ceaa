"""The thread count."""

from tensorkeep import _native


def num_threads() -> int:
    """Return how many threads compute at once."""
    return _native.num_threads()


def set_num_threads(count: int) -> None:
    """Cap the threads of every later call. 0 restores the default."""
    if count < 0:
        raise ValueError(f"the thread count must be 0 or more, not {count}")
    _native.set_num_threads(count)
