"""S3 and the Hub, through a server on loopback that is as slow as a distant one."""

import contextlib
import os
import sys
import time
import urllib.request
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import inputs
import s3_peers
import slow_s3
from case import CLI, Case, Digest, digest_tensors, touch_pages
from cases.ranks import BY_ROWS, joined_group
from meter import Meter

# Our default, and boto3's.
MANY, FEW = 32, 10


def _find_s3fs() -> None:
    """`make bench` installs it apart, since it needs a botocore of its own."""
    sys.path.insert(0, str(Path(__file__).parents[2] / "build/clouds"))


def _use(endpoint: str) -> None:
    os.environ |= {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "key",
        "AWS_SECRET_ACCESS_KEY": "secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "HF_ENDPOINT": endpoint,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
    }


@contextlib.contextmanager
def _served(meter: Meter, connections: int = 1000) -> Iterator[str]:
    """Give the URL of the source. The note gets what the server sent."""
    with slow_s3.started(meter.source.parent, connections) as endpoint:
        _use(endpoint)
        yield f"s3://bucket/{meter.source.name}"
        meter.note += urllib.request.urlopen(f"{endpoint}/ranges").read().decode()


@contextlib.contextmanager
def _timed(meter: Meter) -> Iterator[None]:
    with meter.timed():
        start = time.process_time()
        yield
        meter.note = f"{time.process_time() - start:.2f} s of CPU; "


def load(connections: int, meter: Meter, through_fsspec: bool = False) -> Digest:
    import tensorkeep.torch

    if connections != MANY:
        tensorkeep.set_num_threads(connections)
    with _served(meter, connections) as url:
        if through_fsspec:
            _find_s3fs()
            pool = {"max_pool_connections": 2 * connections}
            files = import_module("s3fs").S3FileSystem(config_kwargs=pool)
            files.connect()
            tensorkeep.add_store("s3", files)
        with _timed(meter):
            tensors = tensorkeep.torch.load_file(url)
            touch_pages(tensors)
    return partial(digest_tensors, tensors)


def load_with(peer: s3_peers.Peer, connections: int, meter: Meter) -> Digest:
    import_module("safetensors.torch")
    # Run:ai's streamer opens more connections than it is told to, so the server sets the limit.
    with _served(meter, connections):
        load_key = peer(connections)
        with _timed(meter):
            tensors = load_key(meter.source.name)
            touch_pages(tensors)
        return partial(str, digest_tensors(tensors))


def load_share(meter: Meter) -> Digest:
    import tensorkeep.torch

    with _served(meter) as url, meter.timed():
        tensors = tensorkeep.torch.load_rank(url, {"*": 0}, 3, 8)
    meter.note += f"; needed: {sum(each.nbytes for each in tensors.values()) / 1e6:.2f} MB"
    return partial(digest_tensors, tensors)


def run_command(command: str, outputs: list[str], meter: Meter) -> Digest:
    with _served(meter) as url:
        meter.run([CLI, command, url, *outputs])
    return str


def convert_from_hub(meter: Meter) -> Digest:
    with _served(meter):
        url = f"hf://owner/{meter.source.name}"
        meter.run([CLI, "convert", url, f"{meter.output}/", "--dtype", "f16"])
    return str


