"""Other clients of S3, each set up to load a safetensors file as fast as it can."""

import json
import mmap
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import Any

Tensors = dict[str, Any]
#: Makes a client for a number of connections, and returns the function that loads a key.
Peer = Callable[[int], Callable[[str], Tensors]]
_PIECE = 1 << 20


def _load_in_shares(
    size: int, connections: int, fill: Callable[[int, memoryview], None]
) -> Tensors:
    """One request on each connection, straight into huge pages, of which the tensors are views."""
    import safetensors.torch
    import torch

    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    pages.madvise(mmap.MADV_HUGEPAGE)
    memory, step = memoryview(pages), -(-size // connections)
    with ThreadPoolExecutor(connections) as pool:
        list(pool.map(lambda at: fill(at, memory[at:][:step]), range(0, size, step)))
    start = 8 + int.from_bytes(memory[:8], "little")
    tensors = {}
    for name, entry in json.loads(bytes(memory[8:start])).items():
        if name != "__metadata__":
            first, end = entry["data_offsets"]
            dtype = safetensors.torch._getdtype(entry["dtype"])
            values = torch.frombuffer(memory[start + first : start + end], dtype=dtype)
            tensors[name] = values.view(entry["shape"])
    return tensors


def boto3(connections: int) -> Callable[[str], Tensors]:
    config = import_module("botocore.config").Config(max_pool_connections=connections)
    client = import_module("boto3").client("s3", config=config)

    def load(key: str) -> Tensors:
        def fill(at: int, share: memoryview) -> None:
            wanted = f"bytes={at}-{at + len(share) - 1}"
            body = client.get_object(Bucket="bucket", Key=key, Range=wanted)["Body"]
            while share:
                share = share[body.readinto(share[:_PIECE]) :]

        size = client.head_object(Bucket="bucket", Key=key)["ContentLength"]
        return _load_in_shares(size, connections, fill)

    return load


def obstore(connections: int) -> Callable[[str], Tensors]:
    store = import_module("obstore.store").S3Store("bucket", client_options={"allow_http": True})

    def load(key: str) -> Tensors:
        def fill(at: int, share: memoryview) -> None:
            # With no least size, it hands over each piece as it came, and joins none.
            for piece in store.get(key, options={"range": (at, at + len(share))}).stream(0):
                share[: len(piece)] = piece
                share = share[len(piece) :]

        return _load_in_shares(store.head(key)["size"], connections, fill)

    return load


def streamer(connections: int) -> Callable[[str], Tensors]:
    part_bytes = str((8 if connections > 16 else 16) << 20)
    os.environ |= {
        "RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING": "0",
        # With room for the whole file, its tensors need no copy.
        "RUNAI_STREAMER_MEMORY_LIMIT": "-1",
        # The fastest of those tried: 1, 2 and 4 clients, and parts of 8 to 64 MiB.
        "RUNAI_STREAMER_OBJ_CONCURRENCY": "1",
        "RUNAI_STREAMER_CHUNK_BYTESIZE": part_bytes,
        "RUNAI_STREAMER_S3_CLIENT_PART_SIZE": part_bytes,
        "RUNAI_STREAMER_S3_TARGET_GBPS": "100",
        "RUNAI_STREAMER_S3_MAX_INFLIGHT_MIB": "4096",
        # Or it would give up on the requests that wait for the server's limit.
        "RUNAI_STREAMER_S3_REQUEST_TIMEOUT_MS": "60000",
    }
    client = import_module("runai_model_streamer").SafetensorsStreamer().__enter__()

    def load(key: str) -> Tensors:
        client.stream_file(f"s3://bucket/{key}")
        return dict(client.get_tensors())

    return load
