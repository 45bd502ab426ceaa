"""Which file system serves a URL, and under which path."""

import concurrent.futures.thread  # noqa: F401  # see `_finish_saves_before_executors`
import contextlib
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import fsspec
from fsspec.config import apply_config

from tensorkeep._state.background import wait_for_all_saves
from tensorkeep._stores.faults import StoreError, scrubbed, secrets_in
from tensorkeep._stores.systems import System, is_a, is_from
from tensorkeep._stores.urls import Url

# A load keeps up to twice 32 requests in flight, and botocore's default is 10.
_S3_CONNECTIONS = 64


def _finish_saves_before_executors() -> None:
    """Python stops its executors before it joins threads, and asyncio looks up hosts in one.

    These hooks run last to first, so ours must be added after that of `concurrent.futures`.
    """
    with contextlib.suppress(AttributeError, RuntimeError):  # it is exiting already
        threading._register_atexit(wait_for_all_saves)  # type: ignore[attr-defined]


_finish_saves_before_executors()


class Mount(NamedTuple):
    system: System
    path_of: Callable[[Url], str]


def _own_path(fs: Any, url: Url) -> str:
    """The scheme need not be one that the file system knows."""
    protocols = [fs.protocol] if isinstance(fs.protocol, str) else fs.protocol
    text = url.text if url.scheme in protocols else url.authority + url.path
    # The file system would ignore another server's name, and use a file of its own server.
    if url.scheme in protocols or url.is_azure:
        named = fs._get_kwargs_from_urls(url._replace(path="/").text)
        for setting in ("host", "account_name"):
            own = getattr(fs, setting, None)
            if own and named.get(setting, own).lower() != own.lower():
                raise StoreError(
                    "invalid_argument",
                    f"the file system that was added for {url.scheme}:// is that of {own!r}. Add "
                    "one for this URL under another scheme",
                )
    return str(fs._strip_protocol(text))


def added(fs: Any, thread_safe: bool | None) -> Mount:
    """Wrappers are taken off, since the inner file system decides how to read and write."""
    if not isinstance(fs, fsspec.AbstractFileSystem):
        raise TypeError(f"add_store takes a file system of fsspec, not {type(fs).__name__}")
    if is_a(type(fs), "AsyncFileSystemWrapper"):
        return added(fs.sync_fs, thread_safe)
    if is_a(type(fs), "CachingFileSystem"):
        raise ValueError(
            "a caching file system can give an old copy of a file that has been replaced. "
            "Give add_store the file system behind the cache"
        )
    if getattr(fs, "asynchronous", False):
        raise ValueError("add_store needs a file system that was made with asynchronous=False")
    if is_a(type(fs), "DirFileSystem"):
        inner, root = added(fs.fs, thread_safe), fs.path.rstrip("/")

        def path_in_root(url: Url) -> str:
            name = (url.authority + url.path).strip("/")
            if ".." in name.split("/"):
                raise StoreError("invalid_argument", "`..` leads out of the store. Leave it out")
            path = f"{root}/{name}".rstrip("/") if fs.path else name
            return (
                inner.path_of(Url("dir", "", path)) if is_a(type(fs.fs), "DirFileSystem") else path
            )

        return Mount(inner.system, path_in_root)
    return Mount(System.of(fs, thread_safe), lambda url: _own_path(fs, url))


def class_for(scheme: str) -> Any:
    """Return None if fsspec does not know the scheme."""
    if scheme not in fsspec.registry and scheme not in fsspec.available_protocols():
        return None
    try:
        return fsspec.get_filesystem_class(scheme)
    except ImportError as error:
        missing = getattr(error.__cause__, "name", None) or ""
        package = f"the package {missing.partition('.')[0]}" if missing else "a package"
        raise StoreError(
            "unsupported",
            f"{scheme}:// needs {package}, which cannot be imported ({scrubbed(error)})",
        ) from None


_systems: dict[tuple[type, str], System] = {}


def _connect(kind: Any, options: dict[str, Any]) -> Any:
    if is_from(kind, "s3fs"):
        given = options.get("config_kwargs") or {}
        options = options | {"config_kwargs": {"max_pool_connections": _S3_CONNECTIONS, **given}}
    # A cached instance might be in use on another thread, or in a transaction.
    return kind(**options, skip_instance_cache=True)


def by_scheme(kind: Any, url: Url) -> Mount:
    """The settings come from fsspec's configuration and the URL's authority, never its path."""
    options = apply_config(kind, kind._get_kwargs_from_urls(url._replace(path="/").text))
    key = kind, repr(sorted(options.items()))
    if key not in _systems:
        made = System(kind, lambda: _connect(kind, options), list(secrets_in(options)), None)
        _systems.setdefault(key, made)
    return Mount(_systems[key], lambda url: str(kind._strip_protocol(url.text)))
