"""Endless made-up samples, with enough structure for a model to learn."""

from collections.abc import Iterator

import numpy as np
import torch

from workbench.engine.workloads.text_batches import TextRows
from workbench.engine.workloads.vocabulary import Ids, Vocabulary

# Only this many classes occur, so that a model with a thousand of them also learns within a short run.
_USED_CLASSES = 10
_KEYWORDS = 4
_NOISE_FLOATS = 1 << 18


def generated_text(
    vocabulary: Vocabulary, batch_size: int, seq_len: int, classes: int, rng: np.random.Generator
) -> Iterator[TextRows]:
    """Texts that fill from half to all of the sequence. Half the words follow Zipf's law; half mark the class."""
    words, room = rng.permutation(vocabulary.words), vocabulary.room(seq_len)
    while True:
        labels = rng.integers(min(classes, _USED_CLASSES), size=batch_size)
        ranks = (len(words) ** rng.random((batch_size, room))).astype(np.int64) - 1
        keywords = _KEYWORDS * (labels[:, None] + 1) + ranks % _KEYWORDS
        ids = words[np.where(rng.random(ranks.shape) < 0.5, keywords, ranks) % len(words)]
        lengths = rng.integers((room + 1) // 2, room + 1, size=batch_size)
        rows = [row[:length] for row, length in zip(ids, lengths, strict=True)]
        yield TextRows(rows, _with_noise(labels, classes, rng))


def generated_arrays(
    shape: tuple[int, ...], batch_size: int, classes: int, rng: np.random.Generator
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Vectors, or images with channels first, each a pattern of its class under noise; and their classes."""
    used = min(classes, _USED_CLASSES)
    patterns = 0.5 * rng.standard_normal((used, *shape), dtype=np.float32)
    if len(shape) > 1:  # A tint, because pooling averages a fine pattern away.
        patterns += 0.25 * rng.standard_normal((used, shape[0], 1, 1), dtype=np.float32)
    # Windows into one run of noise cost a copy, where drawing each number would cost as much as a small model's step.
    size = int(np.prod(shape))
    noise = np.lib.stride_tricks.sliding_window_view(rng.standard_normal(size + _NOISE_FLOATS, dtype=np.float32), size)
    while True:
        labels = rng.integers(used, size=batch_size)
        samples = noise[rng.integers(len(noise), size=batch_size)].reshape(batch_size, *shape) + patterns[labels]
        yield torch.from_numpy(samples), torch.from_numpy(_with_noise(labels, classes, rng))


def _with_noise(labels: Ids, classes: int, rng: np.random.Generator) -> Ids:
    """Redraw one label in ten, so that the loss never reaches zero: gradients would turn denormal, which is slow."""
    return np.where(rng.random(len(labels)) < 0.1, rng.integers(min(classes, _USED_CLASSES), size=len(labels)), labels)
