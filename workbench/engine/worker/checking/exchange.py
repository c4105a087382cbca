"""The file through which eager hands one step to the other workers. The next step overwrites it."""

import shutil
from pathlib import Path

import torch
from torch import Tensor

from workbench.engine.worker.checking.results import Results
from workbench.engine.worker.checking.stepper import Start
from workbench.errors import InputError
from workbench.words import size


def write(path: Path, start: Start, results: Results) -> None:
    path.unlink(missing_ok=True)  # A follower may still have the old file mapped.
    values = (*start.weights.values(), *start.state.values(), *results.gradients.values(), *results.buffers.values())
    needed = sum(value.numel() * value.element_size() for value in values if isinstance(value, Tensor))
    try:
        if shutil.disk_usage(path.parent).free < needed:
            raise OSError
        torch.save((start, results), path)
    except (OSError, RuntimeError) as error:  # torch reports a failed write as a failed assertion in its zip writer.
        path.unlink(missing_ok=True)
        raise InputError(
            f"It could not write {size(needed)} to the temporary folder in {path.parent.parent}, whose disk has "
            f"{size(shutil.disk_usage(path.parent).free)} free. Free some space, or set TMPDIR to another disk."
        ) from error


def read(path: Path) -> tuple[Start, Results]:
    return torch.load(path, mmap=True, weights_only=False)  # Written a moment ago, in a folder of this run's own.
