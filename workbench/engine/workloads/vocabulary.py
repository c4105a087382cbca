"""Token ids: which are special, and how text becomes ids."""

import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.int64]

PAD, START, END, MASK = 0, 1, 2, 3
_SPECIAL_IDS = 4
# Scripts that are written without spaces give one token a character, as they do in BERT.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W{_UNSPACED}]{{1,24}}|\S")
# No token is longer than this, so the rest of a very long text need not be tokenized.
CHARACTERS_PER_TOKEN = 64


@dataclass(frozen=True, eq=False)
class Vocabulary:
    words: Ids
    """The ids that are not special."""
    pad: int
    mask: int
    prefix: tuple[int, ...]
    suffix: tuple[int, ...]
    """With `prefix`, the special ids around every sequence."""
    split: Callable[[list[str]], list[list[int]]]
    """Turns texts into ids, without special ones."""
    tokenizer: Any = None
    """The transformers tokenizer behind `split`, if there is one."""

    def room(self, seq_len: int) -> int:
        """How many words fit in a sequence."""
        return max(1, seq_len - len(self.prefix) - len(self.suffix))

    def encode(self, texts: Sequence[str], seq_len: int) -> list[list[int]]:
        """Tokenize each text and cut it to fit. None comes out empty, which would leave a batch without labels."""
        rows = self.split([text[: seq_len * CHARACTERS_PER_TOKEN] for text in texts])
        return [row[: self.room(seq_len)] or [int(self.words[0])] for row in rows]


def hashed_vocabulary(size: int, pad: int = PAD, end: int = END) -> Vocabulary:
    """A vocabulary that needs no download: each word or punctuation mark is hashed to an id."""
    words = np.setdiff1d(np.arange(_SPECIAL_IDS, size), [pad, end])

    def split(texts: list[str]) -> list[list[int]]:
        hashes = [[zlib.crc32(word.encode(errors="replace")) for word in _WORD.findall(text.lower())] for text in texts]
        return [words[np.array(row, dtype=np.int64) % len(words)].tolist() for row in hashes]

    start = START if pad != START else PAD
    return Vocabulary(words, pad, MASK, (start,), (end,), split)


def tokenizer_vocabulary(tokenizer: Any, size: int) -> Vocabulary:
    """The vocabulary of a transformers tokenizer, for a model with `size` embeddings."""

    def split(texts: list[str]) -> list[list[int]]:
        return tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]

    def first(*names: str) -> int:
        ids = (getattr(tokenizer, f"{name}_token_id") for name in names)
        return next((token for token in ids if token is not None and token < size), 0)

    probe = tokenizer("a", return_special_tokens_mask=True)
    ids, special = probe["input_ids"], probe["special_tokens_mask"]
    start, end = special.index(0), len(special) - special[::-1].index(0)
    words = np.setdiff1d(np.arange(min(size, len(tokenizer))), tokenizer.all_special_ids)
    # A model without special ids, such as GPT-2, still needs a second token to predict after a one-word text.
    suffix = tuple(ids[end:]) or (first("eos", "sep"),)
    return Vocabulary(words, first("pad", "eos"), first("mask", "unk"), tuple(ids[:start]), suffix, split, tokenizer)
