"""Small inputs for the command line, and what a run of it shows to a script."""

import json
import pickle
import shlex
import shutil
import subprocess
import sysconfig
from pathlib import Path

import gguf
import numpy as np
import torch
from safetensors.numpy import save_file

CLI = Path(sysconfig.get_path("scripts")) / "tensorkeep"
UP = "model.layers.0.mlp.up_proj.weight"


def make_inputs(folder):
    values = (np.arange(64 * 256, dtype="f4").reshape(64, 256) % 97 - 40.25) / 64
    weights = {UP: values, "model.norm.weight": values[0].copy()}
    (folder / "model").mkdir()
    save_file(weights, folder / "model/model.safetensors", {"format": "pt"})
    (folder / "model/config.json").write_text('{"model_type": "llama"}')
    save_file(weights, folder / "a.safetensors", {"format": "pt", "author": "me"})
    save_file({UP: values + 0.1, "extra": values[0].copy()}, folder / "b.safetensors")
    save_file({UP: values[:1].copy()}, folder / "row.safetensors")
    save_file({UP: np.full_like(values, np.nan)}, folder / "nan.safetensors")
    (folder / "cut.safetensors").write_bytes((folder / "a.safetensors").read_bytes()[:-1])
    torch.save({"weight": torch.from_numpy(values), "epoch": 3}, folder / "harmless.pt")
    torch.save({"weight": torch.from_numpy(values), "hook": print}, folder / "unsafe.pt")
    (folder / "cut.pkl").write_bytes(pickle.dumps([1, 2, 3])[:-1])
    (folder / "unknown.dat").write_bytes(bytes([255, 0, 254, 1]) * 16)
    (folder / "table.csv").write_text("x,y\n1.5,2.5\n3.5,4.5\n")
    (folder / "plan.json").write_text(json.dumps({UP: 0}))

    writer = gguf.GGUFWriter(folder / "a.gguf", "example")
    writer.add_tensor("blk.0.ffn_up.weight", values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    for line in (
        "convert model fp8/ --quantize fp8",
        "convert a.safetensors summed.safetensors --checksum",
        "split model ranks/ --plan plan.json",
    ):
        subprocess.run([CLI, *line.split()], cwd=folder, capture_output=True, check=True)


def run(line, folder):
    """Run a command line. It may write `out`, with any ending, and change `own.safetensors`."""
    shutil.copy(folder / "a.safetensors", folder / "own.safetensors")
    command = [CLI, *shlex.split(line)]
    done = subprocess.run(
        command, cwd=folder, capture_output=True, text=True, timeout=60, check=False
    )
    for output in folder.glob("out*"):
        shutil.rmtree(output) if output.is_dir() else output.unlink()
    return done


def fields_of(value, path="$"):
    """Yield the path and the type of a JSON value, and of everything in it."""
    yield path, type(value).__name__
    if isinstance(value, dict):
        for key, each in value.items():
            yield from fields_of(each, f"{path}.{key}")
    elif isinstance(value, list):
        for each in value:
            yield from fields_of(each, f"{path}[]")


def types_in(text):
    types = {}
    for path, kind in fields_of(json.loads(text)):
        types.setdefault(path, set()).add(kind)
    return types
