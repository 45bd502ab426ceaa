"""One rank of a script that knows nothing of tensorkeep: `zero_training.py MODE FOLDER`."""

import sys
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "fixtures"))

from make_deepspeed import CASES, engine_for, join_world, train

RESUMED = ["stage1-bf16-optimizer", "stage2-f16", "stage3-bf16"]


def interrupted(out):
    for name in RESUMED:
        engine = engine_for(*CASES[name][1:])
        train(engine, 2)
        engine.save_checkpoint(out / "half" / name)
        train(engine, 2)
        engine.save_checkpoint(out / "whole" / name)


def resumed(out):
    for name in RESUMED:
        engine = engine_for(*CASES[name][1:])
        engine.load_checkpoint(out / "half" / name)
        train(engine, 2)
        engine.save_checkpoint(out / "resumed" / name)


def llama(out):
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=33,
        hidden_size=16,
        intermediate_size=21,
        num_hidden_layers=2,
        num_attention_heads=2,
        tie_word_embeddings=True,
    )
    for stage in (2, 3):
        engine = engine_for({"stage": stage}, {}, lambda: transformers.LlamaForCausalLM(config))
        tokens = torch.randint(33, (2, 5))
        engine.backward(engine(tokens, labels=tokens).loss)
        engine.step()
        engine.save_checkpoint(out / f"stage{stage}")
        with torch.no_grad():
            logits = engine(torch.arange(5)[None]).logits
        if engine.global_rank == 0:
            config.save_pretrained(out / f"stage{stage}")
            torch.save(logits, out / f"logits{stage}.pt")


if __name__ == "__main__":
    join_world()
    {"interrupted": interrupted, "resumed": resumed, "llama": llama}[sys.argv[1]](Path(sys.argv[2]))
