"""Each rank's share: alone, together, and as a distributed checkpoint."""

import contextlib
import json
import math
import os
import struct
from collections.abc import Iterator
from fnmatch import fnmatch
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import inputs
from case import CLI, Case, Digest, digest_tensors, touch, touch_pages
from meter import Meter

# The first match counts.
MEGATRON = {"*o_proj*": 1, "*down_proj*": 1, "*_proj*": 0, "*embed_tokens*": 0, "lm_head*": 0}
BY_ROWS = {"*": 0}


def sliced_by_the_reference(
    path: Path, plan: dict[str, int], rank: int, world_size: int
) -> dict[str, Any]:
    import torch
    from safetensors import safe_open

    tensors = {}
    opener: Any = safe_open
    with opener(path, "pt") as file:
        for name in file.offset_keys():
            lazy = file.get_slice(name)
            index = [slice(None)] * len(lazy.get_shape())
            for dimension in [each for glob, each in plan.items() if fnmatch(name, glob)][:1]:
                size = lazy.get_shape()[dimension] // world_size
                index[dimension] = slice(rank * size, (rank + 1) * size)
            tensors[name] = lazy[tuple(index)].clone(memory_format=torch.contiguous_format)
    return tensors


def alone(package: str, plan: dict[str, int], meter: Meter) -> Digest:
    import safetensors.torch  # noqa: F401

    from tensorkeep.torch import load_rank

    load: Any = load_rank if package == "tensorkeep" else sliced_by_the_reference
    with meter.timed():
        tensors = load(meter.source, plan, 0, 8)
        touch_pages(tensors)
    share = sum(tensor.nbytes for tensor in tensors.values())
    meter.note = f"reads {meter.disk_bytes / share:.2f}x its {share / 1e6:.0f} MB"
    return partial(digest_tensors, tensors)


def joined_group() -> Any:
    import torch.distributed as dist

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo")
    return dist


def together(package: str, meter: Meter) -> Digest:
    import safetensors.torch
    import torch

    from tensorkeep.torch import load_rank

    dist = joined_group()
    with meter.timed(dist.barrier):
        if package == "tensorkeep":
            tensors = load_rank(meter.source, MEGATRON, group=dist.group.WORLD)
        else:
            tensors = sliced_by_the_reference(meter.source, MEGATRON, dist.get_rank(), 4)
    dist.all_reduce(totals := torch.tensor([meter.disk_bytes, meter.asked_bytes]))
    read, asked = (totals / meter.source.stat().st_size).tolist()
    meter.note = f"a share of {sum(tensor.nbytes for tensor in tensors.values()) / 1e6:.0f} MB"
    meter.note += f"; all read {read:.2f}x the file"
    if package != safetensors.__name__:  # which maps the file
        meter.note += f", and ask for {asked:.2f}x"
    dist.destroy_process_group()
    return partial(digest_tensors, tensors)


def _each_tensor(path: Path) -> Iterator[tuple[str, Any]]:
    from safetensors import safe_open

    opener: Any = safe_open
    with opener(path, "pt") as file:
        yield from ((name, file.get_tensor(name)) for name in file.offset_keys())


def iterate_together(package: str, meter: Meter) -> Digest:
    """Each rank touches every page of each tensor, and drops it. The group only keeps the time."""
    import safetensors.torch  # noqa: F401
    import torch

    from tensorkeep.torch import iterate_weights

    iterate: Any = iterate_weights if package == "tensorkeep" else _each_tensor
    dist = joined_group()
    with meter.timed(dist.barrier):
        touched = {name: touch(tensor) for name, tensor in iterate(meter.source)}
    dist.all_reduce(from_disk := torch.tensor(meter.disk_bytes))
    meter.amounts["all read {:.2f}x the model"] = from_disk.item() / meter.source.stat().st_size
    digests = [""] * dist.get_world_size()
    values = torch.cat([touched[name] for name in sorted(touched)])
    dist.all_gather_object(digests, digest_tensors({"touched": values}))
    dist.destroy_process_group()
    return partial(" ".join, digests)


