"""Loads models with Transformers or Diffusers under `install()`, and reports what it got.

usage: hook_programs.py LIBRARY FOLDER DRIVER

DRIVER is the fake driver's path, or "cuda" for real GPUs. The folder's models are made if it does
not exist. The last line printed is JSON: for each case, a digest of every tensor, the device of
each read through the ring, and how many of the tensors so read the model kept.
"""

import copy
import ctypes
import hashlib
import json
import sys
import threading
from pathlib import Path
from unittest import mock

import torch

import tensorkeep
import tensorkeep.torch
from support import flat_bytes
from tensorkeep._safe_open import PySafeSlice


def simulate_gpus(driver):
    """Make the ring serve "cpu:1" and "cpu:2", which both libraries take for other devices."""
    fake, inside = ctypes.CDLL(driver), threading.local()
    real_read, real_to = PySafeSlice._read_to, torch.Tensor.to

    def is_gpu(device):
        return isinstance(device, str | torch.device) and str(device) in ("cpu:1", "cpu:2")

    def read_to(stored, device, dtype=None):
        # Their tensors say that they are on "cpu", so the device is judged here.
        inside.is_served = is_gpu(device)
        try:
            return real_read(stored, "cpu", dtype)
        finally:
            inside.is_served = False

    def to(tensor, *arguments, **options):
        # As on a GPU, a tensor that is there already is not copied.
        arguments = ["cpu" if is_gpu(each) else each for each in arguments]
        return real_to(tensor, *arguments, **options)

    PySafeSlice._read_to, torch.Tensor.to = read_to, to
    stream = False, 0, 77
    tensorkeep.torch._gpu.stream_for = lambda _: stream if vars(inside).get("is_served") else None
    return fake


def note_reads():
    """Return a list that gets the device and the result of each read through the ring."""
    reads, real_read = [], PySafeSlice._read_to

    def read_to(stored, device, dtype=None):
        tensor = real_read(stored, device, dtype)
        if tensor is not None:
            reads.append((str(device), tensor))
        return tensor

    PySafeSlice._read_to = read_to
    return reads


def make_transformers(folder):
    import transformers as library

    sizes = {
        "vocab_size": 64,
        "hidden_size": 64,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
    }
    llama = library.LlamaForCausalLM(library.LlamaConfig(**sizes, tie_word_embeddings=True))
    llama.save_pretrained(folder / "llama", max_shard_size="100KB")
    copy.deepcopy(llama).double().save_pretrained(folder / "double")
    mixtral = library.MixtralForCausalLM(library.MixtralConfig(**sizes, num_local_experts=3))
    mixtral.bfloat16().save_pretrained(folder / "mixtral")
    quantized = library.AutoModelForCausalLM.from_pretrained(
        folder / "llama", quantization_config=four_bits(library), device_map="cpu"
    )
    quantized.save_pretrained(folder / "nf4")


def four_bits(library):
    return library.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")


def transformers_cases(folder, first, second):
    import transformers as library

    def load(name, device_map=first, **options):
        auto = library.AutoModelForCausalLM
        return auto.from_pretrained(folder / name, device_map=device_map, **options)

    def spread(zero, one):
        rest = dict.fromkeys(["model.embed_tokens", "model.norm", "model.rotary_emb"], first)
        return {**rest, "lm_head": first, "model.layers.0": zero, "model.layers.1": one}

    def one_ranks_slice():
        import torch.distributed as dist
        from torch.distributed.tensor import DTensor, Shard
        from transformers import core_model_loading as loading

        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        try:
            mesh = dist.init_device_mesh("cpu", (1,))
            cut = loading.DtensorShardOperation(
                DTensor.from_local(torch.ones(64), mesh, [Shard(0)])
            )
            file = tensorkeep.safe_open(folder / "mixtral/model.safetensors", "pt")
            stored = file.get_slice("model.norm.weight")
            part = loading.spawn_materialize(None, stored, first, torch.float32, sharding_op=cut)()
            return torch.nn.ParameterList([part])
        finally:
            dist.destroy_process_group()

    return {
        "plain": lambda: load("llama"),
        "bfloat16": lambda: load("llama", dtype=torch.bfloat16),
        "float16": lambda: load("llama", dtype=torch.float16),
        "from float64": lambda: load("double", dtype=torch.float16),
        "merged experts": lambda: load("mixtral", dtype=torch.float32),
        "two devices": lambda: load("llama", spread(first, second)),
        "offloaded": lambda: load("llama", spread("cpu", "disk"), offload_folder=folder / "disk"),
        "quantizing": lambda: load("llama", quantization_config=four_bits(library)),
        "quantized": lambda: load("nf4"),
        "tensor-parallel slice": one_ranks_slice,
        "no mapping": lambda: load("llama", disable_mmap=True),
        "cpu": lambda: load("llama", None),
    }


def make_diffusers(folder):
    from diffusers import UNet2DModel

    unet = UNet2DModel(
        sample_size=8,
        block_out_channels=(64,),
        layers_per_block=1,
        down_block_types=("DownBlock2D",),
        up_block_types=("UpBlock2D",),
    )
    unet.save_pretrained(folder / "whole")
    unet.save_pretrained(folder / "sharded", max_shard_size="1MB")
    tensors = unet.state_dict()
    variants = {
        "old": {name.replace(".to_q.", ".query."): each for name, each in tensors.items()},
        "extra": tensors | {"unused": torch.ones(9)},
        "double": {name: each.double() for name, each in tensors.items()},
    }
    assert variants["old"].keys() != tensors.keys()
    for name, variant in variants.items():
        unet.save_config(folder / name)
        tensorkeep.torch.save_file(variant, folder / name / "diffusion_pytorch_model.safetensors")


