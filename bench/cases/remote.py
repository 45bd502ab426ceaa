"""Loading from S3, through a server on loopback that is as slow as a distant one."""

import contextlib
import os
import time
import urllib.request
from collections.abc import Iterator
from functools import partial
from importlib import import_module

import inputs
import slow_s3
from case import CLI, Case, Digest, digest_tensors, touch_pages
from meter import Meter

# boto3's default.
CONNECTIONS = 10


@contextlib.contextmanager
def _served(meter: Meter, connections: int | None = None) -> Iterator[str]:
    """Give the URL of the source. The note gets what the server sent."""
    with slow_s3.started(meter.source.parent, connections or 1000) as endpoint:
        os.environ |= {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": "key",
            "AWS_SECRET_ACCESS_KEY": "secret",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING": "0",
        }
        yield f"s3://bucket/{meter.source.name}"
        meter.note += urllib.request.urlopen(f"{endpoint}/ranges").read().decode()


@contextlib.contextmanager
def _timed(meter: Meter) -> Iterator[None]:
    with meter.timed():
        start = time.process_time()
        yield
        meter.note = f"{time.process_time() - start:.2f} s of CPU; "


def load(connections: int | None, meter: Meter) -> Digest:
    import tensorkeep.torch

    if connections:
        tensorkeep.set_num_threads(connections)
    with _served(meter, connections) as url, _timed(meter):
        tensors = tensorkeep.torch.load_file(url)
        touch_pages(tensors)
    return partial(digest_tensors, tensors)


def with_boto3(meter: Meter) -> Digest:
    from safetensors.torch import load_file

    with _served(meter):
        client = import_module("boto3").client("s3")
        with _timed(meter):
            client.download_file("bucket", meter.source.name, str(meter.output))
            tensors = load_file(meter.output)
            touch_pages(tensors)
    return partial(digest_tensors, tensors)


def with_streamer(meter: Meter) -> Digest:
    # It opens more connections than it is told to, so the server sets the limit.
    library = import_module("runai_model_streamer")
    with (
        _served(meter, CONNECTIONS) as url,
        library.SafetensorsStreamer() as streamer,
        _timed(meter),
    ):
        streamer.stream_file(url)
        # Its tensors are views of a buffer that it reuses.
        tensors = {name: each.clone() for name, each in streamer.get_tensors()}
    return partial(digest_tensors, tensors)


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


CASES = [
    Case(
        "s3",
        "Load 2 GB from S3",
        inputs.llama,
        partial(load, None),
        {"boto3 and `load_file`": with_boto3},
        "2x",
    ),
    Case(
        "s3-equal",
        f"Load 2 GB from S3 on {CONNECTIONS} connections",
        inputs.llama,
        partial(load, CONNECTIONS),
        {"boto3 and `load_file`": with_boto3, "Run:ai Model Streamer": with_streamer},
        "no slower, less CPU",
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
        "256 MB",
    ),
]
