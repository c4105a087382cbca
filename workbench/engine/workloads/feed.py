"""The batches of built-in and pretrained models: generated, or made from the user's data."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, repeat
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch

from workbench.engine.workloads.batch import Batch, to_batch
from workbench.engine.workloads.generated import generated_arrays, generated_text
from workbench.engine.workloads.text_batches import Collator, TextRows
from workbench.engine.workloads.vocabulary import Vocabulary
from workbench.experiment.workload import Task, WorkloadSpec
from workbench.inputs.data.images import ImageData, load_image
from workbench.inputs.data.texts import TextData

T = TypeVar("T")

_PREVIEW_SAMPLES = 256
_TARGET_SAMPLES = 1000
_NEEDS_LABELS = ("text-classification", "token-classification", "question-answering")


class Feed:
    """Opened before the model is built, because the data decides how many classes the model needs."""

    def __init__(self, spec: WorkloadSpec, task: Task) -> None:
        assert spec.batch_size is not None, "the spec is resolved"
        self._task, self._batch_size, self._seq_len = task, spec.batch_size, spec.seq_len or 0
        self._rng = np.random.default_rng(spec.seed)
        self._data: TextData | ImageData | None = None
        self.class_names: tuple[str, ...] = ()
        """The data's classes in the order of their ids, which may be changed before the first batch."""
        self.notes: list[str] = []
        self._samples = math.inf
        if spec.data is None:
            return
        if task == "image-classification":
            self._data = ImageData(Path(spec.data))
        else:
            self._data = TextData(Path(spec.data), spec.text_column, spec.label_column, task, spec.encoding)
        summary = self._data.summary()
        self._samples = summary.rows if summary.complete else math.inf
        self.class_names = self._data.classes
        self.notes = [summary.sentence(), *summary.notes]
        if task in _NEEDS_LABELS and not self.class_names:
            self.notes.append("The data has no labels for this task, so they are made up from the tokens.")

    @property
    def preview(self) -> int:
        """How many batches show the lengths and the label density well enough."""
        return max(1, _PREVIEW_SAMPLES // self._batch_size) if self._seq_len else 1

    def text(self, vocabulary: Vocabulary, classes: int) -> Iterator[Batch]:
        collate = Collator(self._task, vocabulary, self._seq_len, classes, self._rng)
        if isinstance(self._data, TextData):
            rows = self._own_text(self._data, vocabulary)
        else:
            rows = generated_text(vocabulary, self._batch_size, self._seq_len, classes, self._rng)
        return self._marking_repeats(to_batch(collate(batch), has_target=False) for batch in rows)

    def arrays(
        self,
        name: str,
        shape: tuple[int, ...],
        classes: int,
        mean: float | Sequence[float] = 0.5,
        std: float | Sequence[float] = 0.5,
    ) -> Iterator[Batch]:
        """Vectors or images, passed as the argument `name`. The user's images are normalised by `mean` and `std`."""
        if isinstance(self._data, ImageData):
            shift, scale = (torch.tensor(value, dtype=torch.float32).view(-1, 1, 1) for value in (mean, std))
            pairs = (((pixels - shift) / scale, labels) for pixels, labels in self._own_images(self._data, shape))
            return self._marking_repeats(_named(name, pairs))
        return _named(name, generated_arrays(shape, self._batch_size, classes, self._rng))

    def _marking_repeats(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        for number, batch in enumerate(batches, 1):
            yield replace(batch, repeated=number * self._batch_size > self._samples)

    def _own_text(self, data: TextData, vocabulary: Vocabulary) -> Iterator[TextRows]:
        class_ids = {name: index for index, name in enumerate(self.class_names)}
        target_len = 0
        if data.has_labels and not class_ids:
            # Padding short targets to the input's length would make the labels look sparser than in real training.
            step = len(data.first_window) // _TARGET_SAMPLES + 1
            targets = vocabulary.encode([example.label for example in data.first_window[::step]], self._seq_len)
            target_len = max(map(len, targets)) + len(vocabulary.prefix) + len(vocabulary.suffix)
        for examples in self._shuffled(data.windows()):
            texts, labels = zip(*examples, strict=True)
            yield TextRows(
                vocabulary.encode(texts, self._seq_len),
                np.array([class_ids[label] for label in labels], dtype=np.int64) if class_ids else None,
                vocabulary.encode(labels, target_len) if target_len else None,
                target_len,
            )

    def _own_images(self, data: ImageData, shape: tuple[int, ...]) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        class_ids = {name: index for index, name in enumerate(self.class_names)}
        for examples in self._shuffled(repeat(data.examples)):
            pixels = np.stack([load_image(path, shape[-1], shape[0]) for path, _ in examples])
            yield torch.from_numpy(pixels).contiguous(), torch.tensor([class_ids[name] for _, name in examples])

    def _shuffled(self, windows: Iterable[Sequence[T]]) -> Iterator[list[T]]:
        """Full batches from endless windows, each window in an order of its own."""
        examples = (window[index] for window in windows for index in self._rng.permutation(len(window)))
        while True:
            yield list(islice(examples, self._batch_size))


def _named(name: str, pairs: Iterator[tuple[torch.Tensor, torch.Tensor]]) -> Iterator[Batch]:
    return (to_batch({name: inputs, "labels": labels}, has_target=False) for inputs, labels in pairs)
