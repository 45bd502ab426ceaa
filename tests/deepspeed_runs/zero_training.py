"""One rank of a script that knows nothing of tensorkeep: `zero_training.py MODE FOLDER`."""

import sys
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "fixtures"))

from local_ranks import leave_ranks
from make_deepspeed import CASES, Net, engine_for, join_world, train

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


def resumed_without_classes(out):
    """Either training stops with the way out, or the result is saved."""
    for name in RESUMED:
        engine = engine_for(*CASES[name][1:])
        engine.load_checkpoint(out / "half" / name)
        engine.save_checkpoint(out / "saved again" / name)
        try:
            train(engine, 2)
            engine.save_checkpoint(out / "without classes" / name)
        except AttributeError as error:
            (out / f"{name}-{engine.global_rank}.txt").write_text(str(error))


class Wrapped(torch.nn.Module):
    """Names its frozen layer as PEFT does."""

    def __init__(self):
        super().__init__()
        self.layer = torch.nn.ModuleDict({"base_layer": torch.nn.Linear(2, 2), "net": Net()})
        self.layer.base_layer.requires_grad_(False)

    def forward(self, tokens):
        return self.layer.net(tokens)


def awkward(out):
    overflowing = {"fp16": {"enabled": True, "initial_scale_power": 19, "hysteresis": 1}}
    for stage in (1, 2, 3):
        engine = engine_for({"stage": stage, "sub_group_size": 8}, overflowing)
        for tag in ("early", "late"):
            train(engine, 4)
            engine.save_checkpoint(out / f"stage{stage}", tag)
        assert 0 < engine.skipped_steps < 8
    engine = engine_for({"stage": 2, "round_robin_gradients": True}, {})
    train(engine, 2)
    engine.save_checkpoint(out / "reordered")
    engine_for({"stage": 1}, {}, Wrapped).save_checkpoint(
        out / "excluded", exclude_frozen_parameters=True
    )


SETTINGS = {"train_micro_batch_size_per_gpu": 2, "zero_allow_untested_optimizer": True}


def trainer(out):
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=33,
        hidden_size=16,
        intermediate_size=21,
        num_hidden_layers=2,
        num_attention_heads=2,
        tie_word_embeddings=True,
    )
    arguments = transformers.TrainingArguments(
        out,
        max_steps=2,
        save_steps=2,
        learning_rate=0.01,
        per_device_train_batch_size=2,
        optim="adamw_torch",
        report_to=[],
        deepspeed=SETTINGS | {"zero_optimization": {"stage": 3, "reduce_bucket_size": 1000}},
    )
    data = [{"input_ids": torch.arange(5), "labels": torch.arange(5)}] * 16
    run = transformers.Trainer(transformers.LlamaForCausalLM(config), arguments, train_dataset=data)
    run.train()
    with torch.no_grad():
        logits = run.model_wrapped(torch.arange(5)[None]).logits
    if torch.distributed.get_rank() == 0:
        torch.save({"logits": logits}, out / "logits.pt")


def other_parallelism(out):
    import deepspeed
    from deepspeed.moe.layer import MoE
    from deepspeed.moe.utils import split_params_into_different_moe_groups_for_optimizer

    def save(name, model, groups):
        config = SETTINGS | {"zero_optimization": {"stage": 1, "reduce_bucket_size": 1000}}
        engine = deepspeed.initialize(
            model=model, optimizer=torch.optim.Adam(groups), config=config
        )
        engine[0].save_checkpoint(out / name)

    layers = [torch.nn.Linear(4, 4) for _ in range(4)]
    model = torch.nn.Sequential(layers[0], MoE(4, layers[1], num_experts=2, ep_size=2))
    group = {"params": list(model.parameters()), "name": "all"}
    save("expert", model, split_params_into_different_moe_groups_for_optimizer(group))
    model = deepspeed.pipe.PipelineModule(layers[2:], num_stages=2, loss_fn=torch.nn.MSELoss())
    save("pipeline", model, model.parameters())


if __name__ == "__main__":
    join_world()
    globals()[sys.argv[1]](Path(sys.argv[2]))
    leave_ranks()
