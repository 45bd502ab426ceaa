"""The examples of the manual, and a folder with the files that they name."""

import json
import re
import shutil
from pathlib import Path

import torch
from safetensors.torch import save_file

from adapter_support import train_adapter
from diffusion_examples import make_diffusion_files
from family_support import tiny_family
from gguf_mix_support import write_importance
from quantized_support import tiny_model, train_bpe
from tensorkeep.torch import save_state

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks_of(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(language, code) for language, code in found if language in languages]


def make_files(folder):
    weights = tiny_model(folder / "llama").state_dict()
    train_bpe(folder / "llama")
    tiny_family(folder / "qwen3-vl", "qwen3_vl")
    tiny_family(folder / "all-MiniLM-L6-v2", "bert")
    columns = weights["model.layers.0.mlp.up_proj.weight"].shape[1]
    write_importance(folder / "imatrix.gguf", {"blk.0.ffn_up.weight": [1] * columns})
    shutil.copytree(folder / "llama", folder / "openai-community" / "gpt2")
    for name in ("step-100", "step-200", "step-300", "chat", "code"):
        shutil.copytree(folder / "llama", folder / name)
    shutil.copy(folder / "llama" / "model.safetensors", folder)
    torch.save(weights, folder / "pytorch_model.bin")
    lightning = {"state_dict": {f"model.{name}": each for name, each in weights.items()}}
    torch.save(lightning | {"epoch": 3}, folder / "last.ckpt")
    optimizer = torch.optim.Adam([torch.ones(2)]).state_dict()
    torch.save(optimizer, folder / "optimizer.pt")
    save_state({"optimizer": optimizer}, folder / "checkpoint.safetensors")
    shutil.copytree(ROOT / "tests/fixtures/deepspeed/stage3-bf16", folder / "checkpoint-500")
    (folder / "exported/onnx").mkdir(parents=True)
    (folder / "exported/config.json").write_text("{}")
    exported = ROOT / "tests/fixtures/layouts/onnx/exported_traced.onnx"
    shutil.copy(exported, folder / "exported/onnx/model.onnx")
    for name in ("downloads", "model", "package"):
        (folder / name).mkdir()
    shutil.copy(folder / "last.ckpt", folder / "downloads")
    save_file({"weight": torch.arange(6.0).reshape(2, 3)}, folder / "model" / "model.safetensors")
    for name in ("lora", "lora-2"):
        train_adapter(folder / "llama", folder / name, target_modules=["q_proj", "v_proj"])
    make_diffusion_files(folder)
    for component in ("unet", "vae"):
        (inner := folder / "pipeline" / component).mkdir(parents=True)
        (inner / "config.json").write_text('{"_diffusers_version": "0.43.0"}')
        save_file({"conv_in.bias": torch.ones(4)}, inner / "diffusion_pytorch_model.safetensors")
    index = {"unet": ["diffusers", "UNet2DModel"], "vae": ["diffusers", "AutoencoderKL"]}
    (folder / "pipeline" / "model_index.json").write_text(json.dumps(index))
    for script in ("train.py", "package/module.py"):
        (folder / script).write_text("import safetensors\nprint(safetensors.__tensorkeep__)\n")
