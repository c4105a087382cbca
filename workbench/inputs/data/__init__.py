"""Reads the user's data: a text file, or a folder of images by class."""

import os
from pathlib import Path

from workbench.errors import InputError
from workbench.experiment.workload import Task
from workbench.inputs.data.images import ImageData
from workbench.inputs.data.summary import DataSummary
from workbench.inputs.data.texts import TextData

__all__ = ["DataSummary", "inspect"]


def inspect(
    path: str | os.PathLike[str],
    text_column: str | None = None,
    label_column: str | None = None,
    encoding: str | None = None,
    *,
    task: Task | None = None,
) -> DataSummary:
    """Say what a run would read from `path`, or refuse it. Without a `task`, labels are taken to be classes."""
    location = Path(path)
    if not os.path.exists(location):
        raise InputError(f"--data: there is no file or folder {location}.")
    if task == "image-classification" or (task is None and location.is_dir()):
        if text_column is not None or label_column is not None:
            raise InputError("Images have no columns: their folders are the classes. Leave the column flags out.")
        return ImageData(location).summary()
    return TextData(location, text_column, label_column, task or "text-classification", encoding).summary()
