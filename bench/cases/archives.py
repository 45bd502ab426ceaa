"""Converting checkpoints that lie in an archive, beside our conversion of the plain file."""

import gzip
import io
import shutil
import tarfile
from functools import partial
from pathlib import Path

import inputs
from case import CLI, Case, Digest, digest_file
from meter import Meter


@inputs.kept_as("llama.nemo")
def llama_nemo(path: Path) -> None:
    """Laid out as NeMo packs one."""
    config = tarfile.TarInfo("./model_config.yaml")
    config.size = len(text := b"hidden_size: 2048\n")
    with tarfile.open(path, "w", dereference=True) as archive:
        archive.addfile(config, io.BytesIO(text))
        archive.add(inputs.llama_pickle(path.parent), "./model_weights.ckpt")


@inputs.kept_as("llama-gzip.nemo")
def llama_gzip_nemo(path: Path) -> None:
    with llama_nemo(path.parent).open("rb") as plain, gzip.open(path, "wb", 1) as packed:
        shutil.copyfileobj(plain, packed, 1 << 22)


@inputs.kept_as("llama.pt2")
def llama_program(path: Path) -> None:
    import torch

    class Holder(torch.nn.Module):
        def forward(self, values: torch.Tensor) -> torch.Tensor:
            return values * self.get_parameter("model.norm.weight")

    root = Holder()
    for name, tensor in torch.load(inputs.llama_pickle(path.parent)).items():
        *parents, leaf = name.split(".")
        module: torch.nn.Module = root
        for parent in parents:
            if not hasattr(module, parent):
                module.add_module(parent, torch.nn.Module())
            module = module.get_submodule(parent)
        module.register_parameter(leaf, torch.nn.Parameter(tensor))
    torch.export.save(torch.export.export(root, (torch.ones(1, dtype=torch.bfloat16),)), path)


def convert(meter: Meter) -> Digest:
    output = meter.output.with_suffix(".safetensors")  # otherwise an archive becomes a folder
    meter.run([CLI, "convert", meter.source, output])
    return partial(digest_file, output)


def convert_plain(meter: Meter) -> Digest:
    meter.source = inputs.llama_pickle(meter.source.parent)
    return convert(meter)


CASES = [
    Case(key, title, source, convert, {"our `convert` of the plain `.bin`": convert_plain}, target)
    for key, title, source, target in [
        ("convert-nemo", "Convert a 2 GB `.nemo`", llama_nemo, "within 1.2x; 128 MB"),
        ("convert-pt2", "Convert a 2 GB `.pt2`", llama_program, "within 1.2x; 128 MB"),
        ("convert-nemo-gzip", "Convert that `.nemo` behind gzip", llama_gzip_nemo, "128 MB"),
    ]
]
