"""Merging an adapter, averaging checkpoints and dropping layers."""

import json
import math
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import inputs
from case import CLI, Case, Digest
from meter import Meter

RANK, ALPHA = 32, 64
LAYERS, TENFOLD_LAYERS = 20, 227

# The peers are programs, so that their whole processes are measured.
WITH_PEFT = """
import os, sys, peft, transformers
transformers.logging.disable_progress_bar()
base, adapter, output = sys.argv[1:]
model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype="auto")
peft.PeftModel.from_pretrained(model, adapter).merge_and_unload().save_pretrained(output)
for name in os.listdir(output):
    os.fsync(os.open(os.path.join(output, name), os.O_RDONLY))
"""
# Each strip is summed in a buffer that is used again, and is written behind the first input's
# header at once.
AVERAGE_WITH_TORCH = """
import os, sys, torch
from safetensors import safe_open
*paths, output = sys.argv[1:]
files = [safe_open(path, "pt") for path in paths]
step = 1 << 18
total, rounded = torch.empty(step), torch.empty(step, dtype=torch.bfloat16)
with open(paths[0], "rb") as first, open(output, "wb", buffering=0) as out:
    size = first.read(8)
    out.write(size + first.read(int.from_bytes(size, "little")))
    for name in files[0].offset_keys():
        for head, *rest in zip(*(file.get_tensor(name).view(-1).split(step) for file in files)):
            part = total[: len(head)].copy_(head)
            for each in rest:
                part += each
            part = rounded[: len(head)].copy_(part.div_(len(files)))
            out.write(part.view(torch.uint8).numpy())
    os.fsync(out.fileno())
"""


def _write_adapter(layers: int, folder: Path) -> None:
    from safetensors.torch import save_file

    shapes: dict[str, tuple[int, ...]] = {}
    for name, shape in inputs.llama_shapes(layers).items():
        if name.endswith("_proj.weight"):
            module = f"base_model.model.{name.removesuffix('.weight')}"
            shapes[f"{module}.lora_A.weight"] = (RANK, shape[1])
            shapes[f"{module}.lora_B.weight"] = (shape[0], RANK)
    folder.mkdir(exist_ok=True)
    tensors = {name: each.float() for name, each in inputs.random_weights(shapes, seed=1).items()}
    save_file(tensors, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": RANK, "lora_alpha": ALPHA, "target_modules": ".*_proj"}
    (folder / "adapter_config.json").write_text(json.dumps(config))


def _write_checkpoint(seed: int, path: Path) -> None:
    from safetensors.torch import save_file

    save_file(inputs.random_weights(inputs.llama_shapes(), seed), path)


lora = inputs.kept_as("lora")(partial(_write_adapter, LAYERS))
tenfold_lora = inputs.kept_as("lora-10x")(partial(_write_adapter, TENFOLD_LAYERS))
checkpoints = [
    inputs.llama,
    *(inputs.kept_as(f"llama-{n}.safetensors")(partial(_write_checkpoint, n)) for n in (1, 2)),
]


@inputs.kept_as("zeros-10x.safetensors")
def tenfold_base(path: Path) -> None:
    """A sparse file of zeros, so that the row needs disk space only for its output."""
    header, end = {}, 0
    for name, shape in inputs.llama_shapes(TENFOLD_LAYERS).items():
        offsets = [end, end := end + 2 * math.prod(shape)]
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    os.truncate(path, path.write_bytes(len(text).to_bytes(8, "little") + text) + end)


def _first_of(*sources: Callable[[Path], Path]) -> Callable[[Path], Path]:
    """Make all the inputs, and give the first."""
    return lambda folder: next(iter([source(folder) for source in sources]))


def _checked(output: Path, source: Path, exact: Callable[[str], Any]) -> str:
    """Sums differ in their last bits, so each value must be within one unit of the F32 one."""
    import torch
    from safetensors import safe_open

    with safe_open(inputs.shards(output)[0], "pt") as found:
        names = sorted(found.keys())
        with safe_open(inputs.shards(source)[0], "pt") as given:
            if names != sorted(given.keys()):
                sys.exit(f"{output} has other names than {source}")
        for name in names:
            values = found.get_tensor(name).float()
            torch.testing.assert_close(values, exact(name), rtol=2**-7, atol=1e-7)
    return str(names)


def _reader(path: Path) -> Callable[[str], Any]:
    import tensorkeep

    model = tensorkeep.open(path, "pt")
    return lambda name: model[name].load().float()


def merge_adapter(make_adapter: Callable[[Path], Path], is_ours: bool, meter: Meter) -> Digest:
    base, adapter = meter.source, make_adapter(meter.source.parent)
    meter.also_read.append(adapter)
    if is_ours:
        meter.run([CLI, "convert", base, meter.output, "--adapter", adapter])
    else:
        meter.run([sys.executable, "-c", WITH_PEFT, base, adapter, meter.output])

    def check() -> str:
        weight, factor = _reader(base), _reader(adapter)

        def exact(name: str) -> Any:
            if not name.endswith("_proj.weight"):
                return weight(name)
            module = f"base_model.model.{name.removesuffix('.weight')}"
            product = factor(f"{module}.lora_B.weight") @ factor(f"{module}.lora_A.weight")
            return weight(name) + product * (ALPHA / RANK)

        return _checked(meter.output, base, exact)

    return check


def average(is_ours: bool, meter: Meter) -> Digest:
    paths = [make(meter.source.parent) for make in checkpoints]
    meter.also_read += paths[1:]
    if is_ours:
        meter.run([CLI, "merge", *paths, "--output", meter.output])
    else:
        meter.run([sys.executable, "-c", AVERAGE_WITH_TORCH, *paths, meter.output])

    def check() -> str:
        readers = [_reader(path) for path in paths]
        return _checked(
            meter.output, paths[0], lambda name: sum(read(name) for read in readers) / 3
        )

    return check


def drop_layers(meter: Meter) -> Digest:
    import tensorkeep

    with meter.timed():
        model = tensorkeep.open(meter.source).select(exclude=["*.layers.9.*", "*.layers.10.*"])
        model.rename({"layers.{}.": "layers.{#}."}).save(meter.output)

    def check() -> str:
        layers = json.loads((meter.output / "config.json").read_text())["num_hidden_layers"]
        if layers != LAYERS - 2 or set(tensorkeep.open(meter.output)) != set(
            inputs.llama_shapes(layers)
        ):
            sys.exit(f"{meter.output} is not the model without two layers")
        return ""

    return check


CASES = [
    Case(
        "adapter",
        "Merge rank 32 on all linear layers, 2 GB",
        _first_of(inputs.llama_folder, lora),
        partial(merge_adapter, lora, True),
        {"PEFT": partial(merge_adapter, lora, False)},
        "10x; 2.5x of the limit; 256 MB",
    ),
    Case(
        "adapter-10x",
        "Merge rank 32 at 20 GB, cold, on a base of zeros",
        _first_of(tenfold_base, tenfold_lora),
        partial(merge_adapter, tenfold_lora, True),
        {},
        "256 MB",
        cold=True,
        large=False,
        on_request=True,
        most_rounds=1,
    ),
    Case(
        "average",
        "Average three checkpoints of 2 GB",
        _first_of(*checkpoints),
        partial(average, True),
        {"safetensors and torch, streaming": partial(average, False)},
        "3x; 256 MB",
    ),
    Case(
        "drop-layers",
        "Drop two layers of 20 from Python, 2 GB",
        inputs.llama_folder,
        drop_layers,
        {},
        "1.2x of the limit",
    ),
]
