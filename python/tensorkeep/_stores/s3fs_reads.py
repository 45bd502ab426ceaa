"""Ranges from s3fs, each as one streamed reply that names its version.

`cat_file` hides the reply's ETag, which costs a second request for each range, and it holds the
range in memory twice.
"""

from collections.abc import Iterator
from typing import Any

from fsspec.asyn import sync

from tensorkeep._stores.faults import ChangedError, StoreError

# Each batch costs a few switches between threads, and each thread of a load holds one.
_BATCH_BYTES = 2 << 20


def error_code(error: OSError) -> str | None:
    """S3's name for a failure that s3fs has raised as an `OSError`."""
    code: str | None = (
        (getattr(error.__cause__, "response", None) or {}).get("Error", {}).get("Code")
    )
    return code


async def _request(fs: Any, path: str, tag: str, start: int, end: int) -> Any:
    bucket, key, _ = fs.split_path(path)
    options = {"Range": f"bytes={start}-{end - 1}", "IfMatch": tag, **fs.req_kw}
    try:
        reply = await fs._call_s3("get_object", Bucket=bucket, Key=key, **options)
    except FileNotFoundError:
        raise ChangedError from None
    except OSError as error:
        if error_code(error) in ("PreconditionFailed", "InvalidRange"):
            raise ChangedError from None
        raise
    if reply.get("ETag", "").strip('"') != tag.strip('"'):
        reply["Body"].close()
        raise ChangedError
    if not reply.get("ContentRange", "").startswith(f"bytes {start}-{end - 1}/"):
        reply["Body"].close()
        raise StoreError(
            "unavailable",
            "the server sent other bytes than were asked for (a wrong Content-Range). Check it and "
            "any proxy, or download the file",
        )
    return reply["Body"]


async def _batch(body: Any, most: int) -> list[bytes]:
    pieces = []
    while most > 0:
        if not (piece := await body.read(most)):
            raise ConnectionError("the reply ended early")
        pieces.append(piece)
        most -= len(piece)
    return pieces


def stream(fs: Any, path: str, tag: str, start: int, end: int) -> Iterator[list[bytes]]:
    """Yield the range in order, and resume it after a broken connection."""
    loop, failures = fs.loop, 0
    while start < end:
        body = sync(loop, _request, fs, path, tag, start, end)
        try:
            while start < end:
                size = min(_BATCH_BYTES, end - start)
                yield sync(loop, _batch, body, size)
                start, failures = start + size, 0
        except Exception:
            if (failures := failures + 1) >= fs.retries:
                raise
        finally:
            loop.call_soon_threadsafe(body.close)
