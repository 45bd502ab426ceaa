"""What checksums cost: the peer is tensorkeep without them."""

from functools import partial
from pathlib import Path

import inputs
from case import Case, Digest, digest_tensors, touch_pages
from meter import Meter


def checksummed(folder: Path) -> Path:
    import tensorkeep

    path = folder / "llama-checksums.safetensors"
    if not path.exists():
        tensorkeep.convert(inputs.llama(folder), path, checksum=True)
    return path


def load(meter: Meter, verify: bool) -> Digest:
    from tensorkeep.torch import load_file

    with meter.timed():
        tensors = load_file(meter.source, backend="pread", verify=verify)
        touch_pages(tensors)
    return partial(digest_tensors, tensors)


def save(meter: Meter, checksum: bool) -> Digest:
    from tensorkeep.torch import load_file, save_file

    tensors = load_file(meter.source, backend="pread")
    with meter.timed():
        save_file(tensors, meter.output, checksum=checksum)
    return lambda: digest_tensors(load_file(meter.output, verify=checksum))


CASES = [
    Case(
        "verify",
        "Load 2 GB with `verify=True`, warm",
        checksummed,
        partial(load, verify=True),
        {"tensorkeep, without": partial(load, verify=False)},
        "0.87x",
    ),
    Case(
        "checksum",
        "Save 2 GB with `checksum=True`",
        inputs.llama,
        partial(save, checksum=True),
        {"tensorkeep, without": partial(save, checksum=False)},
        "0.87x",
    ),
]
