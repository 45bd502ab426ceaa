"""Trains a tiny BERT for 12 steps with Transformers' Trainer, and saves every third step."""

import common
import torch
import transformers


class Die(transformers.TrainerCallback):
    def on_step_begin(self, args, state, control, **_):
        common.die_if(state.global_step == options.die_at)


options = common.parser().parse_args()
transformers.set_seed(0)
sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
config = transformers.BertConfig(vocab_size=20, num_attention_heads=2, **sizes)
model = transformers.BertForSequenceClassification(config)
rows = [{"input_ids": each, "labels": each[0] % 2} for each in torch.randint(20, (32, 5))]
arguments = transformers.TrainingArguments(
    options.folder,
    max_steps=12,
    per_device_train_batch_size=4,
    learning_rate=0.01,
    lr_scheduler_type="cosine",
    warmup_steps=2,
    save_steps=3,
    use_cpu=True,
    disable_tqdm=True,
    report_to=[],
)
trainer = transformers.Trainer(model, arguments, train_dataset=rows, callbacks=[Die()])
trainer.train(resume_from_checkpoint=options.resume)
if trainer.is_world_process_zero():
    common.write_weights(model, options.folder / "weights.npz")
