"""Shows the cause of a mismatch by experiment: eager, with it frozen as in a trace, must give the variant's results."""

import linecache
import math
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
from torch import Tensor, nn

from workbench.engine.parity.outcome import Outcome
from workbench.engine.parity.state import Number, Snapshot
from workbench.experiment.check import CHANGE_IN_FORWARD, LOSS, Gaps
from workbench.experiment.observations import TraceNote
from workbench.experiment.tolerance import excess

MAX_SUSPECTS = 12
_CONVERSIONS = ("__bool__", "__int__", "__float__", "__index__", "item", "tolist")

Values = dict[tuple[str, int], list[Any]]
"""The Python values that were taken from tensors, by file and line."""
Condition = Callable[[], AbstractContextManager[object]]


@dataclass(frozen=True)
class Repeatable:
    """A step of eager's, which can be computed again under other conditions."""

    start: Snapshot
    values: Values
    moved: list[tuple[Number, Any]]
    """The numbers that it changed, each with its new value."""
    outcome: Outcome
    compute: Callable[[], Outcome]
    gaps: Callable[[Outcome, Outcome], Gaps]

    def under(self, *conditions: Condition) -> Outcome | None:
        """`None` if the model cannot run so."""
        self.start.restore()
        try:
            with ExitStack() as stack:
                for condition in conditions:
                    stack.enter_context(condition())
                return self.compute()
        except Exception:
            return None


@dataclass(frozen=True)
class _Suspect:
    text: str
    impose: Condition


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
            if not caller.f_globals.get("__name__", "").startswith("workbench.engine"):
                seen.setdefault(place, []).append(value)
            return next(waiting[place], value) if place in waiting else value

        return convert

    watched: dict[str, Any] = {name: watching(getattr(Tensor, name)) for name in _CONVERSIONS}
    with patch.multiple(Tensor, **watched):
        yield


@contextmanager
def setting(number: Number, value: Any) -> Iterator[None]:
    number.write(value)
    yield


def shown(
    module: nn.Module,
    step: Repeatable,
    first: Snapshot,
    first_values: Values,
    found: Outcome,
    notes: Sequence[TraceNote],
) -> tuple[str, ...]:
    """What explains that a variant gave `found` for this step. `first` is what a trace saw."""
    wrong = excess(step.gaps(found, step.outcome))
    step.start.restore()
    suspects = [*_frozen_values(first_values, step.values), *_frozen_numbers(first, notes)][:MAX_SUSPECTS]
    suspects += _dropped_hooks(module, notes)

    def explain(imposed: Sequence[_Suspect]) -> bool:
        outcome = step.under(*(suspect.impose for suspect in imposed))
        return outcome is not None and _distance(outcome, found) < 0.05 * _distance(step.outcome, found)

    if sole := next((suspect for suspect in suspects if explain([suspect])), None):
        return (sole.text,)
    if len(suspects) > 1 and explain(suspects):
        for suspect in list(suspects):
            others = [other for other in suspects if other is not suspect]
            suspects = others if explain(others) else suspects
        return tuple(suspect.text for suspect in suspects)
    loss, reseeded = step.outcome.outputs[LOSS], step.under(_other_python_numbers)
    if notes and reseeded and loss.distance(reseeded.outputs[LOSS]) > 0.01 * loss.distance(found.outputs[LOSS]) > 0:
        text = "the loss depends on random numbers from Python or NumPy, but the graph keeps the first that it saw"
        return (at_note(notes, "random", text),)
    # These need no experiment: the very tensor that the graph leaves alone is the one that differs.
    still = [v.name for v in wrong if v.kind == "buffer" or v.name.endswith(CHANGE_IN_FORWARD)]
    names = {name.removesuffix(CHANGE_IN_FORWARD) for name in still}
    return tuple(at(note.file, note.line, note.text) for note in notes if any(is_about(note, n) for n in names))[:3]


def _distance(ours: Outcome, theirs: Outcome) -> float:
    """Over the loss and the gradients."""
    other = theirs.flat()
    return math.hypot(*(value.distance(other.get(key)) for key, value in ours.flat().items() if key[0] != "buffers"))


def _frozen_values(first: Values, now: Values) -> Iterator[_Suspect]:
    for place, values in first.items():
        if now.get(place, values) != values:
            text = (
                "a Python branch depends on a tensor, but the graph keeps the first batch's choice"
                if isinstance(values[0], bool)
                else "a tensor becomes a Python value, but the graph keeps the first batch's"
            )
            yield _Suspect(at(*place, text), partial(converting, {}, {place: values}))


def _frozen_numbers(first: Snapshot, notes: Sequence[TraceNote]) -> Iterator[_Suspect]:
    for number in first.moved() if notes else ():
        yield _Suspect(frozen_number(number, notes), partial(setting, number, number.value))


def frozen_number(number: Number, notes: Sequence[TraceNote]) -> str:
    return at_note(notes, own_name(number), f"forward changes {own_name(number)}, but the graph keeps its first value")


def own_name(number: Number) -> str:
    """Without the place of the module among the parts of the workload."""
    return number.name.removeprefix("0.").removeprefix("1.")


def _dropped_hooks(module: nn.Module, notes: Sequence[TraceNote]) -> Iterator[_Suspect]:
    @contextmanager
    def without_hooks() -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(patch.object(Tensor, "register_hook"))
            for part in module.modules():
                for hooks in (part._backward_hooks, part._backward_pre_hooks):
                    stack.enter_context(patch.dict(hooks, clear=True))
            yield

    if hooks := [at(note.file, note.line, note.text) for note in notes if note.kind == "hook" and "never" in note.text]:
        yield _Suspect("; ".join(hooks[:3]), without_hooks)


@contextmanager
def _other_python_numbers() -> Iterator[None]:
    random.seed(random.random())
    np.random.seed(random.getrandbits(32))
    yield


def at(file: str, line: int, text: str) -> str:
    source = linecache.getline(file, line).strip()[:200]
    return f"{file}:{line}{f' (`{source}`)' if source else ''}: {text}" if file else text


def is_about(note: TraceNote, name: str) -> bool:
    """Whether the note names this value, or what holds it."""
    words = {word.strip(",;`") for word in note.text.split()}
    return any(".".join(name.split(".")[:end]) in words for end in range(1, name.count(".") + 2))


def at_note(notes: Sequence[TraceNote], name: str, text: str) -> str:
    """With the line that the trace's notes give, if one of them is about it."""
    return next((at(note.file, note.line, text) for note in notes if is_about(note, name)), text)