def distributed_checkpoint(package: str, action: str, meter: Meter) -> Digest:
    import torch
    from torch.distributed.device_mesh import init_device_mesh

    from tensorkeep.torch import dcp as ours
    from tensorkeep.torch import load_rank

    dist = joined_group()
    dcp = import_module("torch.distributed.checkpoint")
    state: dict[str, Any] = load_rank(meter.source, BY_ROWS, mesh=init_device_mesh("cpu", (2,)))
    url = f"s3://bucket/{slow_s3.KEPT}checkpoint"
    with contextlib.ExitStack() as stack:
        is_first = dist.get_rank() == 0
        endpoint = [is_first and stack.enter_context(slow_s3.started(meter.source.parent))]
        dist.broadcast_object_list(endpoint)
        _use(str(endpoint[0]))
        if package == "tensorkeep":
            saving = {"storage_writer": ours.StorageWriter(url), "planner": ours.SavePlanner()}
            loading = {"storage_reader": ours.StorageReader(url), "planner": ours.LoadPlanner()}
        else:
            saving, loading = _torchs_storage(url, tuned=package == "tuned")
        with meter.timed(dist.barrier) if action == "save" else contextlib.nullcontext():
            dcp.save(state, **saving)
        with torch.no_grad():
            for tensor in state.values():
                tensor.zero_()
        with meter.timed(dist.barrier) if action == "load" else contextlib.nullcontext():
            dcp.load(state, **loading)
        dist.barrier()
    dist.destroy_process_group()
    return partial(digest_tensors, {name: tensor.to_local() for name, tensor in state.items()})


def _torchs_storage(url: str, tuned: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    _find_s3fs()
    library = import_module("torch.distributed.checkpoint._fsspec_filesystem")
    # Or the server would have to decode uploads that come in chunks.
    config: dict[str, Any] = {"request_checksum_calculation": "when_required"}
    options = {"config_kwargs": config | {"max_pool_connections": MANY}}
    # The fastest of those tried: 16 to 64 threads, and blocks of 8 to 50 MiB.
    writing = {"thread_count": MANY, "default_block_size": 8 << 20} if tuned else {}
    writer = library.FsspecWriter(url, **writing, **options)
    writer.fs.fs.connect()
    return {"storage_writer": writer}, {"storage_reader": library.FsspecReader(url, **options)}


def _load_row(key: str, connections: int) -> Case:
    peers = {
        "boto3": s3_peers.boto3,
        "obstore": s3_peers.obstore,
        "Run:ai Model Streamer": s3_peers.streamer,
    }
    return Case(
        key,
        f"Load 2 GB from S3 on {connections} connections",
        inputs.llama,
        partial(load, connections),
        {name: partial(load_with, peer, connections) for name, peer in peers.items()},
        "no slower, half the CPU",
    )


CASES = [
    _load_row("s3", MANY),
    _load_row("s3-equal", FEW),
    Case(
        "s3-fsspec",
        "Load 2 GB through fsspec (s3fs)",
        inputs.llama,
        partial(load, MANY, through_fsspec=True),
        {"tensorkeep's own S3": partial(load, MANY)},
        "0.77x",
    ),
    Case("s3-rank", "Rank 3 of 8 from S3, by rows", inputs.llama, load_share, {}, "sends 1.1x"),
    Case(
        "s3-inspect",
        "`inspect` in S3",
        inputs.llama,
        partial(run_command, "inspect", []),
        {},
        "2 ranges",
    ),
    Case(
        "s3-convert",
        "Convert 2 GB from S3 to S3",
        inputs.llama,
        partial(run_command, "convert", ["s3://bucket/out.safetensors", "--dtype", "f16"]),
        {},
        "1.3x the limit; 256 MB",
    ),
    *(
        Case(
            f"s3-dcp-{action}",
            f"`dcp.{action}` with S3, 2 GB on 2 ranks",
            inputs.llama,
            partial(distributed_checkpoint, "tensorkeep", action),
            {
                f"`Fsspec{peer}`": partial(distributed_checkpoint, "torch", action),
                f"`Fsspec{peer}`, {MANY} files a rank": partial(
                    distributed_checkpoint, "tuned", action
                ),
            },
            "2x",
            ranks=2,
            most_rounds=3,
        )
        for action, peer in [("save", "Writer"), ("load", "Reader")]
    ),
    Case(
        "hub-convert",
        "Convert 8 GB from the Hub",
        inputs.llama_shards,
        convert_from_hub,
        {},
        "one resolve a file",
        most_rounds=3,
    ),
]
