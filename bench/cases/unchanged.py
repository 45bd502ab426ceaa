"""The calls that existing programs make, on a disk and on a slow mount, every page touched."""

from functools import partial

import inputs
import plain_model
import slow_mount
from case import Case, Contender, Digest, as_safetensors, digest_tensors, touch, touch_pages
from meter import Meter


def from_pretrained(package: str, meter: Meter) -> Digest:
    as_safetensors(package)
    model_class = plain_model.llama_class()
    with meter.timed():
        tensors = model_class.from_pretrained(meter.source).state_dict()
        touch_pages(tensors)
    return partial(digest_tensors, tensors)


def get_each(package: str, meter: Meter, **options: str) -> Digest:
    safe_open, tensors = as_safetensors(package).safe_open, {}
    (path,) = inputs.shards(meter.source)
    with meter.timed(), safe_open(path, "pt", **options) as file:
        for name in file.keys():
            tensors[name] = file.get_tensor(name)
            touch(tensors[name])
    return partial(digest_tensors, tensors)


_PREAD: dict[str, Contender] = {
    "safetensors, pread": partial(get_each, "safetensors", backend="pread")
}


def _target(is_mounted: bool, cold: bool) -> str:
    if not is_mounted:
        return "no slower, 1.15x the limit"
    return f"{'4x' if cold else 'no slower'}; no more private memory"


CASES = [
    Case(
        f"{prefix}{key}-{state}",
        f"{title}, 2 GB{place}, {state}",
        inputs.llama_folder,
        partial(work, "tensorkeep"),
        {"safetensors": partial(work, "safetensors"), **more_peers},
        _target(bool(prefix), state == "cold"),
        cold=state == "cold",
        on_slow_mount=bool(prefix),
        why_skipped=slow_mount.why_unavailable if prefix else lambda: None,
    )
    for prefix, place in [("", ""), ("fuse-", " on a slow mount")]
    for key, title, work, more_peers in [
        ("pretrained", "`from_pretrained`", from_pretrained, {}),
        ("loop", "A `get_tensor` loop", get_each, _PREAD),
    ]
    for state in ("warm", "cold")
]
