"""Holds the workers' copy of what was passed from Python to the model in the user's process.

Code from a file travels by name, so a patch, a changed global or an edit on disk gives the workers another model. Both
sides therefore compute the first loss, each in a fork, on the CPU and with the same random numbers. That shows nothing
for a model whose loss differs in every process, or needs a GPU.
"""

import math
import os
import pickle
import random
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from workbench.engine.seeds import seed_everything
from workbench.engine.workloads.kinds import begin
from workbench.engine.workloads.workload import Workload
from workbench.errors import InputError
from workbench.experiment.packed import Packed
from workbench.experiment.workload import WorkloadSpec
from workbench.inputs.packing import unpack
from workbench.inputs.packing.code_pickler import users_modules
from workbench.inputs.packing.forked import call_in_fork, in_a_line
from workbench.words import listing

_SAMPLES = 2
"""Enough to show another model, and quick on a CPU for one that is meant for a GPU."""
_TOLERANCE = 1e-5
_AFRESH = (
    "import pickle, sys; sys.path[:], packed = pickle.load(sys.stdin.buffer); "
    f"from {__name__} import measure_apart; print(repr(measure_apart(packed)))"
)


def examine(spec: WorkloadSpec, packed: Packed, threads: int) -> tuple[float | str, dict[str, object]]:
    """In a fork of the user's process: the first loss or why there is none, and the settings of their optimizer."""
    workload = _built(spec, packed, threads)
    settings = workload.optimizer.settings if workload.optimizer else {}
    try:
        return _loss(workload, spec), settings
    except Exception as error:
        return in_a_line(error), settings


def _built(spec: WorkloadSpec, packed: Packed, threads: int, begun: Callable[[], Workload] | None = None) -> Workload:
    """`begun` saves building it again."""
    torch.cuda.is_available = lambda: False  # CUDA does not survive a fork.
    torch._C.set_num_threads(threads)
    torch.set_float32_matmul_precision("highest")
    if begun is None:
        factory = unpack(packed)
        _seed_global_generators()
        begun = begin(spec, factory)
    seed_everything(spec.seed)
    return begun()


def _loss(workload: Workload, spec: WorkloadSpec) -> float:
    batch = next(workload.batches())
    if batch.samples > _SAMPLES:
        try:
            few = batch.clone().map(lambda each: each[:_SAMPLES] if each.shape[:1] == (batch.samples,) else each)
            return workload.loss(workload.module, replace(few, samples=_SAMPLES)).item()
        except Exception:  # Not every batch can be cut along the first axis of its tensors.
            seed_everything(spec.seed)
    return workload.loss(workload.module, batch).item()


def measure_apart(packed: Packed, begun: Callable[[], Workload] | None = None) -> float | str:
    """As it was measured in the user's process."""
    first = packed.first_loss
    assert first
    return call_in_fork(lambda: _loss(_built(first.spec, packed, first.threads, begun), first.spec), first.timeout_s)


def check(packed: Packed, begun: Callable[[], Workload]) -> None:
    """Refuse a copy whose first loss is not the user's. One that cannot be computed is for training to report."""
    if not packed.first_loss or _agree(expected := packed.first_loss.loss, measure_apart(packed, begun)):
        return
    found = measure_apart(packed)
    if isinstance(found, str) or _agree(expected, found):
        return
    if not all(_agree(found, _measure_afresh(packed, hash_seed)) for hash_seed in (1, 2)):
        return  # It follows the clock, an unseeded generator or the order of a set, and differs in every process.
    files = listing(sorted(os.path.basename(str(module.__file__)) for module in users_modules().values()), 5)
    raise InputError(
        f"The workers would train another model than yours: the first loss is {expected:.6g} in your process, and "
        f"{found:.6g} in theirs. They import {f'your files ({files}) and ' if files else ''}the libraries anew, so "
        "they lack what you changed in memory, such as a class attribute, a global dict or a patched function, and "
        "they see later edits on disk. If you edited a file, reload it and create the objects again. Make any other "
        "change in the file, or in a function that builds the model, and pass that function."
    )


def _agree(one: float, other: float | str) -> bool:
    if isinstance(other, str):
        return False
    return math.isclose(one, other, rel_tol=_TOLERANCE, abs_tol=1e-9) or (math.isnan(one) and math.isnan(other))


def _measure_afresh(packed: Packed, hash_seed: int) -> float | str:
    done = subprocess.run(
        [sys.executable, "-c", _AFRESH],
        input=pickle.dumps((sys.path, packed)),
        capture_output=True,
        env=os.environ | {"PYTHONHASHSEED": str(hash_seed)},
    )
    try:
        return float(done.stdout.splitlines()[-1])
    except (ValueError, IndexError):
        return "it failed"


def _seed_global_generators() -> None:
    """Those in the user's files have been drawn from in one process, and not in the other."""
    spaces = [vars(module) for module in users_modules().values()]
    spaces += [dict(vars(item)) for space in spaces[:] for item in list(space.values()) if type(item) is type]
    for item in (item for space in spaces for item in list(space.values())):
        if type(item) is torch.Generator:
            item.manual_seed(0)
        elif type(item) in (random.Random, np.random.RandomState):
            item.seed(0)
        elif type(item) is np.random.Generator:
            item.bit_generator.state = type(item.bit_generator)(0).state
