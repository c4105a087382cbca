"""The batches of built-in and pretrained models: generated, or made from the user's data."""

from collections.abc import Iterator

import numpy as np

from workbench.experiment.workload import Task, WorkloadSpec
from workbench.workloads.batch import Batch, to_batch
from workbench.workloads.generated import generated_arrays, generated_text
from workbench.workloads.text_batches import Collator
from workbench.workloads.vocabulary import Vocabulary

_PREVIEW_SAMPLES = 256


class Feed:
    """Opened before the model is built, because the data decides how many classes the model needs."""

    def __init__(self, spec: WorkloadSpec, task: Task) -> None:
        assert spec.batch_size is not None, "the spec is resolved"
        self._spec, self._task, self._batch_size = spec, task, spec.batch_size
        self._rng = np.random.default_rng(spec.seed)
        self.class_names: tuple[str, ...] = ()
        self.notes: list[str] = []

    @property
    def preview(self) -> int:
        """How many batches show the lengths and the label density well enough."""
        return max(1, _PREVIEW_SAMPLES // self._batch_size) if self._spec.seq_len else 1

    def text(self, vocabulary: Vocabulary, classes: int) -> Iterator[Batch]:
        seq_len = self._spec.seq_len
        assert seq_len is not None, "the spec is resolved"
        collate = Collator(self._task, vocabulary, seq_len, classes, self._rng)
        rows = generated_text(vocabulary, self._batch_size, seq_len, classes, self._rng)
        return (to_batch(collate(batch), has_target=False) for batch in rows)

    def arrays(self, name: str, shape: tuple[int, ...], classes: int) -> Iterator[Batch]:
        """Vectors or images, passed as the argument `name`."""
        pairs = generated_arrays(shape, self._batch_size, classes, self._rng)
        return (to_batch({name: inputs, "labels": labels}, has_target=False) for inputs, labels in pairs)
