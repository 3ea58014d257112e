"""A Lightning fit."""

import lightning
import torch

import rllog
from rllog.integrations.lightning import LightningLogger


class Regression(lightning.LightningModule):
    def __init__(self, lr: float = 0.1) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.line = torch.nn.Linear(1, 1)

    def training_step(self, batch: torch.Tensor) -> torch.Tensor:
        loss = (self.line(batch) - 2 * batch).square().mean()
        self.log("train/loss", loss)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), self.hparams.lr)


if __name__ == "__main__":
    with rllog.set_adapter("tensorboard", "lightning") as logger:
        trainer = lightning.Trainer(
            logger=LightningLogger(logger), max_epochs=2, log_every_n_steps=1
        )
        trainer.fit(Regression(), torch.utils.data.DataLoader(torch.randn(80, 1), batch_size=8))
