"""A model's tensors and Transformers' model of them, with no loading library, for the limits."""

import json
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any


def read_header(file: Path) -> bytes:
    with file.open("rb", buffering=0) as opened:
        return opened.read(int.from_bytes(opened.read(8), "little"))


def tensor_views(text: bytes, content: Any) -> Iterator[tuple[str, Any]]:
    """Cut up `content`, a tensor of the file's bytes that need not be filled yet. All are bf16."""
    import torch

    header = json.loads(text)
    header.pop("__metadata__", None)
    data = content[8 + len(text) :]
    for name, entry in header.items():
        yield name, data[slice(*entry["data_offsets"])].view(torch.bfloat16).view(entry["shape"])


def llama_class() -> Any:
    transformers = import_module("transformers")
    transformers.logging.disable_progress_bar()
    return transformers.LlamaForCausalLM


def build(model_class: Any, folder: Path, tensors: dict[str, Any], **options: Any) -> Any:
    """Do what `from_pretrained` does besides reading. The model adopts the tensors' memory."""
    config = model_class.config_class.from_pretrained(folder)
    return model_class.from_pretrained(None, config=config, state_dict=tensors, **options)
