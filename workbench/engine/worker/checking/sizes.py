"""Looks through the first batches for those of an unusual size, which a trace is likeliest to get wrong."""

import contextlib
import time

import torch.distributed

from workbench.engine.worker.training import Training


class Sizes:
    def __init__(self, training: Training) -> None:
        self._training = training

    def extreme_steps(self, among: int, seconds: float) -> list[int]:
        """The steps at which the smallest and the largest batch first come, by samples and by elements."""
        sizes: list[tuple[int, int, int]] = []
        deadline = time.monotonic() + seconds
        with contextlib.suppress(Exception):  # A bad batch is for training to report, if it gets that far.
            while (step := self._training.position) < among and time.monotonic() < deadline:
                batches = self._training.next_batches()
                sizes += [(batch.samples, sum(t.numel() for t in batch.tensors()), step) for batch in batches]
        if (ranks := self._training.job.experiment.nproc) > 1:
            gathered: list[list[tuple[int, int, int]]] = [[]] * ranks
            torch.distributed.all_gather_object(gathered, sizes)
            sizes = [size for part in gathered for size in part]
        extremes = [(axis, sign) for axis in (0, 1) for sign in (1, -1) if sizes]
        return sorted({min((sign * size[axis], size[2]) for size in sizes)[1] for axis, sign in extremes})
