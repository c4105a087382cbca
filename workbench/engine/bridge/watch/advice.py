"""What a wrapped module tells its user: warnings of what the trace froze, and the cure in an error."""

import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from workbench.engine.bridge.context import FrozenSize, Setup
from workbench.engine.bridge.export.module_state import Snapshot
from workbench.engine.bridge.export.source import MACHINERY, is_users
from workbench.errors import InputError, TraceWarning
from workbench.experiment.observations import TraceNote

_SAFE = "Use recipe=safe, as in workbench.wrap(model, recipe='safe')"
_DROPS_BEFORE_WARNING = 3


class Adviser:
    """Warns once of each line, for one wrapped module."""

    def __init__(self, quiet: bool = False) -> None:
        self._quiet, self._drops = quiet, 0
        self._warned: set[tuple[str, int, str]] = set()

    def traced(self, notes: Iterable[TraceNote]) -> None:
        for note in notes:
            text = f"{note.text}. ORTModule may then train something else than PyTorch. {_SAFE}, which keeps it."
            self._warn(note.file, note.line, note.kind, text)

    def value_changed(self, name: str, place: tuple[str, int]) -> None:
        text = (
            f"{name} has changed since the trace read it, so the model is exported again, as it will be for each new "
            f"value. If it changes often, make it a buffer or an argument of forward. Or: {_SAFE}."
        )
        self._warn(*place, "changed", text)

    def size_changed(self, size: FrozenSize) -> None:
        text = (
            "the trace keeps a size here that differs in this batch, so the model is exported again, as it will be for "
            f"each new size. Write x.shape[0] for len(x), or give the batches one shape. Or: {_SAFE}."
        )
        self._warn(size.file, size.line, "size", text)

    def graph_dropped(self, kept: int) -> None:
        self._drops += 1
        if self._drops == _DROPS_BEFORE_WARNING and not any(kind in ("changed", "size") for *_, kind in self._warned):
            text = (
                f"the model keeps being exported, since it is called in more than {kept} ways: with other arguments, "
                f"modes, hooks or trainable weights. {_SAFE}."
            )
            self._warn("", 0, "dropped", text)

    def _warn(self, file: str, line: int, kind: str, text: str) -> None:
        if self._quiet or (file, line, kind) in self._warned:
            return
        self._warned.add((file, line, kind))
        place = file, line
        if not (file and is_users(file)):
            stack = ((frame.f_code.co_filename, number) for frame, number in traceback.walk_stack(sys._getframe()))
            place = next((caller for caller in stack if is_users(caller[0])), place)
            text = f"in {file}:{line}, {text}" if file else text
        warnings.warn_explicit(f"{place[0]}:{place[1]}: {text}", TraceWarning, *place)


def add_cure(error: Exception, setup: Setup, run_in_pytorch: Callable[[], object]) -> None:
    """If PyTorch can run the call that has failed under ORT, add the line and the cure to the error's message."""
    if isinstance(error, InputError | MemoryError | torch.OutOfMemoryError) or "allocate" in str(error)[-500:]:
        return
    try:
        with Snapshot(setup.module):
            run_in_pytorch()
    except Exception:
        return
    lines = [f"{note.file}:{note.line}: {note.text}." for note in setup.trace_notes if note.kind != "hook"][:3]
    if not lines and (place := _raised_at(error)):
        lines = [f"{place[0]}:{place[1]}: the export failed here."]
    lines.append(f"PyTorch runs this batch; ORTModule's trace cannot. {cure(setup.switches)}")
    error.args = ("\n".join([str(error).rstrip(), *lines]),)


def cure(switches: Mapping[str, Any]) -> str:
    """Return what to try for a model that these switches get wrong."""
    if switches["capture"] == "trace" or not switches["torch_fallback"]:
        return f"{_SAFE}, which leaves to PyTorch whatever ORT cannot do."
    return "`ort-workbench compare` looks for the cause."


def _raised_at(error: BaseException | None) -> tuple[str, int] | None:
    """Return the innermost line of the model in the traceback of the first error of this chain that has one."""
    if error is None:
        return None
    places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    own = [place for place in places if not place[0].startswith(MACHINERY) and "/contextlib.py" not in place[0]]
    return _raised_at(error.__context__) or (own[-1] if own else None)
