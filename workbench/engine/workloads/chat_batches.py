"""Fits chats into sequences, with the loss on their answers only."""

import math
from collections.abc import Iterable, Iterator, Sequence
from statistics import median

import numpy as np
import torch

from workbench.engine.workloads.chat_tokens import ChatTokens, PlainFormat, chat_format, plain_turns
from workbench.engine.workloads.vocabulary import Vocabulary
from workbench.engine.workloads.workload import IGNORED_LABEL
from workbench.errors import InputError
from workbench.inputs.data.chats import Chat
from workbench.inputs.data.data_summary import LeftOut
from workbench.inputs.data.texts import Example
from workbench.words import percent

_SAMPLE_CHATS = 100
_LONGEST_TOKENS = 1 << 15
_LEAST_SHARE = 0.05
"""With fewer chats than this to train on, the batches would say little about the file."""


class ChatBatcher:
    """For a causal model. `first` are the file's first chats, of which a sample shows how well they fit."""

    def __init__(self, first: Sequence[Chat], vocabulary: Vocabulary, seq_len: int, to_longest: bool) -> None:
        self._format, self._pad = chat_format(vocabulary), vocabulary.pad
        self._seq_len, self._to_longest = seq_len, to_longest
        written = "The model has no chat template, so the chats are written as plain text"
        if not isinstance(self._format, PlainFormat):
            written = "The chats are written by the model's chat template"
        self.notes = [f"{written}. Only the answers count towards the loss."]
        self.warnings: list[str] = []
        self._check_fit(first[:: math.ceil(len(first) / _SAMPLE_CHATS)])

    def fitting(self, chats: Iterable[Chat], left_out: LeftOut) -> Iterator[ChatTokens]:
        """The chats cut to the sequence. One that keeps no answer is left out: a batch of those would have no loss."""
        for chat in chats:
            tokens = self._format(chat, self._seq_len).cut(self._seq_len)
            if tokens.has_labels(self._seq_len):
                yield tokens
            else:
                left_out.add(f"an answer that starts after {self._seq_len:,} tokens", chat.place)

    def collate(self, rows: Sequence[ChatTokens]) -> dict[str, torch.Tensor]:
        lengths = np.array([len(row.ids) for row in rows])
        present = np.arange(lengths.max() if self._to_longest else self._seq_len) < lengths[:, None]
        ids, is_answer = np.full(present.shape, self._pad, dtype=np.int64), np.zeros_like(present)
        ids[present] = np.concatenate([row.ids for row in rows])
        is_answer[present] = np.concatenate([row.is_answer for row in rows])
        labels = np.where(is_answer, ids, IGNORED_LABEL)
        batch = {"input_ids": ids, "attention_mask": present.astype(np.int64), "labels": labels}
        return {name: torch.from_numpy(array) for name, array in batch.items()}

    def _check_fit(self, chats: Sequence[Chat]) -> None:
        length = self._seq_len
        sample = [self._format(chat, length + 1) for chat in chats]
        lost = sum(not tokens.has_labels(length) for tokens in sample) / len(sample)
        cut = sum(len(tokens.ids) > length and tokens.has_labels(length) for tokens in sample) / len(sample)
        if cut:
            self.notes.append(f"{percent(cut)} of the chats are cut at {length:,} tokens.")
        if not lost:
            return
        problem = f"In {percent(lost)} of the chats, no answer starts within the first {length:,} tokens"
        if lost > 1 - _LEAST_SHARE:
            raise InputError(f"{problem}, so there is nothing to learn from. {self._advice(chats)}")
        self.warnings.append(f"{problem}, so those are left out. {self._advice(chats)}")

    def _advice(self, chats: Sequence[Chat]) -> str:
        whole = (self._format(chat, _LONGEST_TOKENS) for chat in chats)
        starts = [tokens.is_answer.index(True, 1) for tokens in whole if tokens.has_labels(_LONGEST_TOKENS)]
        if not starts:
            return f"The model's chat format writes none in the first {_LONGEST_TOKENS:,} either. Use another model."
        return (
            f"Raise --seq-len: the first answer comes after {median(starts):,.0f} tokens, and {max(starts):,} at most."
        )


def as_example(chat: Chat) -> Example:
    """For a text-to-text model: the last answer is the target, and what comes before it the input."""
    last = max(index for index, message in enumerate(chat.messages) if message.counts)
    earlier = [message._replace(counts=False) for message in chat.messages[:last]]
    (prompt, _), (answer, _) = plain_turns([*earlier, chat.messages[last]])
    return Example(prompt.strip(), answer.strip())
