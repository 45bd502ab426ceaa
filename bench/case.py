"""What a row of the benchmark is made of."""

import hashlib
import os
import sysconfig
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

from meter import Meter

CLI = Path(sysconfig.get_path("scripts")) / "tensorkeep"
Digest = Callable[[], str]
# Does its set-up, times its work with the meter, and returns a function that digests the result.
Contender = Callable[[Meter], Digest]


@dataclass(frozen=True)
class Case:
    key: str
    title: str
    # Makes the input in the data folder, unless it is there.
    source: Callable[[Path], Path]
    ours: Contender
    # The ratio is to the fastest of these.
    peers: Mapping[str, Contender]
    target: str
    # Other calls of ours that have the same target. Each gets a ratio.
    also_ours: Mapping[str, Contender] = field(default_factory=dict)
    # Shown, and checked, but not part of the ratio.
    others: Mapping[str, Contender] = field(default_factory=dict)
    cold: bool = False
    large: bool = True
    # Runs only when it is named.
    on_request: bool = False
    # Gives the reason, if this machine cannot run the row.
    why_skipped: Callable[[], str | None] = lambda: None
    # The source, a folder, is read through `slow_mount`.
    on_slow_mount: bool = False
    # Each contender runs on this many processes, in a gloo group.
    ranks: int = 1
    # The interpreter of another environment.
    python: str | None = None
    # For a row whose peer is slow.
    most_rounds: int | None = None

    @property
    def contenders(self) -> dict[str, Contender]:
        return {"tensorkeep": self.ours, **self.also_ours, **self.peers, **self.others}


def as_safetensors(package: str) -> Any:
    """Return `safetensors.torch` as an unchanged program gets it from this package."""
    if package == "tensorkeep":
        import_module(package).install()
    return import_module("safetensors.torch")


def touch(tensor: Any) -> Any:
    """Read one value of each page, and return them."""
    return tensor.view(-1)[:: 4096 // tensor.element_size()].clone()


def touch_pages(tensors: Mapping[str, Any]) -> None:
    for tensor in tensors.values():
        touch(tensor)


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def digest_tensors(tensors: Mapping[str, Any]) -> str:
    import torch

    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {tensor.shape}".encode())
        digest.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def digest_file(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
