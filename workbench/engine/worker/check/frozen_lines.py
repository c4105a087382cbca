"""Finds out whether the lines that a trace froze can come to matter, where they did not in the checked steps.

Eager repeats a step with each frozen value pushed to its extremes. A line is harmless if that changes nothing. A branch
on data is never taken for harmless: its other way may give the same result on this batch, and not on the next.
"""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np

from workbench.engine.parity.state import Number
from workbench.engine.seeds import Generators
from workbench.engine.worker.check.causes import (
    Condition,
    Repeatable,
    converting,
    frozen_number,
    is_about,
    own_name,
    setting,
)
from workbench.experiment.check import Freezes
from workbench.experiment.observations import TraceNote
from workbench.experiment.tolerance import excess

_FAR = 720_720_000
"""Steps. Every usual period divides it."""
_LONGEST_LIST = 720_000


def follow_up(step: Repeatable, notes: Sequence[TraceNote], number: int, most_passes: int) -> Freezes:
    """`number` is the step's own."""
    notes = [note for note in notes if note.kind in ("branch", "value")]
    trials, idle = _Trials(step, most_passes), []
    for counter, after in step.moved if notes else ():
        if not any(is_about(note, own_name(counter)) for note in notes):
            continue
        pace = after - counter.value
        for ahead in _telling_steps(step, counter, pace):
            if (matters := trials.matter_later(counter, pace, ahead)) is not False:
                break
        if matters and type(after) is int:
            first = _first_difference(trials, counter, pace, ahead)
            return Freezes(shown=(frozen_number(counter, notes),), first_step=first and number + first)
        idle += [own_name(counter)] * (matters is False)

    undecided, harmless = [], []
    for note in notes:
        values = step.values.get((note.file, note.line), [])
        if "random numbers" in note.text:
            is_harmless = _ignores_python_draws(trials)
        elif values and note.kind == "value" and all(type(value) in (int, float) for value in values):
            extremes = ([type(value)(end) for value in values] for end in (-_FAR, _FAR))
            pushed = (partial(converting, {}, {(note.file, note.line): each}) for each in extremes)
            is_harmless = trials.matter(*pushed) is False
        else:
            named = [own_name(counter) for counter, _ in step.moved if is_about(note, own_name(counter))]
            # A tensor that is stored and read back would have shown in the next step.
            is_harmless = set(named) <= set(idle) if named else "stores a tensor" in note.text
        if not is_harmless:
            undecided.append(note)
        elif not note.in_library and "random numbers" not in note.text:
            harmless.append(note)
    return Freezes(undecided=tuple(undecided), harmless=tuple(harmless))


class _Trials:
    def __init__(self, step: Repeatable, most_passes: int) -> None:
        self._step, self._left = step, most_passes

    def matter(self, *conditions: Condition, ignored: str = "") -> bool | None:
        """Whether any of these changes the loss, a gradient, a weight or a buffer. `None` if that stays unknown."""
        before = self._step.outcome
        for condition in conditions:
            self._left -= 1
            if self._left < 0 or (outcome := self._step.under(condition)) is None:
                return None
            changed = {value.name for value in excess(self._step.gaps(outcome, before))} - {ignored}
            if changed or outcome.gradients.keys() - before.gradients.keys():
                return True
        return False

    def matter_later(self, counter: Number, pace: float, ahead: int) -> bool | None:
        return self.matter(partial(setting, counter, counter.value + ahead * pace), ignored=own_name(counter))


def _telling_steps(step: Repeatable, counter: Number, pace: float) -> list[int]:
    """After how many more steps the counter is very large, or meets a number that the model compares it with."""
    far, met = (_LONGEST_LIST if counter.is_length else _FAR) * pace, {0}
    if type(counter.value) is int and not counter.is_length:
        step.under(partial(setting, counter, _watched(far, met)))
    ends = {base + number + shift for base in (0, far) for number in met for shift in (-pace, 0, pace)}
    return sorted({ahead for end in ends if (ahead := round((end - counter.value) / pace)) > 0}) or [1]


def _watched(value: float, met: set[Any]) -> int:
    """An integer that notes what it, or anything computed from it, is compared with or divided by."""

    def noting(name: str) -> Callable[[int, Any], Any]:
        def method(own: int, other: Any) -> Any:
            if isinstance(other, int | float) and math.isfinite(other):
                met.add(int(other))
            return kind(result) if type(result := getattr(int, name)(own, other)) is int else result

        return method

    names = [f"__{name}__" for name in ("add", "sub", "mod", "floordiv", "eq", "ne", "lt", "le", "gt", "ge")]
    kind = type("Watched", (int,), {name: noting(name) for name in names} | {"__hash__": int.__hash__})
    return kind(value)


def _first_difference(trials: _Trials, counter: Number, pace: int, known: int) -> int | None:
    """After how many more steps the counter first matters, where it does after `known`. By doubling, then halving."""
    low, high = 0, known
    while high - low > 1:
        ahead = min(max(1, 2 * low), (low + high) // 2)
        if (matters := trials.matter_later(counter, pace, ahead)) is None:
            return known if known < _LONGEST_LIST else None
        low, high = (low, ahead) if matters else (ahead, high)
    return high


def _ignores_python_draws(trials: _Trials) -> bool:
    """As a layer does that is dropped with a probability of zero."""
    drew_others = False

    @contextmanager
    def always(share: float) -> Iterator[None]:
        nonlocal drew_others

        def uniform(low: float = 0.0, high: float = 1.0, *_: Any, **__: Any) -> float:
            return low + share * (high - low)

        before = Generators()
        with ExitStack() as stack:
            for owner in (random, np.random):
                stack.enter_context(patch.multiple(owner, random=lambda: share, uniform=uniform))
            stack.enter_context(patch.object(np.random, "rand", lambda: share))
            yield
        drew_others |= not before.same_in_python(Generators())

    return trials.matter(partial(always, 0.0), partial(always, 1 - 1e-12)) is False and not drew_others
