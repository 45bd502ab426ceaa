"""Programs that know nothing of tensorkeep: `programs.py NAME FOLDER [ARGUMENT ...]`.

Each writes its files into FOLDER. The tensors that it returns go to FOLDER/results.pt.
"""

import sys
from pathlib import Path

import safetensors
import torch

TOKENS = torch.tensor([[101, 2023, 318, 257, 1332, 102]])


def logits(model):
    inputs = {"decoder_input_ids": TOKENS} if model.config.is_encoder_decoder else {}
    with torch.no_grad():
        return model.eval()(input_ids=TOKENS, **inputs).logits


def pretrained(folder, class_name, name):
    import transformers

    load = getattr(transformers, class_name).from_pretrained
    model = load(name, use_safetensors=True)
    model.save_pretrained(folder / "whole")
    model.save_pretrained(folder / "shards", max_shard_size="100MB")
    return {
        "hub": logits(model),
        "whole": logits(load(folder / "whole")),
        "shards": logits(load(folder / "shards")),
        "bf16": logits(load(folder / "whole", dtype=torch.bfloat16)),
        "unmapped": logits(load(folder / "whole", disable_mmap=True)),
    }


def export(folder, class_name, name):
    import transformers

    model = getattr(transformers, class_name).from_pretrained(name)
    model.config.save_pretrained(folder)
    # Arithmetic on a mapped file that is not aligned may round differently.
    for parameter in model.parameters():
        parameter.data = parameter.data.clone()
    return {"tensors": model.state_dict(), "logits": logits(model)}


def load_folders(_folder, class_name, *folders):
    import transformers

    results = {}
    for folder in folders:
        load = getattr(transformers, class_name).from_pretrained
        model, report = load(folder, output_loading_info=True)
        assert not any(report.values()), report
        assert model.get_output_embeddings().weight is model.get_input_embeddings().weight
        results[Path(folder).name] = logits(model)
    return results


def small_gpt2(seed, tied=True):
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(seed)
    return GPT2LMHeadModel(
        GPT2Config(n_layer=2, n_embd=32, n_head=2, n_positions=8, tie_word_embeddings=tied)
    )


def with_trainer(folder):
    from transformers import Trainer, TrainingArguments

    def train(seed, **options):
        arguments = TrainingArguments(folder / f"run-{seed}", max_steps=4, save_steps=2)
        data = [{"input_ids": TOKENS[0], "labels": TOKENS[0]}] * 8
        trainer = Trainer(small_gpt2(seed), arguments, train_dataset=data)
        trainer.train(**options)
        return logits(trainer.model)

    first = train(0)
    return {
        "first": first,
        "resumed": train(1, resume_from_checkpoint=folder / "run-0/checkpoint-2"),
    }


def with_accelerate(folder):
    import accelerate

    # Accelerate loses one of two tied weights when it dispatches, whatever reads the files.
    accelerator = accelerate.Accelerator(cpu=True)
    model = accelerator.prepare(small_gpt2(0, tied=False))
    results = {"first": logits(model)}
    accelerator.save_state(folder / "state")
    accelerator.save_model(model, folder / "shards", max_shard_size="50KB")
    model.load_state_dict(small_gpt2(1, tied=False).state_dict())
    accelerator.load_state(folder / "state")
    results["restored"] = logits(model)

    parts = ["wte", "wpe", "drop", "h.0", "ln_f"]
    places = {f"transformer.{part}": "cpu" for part in parts}
    places |= {"lm_head": "cpu", "transformer.h.1": "disk"}
    dispatched = accelerate.load_checkpoint_and_dispatch(
        small_gpt2(2, tied=False), str(folder / "shards"), places, offload_folder=folder / "offload"
    )
    return results | {"dispatched": logits(dispatched)}


def with_peft(folder):
    import peft

    config = peft.LoraConfig(target_modules=["c_attn"], init_lora_weights=False)
    model = peft.get_peft_model(small_gpt2(0), config)
    model.save_pretrained(folder / "adapter")
    base = small_gpt2(0)
    torch.manual_seed(1)
    loaded = peft.PeftModel.from_pretrained(base, folder / "adapter")
    return {"first": logits(model), "loaded": logits(loaded)}


def with_diffusers(folder):
    from diffusers import UNet2DModel

    torch.manual_seed(0)
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    model = UNet2DModel(block_out_channels=[32], layers_per_block=1, **blocks)
    model.save_pretrained(folder / "whole")
    model.save_pretrained(folder / "shards", max_shard_size="200KB")
    models = {
        "first": model,
        "whole": UNet2DModel.from_pretrained(folder / "whole"),
        "shards": UNet2DModel.from_pretrained(folder / "shards"),
        "unmapped": UNet2DModel.from_pretrained(folder / "whole", disable_mmap=True),
    }
    image = torch.randn(1, 3, 8, 8)
    return {name: each.eval()(image, 5).sample.detach() for name, each in models.items()}


def with_hub(folder):
    import huggingface_hub as hub

    class Tied(torch.nn.Module, hub.PyTorchModelHubMixin):
        def __init__(self):
            super().__init__()
            self.embed, self.head = torch.nn.Embedding(2100, 4), torch.nn.Linear(4, 2100)
            self.head.weight = self.embed.weight

    torch.manual_seed(0)
    model, from_shards = Tied(), Tied()
    model.save_pretrained(folder / "mixin")
    (folder / "shards").mkdir()
    hub.save_torch_model(model, folder / "shards", max_shard_size="10KB")
    hub.load_torch_model(from_shards, folder / "shards")
    models = {
        "first": model,
        "mixin": Tied.from_pretrained(folder / "mixin"),
        "shards": from_shards,
    }
    return {name: each.head(each.embed(TOKENS)).detach() for name, each in models.items()}


if __name__ == "__main__":
    program, output = globals()[sys.argv[1]], Path(sys.argv[2])
    torch.save(program(output, *sys.argv[3:]), output / "results.pt")
    print(safetensors.__file__)
