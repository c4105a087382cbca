"""A folder of recordings, with a table of their transcripts."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import takewhile
from operator import eq
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.errors import InputError
from workbench.experiment.workload import Lengths
from workbench.inputs.data.columns import find_column, fold, guess_text_column
from workbench.inputs.data.data_summary import DataSummary
from workbench.inputs.data.folders import files_under
from workbench.inputs.data.table_files import TABLE_SUFFIXES, Table, tables_under
from workbench.inputs.data.text_files import clean, format_of
from workbench.inputs.data.windows import Windows
from workbench.inputs.extras import require
from workbench.words import listing

_SUFFIXES = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".aiff", ".aif")
_TRANSCRIPT_NAMES = ("transcription", "transcript", "sentence", "text", "normalized text")
_SAMPLE_FILES = 50
_LAYOUT = "Give a folder of WAV, FLAC, Ogg or MP3 files, with a metadata.csv whose columns are file_name,transcription."


class Recording(NamedTuple):
    file: str
    transcript: str


class AudioData:
    """`path` is the folder, or the table in it. Opening it reads some headers; a file is decoded for its batch."""

    def __init__(self, path: Path, text_column: str | None, encoding: str | None) -> None:
        require("soundfile", "A folder of audio")
        folder = path if path.is_dir() else path.parent
        files = _Files(folder)
        if not files.count:
            raise InputError(f"{folder} holds no recordings. {_LAYOUT}")
        transcripts = find_transcripts(path)
        self._find = partial(files.find, table_folder=transcripts.parent)
        # A column without a name goes by its number, which may also be a file's.
        self._table = table = Table(
            transcripts, (text_column,), encoding, lambda cell: not cell.isdecimal() and self._find(cell)
        )
        found = [sum(bool(self._find(row[i])) for row in table.sample_texts) for i in range(len(table.columns))]
        if not any(found):
            raise InputError(f"No column of {table.path} names the recordings in {folder}. {_LAYOUT}")
        # Row numbers can be file names without their suffix, so of two such columns the longer names win.
        self._file = max(range(len(found)), key=lambda i: (found[i], len(table.sample_texts[0][i])))
        self._text = self._transcript_column(text_column)
        self.left_out, self._missing = table.left_out, ""
        self.windows = Windows(self._recordings, lambda recording: len(recording.transcript))
        if not (first := self.windows.first):
            raise InputError(f"Column '{table.columns[self._text]}' of {table.path} is empty. Set --text-column.")
        self.sample_seconds = [seconds(each.file) for each in first[:: math.ceil(len(first) / _SAMPLE_FILES)]]
        """The lengths of recordings from all over the first window."""

    def summary(self) -> DataSummary:
        transcripts = [recording.transcript for recording in self.windows.first]
        words, lengths = [len(text.split()) for text in transcripts], self.sample_seconds
        some = "They" if len(lengths) == len(words) else f"{len(lengths)} of them, taken as a sample,"
        notes = [f"{some} last {min(lengths):.1f} to {max(lengths):.1f} s (median {median(lengths):.1f})."]
        notes += [*self._table.notes, *self._table.damage_notes(transcripts)]
        notes += self.left_out.notes()
        missing = f"Some rows name no single recording in the folder, such as '{self._missing[:80]}'."
        return DataSummary(
            kind="audio",
            rows=len(words),
            complete=self.windows.complete,
            columns=self._table.columns,
            text_column=self._table.columns[self._text],
            word_lengths=Lengths(min=min(words), median=median(words), max=max(words)),
            notes=tuple(notes),
            warnings=(missing,) if self._missing else (),
        )

    def _transcript_column(self, wanted: str | None) -> int:
        columns = self._table.columns
        if wanted is not None:
            if (index := find_column(columns, wanted, "--text-column")) == self._file:
                raise InputError(f"--text-column: '{wanted}' names the recordings. Choose their transcripts.")
            return index
        if len(columns) == 1:
            raise InputError(f"{self._table.path} names the recordings, and has no transcripts. {_LAYOUT}")
        folded = [fold(column) for column in columns]
        named = [folded.index(name) for name in _TRANSCRIPT_NAMES if name in folded]
        if not named and folded == ["1", "2", "3"] and self._file == 0:
            return 2  # LJSpeech's layout: the id, the transcript, and the transcript with its numbers written out.
        return named[0] if named else guess_text_column(columns, self._table.sample_texts, self._file)

    def _recordings(self) -> Iterator[Recording]:
        for place, cells, _ in self._table.rows():
            name, transcript = clean(cells[self._file]), clean(cells[self._text])
            if not (file := self._find(name)):
                self._missing = self._missing or name
                self.left_out.add("a missing recording", place)
            elif transcript:
                yield Recording(file, transcript)
            else:
                self.left_out.add("an empty transcript", place)


class _Files:
    """Finds a recording by the end of its path, as a table may come from elsewhere. It never leaves the folder."""

    def __init__(self, folder: Path) -> None:
        files = files_under(folder, _SUFFIXES)
        self.count = len(files)
        self._by_name: dict[str, list[str]] = {}
        for file in files:
            name = _parts(os.path.basename(file))[0]
            for key in (name, name.rpartition(".")[0]):
                self._by_name.setdefault(key, []).append(file)

    def find(self, name: str, table_folder: Path) -> str | None:
        parts = _parts(name)
        files = self._by_name.get(parts[-1], [])
        if len(files) > 1:
            folders = [*_parts(str(table_folder)), *parts[:-1]][::-1]
            shared = [len(list(takewhile(bool, map(eq, folders, _parts(file)[-2::-1])))) for file in files]
            files = [file for file, depth in zip(files, shared, strict=True) if depth == max(shared)]
        return files[0] if len(files) == 1 else None


def _parts(path: str) -> list[str]:
    return [part for part in clean(path).casefold().replace("\\", "/").split("/") if part != "."] or [""]


def holds_audio(path: Path) -> bool:
    return path.is_dir() and bool(files_under(path, _SUFFIXES))


def find_transcripts(path: Path) -> Path:
    """The table of a folder of recordings."""
    if not path.is_dir():
        if format_of(path) not in TABLE_SUFFIXES:
            raise InputError(f"{path} is not a table of transcripts. {_LAYOUT}")
        return path
    tables = tables_under(path)
    tables = [table for table in tables if table.name.lower().startswith("metadata.")] or tables
    if not tables:
        raise InputError(f"{path} holds no table of transcripts. {_LAYOUT}")
    if len(tables) > 1:
        names = listing([str(table.relative_to(path)) for table in tables], 5)
        raise InputError(f"{path} holds several tables: {names}. Give the one with the transcripts as --data.")
    return tables[0]


def seconds(file: str) -> float:
    with _opened(file) as sound:
        return float(sound.frames / sound.samplerate)


def load_wave(file: str, rate: int) -> NDArray[np.float32]:
    """The recording in one channel, with `rate` samples a second."""
    with _opened(file) as sound:
        wave, own_rate = sound.read(dtype="float32", always_2d=True).mean(axis=1), sound.samplerate
    if not np.isfinite(wave).all():
        raise InputError(f"The recording {file} holds samples that are not finite. Remove or replace it.")
    if own_rate != rate:
        from scipy.signal import resample_poly

        wave = resample_poly(wave, rate, own_rate)
    return np.asarray(wave, dtype=np.float32)


@contextmanager
def _opened(file: str) -> Iterator[Any]:
    import soundfile

    try:
        with soundfile.SoundFile(os.fsencode(file)) as sound:
            yield sound
    except soundfile.LibsndfileError as error:
        raise InputError(f"Cannot read the recording {file}. Remove or replace it. ({error.error_string})") from error
