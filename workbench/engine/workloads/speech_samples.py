"""Clips of speech with their transcripts: the user's recordings, or made-up ones."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.errors import InputError
from workbench.inputs.data.audio import Recording, load_wave, seconds
from workbench.inputs.data.data_summary import LeftOut
from workbench.words import percent

Wave = NDArray[np.float32]

MIN_SECONDS = 0.25
"""wav2vec2 masks spans of 0.2 s while it trains, and fails on a batch that is shorter."""
_WORDS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_WORD_SECONDS = 0.5


class Clip(NamedTuple):
    wave: Wave
    transcript: str


def check_lengths(sample_seconds: Sequence[float], max_seconds: float) -> list[str]:
    """Warns of the recordings that will be left out, and refuses if that is all of them."""
    lost = sum(not MIN_SECONDS <= length <= max_seconds for length in sample_seconds) / len(sample_seconds)
    problem = f"{percent(lost)} of the recordings are not between {MIN_SECONDS:g} and {max_seconds:g} s long"
    if lost == 1:
        raise InputError(f"{problem}, as the model needs. Split long ones into clips, each with its own transcript.")
    return [f"{problem}, and are left out: a cut one would no longer fit its transcript."] if lost else []


def load_clips(recordings: Iterable[Recording], rate: int, max_seconds: float, left_out: LeftOut) -> Iterator[Clip]:
    for file, transcript in recordings:
        if MIN_SECONDS <= seconds(file) <= max_seconds:
            yield Clip(load_wave(file, rate), transcript)
        else:
            left_out.add("a recording that is too short or too long", file)


def generated_clips(rate: int, rng: np.random.Generator) -> Iterator[Clip]:
    """Four to eight words, 2 to 4 s in all. Each word is a tone of its own under noise, so it can be learnt."""
    time = np.arange(int(_WORD_SECONDS * rate)) / rate
    pitches = 200 * 1.25 ** np.arange(len(_WORDS))
    tones = (0.3 * np.hanning(len(time)) * np.sin(2 * np.pi * pitches[:, None] * time)).astype(np.float32)
    while True:
        words = rng.integers(len(_WORDS), size=rng.integers(4, 9))
        wave = tones[words].ravel()
        noise = np.float32(0.02) * rng.standard_normal(len(wave), dtype=np.float32)
        yield Clip(wave + noise, " ".join(_WORDS[word] for word in words))
