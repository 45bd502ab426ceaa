"""`FOLDER STRATEGY`: two ranks with the plugin and slow saves. Each loads the last after fit."""

import sys
import time

import common
import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import tensorkeep.lightning
from tensorkeep._state.background import Turn


def wait_longer(self, wait=Turn.wait):
    time.sleep(0.3)
    wait(self)


Turn.wait = wait_longer


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(6, 1)

    def training_step(self, batch, _index):
        return torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())

    def teardown(self, stage):
        last = Model.load_from_checkpoint(f"{sys.argv[1]}/last.ckpt")
        assert torch.equal(last.layer.weight, self.layer.weight)


if __name__ == "__main__":
    model = Model()
    trainer = lightning.Trainer(
        max_epochs=3,
        accelerator="cpu",
        devices=2,
        strategy=sys.argv[2],
        callbacks=[ModelCheckpoint(sys.argv[1], "{epoch}", save_last="link")],
        plugins=[tensorkeep.lightning.CheckpointIO(background=True)],
        logger=False,
        enable_progress_bar=False,
    )
    trainer.fit(model, torch.utils.data.DataLoader(common.dataset(), 8))
    model.teardown("fit")  # the weights have come back to this process
