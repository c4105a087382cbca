"""Shows the cause of a mismatch by experiment: eager, with it frozen as in a trace, must give the variant's errors."""

import linecache
import math
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

from workbench.engine.worker.checking.state import State
from workbench.engine.worker.checking.stepper import Start, Stepper
from workbench.experiment.check import CHANGE_IN_FORWARD, Deviation
from workbench.experiment.observations import TraceNote

MAX_SUSPECTS = 12
_CONVERSIONS = ("__bool__", "__int__", "__float__", "__index__", "item", "tolist")

Values = dict[tuple[str, int], list[Any]]
"""The Python values that were taken from tensors, by file and line."""


@dataclass(frozen=True)
class FirstStep:
    """What a trace saw."""

    state: State
    values: Values = field(default_factory=dict)


@dataclass(frozen=True)
class _Suspect:
    text: str
    impose: Callable[[], AbstractContextManager[object]]


@contextmanager
def converting(seen: Values, imposed: Values | None = None) -> Iterator[None]:
    """Add to `seen` what becomes a Python value within the block, and put `imposed` in its place."""
    waiting = {place: iter(values) for place, values in (imposed or {}).items()}

    def watching(original: Callable[..., Any]) -> Callable[..., Any]:
        def convert(tensor: Tensor) -> Any:
            caller, value = sys._getframe(1), original(tensor)
            while caller.f_code is convert.__code__ and caller.f_back:  # One such block within another.
                caller = caller.f_back
            place = caller.f_code.co_filename, caller.f_lineno
            if not caller.f_globals.get("__name__", "").startswith("workbench.engine.worker"):
                seen.setdefault(place, []).append(value)
            return next(waiting[place], value) if place in waiting else value

        return convert

    watched: dict[str, Any] = {name: watching(getattr(Tensor, name)) for name in _CONVERSIONS}
    with patch.multiple(Tensor, **watched):
        yield


def shown_causes(
    stepper: Stepper, start: Start, first: FirstStep, found: Deviation, notes: Sequence[TraceNote]
) -> tuple[str, ...]:
    """What explains that a variant gave `found` for the stepper's present batches."""
    stepper.go_to(start)
    values: Values = {}
    with converting(values):
        reference = stepper.results(start.weights)

    def deviation(imposed: Sequence[_Suspect]) -> Deviation | None:
        stepper.go_to(start)
        try:
            with ExitStack() as stack:
                for suspect in imposed:
                    stack.enter_context(suspect.impose())
                return stepper.results(start.weights, reference.changed).deviation_from(reference, found.step, 0)
        except Exception:  # The model cannot run with such a value, so that is not what the variant did.
            return None

    suspects = [*_frozen_values(first.values, values), *_frozen_attributes(stepper, first.state, start.state, notes)]
    suspects = [*suspects[:MAX_SUSPECTS], *_dropped_hooks(stepper, notes)]
    if sole := next((suspect for suspect in suspects if _alike(deviation([suspect]), found)), None):
        return (sole.text,)
    if len(suspects) > 1 and _alike(deviation(suspects), found):
        for suspect in list(suspects):
            others = [other for other in suspects if other is not suspect]
            suspects = others if _alike(deviation(others), found) else suspects
        return tuple(suspect.text for suspect in suspects)
    reseeded = deviation([_Suspect("", _other_python_numbers)])
    if reseeded and reseeded.loss_error > 0.01 * found.loss_error > 0:
        text = "the loss depends on random numbers from Python or NumPy, but the graph keeps the first that it saw"
        return (_at_note(notes, "random", text),)
    # These need no experiment: the very tensor that the graph leaves alone is the one that differs.
    errors = {
        name.removesuffix(CHANGE_IN_FORWARD): e
        for name, e in found.gradient_errors.items()
        if name.endswith(CHANGE_IN_FORWARD)
    }
    phrases = [f"changes {name} in place" for name, error in (errors | found.buffer_errors).items() if error]
    return tuple(_at(n.file, n.line, n.text) for n in notes if any(phrase in n.text for phrase in phrases))[:3]


def _alike(ours: Deviation | None, theirs: Deviation) -> bool:
    """Whether two computations are off by the same amounts, in the loss, in every gradient and in every buffer."""
    if ours is None:
        return False
    left, right = ([d.loss_error, *d.gradient_errors.values(), *d.buffer_errors.values()] for d in (ours, theirs))
    return len(left) == len(right) and math.dist(left, right) < 0.05 * math.hypot(*right)


def _frozen_values(first: Values, now: Values) -> Iterator[_Suspect]:
    for place, values in first.items():
        if now.get(place, values) != values:
            text = (
                "a Python branch depends on a tensor, but the graph keeps the first batch's choice"
                if isinstance(values[0], bool)
                else "a tensor becomes a Python value, but the graph keeps the first batch's"
            )
            yield _Suspect(_at(*place, text), partial(converting, {}, {place: values}))


def _frozen_attributes(stepper: Stepper, first: State, now: State, notes: Sequence[TraceNote]) -> Iterator[_Suspect]:
    for (name, attribute), value in first.items():
        module, later = stepper.parts.get_submodule(name), now.get((name, attribute), value)
        if isinstance(value, Tensor) and isinstance(later, Tensor):
            changed = not torch.equal(value, later)
        else:
            changed = type(value) is not type(later) or value != later
        if changed and attribute not in module._buffers:
            where = ".".join([*name.split(".")[1:], attribute])
            text = f"forward changes the Python attribute {where}, but the graph keeps its first value"
            impose = partial(_restoring, stepper, {(name, attribute): value})
            yield _Suspect(_at_note(notes, f" {where}", text), impose)


@contextmanager
def _restoring(stepper: Stepper, state: State) -> Iterator[None]:
    stepper.restore(state)
    yield


def _dropped_hooks(stepper: Stepper, notes: Sequence[TraceNote]) -> Iterator[_Suspect]:
    @contextmanager
    def without_hooks() -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(patch.object(Tensor, "register_hook"))
            for module in stepper.module.modules():
                for hooks in (module._backward_hooks, module._backward_pre_hooks):
                    stack.enter_context(patch.dict(hooks, clear=True))
            yield

    if hooks := [
        _at(note.file, note.line, note.text) for note in notes if note.kind == "hook" and "never" in note.text
    ]:
        yield _Suspect("; ".join(hooks[:3]), without_hooks)


@contextmanager
def _other_python_numbers() -> Iterator[None]:
    random.seed(random.random())
    np.random.seed(random.getrandbits(32))
    yield


def _at(file: str, line: int, text: str) -> str:
    source = linecache.getline(file, line).strip()[:200]
    return f"{file}:{line}{f' (`{source}`)' if source else ''}: {text}" if file else text


def _at_note(notes: Sequence[TraceNote], word: str, text: str) -> str:
    """With the line that the trace's notes give, if one of them is about it."""
    return next((_at(note.file, note.line, text) for note in notes if word in note.text), text)
