"""`save PATH` or `load PATH`: a Lightning checkpoint whose hyperparameters are Hydra's kind."""

import sys

import lightning
import torch
from omegaconf import DictConfig, OmegaConf

SETTINGS = {"width": 3, "layers": [1, {"kind": "a"}], "twice": "${width}", "rate": None}


class Model(lightning.LightningModule):
    def __init__(self, config):
        super().__init__()
        self.save_hyperparameters(config)
        self.layer = torch.nn.Linear(config.twice, 1)


torch.manual_seed(0)
model = Model(OmegaConf.create(SETTINGS))
if sys.argv[1] == "save":
    trainer = lightning.Trainer(accelerator="cpu", logger=False)
    trainer.strategy.connect(model)
    trainer.save_checkpoint(sys.argv[2])
else:
    loaded = Model.load_from_checkpoint(sys.argv[2], weights_only=False)
    assert isinstance(loaded.hparams, DictConfig)
    assert OmegaConf.to_container(loaded.hparams, resolve=True) == SETTINGS | {"twice": 3}
    assert torch.equal(loaded.layer.weight, model.layer.weight)