def diffusers_cases(folder, first, second):
    import diffusers as library
    from diffusers.models import modeling_utils
    from diffusers.pipelines import pipeline_utils

    unet = library.UNet2DModel

    def load(name, device_map=None, kind=unet, **options):
        return kind.from_pretrained(folder / name, device_map=device_map or {"": first}, **options)

    def spread(down, up):
        rest = ["conv_in", "time_proj", "time_embedding", "mid_block", "conv_norm_out", "conv_act"]
        return dict.fromkeys([*rest, "conv_out"], first) | {"down_blocks": down, "up_blocks": up}

    def patched(target, attribute, value, *arguments, **options):
        with mock.patch.object(target, attribute, value):
            return load(*arguments, **options)

    class Doubling(unet):
        def _fix_state_dict_keys_on_load(self, state_dict):
            state_dict["conv_in.bias"].mul_(2)

    def with_a_doubling_reader():
        real = modeling_utils.load_state_dict

        def read(*arguments, **options):
            tensors = real(*arguments, **options)
            tensors["conv_in.bias"].mul_(2)
            return tensors

        return patched(modeling_utils, "load_state_dict", read, "whole")

    def with_the_file_replaced():
        real = modeling_utils._determine_device_map
        file = folder / "whole/diffusion_pytorch_model.safetensors"
        tensors = tensorkeep.torch.load_file(file)

        def replace(*arguments):
            tensorkeep.torch.save_file({name: -each for name, each in tensors.items()}, file)
            return real(*arguments)

        try:
            return patched(modeling_utils, "_determine_device_map", replace, "whole")
        finally:
            tensorkeep.torch.save_file(tensors, file)

    def quantizing():
        from diffusers.quantizers.bitsandbytes import BnB4BitDiffusersQuantizer as Quantizer

        # bitsandbytes runs on the CPU, but Diffusers asks for a GPU.
        with mock.patch.object(Quantizer, "validate_environment"):
            return load("whole", quantization_config=four_bits(library))

    def as_a_pipeline():
        library.DDPMPipeline(load("whole", {"": "cpu"}), library.DDPMScheduler()).save_pretrained(
            folder / "pipeline"
        )
        # A pipeline takes only the names in this list, and no simulated GPU is among them.
        with mock.patch.object(pipeline_utils, "SUPPORTED_DEVICE_MAP", [first]):
            return library.DDPMPipeline.from_pretrained(folder / "pipeline", device_map=first).unet

    half = {"torch_dtype": torch.float16}
    return {
        "plain": lambda: load("whole"),
        "sharded": lambda: load("sharded", torch_dtype=torch.bfloat16),
        "in parallel": lambda: patched(
            modeling_utils, "HF_ENABLE_PARALLEL_LOADING", True, "sharded"
        ),
        "kept in float32": lambda: patched(
            unet, "_keep_in_fp32_modules", ["norm1"], "whole", **half
        ),
        "from float64": lambda: load("double", **half),
        "old names": lambda: load("old"),
        "unused tensors": lambda: load("extra"),
        "two devices": lambda: load("sharded", spread(first, second)),
        "offloaded": lambda: load("whole", spread("cpu", "disk"), offload_folder=folder / "disk"),
        "pipeline": as_a_pipeline,
        "quantizing": quantizing,
        "changed by the model": lambda: load("whole", kind=Doubling),
        "changed by a reader": with_a_doubling_reader,
        "file replaced": with_the_file_replaced,
        "no mapping": lambda: load("whole", disable_mmap=True),
        "cpu": lambda: unet.from_pretrained(folder / "whole"),
    }


def describe(tensor):
    values = b"" if tensor.is_meta else flat_bytes(tensor.cpu())
    layout = f"{tensor.device} {tensor.dtype} {list(tensor.shape)} {tensor.stride()}"
    return f"{layout} {hashlib.sha256(values).hexdigest()}"


def report(model, reads):
    tensors = model.state_dict()
    addresses = {each.data_ptr() for each in tensors.values()}
    return {
        "tensors": {name: describe(each) for name, each in tensors.items()},
        "storages": len(addresses),
        "read": [device for device, _ in reads],
        "kept": sum(tensor.data_ptr() in addresses for _, tensor in reads),
    }


def main(library, folder, driver):
    tensorkeep.install()
    if driver == "cuda":
        fake, devices = None, ("cuda:0", f"cuda:{torch.cuda.device_count() - 1}")
    else:
        fake, devices = simulate_gpus(driver), ("cpu:1", "cpu:2")
    if not folder.exists():
        torch.manual_seed(0)
        globals()[f"make_{library}"](folder)
    reads, results = note_reads(), {}
    for name, load in globals()[f"{library}_cases"](folder, *devices).items():
        results[name] = report(load(), reads)
        if fake:
            assert bool(fake.fake_counter(b"copies")) == bool(reads), name
            assert fake.fake_counter(b"misuses") == fake.fake_counter(b"pending") == 0, name
            fake.fake_reset(b"", 0)
        reads.clear()
    print(json.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3])
