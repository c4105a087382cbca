"""The batches of built-in and pretrained models: generated, or made from the user's data."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, repeat
from typing import TypeVar

import numpy as np
import torch

from workbench.engine.workloads.batch import Batch, to_batch
from workbench.engine.workloads.chat_batches import ChatBatcher, as_example
from workbench.engine.workloads.generated import generated_arrays, generated_text
from workbench.engine.workloads.speech_samples import Clip, Wave, check_lengths, generated_clips, load_clips
from workbench.engine.workloads.text_batches import Collator, TextRows
from workbench.engine.workloads.vocabulary import Vocabulary
from workbench.experiment.workload import Task, WorkloadSpec
from workbench.inputs.data import Data, open_data
from workbench.inputs.data.audio import AudioData
from workbench.inputs.data.chats import ChatData
from workbench.inputs.data.data_summary import LeftOut
from workbench.inputs.data.images import ImageData, load_image
from workbench.inputs.data.texts import Example, TextData

T = TypeVar("T")

_PREVIEW_SAMPLES = 256
_TARGET_SAMPLES = 1000


class Feed:
    """Opened before the model is built, because the data decides how many classes the model needs."""

    def __init__(self, spec: WorkloadSpec, task: Task) -> None:
        assert spec.batch_size is not None, "the spec is resolved"
        self._task, self._batch_size, self._seq_len = task, spec.batch_size, spec.seq_len or 0
        self.dtype = getattr(torch, spec.dtype or "float32")
        """Of the weights, and so of inputs such as pixels."""
        self._to_longest = spec.padding == "longest"
        self._rng = np.random.default_rng(spec.seed)
        self._data: Data | None = None
        self.class_names: tuple[str, ...] = ()
        """The data's classes in the order of their ids, which may be changed before the first batch."""
        self.notes: list[str] = []
        self.warnings: list[str] = []
        """Like `notes`, complete only once the batches have been asked for."""
        self.left_out = LeftOut()
        self._samples, self._drawn = math.inf, 0
        if spec.data is None:
            return
        self._data = open_data(spec.data, spec.text_column, spec.label_column, spec.encoding, task=task)
        summary = self._data.summary()
        self._samples = summary.rows if summary.complete else math.inf
        self.class_names = tuple(summary.classes)
        self.left_out, self.warnings = self._data.left_out, list(summary.warnings)
        self.notes = [summary.sentence(), *(note for note in summary.notes if note not in self.left_out.notes())]

    @property
    def preview(self) -> int:
        """How many batches show the lengths and the label density well enough."""
        return max(1, _PREVIEW_SAMPLES // self._batch_size) if self._seq_len else 1

    @property
    def transcripts(self) -> list[str]:
        """The first of the user's, if the data is recordings."""
        return [each.transcript for each in self._data.windows.first] if isinstance(self._data, AudioData) else []

    def text(self, vocabulary: Vocabulary, classes: int) -> Iterator[Batch]:
        data = self._data
        if isinstance(data, ChatData) and self._task == "causal-lm":
            return self._chats(data, vocabulary)
        if isinstance(data, ChatData):
            self.notes.append("The last answer of each chat is the target, and what comes before it is the input.")
            windows = (list(map(as_example, window)) for window in data.windows)
            rows = self._own_text(windows, list(map(as_example, data.windows.first)), vocabulary)
        elif isinstance(data, TextData):
            has_targets = data.has_labels and not self.class_names
            rows = self._own_text(data.windows(), data.first_window if has_targets else [], vocabulary)
        else:
            rows = generated_text(vocabulary, self._batch_size, self._seq_len, classes, self._rng)
        collate = Collator(self._task, vocabulary, self._seq_len, classes, self._rng, self._to_longest)
        return self._marking_repeats(to_batch(collate(batch), has_target=False) for batch in rows)

    def speech(
        self,
        collate: Callable[[list[Wave], list[str]], dict[str, torch.Tensor]],
        rate: int = 16_000,
        max_seconds: float = 30.0,
    ) -> Iterator[Batch]:
        """`collate` makes the model's arguments from mono waves at `rate` and their transcripts, as written."""
        clips: Iterator[Clip]
        if isinstance(self._data, AudioData):
            self.warnings += check_lengths(self._data.sample_seconds, max_seconds)
            clips = load_clips(self._shuffled(self._data.windows), rate, max_seconds, self.left_out)
        else:
            clips = generated_clips(rate, self._rng)
        batches = (collate([c.wave for c in batch], [c.transcript for c in batch]) for batch in self._batched(clips))
        return self._marking_repeats(map(self._batch, batches))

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
            return self._marking_repeats(self._batch({name: x, "labels": y}) for x, y in pairs)
        generated = generated_arrays(shape, self._batch_size, classes, self._rng)
        return (self._batch({name: x, "labels": y}) for x, y in generated)

    def _batch(self, inputs: dict[str, torch.Tensor]) -> Batch:
        return to_batch(inputs, has_target=False).map(lambda x: x.to(self.dtype) if x.is_floating_point() else x)

    def _marking_repeats(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        return (replace(batch, repeated=self._drawn > self._samples) for batch in batches)

    def _chats(self, data: ChatData, vocabulary: Vocabulary) -> Iterator[Batch]:
        batcher = ChatBatcher(data.windows.first, vocabulary, self._seq_len, self._to_longest)
        self.notes += batcher.notes
        self.warnings += batcher.warnings
        batches = self._batched(batcher.fitting(self._shuffled(data.windows), self.left_out))
        return self._marking_repeats(to_batch(batcher.collate(rows), has_target=False) for rows in batches)

    def _own_text(
        self, windows: Iterable[list[Example]], with_targets: list[Example], vocabulary: Vocabulary
    ) -> Iterator[TextRows]:
        """`with_targets` are the first examples, if their labels are texts to write."""
        class_ids = {name: index for index, name in enumerate(self.class_names)}
        target_len = self._seq_len if with_targets else 0
        if with_targets and not self._to_longest:
            # Padding short targets to the input's length would make the labels look sparser than in real training.
            step = len(with_targets) // _TARGET_SAMPLES + 1
            targets = vocabulary.encode([example.label for example in with_targets[::step]], self._seq_len)
            target_len = max(map(len, targets)) + len(vocabulary.prefix) + len(vocabulary.suffix)
        for examples in self._batched(self._shuffled(windows)):
            texts, labels = zip(*examples, strict=True)
            yield TextRows(
                vocabulary.encode(texts, self._seq_len),
                np.array([class_ids[label] for label in labels], dtype=np.int64) if class_ids else None,
                vocabulary.encode(labels, target_len) if target_len else None,
                target_len,
            )

    def _own_images(self, data: ImageData, shape: tuple[int, ...]) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        class_ids = {name: index for index, name in enumerate(self.class_names)}
        for examples in self._batched(self._shuffled(repeat(data.examples))):
            pixels = np.stack([load_image(path, shape[-1], shape[0]) for path, _ in examples])
            yield torch.from_numpy(pixels).contiguous(), torch.tensor([class_ids[name] for _, name in examples])

    def _shuffled(self, windows: Iterable[Sequence[T]]) -> Iterator[T]:
        """The samples of endless windows, each window in an order of its own."""
        for window in windows:
            for index in self._rng.permutation(len(window)):
                self._drawn += 1
                yield window[index]

    def _batched(self, samples: Iterator[T]) -> Iterator[list[T]]:
        while True:
            yield list(islice(samples, self._batch_size))
