"""Loading to a GPU, and saving from it. Without a GPU, these rows are skipped."""

import os
from functools import partial
from importlib import import_module

import gpu_loaders
import inputs
from case import Case, Contender, Digest, digest_file, digest_tensors, flush
from gpu_meter import DEVICE, timed_on_gpu, why_no_gpu
from meter import Meter


def _ours(work: Contender, is_native: bool = True) -> Contender:
    def run(meter: Meter) -> Digest:
        os.environ["TENSORKEEP_NATIVE_GPU"] = str(int(is_native))  # on ROCm it is opt-in
        return work(meter)

    return run


def save(package: str, meter: Meter) -> Digest:
    from safetensors.torch import load_file

    save_file = import_module(f"{package}.torch").save_file
    tensors = load_file(meter.source, DEVICE)
    with timed_on_gpu(meter):
        save_file(tensors, meter.output)
        flush(meter.output)
    return partial(digest_file, meter.output)


def save_in_background(meter: Meter, is_first: bool = False) -> Digest:
    from safetensors.torch import load_file

    from tensorkeep.torch import load_state, save_state

    state = load_file(meter.source, DEVICE)
    if not is_first:
        # Other values, so that a stale snapshot would not pass the check.
        earlier = {name: -tensor for name, tensor in state.items()}
        save_state(earlier, meter.output, blocking=False).wait()
    with timed_on_gpu(meter):
        pending = save_state(state, meter.output, blocking=False)
    pending.wait()
    return lambda: digest_tensors(load_state(meter.output))


def _loads(state: str) -> list[Case]:
    cold = state == "cold"
    load_files = partial(gpu_loaders.load_files, "tensorkeep")
    row = partial(Case, cold=cold, why_skipped=why_no_gpu)
    speed = "ahead" if cold else "ahead, 1.25x the limit"
    return [
        row(
            f"gpu-{state}",
            f"2 GB to a GPU, {state}",
            inputs.llama,
            _ours(load_files),
            gpu_loaders.peers(cold, sharded=False),
            "",
            others={"tensorkeep, through torch": _ours(load_files, is_native=False)},
        ),
        row(
            f"gpu-shards-{state}",
            f"`load_file` of 8 GB in 4 shards to a GPU, {state}",
            inputs.llama_shards,
            _ours(load_files),
            gpu_loaders.peers(cold, sharded=True),
            f"{speed}; 256 MB pinned, no extra on the device",
            also_ours={
                "tensorkeep, `prefetch`": _ours(partial(gpu_loaders.prefetch, "tensorkeep")),
                "tensorkeep, a `safe_open` loop": _ours(
                    partial(gpu_loaders.get_each, "tensorkeep")
                ),
                "tensorkeep, `iterate_weights`": _ours(gpu_loaders.iterate),
            },
            others={
                "safetensors, a `safe_open` loop": partial(gpu_loaders.get_each, "safetensors")
            },
        ),
        row(
            f"gpu-pretrained-{state}",
            f'`from_pretrained(device_map="cuda")`, 8 GB, {state}',
            inputs.llama_shards,
            _ours(partial(gpu_loaders.from_pretrained, "tensorkeep")),
            {"safetensors": partial(gpu_loaders.from_pretrained, "safetensors")},
            "3x",
        ),
    ]


CASES = [
    *_loads("warm"),
    *_loads("cold"),
    Case(
        "gpu-save",
        "Save 2 GB from a GPU durably",
        inputs.llama,
        _ours(partial(save, "tensorkeep")),
        {"safetensors": partial(save, "safetensors")},
        "",
        others={"tensorkeep, through torch": _ours(partial(save, "tensorkeep"), is_native=False)},
        why_skipped=why_no_gpu,
    ),
    Case(
        "gpu-snapshot",
        "Until a second `save_state(blocking=False)` of 2 GB on a GPU returns",
        inputs.llama,
        _ours(save_in_background),
        {},
        "1.3x the limit",
        also_ours={"tensorkeep, the first": _ours(partial(save_in_background, is_first=True))},
        why_skipped=why_no_gpu,
    ),
]
