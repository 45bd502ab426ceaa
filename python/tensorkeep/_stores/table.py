"""What the native library asks of a URL that fsspec serves, and `add_store`.

The other modules import fsspec, so they are loaded only once it is known to be there.
"""

from __future__ import annotations

import importlib.util
from typing import TYPE_CHECKING, Any

from tensorkeep import _native
from tensorkeep._stores.faults import StoreError
from tensorkeep._stores.systems import (
    System,
    can_write,
    forget_listings,
    fresh_info,
    has_buckets,
    is_from,
    remove_file,
)
from tensorkeep._stores.urls import Url

if TYPE_CHECKING:
    from tensorkeep._stores.mounts import Mount
    from tensorkeep._stores.reading import File
    from tensorkeep._stores.upload import Upload

_PACKAGES = {
    "gs": "gcsfs",
    "gcs": "gcsfs",
    "az": "adlfs",
    "abfs": "adlfs",
    "abfss": "adlfs",
    "s3a": "s3fs",
}
_added: dict[str, Mount] = {}


def add_store(scheme: str, file_system: Any, *, thread_safe: bool | None = None) -> None:
    """Serve `scheme://` from a file system of fsspec, in this process and those forked from it.

    It takes the place of any store that did, such as that of "s3". `thread_safe` says whether
    threads may call it at once; by default, only asynchronous, local and Arrow's file systems are.
    """
    from tensorkeep._stores import mounts

    mount = _added[str(scheme).lower()] = mounts.added(file_system, thread_safe)
    _native.add_store(scheme, can_write(mount.system.kind))


add_store.__module__ = "tensorkeep"


def is_writable(text: str) -> bool | None:
    """Return None if fsspec does not know the scheme."""
    url = Url.parse(text)
    if "::" in url.scheme:
        url.check()
    if importlib.util.find_spec("fsspec") is None:
        also = f" {_PACKAGES[url.scheme]}" if url.scheme in _PACKAGES else ""
        raise StoreError(
            "unsupported",
            f"the scheme {url.scheme}:// is not supported without the package fsspec. Check the "
            f"scheme, or run `pip install fsspec{also}`",
        )
    from tensorkeep._stores import mounts

    kind = mounts.class_for(url.scheme)
    if kind is None and url.scheme in _PACKAGES:  # fsspec learns of some only from their package
        raise StoreError(
            "unsupported",
            f"{url.scheme}:// needs the package {_PACKAGES[url.scheme]}. Install it with pip",
        )
    if kind is None:
        return None
    url.check()
    return can_write(kind)


def _mount_of(url: Url) -> Mount:
    from tensorkeep._stores import mounts

    url.check()
    return _added.get(url.scheme) or mounts.by_scheme(mounts.class_for(url.scheme), url)


def _place(text: str) -> tuple[System, str]:
    url = Url.parse(text)
    system, path_of = _mount_of(url)
    path = path_of(url)
    # A file system that takes no password sees it as part of the path, and may repeat that.
    if url.password and url.password not in system.secrets:
        system.secrets.append(url.password)
    # Some drop what follows a `#` or a `?`, and would use another file.
    if not path.strip("/").endswith(url.path.strip("/")):
        raise StoreError(
            "invalid_argument",
            f"{system.kind.__name__} would take this name for that of another file. Rename it",
        )
    return system, path.rstrip("/") or path


def _file_to_change(text: str) -> tuple[System, str]:
    system, path = _place(text)
    # To gcsfs, removing a path with no key means removing the bucket.
    if text.endswith("/") or (has_buckets(system.kind) and "/" not in path.strip("/")):
        raise StoreError("invalid_argument", "this is a folder. Name a file in it")
    return system, path


def with_path(text: str) -> str:
    """The native library takes `memory://model.bin` for a bucket, but not `memory:///model.bin`."""
    url = Url.parse(text)
    if url.path or "." not in url.authority or "@" in url.authority:
        return text
    moved, path_of = Url(url.scheme, "", f"/{url.authority}"), _mount_of(url).path_of
    return moved.text if path_of(moved) == path_of(url) else text


def identity(text: str) -> str:
    """A file's name in a model has lost its user and password, so those do not count."""
    url = Url.parse(text)
    path = _mount_of(url).path_of(url).strip("/")
    is_host_in_path = path.endswith((url.host + url.path).strip("/"))
    return f"{'' if is_host_in_path else url.host}|{path}"


def open_file(text: str) -> File:
    from tensorkeep._stores.reading import open_version

    return open_version(*_place(text), Url.parse(text).shown())


def list_folder(text: str) -> list[tuple[str, int, bool, bool]]:
    """Return each entry's name, its size, and whether it is a folder or a special file."""
    system, path = _place(text)
    rows = {}
    with system.using("list it") as fs:
        forget_listings(fs, path)
        try:
            entries = fs.ls(path, detail=True)
        except (FileNotFoundError, NotADirectoryError):
            return []
        finally:
            forget_listings(fs, path)  # or a check of a file's version might be answered from it
        for entry in entries:
            # A file lists itself, and so does the marker of a folder.
            if entry["name"].strip("/") == path.strip("/"):
                continue
            is_link = entry["type"] not in ("file", "directory") or entry.get("islink")
            info = (fresh_info(fs, entry["name"]) or {"type": "other"}) if is_link else entry
            name, kind = entry["name"].rstrip("/").rpartition("/")[2], info["type"]
            is_folder = kind == "directory"
            size = int(info.get("size") or 0)
            rows[name, is_folder] = name, size, is_folder, not is_folder and kind != "file"
    return list(rows.values())


def create(text: str, durable: bool, expects_new: bool) -> Upload:
    from tensorkeep._stores.adlfs_upload import AzureUpload
    from tensorkeep._stores.moved_upload import MovedUpload
    from tensorkeep._stores.s3fs_upload import S3Upload

    system, path = _file_to_change(text)
    if is_from(system.kind, "s3fs"):
        return S3Upload(system, path, durable, expects_new)
    if is_from(system.kind, "adlfs"):
        return AzureUpload(system, path, durable, expects_new)
    return MovedUpload(system, path, durable, expects_new)


def remove(text: str) -> None:
    system, path = _file_to_change(text)
    with system.using("remove it") as fs:
        remove_file(fs, path)
