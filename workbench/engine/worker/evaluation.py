"""Evaluates trained weights in plain PyTorch, so that the figure says nothing of the backend but what it trained."""

import math
from statistics import fmean

import torch

from workbench.engine.seeds import seed_everything
from workbench.engine.worker.attributes import Attributes, numbers, restore
from workbench.engine.worker.training import Training
from workbench.engine.workloads import Batch
from workbench.experiment.samples import Evaluation

BATCHES = 8


@torch.no_grad()
def evaluate(training: Training, as_built: Attributes) -> Evaluation:
    """On the batches that come next, which are the same for all variants after the same number of steps.

    A counter in the model moves on under one backend and not under another, so all go back to `as_built` for this.
    """
    trained = numbers(training.module)
    restore(training.module, as_built, training.device)
    modes = {module: module.training for module in training.module.modules()}
    training.module.eval()
    seed_everything(0)
    batches: list[Batch] = []
    try:
        while len(batches) < BATCHES:
            batches += training.next_batches()
        fresh = [batch for batch in batches if not batch.repeated]
        batches = (fresh or batches)[:BATCHES]
        loss = fmean(training.workload.loss(training.module, batch).item() for batch in batches)
    except Exception as error:  # Some models give a loss only in training mode.
        return Evaluation(failure=f"The model gave no loss in eval mode. {error}".partition("\n")[0])
    finally:
        restore(training.module, trained, training.device)
        for module, mode in modes.items():
            module.training = mode
    if not math.isfinite(loss):
        return Evaluation(failure="The loss in eval mode is not finite.")
    return Evaluation(loss=loss, batches=len(batches), unseen=bool(fresh))
