"""Transformers, unchanged, on each package."""

import shutil
from functools import partial
from importlib import import_module
from pathlib import Path

import inputs
from case import Case, Digest, digest_tensors
from meter import Meter


@inputs.kept_as("gpt2")
def gpt2_folder(path: Path) -> None:
    from huggingface_hub import hf_hub_download

    path.mkdir(exist_ok=True)
    for name in ("config.json", "model.safetensors"):
        shutil.copyfile(hf_hub_download("openai-community/gpt2", name), path / name)


def load_and_run(package: str, meter: Meter) -> Digest:
    if package == "tensorkeep":
        import_module(package).install()
    import torch

    transformers = import_module("transformers")
    transformers.logging.disable_progress_bar()
    model_class = transformers.GPT2LMHeadModel
    with meter.timed(), torch.no_grad():
        logits = model_class.from_pretrained(meter.source)(torch.arange(16)[None]).logits
    return partial(digest_tensors, {"logits": logits})


CASES = [
    Case(
        "from-pretrained",
        "`from_pretrained` of gpt2 and a forward pass",
        gpt2_folder,
        partial(load_and_run, "tensorkeep"),
        {"safetensors": partial(load_and_run, "safetensors")},
        "no slower",
        large=False,
    )
]
