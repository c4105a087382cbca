"""A LightningModule after `workbench.enable`, against the same `fit` without it."""

import copy
import pickle

import lightning
import pandas
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.classification import MulticlassAccuracy

import workbench
from tests.integrations.training import backend_of

pytestmark = pytest.mark.filterwarnings(
    "error::workbench.errors.NotAcceleratedWarning", "error::workbench.errors.TraceWarning"
)


class Classifier(lightning.LightningModule):
    """It has no `forward`."""

    def __init__(self, with_metric=False):
        super().__init__()
        torch.manual_seed(0)
        self.body = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))
        self.accuracy = MulticlassAccuracy(3, average="micro") if with_metric else None

    def training_step(self, batch, batch_idx):
        logits = self.body(batch[0])
        loss = nn.functional.cross_entropy(logits, batch[1])
        self.log("loss", loss, on_epoch=True, prog_bar=True)
        self.log_dict({"largest": logits.max(), "one": 1.0})
        if self.accuracy:
            self.accuracy(logits, batch[1])
            self.log("accuracy", self.accuracy, on_step=False, on_epoch=True)
        return {"loss": loss, "logits": logits}

    def validation_step(self, batch):
        self.log("val_loss", nn.functional.cross_entropy(self.body(batch[0]), batch[1]))

    def on_train_epoch_end(self):
        self.log("is_enabled", float(backend_of(self) is not None))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.3)


def fit(module, folder, **settings):
    """What the logger was given, row by row."""
    rows = TensorDataset(torch.randn(22, 4, generator=torch.Generator().manual_seed(0)), torch.arange(22) % 3)
    usual = {"accelerator": "cpu", "max_epochs": 2, "log_every_n_steps": 1, "accumulate_grad_batches": 2}
    logger = lightning.pytorch.loggers.CSVLogger(folder, version=0)
    trainer = lightning.Trainer(logger=logger, enable_progress_bar=False, **usual | settings)
    trainer.fit(module, DataLoader(rows, 4), DataLoader(rows, 11))
    logged = pandas.read_csv(f"{logger.log_dir}/metrics.csv")
    assert logged.pop("is_enabled").max() == ("training_step" in vars(module))
    return logged


@pytest.mark.parametrize(
    ("switches", "with_metric", "precision"),
    [
        ({"recipe": "stock"}, False, "32-true"),
        ({"check_every": 5}, True, "32-true"),
        ({}, False, "bf16-mixed"),
    ],
    ids=["trace", "metric", "bf16"],
)
def test_fit_logs_validates_and_saves_as_without_the_line(tmp_path, switches, with_metric, precision):
    plain, ours = Classifier(with_metric), workbench.enable(Classifier(with_metric), **switches)
    rtol = 1e-4 if precision == "32-true" else 0.05
    expected = fit(plain, tmp_path / "plain", precision=precision)
    pandas.testing.assert_frame_equal(fit(ours, tmp_path, precision=precision), expected, rtol=rtol, check_like=True)
    assert backend_of(ours).describe().ort_share == 1
    saved = Classifier.load_from_checkpoint(ours.trainer.checkpoint_callback.best_model_path, with_metric=with_metric)
    torch.testing.assert_close(saved.state_dict(), ours.state_dict())
    for clone in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        assert clone.training_step.__self__ is clone


def test_ddp_keeps_it_in_the_processes_that_it_spawns(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    plain, ours = Classifier(), workbench.enable(Classifier())
    for module in (plain, ours):
        fit(module, tmp_path / str(module is ours), strategy="ddp_spawn", devices=2, max_epochs=1)
    torch.testing.assert_close(ours.state_dict(), plain.state_dict())


def test_what_cannot_be_enabled_is_refused():
    (module := Classifier()).automatic_optimization = False
    with pytest.raises(workbench.InputError, match="steps its own optimizers"):
        workbench.enable(module)
    with pytest.raises(workbench.InputError, match="Pass the LightningModule"):
        workbench.enable(lightning.Trainer(accelerator="cpu", logger=False))
