"""Deals texts of uneven length out to the ranks with ORT's load-balancing sampler."""

import random
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, islice

import torch
from torch import Tensor

from workbench.engine.backends import ort
from workbench.engine.workloads import Batch
from workbench.engine.workloads.workload import IGNORED_LABEL
from workbench.errors import InputError

POOL_STEPS = 16
"""Samples are sorted by length within this many steps' worth of batches."""

_Sample = dict[str, Tensor]


def balanced(batches: Iterator[Batch], rank: int, ranks: int, seed: int) -> Iterator[Batch]:
    """This rank's batches. In each step all ranks get samples of about the same length, padded only to the longest."""
    ort.install()  # Importing any part of ORT's training package imports ORTModule.
    from onnxruntime.training.utils.data import LoadBalancingDistributedSampler

    for epoch in count():
        pool = list(islice(batches, POOL_STEPS * ranks))
        samples = [sample for batch in pool for sample in _split(batch)]
        # A new sampler each time: ORT's fails on its second pass over the data.
        sampler = LoadBalancingDistributedSampler(samples, _length, world_size=ranks, rank=rank, shuffle=False)
        ours, size = [samples[index] for index in sampler], pool[0].samples
        starts = list(range(0, len(ours), size))
        random.Random(seed + epoch).shuffle(starts)
        for start in starts:
            yield replace(_join(ours[start : start + size]), repeated=pool[-1].repeated)


def _split(batch: Batch) -> list[_Sample]:
    mask = batch.kwargs.get("attention_mask")
    by_sample = all(
        isinstance(value, Tensor) and value.shape[:1] == (batch.samples,) for value in batch.kwargs.values()
    )
    if not (isinstance(mask, Tensor) and mask.dim() == 2 and by_sample):
        raise InputError(
            "Balancing lengths needs batches that are dicts of tensors with an attention_mask, padded on the right. "
            "Leave it off for this model."
        )
    return [{name: value[row] for name, value in batch.kwargs.items()} for row in range(batch.samples)]


def _length(sample: _Sample) -> int:
    """Up to the last position that is attended to or has a label."""
    used = sample["attention_mask"] != 0
    if "labels" in sample and sample["labels"].shape == used.shape:
        used = used | (sample["labels"] != IGNORED_LABEL)
    return int(used.nonzero().max()) + 1 if used.any() else 1


def _join(samples: list[_Sample]) -> Batch:
    length = max(map(_length, samples))

    def fitted(sample: _Sample, name: str) -> Tensor:
        value, positions = sample[name], len(sample["attention_mask"])
        if value.shape != (positions,):
            return value
        padding = value.new_full((max(0, length - positions),), IGNORED_LABEL if name == "labels" else 0)
        return torch.cat([value[:length], padding])

    try:
        kwargs = {name: torch.stack([fitted(sample, name) for sample in samples]) for name in samples[0]}
    except RuntimeError as error:
        raise InputError(f"Balancing lengths cannot regroup these batches ({error}). Leave it off.") from error
    return Batch(len(samples), int(kwargs["attention_mask"].count_nonzero()), kwargs=kwargs)
