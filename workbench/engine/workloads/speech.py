"""The batches of a speech recogniser: its own features of the audio, and the transcripts' tokens as labels."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoFeatureExtractor

from workbench.engine.workloads.batch import Batch
from workbench.engine.workloads.feed import Feed
from workbench.engine.workloads.hub_loader import load, load_tokenizer
from workbench.engine.workloads.workload import IGNORED_LABEL
from workbench.errors import InputError
from workbench.inputs.catalog.hub import HubModel
from workbench.words import listing, percent

_MOST_SECONDS = 30.0


def speech_batches(hub: HubModel, config: Any, feed: Feed) -> Iterator[Batch]:
    if (tokenizer := load_tokenizer(hub)) is None:
        raise InputError(
            f"A speech model needs its processor. Add it with processor.save_pretrained({hub.repository.name!r})."
        )
    extractor = load(AutoFeatureExtractor, hub)
    encode = _Letters(tokenizer) if hub.is_ctc else _DecoderTokens(tokenizer, config)
    if isinstance(encode, _Letters):
        feed.warnings += encode.warnings(feed.transcripts)
    window_s = getattr(extractor, "chunk_length", None)
    """Whisper's encoder takes this many seconds, and no other length."""

    def collate(waves: list[NDArray[np.float32]], texts: list[str]) -> dict[str, torch.Tensor]:
        padding = "max_length" if window_s else "longest"
        features = extractor(waves, sampling_rate=extractor.sampling_rate, padding=padding, return_tensors="pt")
        rows = [torch.tensor(encode(text), dtype=torch.int64) for text in texts]
        return {**features, "labels": pad_sequence(rows, batch_first=True, padding_value=IGNORED_LABEL)}

    return feed.speech(collate, rate=extractor.sampling_rate, max_seconds=window_s or _MOST_SECONDS)


def prepare_ctc(model: Any) -> list[str]:
    """Set a CTC model up as its published fine-tuning does. Returns the notes that say so."""
    model.config.ctc_zero_infinity = True  # Else one clip with more letters than frames makes the loss infinite.
    if not hasattr(model, "freeze_feature_encoder"):
        return []
    model.freeze_feature_encoder()
    return ["The convolutions that encode the audio are frozen, as is usual in fine-tuning."]


class _Letters:
    """A transcript in the letters that a CTC model has: in their case, and without punctuation that it lacks."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        letters = "".join(token for token in tokenizer.get_vocab() if len(token) == 1)
        self._case = str.upper if letters.isupper() else str.lower if letters.islower() else str
        self._known = set(letters)

    def __call__(self, text: str) -> list[int]:
        return self._ids(" ".join(self._words(text))) or [self._tokenizer.unk_token_id]

    def warnings(self, transcripts: Iterable[str]) -> list[str]:
        counts = Counter(letter for text in transcripts for word in self._words(text) for letter in word)
        unknown = [c for c, _ in counts.most_common() if self._tokenizer.unk_token_id in self._ids(c)]
        if not unknown:
            return []
        share, examples = sum(counts[c] for c in unknown) / counts.total(), listing([f"'{c}'" for c in unknown], 6)
        return [
            f"The model's tokenizer does not know {percent(share)} of the characters in the transcripts: {examples}. "
            "They become its unknown token. Spell them in its own letters, or choose a model for this language."
        ]

    def _words(self, text: str) -> list[str]:
        text = self._case(text).replace("’", "'")
        # Letters, digits, and marks such as the vowel signs of Indic scripts.
        return "".join(c if c in self._known or unicodedata.category(c)[0] in "LNM" else " " for c in text).split()

    def _ids(self, text: str) -> list[int]:
        return list(self._tokenizer(text, add_special_tokens=False)["input_ids"])


class _DecoderTokens:
    def __init__(self, tokenizer: Any, config: Any) -> None:
        self._tokenizer, self._start = tokenizer, config.decoder_start_token_id
        self._most = getattr(config, "max_target_positions", None)

    def __call__(self, text: str) -> list[int]:
        ids = self._tokenizer(text, verbose=False)["input_ids"]
        return ids[ids[0] == self._start :][: self._most]  # The model puts the start token in front by itself.
