"""Saves the training run's weights: at its end, or where a cancel finds it."""

import re

from workbench.runner.cancel import Cancel
from workbench.runner.run import Run
from workbench.runner.series import LiveSeries
from workbench.runner.worker import Worker, WorkerError

GRACE_S = 10.0
"""After a cancel, a worker gets this long, and a few steps' time, to finish its turn."""


def save(run: Run, index: int, worker: Worker) -> int | None:
    """Returns how many steps the weights were trained for. A folder that is full costs the weights and nothing else."""
    if run.weights_dir is None:
        return None
    path = run.weights_dir / file_name([variant.name for variant in run.experiment.variants], index)
    if run.experiment.workload.lora:  # An adapter is a folder.
        path = path.with_suffix("")
    steps, problem = worker.call("save_weights", path)
    if problem:
        _not_saved(run, index, f"Cannot write {path}: {problem}. Free some space, or name another folder.")
        return None
    run.update_variant(index, weights_file=str(path))
    return int(steps)


def rescue(run: Run, training: LiveSeries) -> None:
    """After a cancel: the weights as far as they were trained."""
    for index in run.live if run.weights_dir else ():
        worker = training.workers.get(index)
        if run.measured(index).weights_file:
            continue
        if worker is None or worker.closed:
            _not_saved(run, index, "The comparison was cancelled while this variant was not training.")
            continue
        worker.cancel = Cancel()
        try:
            if worker.busy:
                worker.wait(worker.cancel, GRACE_S + 3 * run.step_s.get(index, 0.0))
            if steps := save(run, index, worker):
                run.note(f"The weights of {run.variant(index).name} were saved at the cancel, after {steps:,} steps.")
        except WorkerError as error:
            _not_saved(run, index, str(error))


def file_name(names: list[str], index: int) -> str:
    """A variant's name as a file name, numbered where two would be alike."""
    stems = [re.sub(r"[^\w=+-]+", "_", name).strip("_")[:100] or "variant" for name in names]
    return f"{stems[index]}.pt" if stems.count(stems[index]) == 1 else f"{stems[index]}.{index + 1}.pt"


def _not_saved(run: Run, index: int, why: str) -> None:
    run.update(unsaved=(*run.record.unsaved, f"The weights of {run.variant(index).name} were not saved. {why}"))
