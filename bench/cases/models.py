"""Loading into an existing model."""

from functools import partial
from importlib import import_module

import inputs
from case import Case, Digest, digest_tensors
from meter import Meter


def load_model(package: str, meter: Meter) -> Digest:
    import torch

    model = torch.nn.Module()
    for name, shape in inputs.llama_shapes().items():
        module = model
        for part in name.split(".")[:-1]:
            if not hasattr(module, part):
                module.add_module(part, torch.nn.Module())
            module = module.get_submodule(part)
        module.weight = torch.nn.Parameter(torch.ones(shape, dtype=torch.bfloat16))
    load = import_module(f"{package}.torch").load_model
    with meter.timed():
        load(model, meter.source)
    return partial(digest_tensors, model.state_dict())


CASES = [
    Case(
        "load-model",
        "`load_model`, 2 GB, warm",
        inputs.llama,
        partial(load_model, "tensorkeep"),
        {"safetensors": partial(load_model, "safetensors")},
        "1.5x; 128 MB",
    )
]
