"""Hashes what a workload was built into, which shows changes that its source files and settings do not."""

import hashlib
import time
from collections.abc import Iterator
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from workbench.engine.workloads import Batch, Workload
from workbench.experiment.protocol import Digests
from workbench.experiment.spec import Experiment

FIRST_BATCHES = 4
LATER_STEPS = 64
"""As far as memory is measured, and beyond the batches that parity is checked on."""
LATER_WITHIN_S = 2.0


def of(workload: Workload, experiment: Experiment, later: bool) -> Digests:
    digest = hashlib.sha256()
    for root in (workload.module, workload.loss_fn):
        for module in root.modules() if isinstance(root, nn.Module) else ():
            _feed(digest, [type(module).__qualname__, vars(module)])
    batches = workload.batches()
    for batch in islice(batches, FIRST_BATCHES):
        _feed_batch(digest, batch)
    built = digest.hexdigest()
    whole = not later or _feed_later(digest, batches, LATER_STEPS * experiment.grad_accum * experiment.nproc)
    return Digests(built, digest.hexdigest() if whole else None)


def _feed_later(digest: "hashlib._Hash", batches: Iterator[Batch], count: int) -> bool:
    end = time.monotonic() + LATER_WITHIN_S
    try:
        for batch in islice(batches, count):
            _feed_batch(digest, batch)
            if time.monotonic() > end:
                return False
    except Exception:  # Training meets the same error if it gets so far, and reports it.
        return False
    return True


def _feed_batch(digest: "hashlib._Hash", batch: Batch) -> None:
    plain = [leaf for leaf in tree_leaves([batch.args, batch.kwargs, batch.target]) if not isinstance(leaf, Tensor)]
    _feed(digest, [list(batch.kwargs), plain, batch.tensors()])


def _feed(digest: "hashlib._Hash", values: Any) -> None:
    for value in tree_leaves(values):
        if isinstance(value, Tensor):
            dense = value.detach().to_dense().cpu().resolve_conj().contiguous()
            digest.update(f"{value.dtype}{value.shape}{value.requires_grad}".encode())
            digest.update(dense.reshape(-1).view(torch.uint8).numpy().data)
        elif isinstance(value, int | float | str | bytes | None):
            digest.update(ascii(value).encode())
