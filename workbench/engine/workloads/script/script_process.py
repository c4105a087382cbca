"""The process in which a script runs. `inputs/script.py` starts it, and ends it once it has the script's objects."""

import os
import runpy
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import cloudpickle
import torch

import workbench
from workbench.engine.seeds import seed_everything
from workbench.engine.workloads.script.interception import Patches
from workbench.engine.workloads.script.own_loop import Loop
from workbench.errors import InputError
from workbench.experiment.packed import Packed
from workbench.experiment.spec import Experiment
from workbench.inputs import objects, packing
from workbench.inputs.catalog.names import split_script_model
from workbench.inputs.objects import OwnModule, OwnTrainer
from workbench.inputs.packing.code_pickler import users_modules
from workbench.inputs.request import with_defaults

Taken = tuple[OwnModule | OwnTrainer, dict[str, Any]]

_LIGHTNING_PRECISIONS = {"32-true": "fp32", "bf16-mixed": "bf16", "16-mixed": "fp16"}
_NOT_TAKEN = "Its schedule, gradient clipping, callbacks and evaluation were not taken."
_RESUMED = "The script resumes from a checkpoint, which was not loaded."


def main() -> None:
    front_end = Connection(int(sys.argv[1]))
    _Takeover(front_end, front_end.recv()).run()


class _Takeover:
    def __init__(self, front_end: Connection, experiment: Experiment) -> None:
        self._front_end, self._experiment = front_end, experiment
        self._path, self._arguments = split_script_model(experiment.workload.model)
        self._patches, self._notes, self._pid = Patches(), [_NOT_TAKEN], os.getpid()
        self._libraries = sys.path[:]

    def run(self) -> None:
        sys.argv[:] = [str(self._path), *self._arguments]
        sys.path.insert(0, str(self._path.parent))
        seed_everything(self._experiment.workload.seed)
        self._patches.on_trainers(self._from_trainer)
        # It is for each variant to compile or wrap the model.
        self._patches.around(torch, "compile", self._uncompiled)
        vars(workbench).update(dict.fromkeys(("enable", "wrap"), partial(self._uncompiled, None)))
        self._loop = loop = Loop(self._patches, lambda: self._take(loop.taken))
        ending = "ended"
        try:
            runpy.run_path(str(self._path), run_name="__main__")
        except SystemExit as error:
            ending = f"called exit({error.code!r})" if error.code else ending
        except BaseException as error:
            self._end(f"{self._path} failed before its training could be taken over:\n{self._traceback(error)}")
        if loop.seen:
            self._take(loop.taken)
        self._end(
            f"{self._path} {ending} without training: it called no Trainer's train or fit, and no backward() on what "
            "a module returned. Give the arguments that make it train, after `--`."
        )

    def _uncompiled(self, _: object, model: Any = None, *args: Any, **kwargs: Any) -> Any:
        note = "The script compiles or wraps its model. Each variant began with the plain one."
        self._notes += [note] * (note not in self._notes)
        return (lambda given: given) if model is None else model

    def _from_trainer(self, trainer: Any, *args: Any, **kwargs: Any) -> NoReturn:
        take = _from_lightning if hasattr(trainer, "fit") else _from_transformers
        self._take(lambda: take(trainer, *args, **kwargs))

    def _take(self, take: Callable[[], Taken]) -> NoReturn:
        """It never returns or raises, so no `finally` or `atexit` of the script's runs."""
        try:
            with self._loop.unwatched():
                sys.settrace(None)
                self._patches.close()
                self._end(self._pack(*take()))
        except InputError as error:
            self._end(str(error))
        except Exception as error:
            self._end(f"The training of {self._path} could not be taken over:\n{self._traceback(error)}")

    def _pack(self, own: OwnModule | OwnTrainer, settings: dict[str, Any]) -> Packed:
        own = replace(own, notes=(*own.notes, *self._notes))
        if isinstance(own, OwnModule) and all(weight.is_cpu for weight in own.module.parameters()):
            settings["device"] = "cpu"
        experiment = with_defaults(self._experiment, settings)
        objects.check(own, experiment.workload)
        # Its arguments may have changed the globals of its other files, which then have to travel as they are.
        modules = users_modules().values()
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        for module in () if not modules or packing.can_pack(own) else modules:
            cloudpickle.unregister_pickle_by_value(module)
        packed = objects.pack(own, experiment)
        files = (str(self._path), *(str(module.__file__) for module in modules))
        self._held = packed  # Its file lasts as long as it does.
        return replace(
            packed,
            settings={**packed.settings, **settings},
            files=files,
            import_path=tuple(os.path.abspath(entry) for entry in sys.path if entry not in self._libraries),
        )

    def _traceback(self, error: BaseException) -> str:
        described, ours = traceback.TracebackException.from_exception(error), os.path.dirname(workbench.__file__)
        described.stack[:] = [frame for frame in described.stack if not frame.filename.startswith((ours, "<frozen"))]
        return "".join(described.format()).rstrip()

    def _end(self, answer: Packed | str) -> NoReturn:
        with suppress(OSError, EOFError, ValueError):
            if os.getpid() != self._pid:
                answer = f"{self._path} trains in a process that it starts. Run it on one device, and give --nproc."
            sys.stdout.flush()
            self._front_end.send(answer)
            self._front_end.recv()  # The file lasts while this process does.
        os._exit(0)


def _from_transformers(trainer: Any, resume_from_checkpoint: object = None, *_: object, **__: object) -> Taken:
    with suppress(Exception):  # A subclass may make its own. Else the arguments tell.
        trainer.create_optimizer()
    own = OwnTrainer.of(trainer)
    note = f"Taken from the script at {type(trainer).__name__}.train: its model, batches and loss."
    return replace(own, notes=(note, *own.notes, *[_RESUMED] * bool(resume_from_checkpoint))), own.settings()


def _from_lightning(
    trainer: Any,
    model: Any,
    train_dataloaders: Any = None,
    val_dataloaders: Any = None,
    datamodule: Any = None,
    ckpt_path: object = None,
    **_: object,
) -> Taken:
    own = OwnModule.of(model, datamodule if train_dataloaders is None else train_dataloaders, None)
    notes = ("Taken from the script at Trainer.fit: its module, batches and training_step.", *own.notes)
    warnings = [_RESUMED] * bool(ckpt_path)
    if trainer.precision not in _LIGHTNING_PRECISIONS:
        warnings.append(f"The precision {trainer.precision} was not taken.")
    settings = {
        "precision": _LIGHTNING_PRECISIONS.get(trainer.precision, "fp32"),
        "grad_accum": trainer.accumulate_grad_batches,
        "device": "cpu" if trainer.strategy.root_device.type == "cpu" else "auto",
    }
    return replace(own, notes=notes, warnings=tuple(warnings)), settings
