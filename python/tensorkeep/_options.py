"""Options as the native library takes them."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from tensorkeep import _dtypes, _native
from tensorkeep._typing import Adapters, Metadata


def is_path(given: object) -> bool:
    return isinstance(given, str | bytes | os.PathLike)


def _is_scaled_path(given: Any) -> bool:
    is_pair = isinstance(given, tuple | list) and len(given) == 2
    return is_pair and is_path(given[0]) and hasattr(given[1], "__float__")


def _scaled_adapters(given: Any) -> list[tuple[Any, float]]:
    if given is None:
        return []
    if isinstance(given, Mapping):
        given = given.items()
    elif is_path(given) or _is_scaled_path(given) or not isinstance(given, Iterable):
        given = [given]
    pairs = [(each, 1) if is_path(each) else each for each in given]
    for pair in pairs:
        if not _is_scaled_path(pair):
            raise TypeError(f"an adapter must be a path, a URL or (path, scale), not {pair!r}")
    return [(path, float(scale)) for path, scale in pairs]


def open_options(
    format: str | None = None,
    skip_unsupported: bool = False,
    max_bytes: int | str | None = None,
    dequantize: bool = False,
    separator: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    index: bool | None = None,
    verify: bool = False,
    variant: str | None = None,
    adapters: Adapters = None,
) -> dict[str, Any]:
    for name, answer in (("header", header), ("index", index)):
        # To pandas, header=0 means that there is one.
        if answer is not None and not isinstance(answer, bool):
            raise TypeError(f"{name} must be True, False or None, not {answer!r}")
    size = None if max_bytes is None else str(max_bytes)
    return {
        "format": format or "",
        "skip_unsupported": bool(skip_unsupported),
        "max_bytes": size,
        "read_ahead": True,
        "dequantize": bool(dequantize),
        "separator": separator,
        "decimal": decimal,
        "header": header,
        "index": index,
        "verify": bool(verify),
        "variant": variant or "",
        "adapters": _scaled_adapters(adapters),
    }


def save_options(
    max_shard_size: int | str | None,
    metadata: Metadata,
    dry_run: bool,
    force: bool,
    durable: bool,
    checksum: bool,
) -> dict[str, Any]:
    return {
        "max_shard_size": None if max_shard_size is None else str(max_shard_size),
        "metadata": metadata,
        "dry_run": bool(dry_run),
        "force": bool(force),
        "durable": bool(durable),
        "checksum": bool(checksum),
    }


def weights_from(given: Iterable[float]) -> list[float]:
    """Iterating over text, a mapping or a set would give numbers that the caller did not mean."""
    if isinstance(given, str | bytes | Mapping | set | frozenset) or not isinstance(
        given, Iterable
    ):
        raise TypeError(f"weights must be a list of numbers, one for each input, not {given!r}")
    return [float(each) for each in given]


def check_ordered(given: object, what: str) -> None:
    """Refuse a mapping, whose values would be dropped, and a set, which has no first item."""
    if isinstance(given, Mapping | set | frozenset):
        raise TypeError(
            f"{what} must be a list, not a {type(given).__name__}. Give any weights as `weights=`"
        )


def globs(given: str | Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _type_named(given: object) -> str | None:
    if isinstance(given, str) and _native.is_gguf_type(given):
        return given
    return _dtypes.cast_target(given)


def dtype_rules(given: Mapping[str, object] | None) -> list[tuple[str, str | None]]:
    return [(glob, _type_named(each)) for glob, each in (given or {}).items()]
