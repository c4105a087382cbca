"""A first look at a workload in plain PyTorch: what it computes, what is random in it, and which batches stand out."""

import contextlib
import hashlib
import math
import time
from pathlib import Path

from torch import Tensor

from workbench.engine import sources
from workbench.engine.parity.dropout import DropoutOff
from workbench.engine.seeds import seed_everything
from workbench.engine.worker.attributes import numbers
from workbench.engine.worker.check.recorder import Pass, digest, save_batches
from workbench.engine.worker.training import Training
from workbench.engine.workloads import Batch
from workbench.experiment.protocol import Scouted

COMPUTED_STEPS, KEPT_STEPS, SCANNED_STEPS = 2, 4, 64
"""The last is as far as memory is measured."""


def scout(training: Training, folder: Path, scan_s: float) -> Scouted:
    """Puts the first batches into `folder`, and the smallest and the largest of those that it can read in `scan_s`."""
    scan, seen, noise = _Scan(training), [], False
    settings = numbers(training.parts)  # A flag may matter only on a later batch.
    with DropoutOff(training.parts) as dropout:
        for step in range(COMPUTED_STEPS):
            batches = [batch.clone() for batch in scan.next()]
            seed_everything(step)
            began, current = time.perf_counter(), Pass(training, batches)
            result = current.result(training.accumulate(batches))
            step_s = time.perf_counter() - began
            training.optimizer.zero_grad()
            before, after = result.generators
            noise |= not (before.same_in_torch(after) and before.same_in_python(after))
            # To few digits, since a GPU sums in another order each time.
            gradients = result.outcome.gradients
            signed = math.fsum(float(gradient.sums.sum()) for gradient in gradients.values())
            size = math.hypot(*(gradient.norm for gradient in gradients.values()))
            seen.append((f"{result.loss:.6g}", f"{size:.4g}", f"{signed / (size or 1):.1f}", result.batch_digest))
    end, is_whole = time.monotonic() + scan_s, False
    with contextlib.suppress(Exception):  # A bad batch is for training to report, if it gets that far.
        while training.position < (SCANNED_STEPS if scan_s else KEPT_STEPS):
            if training.position >= KEPT_STEPS and not all(training.from_all_ranks(time.monotonic() < end)):
                break
            scan.next()
        else:
            is_whole = True
    for step, batches in scan.kept.items():
        with contextlib.suppress(Exception):  # It cannot be pickled, or the disk is full.
            save_batches(training, folder, step, batches)
            scan.saved.append(step)
    weights = training.parameters
    forms = [(name, weight.shape, weight.dtype, weight.requires_grad) for name, weight in weights.items()]
    return Scouted(
        computed=_hash(forms, settings, seen, dropout.found),
        batches=_hash(scan.digests) if is_whole else None,
        had_dropout=dropout.found,
        had_noise=noise,
        step_s=step_s,
        trained_bytes=sum(weight.nbytes for weight in weights.values() if weight.requires_grad),
        saved=tuple(sorted(scan.saved)),
        extremes=tuple(sorted(scan.extremes() & set(scan.saved))),
        code=frozenset(sources.own_modules()),
    )


class _Scan:
    """Keeps the first batches, and those that are the first of the fewest or most samples or elements."""

    def __init__(self, training: Training) -> None:
        self._training = training
        self._sizes: list[tuple[int, int, int]] = []
        self.kept: dict[int, list[Batch]] = {}
        self.saved: list[int] = []
        self.digests: list[str] = []

    def next(self) -> list[Batch]:
        step, batches = self._training.position, self._training.next_batches()
        sizes = [(batch.samples, sum(tensor.numel() for tensor in batch.tensors()), step) for batch in batches]
        self._sizes += [size for of_rank in self._training.from_all_ranks(sizes) for size in of_rank]
        self.digests.append(digest(batches))
        wanted = {*range(KEPT_STEPS), *self.extremes()}
        self.kept = {at: kept for at, kept in self.kept.items() if at in wanted}
        if step in wanted:  # On the host, since a GPU may have room for only one step's.
            self.kept[step] = [batch.map(Tensor.cpu) for batch in batches]
        return batches

    def extremes(self) -> set[int]:
        ends = [(axis, sign) for axis in (0, 1) for sign in (1, -1)]
        return {min((sign * size[axis], size[2]) for size in self._sizes)[1] for axis, sign in ends}


def _hash(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()