def distributed_checkpoint(package: str, action: str, meter: Meter) -> Digest:
    import torch
    from torch.distributed.device_mesh import init_device_mesh

    from tensorkeep.torch import dcp as ours
    from tensorkeep.torch import load_rank

    dist = joined_group()
    dcp = import_module("torch.distributed.checkpoint")
    state: dict[str, Any] = load_rank(meter.source, BY_ROWS, mesh=init_device_mesh("cpu", (2,)))
    saving = {"storage_writer": dcp.FileSystemWriter(meter.output)}
    loading = {"storage_reader": dcp.FileSystemReader(meter.output)}
    if package == "tensorkeep":
        saving = {"storage_writer": ours.StorageWriter(meter.output), "planner": ours.SavePlanner()}
        loading = {
            "storage_reader": ours.StorageReader(meter.output),
            "planner": ours.LoadPlanner(),
        }

    with meter.timed(dist.barrier) if action == "save" else contextlib.nullcontext():
        dcp.save(state, **saving)
    with torch.no_grad():
        for tensor in state.values():
            tensor.zero_()
    meter.also_read.append(meter.output)
    with meter.timed(dist.barrier) if action == "load" else contextlib.nullcontext():
        dcp.load(state, **loading)
    dist.destroy_process_group()
    return partial(digest_tensors, {name: tensor.to_local() for name, tensor in state.items()})


@inputs.kept_as("bloom")
def sparse_bloom(path: Path) -> None:
    """BLOOM-176B's shapes, in a file of 352 GB that takes no room."""
    hidden = 14336
    layer = {
        "self_attention.query_key_value": (3 * hidden, hidden),
        "self_attention.dense": (hidden, hidden),
    }
    layer |= {"mlp.dense_h_to_4h": (4 * hidden, hidden), "mlp.dense_4h_to_h": (hidden, 4 * hidden)}
    modules: dict[str, tuple[int, ...]] = {
        "word_embeddings_layernorm": (hidden,),
        "ln_f": (hidden,),
    }
    for index in range(70):
        modules |= {f"h.{index}.{name}": shape for name, shape in layer.items()}
        modules |= {
            f"h.{index}.{name}_layernorm": (hidden,) for name in ("input", "post_attention")
        }
    shapes: dict[str, tuple[int, ...]] = {"word_embeddings.weight": (250880, hidden)}
    for name, shape in modules.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}

    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    path.mkdir(exist_ok=True)
    (path / "config.json").write_text(json.dumps({"model_type": "bloom", "n_head": 112}))
    start = (path / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text)
    os.truncate(path / "model.safetensors", start + end)


def plan_bloom(meter: Meter) -> Digest:
    ranks = json.loads(
        meter.run([CLI, "split", meter.source, meter.output, "--tp=8", "--dry-run", "--json"])
    )
    costs = {f"{rank['bytes']:,} bytes in {rank['requests']:,} requests" for rank in ranks}
    meter.note = "each rank: " + ", or ".join(sorted(costs))
    return partial(str, ranks)


CASES = [
    *(
        Case(
            key,
            f"Rank 0 of 8, cold, {title}",
            inputs.llama,
            partial(alone, "tensorkeep", plan),
            {"safetensors' `get_slice`": partial(alone, "safetensors", plan)},
            target,
            cold=True,
        )
        for key, title, plan, target in [
            ("rank", "split as Megatron does", MEGATRON, "1.5x; 256 MB more"),
            ("rank-rows", "split on dimension 0", BY_ROWS, "reads 1.1x"),
        ]
    ),
    Case(
        "ranks",
        "4 ranks together, cold",
        inputs.llama,
        partial(together, "tensorkeep"),
        {"safetensors' `get_slice`": partial(together, "safetensors")},
        "1.3x, reads 1.1x; 256 MB more",
        cold=True,
        ranks=4,
    ),
    Case(
        "iterate",
        "8 ranks iterating over one model, cold",
        inputs.llama,
        partial(iterate_together, "tensorkeep"),
        {"safetensors' `get_tensor`": partial(iterate_together, "safetensors")},
        "reads 1.1x",
        cold=True,
        ranks=8,
    ),
    Case(
        "plan",
        "Plan BLOOM-176B for 8 ranks",
        sparse_bloom,
        plan_bloom,
        {},
        "1 s",
        cold=True,
        large=False,
    ),
    *(
        Case(
            f"dcp-{action}",
            f"`dcp.{action}`, 2 GB on 2 ranks",
            inputs.llama,
            partial(distributed_checkpoint, "tensorkeep", action),
            {f"`FileSystem{peer}`": partial(distributed_checkpoint, "torch", action)},
            "1.5x",
            ranks=2,
        )
        for action, peer in [("save", "Writer"), ("load", "Reader")]
    ),
]
