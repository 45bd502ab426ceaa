"""Inspect, load, save and check a model, and time its load beside torch.load and safetensors."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import huggingface_hub
import safetensors.torch
import torch

import tensorkeep.torch

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def download(name: str) -> Path:
    print(f"Getting {name} from the Hugging Face Hub", flush=True)
    return Path(huggingface_hub.hf_hub_download(name, "model.safetensors"))


def generate(path: Path) -> Path:
    torch.manual_seed(0)
    layers = [torch.nn.TransformerEncoderLayer(512, 8) for _ in range(8)]
    tensorkeep.torch.save_model(torch.nn.ModuleDict({"layers": torch.nn.ModuleList(layers)}), path)
    return path


def find_model(name: str | None, scratch: Path) -> Path:
    if name and Path(name).expanduser().exists():
        path = Path(name).expanduser()
        return path / "model.safetensors" if path.is_dir() else path
    try:
        return download(name or DEFAULT_MODEL)
    except Exception as error:  # the Hub's client raises those of several HTTP libraries
        cause = str(error).strip().partition("\n")[0]
        if name:
            sys.exit(
                f"error: {name} is not a path, nor a Hub model with model.safetensors: {cause}"
            )
        print(f"The Hub cannot be reached ({cause}).")
        print("Using a generated model with random weights instead.")
        return generate(scratch / "generated.safetensors")


def run_cli(*arguments: str | Path) -> None:
    print("\n$ tensorkeep", *arguments, flush=True)
    if status := subprocess.call([Path(sys.executable).with_name("tensorkeep"), *arguments]):
        sys.exit(status)


def same_bits(left: Mapping[str, torch.Tensor], right: Mapping[str, torch.Tensor]) -> bool:
    return left.keys() == right.keys() and all(
        (tensor.dtype, tensor.shape) == (right[name].dtype, right[name].shape)
        and torch.equal(tensor.flatten().view(torch.uint8), right[name].flatten().view(torch.uint8))
        for name, tensor in left.items()
    )


def milliseconds(load: Callable[[], object]) -> float:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        loaded = load()
        times.append(time.perf_counter() - start)
        del loaded
    return statistics.median(times) * 1000


def print_load_times(model: Path, pickle: Path) -> None:
    ours, theirs = tensorkeep.torch.load_file, safetensors.torch.load_file
    print(f"\n{'Load time, median of 5':<24}{'mapped':>12}{'owned memory':>16}")
    for name, mapped, owned in [
        ("tensorkeep", lambda: ours(model, backend="mmap"), lambda: ours(model, backend="pread")),
        ("safetensors", lambda: theirs(model), lambda: theirs(model, backend="pread")),
        ("torch.load", lambda: torch.load(pickle, mmap=True), lambda: torch.load(pickle)),
    ]:
        print(f"  {name:<22}{milliseconds(mapped):>9.2f} ms{milliseconds(owned):>13.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", help="a Hub name or a path")
    name = parser.parse_args().model
    # Not in /tmp, which may be memory.
    with tempfile.TemporaryDirectory(prefix=".demo-", dir=".") as folder:
        scratch = Path(folder)
        model, copy = find_model(name, scratch), scratch / "copy.safetensors"
        run_cli("inspect", model)

        with tensorkeep.safe_open(model, "pt", backend="pread") as file:
            tensors = file.get_tensors()
            tensorkeep.torch.save_file(tensors, copy, file.metadata())
        run_cli("verify", copy)
        if not same_bits(safetensors.torch.load_file(copy), safetensors.torch.load_file(model)):
            sys.exit("error: the copy differs from the original")
        print("safetensors reads the same bits from the copy as from the original.")

        torch.save(tensors, scratch / "copy.pt")
        del tensors
        print_load_times(model, scratch / "copy.pt")


if __name__ == "__main__":
    main()
