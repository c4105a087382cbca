"""The variant's side of the check: notes what some of its steps started from, and what they gave.

The files hold the weights that training has changed and a sketch of each result. Frozen weights are never written.
"""

import hashlib
import math
import pickle
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from workbench.engine.parity.outcome import Outcome, sketch, sketches, zeros_like
from workbench.engine.parity.state import Snapshot
from workbench.engine.seeds import Generators, seed_everything
from workbench.engine.worker import attributes
from workbench.engine.worker.training import Training, mean_loss
from workbench.engine.workloads import Batch
from workbench.experiment.check import CHANGE_IN_FORWARD, LOSS
from workbench.experiment.protocol import Recorded

_SAMPLES = 1024


@dataclass(frozen=True)
class Start:
    weights: dict[str, Tensor]
    attributes: attributes.Attributes


@dataclass(frozen=True)
class Result:
    loss: float
    outcome: Outcome
    unused: frozenset[str]
    """The parameters that got no gradient."""
    batch_digest: str
    generators: tuple[Generators, Generators]
    """Before and after."""
    loss_scale: float


class Pass:
    """Create it before forward, and ask for its result after backward."""

    def __init__(self, training: Training, batches: list[Batch]) -> None:
        self._training, self._digest, self._generators = training, digest(batches), Generators()
        self.samples = _samples(training)

    def result(self, losses: list[Tensor]) -> Result:
        training, loss = self._training, mean_loss(losses)
        trained = {name: weight for name, weight in training.parameters.items() if weight.requires_grad}
        scale = training.scaler.get_scale()
        gradients = {n: zeros_like(p) if p.grad is None else sketch(p.grad, scale) for n, p in trained.items()}
        for name, after in _samples(training).items():  # As of a moving teacher.
            if not after.allclose(self.samples[name], 0, 0, equal_nan=True):
                gradients[name + CHANGE_IN_FORWARD] = sketch(after - self.samples[name])
        outputs = {LOSS: sketch(torch.tensor(loss, dtype=torch.float64))}
        outcome = Outcome(outputs, gradients, sketches(training.module.named_buffers()))
        unused = frozenset(name for name, weight in trained.items() if weight.grad is None)
        return Result(loss, outcome, unused, self._digest, (self._generators, Generators()), scale)


class Recorder:
    """Whatever goes wrong in here costs the check, and never the training."""

    def __init__(self, training: Training) -> None:
        self._training, self._plan = training, training.job.recording
        self._steps: list[Recorded] = []
        self._changed: set[str] = set()
        """The parameters that forward has changed."""
        self._failure = ""

    def begin(self, step: int, trained: int, batches: list[Batch], is_probe: bool = False) -> "_Open | None":
        """Before the forward pass on the batches of `step`, when the optimizer has taken `trained` steps."""
        if self._plan is None or not (is_probe or step in self._plan.steps):
            return None
        if self._plan.dropout_off:
            seed_everything(step)
        with self._guarded():
            recorded = Recorded(self._plan.folder, step, trained, is_probe)
            if not self._training.rank and not recorded.start.exists():
                weights = {n: p.detach() for n, p in self._training.parameters.items() if self._moves(n, p) and trained}
                with recorded.start.open("wb") as file:
                    torch.save(Start(weights, attributes.with_tensors(self._training.parts)), file)
            return recorded, Pass(self._training, batches)
        return None

    def end(self, begun: "_Open", losses: list[Tensor]) -> None:
        with self._guarded():
            recorded, result = begun[0], begun[1].result(losses)
            self._changed |= changed_weights(result.outcome)
            if not self._training.rank:
                recorded.result.write_bytes(pickle.dumps(result))
            self._steps.append(recorded)

    def probe(self, step: int, trained: int, folder: Path) -> None:
        """Forward and backward on the batches that the scout put aside. The training is left as it was."""
        training = self._training
        start = None
        with self._guarded():
            batches = load_batches(training, folder, step)
            start = Snapshot(training.parts, [training.parameters[name] for name in self._changed])
        if start is None:
            return
        with start:
            begun = self.begin(step, trained, batches, is_probe=True)
            losses = training.accumulate(batches)
            if begun:
                self.end(begun, losses)
        training.optimizer.zero_grad()

    def steps(self) -> tuple[tuple[Recorded, ...], str]:
        """Those so far, and why any is missing."""
        return tuple(self._steps), self._failure

    def _moves(self, name: str, weight: Tensor) -> bool:
        return weight.requires_grad or name in self._changed

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            traceback.print_exception(error)
            assert self._plan is not None
            # torch raises an error of its own while it handles the system's.
            on_disk = isinstance(error, OSError) or isinstance(error.__context__, OSError)
            self._failure = (
                f"It could not write to the temporary folder in {self._plan.folder.parents[1]}. Free some space, or "
                "set TMPDIR to another disk."
                if on_disk
                else f"{type(error).__name__}: {error}"
            )


_Open = tuple[Recorded, Pass]


def changed_weights(outcome: Outcome) -> set[str]:
    return {name.removesuffix(CHANGE_IN_FORWARD) for name in outcome.gradients if name.endswith(CHANGE_IN_FORWARD)}


def load_start(recorded: Recorded) -> Start:
    """The files were written a moment ago, in a folder of this run's own."""
    return torch.load(recorded.start, "cpu", mmap=True, weights_only=False)


def load_result(recorded: Recorded) -> Result:
    return pickle.loads(recorded.result.read_bytes())


def save_batches(training: Training, folder: Path, step: int, batches: list[Batch]) -> None:
    copies = [batch.map(Tensor.cpu).clone() for batch in batches]  # A view would bring the whole data set along.
    (folder / f"batches-{step}-{training.rank}").write_bytes(cloudpickle.dumps(copies))


def load_batches(training: Training, folder: Path, step: int) -> list[Batch]:
    batches = pickle.loads((folder / f"batches-{step}-{training.rank}").read_bytes())
    return [batch.map(lambda tensor: tensor.to(training.device)) for batch in batches]


def digest(batches: list[Batch]) -> str:
    found = hashlib.sha256()
    for batch in batches:
        leaves: list[Any] = tree_leaves([batch.args, batch.kwargs, batch.target])
        found.update(ascii([leaf for leaf in leaves if isinstance(leaf, int | float | str)]).encode())
        for tensor in batch.tensors():
            values = tensor.detach().to_dense().cpu().resolve_conj().contiguous()
            found.update(f"{values.dtype}{values.shape}".encode())
            found.update(values.flatten().clone().view(torch.uint8).numpy().data)
    return found.hexdigest()[:16]


def _samples(training: Training) -> dict[str, Tensor]:
    """Some entries of each parameter, evenly spread."""
    flat = ((name, p.detach().reshape(-1)) for name, p in training.parameters.items() if p.layout == torch.strided)
    return {name: values[:: math.ceil(len(values) / _SAMPLES) | 1].to("cpu", copy=True) for name, values in flat}
