"""Trains for 4 epochs in a loop of its own with Accelerate, and saves after each epoch."""

import collections
import datetime
import random

import accelerate
import common
import numpy as np
import torch


class Progress:
    def __init__(self):
        self.epoch, self.losses = 0, collections.deque(maxlen=3)
        self.folder, self.started = options.folder, datetime.date(2020, 1, 2)

    def state_dict(self):
        return vars(self)

    def load_state_dict(self, state):
        vars(self).update(state)


parser = common.parser()
parser.add_argument("--unsafe-serialization", action="store_true")
options = parser.parse_args()
accelerator = accelerate.Accelerator(cpu=True)
accelerate.utils.set_seed(0, device_specific=True)
model = common.network(common.Shape())
optimizer = torch.optim.Adam(model.parameters(), 0.01)
scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, 40)
loader = torch.utils.data.DataLoader(common.dataset(), 8, shuffle=True)
model, optimizer, scheduler, loader = accelerator.prepare(model, optimizer, scheduler, loader)
accelerator.register_for_checkpointing(progress := Progress())
if options.resume:
    accelerator.load_state(options.resume)
    assert (progress.losses.maxlen, progress.started.year) == (3, 2020)

while progress.epoch < 4:
    if loader.batch_sampler and (sampler := getattr(loader, "synchronized_generator", None)):
        sampler.manual_seed(progress.epoch)  # Accelerate does not save the ranks' shared one
    for inputs, targets in loader:
        noise = random.random() * np.random.rand() + sum(progress.losses) / 100
        loss = torch.nn.functional.mse_loss(model(inputs), targets + noise)
        accelerator.backward(loss)
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
        progress.losses.append(accelerator.reduce(loss.detach()).item())
        common.die_if(progress.epoch == options.die_at)
    progress.epoch += 1
    accelerator.save_state(
        options.folder / f"epoch-{progress.epoch}",
        safe_serialization=not options.unsafe_serialization,
    )
accelerator.wait_for_everyone()
if accelerator.is_main_process:
    common.write_weights(accelerator.unwrap_model(model), options.folder / "weights.npz")
accelerator.end_training()
