"""Trains for 5 epochs of 4 steps with Lightning, and saves after each epoch."""

import argparse
import random
from pathlib import Path

import common
import lightning
import numpy as np
import torch
from lightning.pytorch.callbacks import ModelCheckpoint


class Model(lightning.LightningModule):
    def __init__(self, shape, data, optimizer):
        super().__init__()
        self.save_hyperparameters()
        self.network = common.network(shape)

    def training_step(self, batch, _index):
        common.die_if(self.global_step == options.die_at)
        noise = random.random() * np.random.rand()
        return torch.nn.functional.mse_loss(self.network(batch[0]), batch[1] + noise)

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), **vars(self.hparams.optimizer))
        scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [3, 14])
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    def on_save_checkpoint(self, checkpoint):
        checkpoint["random"] = random.getstate(), np.random.get_state(), torch.get_rng_state()

    def on_load_checkpoint(self, checkpoint):
        random.setstate(checkpoint["random"][0])
        np.random.set_state(checkpoint["random"][1])
        torch.set_rng_state(checkpoint["random"][2])


def plugins():
    if options.plugin is None:
        return []
    import tensorkeep.lightning

    tensorkeep.register_classes(common.Shape, common.Activation)
    return [tensorkeep.lightning.CheckpointIO(background=options.plugin == "background")]


parser = common.parser()
parser.add_argument("--plugin", choices=["blocking", "background"])
parser.add_argument("--workers", type=int, default=0)
options = parser.parse_args()
lightning.seed_everything(0)
settings = common.Shape(), Path("data/train"), argparse.Namespace(lr=0.01, betas=(0.8, 0.9))
model = Model(*settings)
saver = ModelCheckpoint(options.folder, "{epoch}", save_top_k=-1, save_last="link")
trainer = lightning.Trainer(
    max_epochs=5,
    accelerator="cpu",
    callbacks=[saver],
    plugins=plugins(),
    logger=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
loader = torch.utils.data.DataLoader(common.dataset(), 8, True, num_workers=options.workers)
trainer.fit(model, loader, ckpt_path=options.resume, weights_only=False)
common.write_weights(model, options.folder / "weights.npz")

again = Model.load_from_checkpoint(saver.best_model_path, weights_only=False)
assert (again.hparams.shape, again.hparams.data, again.hparams.optimizer) == settings
common.write_weights(again, options.folder / "loaded.npz")
