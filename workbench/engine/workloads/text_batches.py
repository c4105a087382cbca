"""Pads rows of token ids, and gives them the labels of a task."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from workbench.engine.workloads.vocabulary import Ids, Vocabulary
from workbench.engine.workloads.workload import IGNORED_LABEL
from workbench.experiment.workload import Task

MASKED_SHARE = 0.15


@dataclass(frozen=True)
class TextRows:
    """The samples of one batch, as ids without padding or special tokens."""

    words: Sequence[Sequence[int] | Ids]
    classes: Ids | None = None
    targets: Sequence[Sequence[int]] | None = None
    """What a text-to-text model is to write; without it, it restores its masked input."""
    target_len: int = 0


@dataclass(frozen=True)
class Collator:
    task: Task
    vocabulary: Vocabulary
    seq_len: int
    classes: int
    rng: np.random.Generator
    to_longest: bool = False
    """Whether to pad only to the longest row of each batch."""

    def __call__(self, rows: TextRows) -> dict[str, torch.Tensor]:
        ids, present, is_word = self._pad(rows.words, self.seq_len)
        batch = {"input_ids": ids, "attention_mask": present.astype(np.int64)}
        if self.task == "masked-lm":
            chosen = self._choose(is_word)
            batch |= {"input_ids": self._corrupt(ids, chosen), "labels": np.where(chosen, ids, IGNORED_LABEL)}
        elif self.task == "causal-lm":
            batch["labels"] = np.where(present, ids, IGNORED_LABEL)
        elif self.task == "seq2seq":
            if rows.targets is None:
                batch["input_ids"] = self._corrupt(ids, self._choose(is_word))
            else:
                ids, present, _ = self._pad(rows.targets, rows.target_len)
            batch["labels"] = np.where(present, ids, IGNORED_LABEL)
        elif self.task == "token-classification":
            batch["labels"] = np.where(is_word, ids % self.classes, IGNORED_LABEL)
        elif self.task == "question-answering":  # The answer is the word with the highest id.
            position = np.where(is_word, ids, -1).argmax(axis=1)
            batch |= {"start_positions": position, "end_positions": position.copy()}
        else:
            first_words = ids[:, len(self.vocabulary.prefix)]
            batch["labels"] = first_words % self.classes if rows.classes is None else rows.classes
        return {name: torch.from_numpy(array) for name, array in batch.items()}

    def _pad(
        self, rows: Sequence[Sequence[int] | Ids], length: int
    ) -> tuple[Ids, NDArray[np.bool_], NDArray[np.bool_]]:
        """The padded ids, where they are not padding, and where they are words."""
        prefix, suffix = self.vocabulary.prefix, self.vocabulary.suffix
        if self.to_longest:
            length = len(prefix) + max(map(len, rows)) + len(suffix)
        ids = np.full((len(rows), length), self.vocabulary.pad, dtype=np.int64)
        ends = len(prefix) + np.array([len(row) for row in rows])[:, None]
        positions = np.arange(length)
        is_word = (positions >= len(prefix)) & (positions < ends)
        ids[:, : len(prefix)] = prefix
        ids[is_word] = np.concatenate(rows)
        np.put_along_axis(ids, ends + np.arange(len(suffix)), suffix, axis=1)
        return ids, positions < ends + len(suffix), is_word

    def _choose(self, is_word: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """15% of the words of each row, and at least one, since a batch without labels has no loss."""
        wanted = np.maximum(1, np.rint(MASKED_SHARE * is_word.sum(axis=1, keepdims=True)))
        ranks = np.where(is_word, self.rng.random(is_word.shape), 2).argsort(axis=1).argsort(axis=1)
        return ranks < wanted

    def _corrupt(self, ids: Ids, chosen: NDArray[np.bool_]) -> Ids:
        """BERT's recipe: of the chosen words, 80% are masked, 10% replaced at random and 10% kept."""
        draw = self.rng.random(ids.shape)
        replacement = np.where(draw < 0.8, self.vocabulary.mask, self.rng.choice(self.vocabulary.words, ids.shape))
        return np.where(chosen & (draw < 0.9), replacement, ids)
