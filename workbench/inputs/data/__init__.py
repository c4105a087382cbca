"""Reads the user's data: texts or chats in a table, or a folder of images or of recordings."""

import os
from pathlib import Path

from workbench.errors import InputError
from workbench.experiment.workload import Task
from workbench.inputs.data.audio import AudioData, find_transcripts, holds_audio
from workbench.inputs.data.chats import ChatData, columns_of_messages, find_chat_columns, verdict_column
from workbench.inputs.data.columns import fold
from workbench.inputs.data.data_summary import DataSummary
from workbench.inputs.data.images import ImageData
from workbench.inputs.data.table_files import SUFFIXES, Table, tables_under
from workbench.inputs.data.texts import TextData

__all__ = ["SUFFIXES", "Data", "DataSummary", "columns_of", "inspect", "open_data"]

Data = TextData | ChatData | ImageData | AudioData


def inspect(
    path: str | os.PathLike[str],
    text_column: str | None = None,
    label_column: str | None = None,
    encoding: str | None = None,
    *,
    task: Task | None = None,
) -> DataSummary:
    """Say what a run would read from `path`, or refuse it. Without a `task`, the data suggests one."""
    return open_data(path, text_column, label_column, encoding, task=task).summary()


def open_data(
    path: str | os.PathLike[str],
    text_column: str | None = None,
    label_column: str | None = None,
    encoding: str | None = None,
    *,
    task: Task | None = None,
) -> Data:
    """The data as a model with this `task` reads it."""
    location = Path(path)
    if not os.path.exists(location):
        raise InputError(f"--data: there is no file or folder {location}.")
    if task == "speech-recognition" or (task is None and holds_audio(location)):
        if label_column is not None:
            raise InputError("--label-column does not apply to recordings. Name their transcripts with --text-column.")
        return AudioData(location, text_column, encoding)
    if task == "image-classification" or (task is None and location.is_dir() and not tables_under(location)):
        if text_column is not None or label_column is not None:
            raise InputError("Images have no columns: their folders are the classes. Leave the column flags out.")
        return ImageData(location)
    table = Table(location, (text_column, label_column), encoding)
    chats = columns_of_messages(table)
    if task in ("causal-lm", "seq2seq") or (task is None and chats):
        columns = find_chat_columns(table, text_column, label_column)
        are_pairs = task == "seq2seq" and label_column is not None and not chats and verdict_column(table) is None
        if columns and (not are_pairs or columns.context is not None):
            if text_column or label_column or "text" not in map(fold, table.columns):
                return ChatData(table, columns)
            flags = {"--text-column": columns.prompt, "--label-column": columns.answer}
            choice = " and ".join(f"{flag} to '{table.columns[at]}'" for flag, at in flags.items() if at is not None)
            warning = f"The model trains on the column 'text'. To train on the answers only, set {choice}."
            return TextData(table, None, None, task or "causal-lm", warning)
    elif chats and text_column is None and "text" not in map(fold, table.columns):
        raise InputError(
            f"Column '{table.columns[chats[0]]}' of {location} holds chats, which a model for {task} cannot train on. "
            "Choose a model that writes text, such as llama, or a column of plain texts with --text-column."
        )
    return TextData(table, text_column, label_column, task or "text-classification")


def columns_of(path: str | os.PathLike[str], encoding: str | None = None) -> tuple[str, ...]:
    """The columns to choose from, also where `inspect` asks for a choice. Empty if there are none to be read."""
    location = Path(path)
    try:
        return Table(find_transcripts(location) if holds_audio(location) else location, (), encoding).columns
    except InputError:
        return ()
