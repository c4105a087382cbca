"""What a wrapped module tells its user: warnings of what the trace froze, the causes of errors, and their cure."""

import re
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import FrameType
from typing import Any

import onnx
import torch

from workbench.engine.backends.ort.context import FrozenSize, Setup
from workbench.engine.backends.ort.export.source import MACHINERY, is_users
from workbench.engine.parity.state import Snapshot
from workbench.errors import InputError, TraceWarning
from workbench.experiment.observations import TraceNote

_SAFE = "recipe=safe, the default of workbench.wrap"
_DROPS_BEFORE_WARNING = 3


class Adviser:
    """Warns once of each line, for one wrapped module."""

    def __init__(self, quiet: bool = False) -> None:
        self._quiet, self._drops = quiet, 0
        self._warned: set[tuple[str, int, str]] = set()

    def traced(self, notes: Iterable[TraceNote]) -> None:
        for note in notes:
            text = f"{note.text}. So ORTModule may not train what PyTorch would. The cure is {_SAFE}."
            self._warn(note.file, note.line, note.kind, text)

    def value_changed(self, name: str, place: tuple[str, int]) -> None:
        text = (
            f"{name} has changed since the trace read it, so the model is exported again, as it will be for each new "
            f"value. If it changes often, make it a buffer or an argument of forward, or use {_SAFE}."
        )
        self._warn(*place, "changed", text)

    def size_changed(self, size: FrozenSize) -> None:
        text = (
            "the trace keeps a size here that differs in this batch, so the model is exported again, as it will be for "
            f"each new size. Write x.shape[0] for len(x), give the batches one shape, or use {_SAFE}."
        )
        self._warn(size.file, size.line, "size", text)

    def graph_dropped(self, kept: int) -> None:
        self._drops += 1
        if self._drops == _DROPS_BEFORE_WARNING and not any(kind in ("changed", "size") for *_, kind in self._warned):
            text = (
                f"the model keeps being exported, since it is called in more than {kept} ways: with other arguments, "
                f"modes, hooks or trainable weights. Use {_SAFE}."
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


def cure(switches: Mapping[str, Any]) -> str:
    """Return what to try for a model that these switches get wrong."""
    if switches["capture"] == "trace" or not switches["torch_fallback"]:
        return f"Use {_SAFE}, which leaves to PyTorch whatever ORT cannot do."
    return "`ort-workbench compare` looks for the cause."


def explain(error: Exception, setup: Setup, run_in_pytorch: Callable[[], object]) -> None:
    """Rewrite the error's message, unless PyTorch fails on this call too."""
    message = str(error).strip()
    if isinstance(error, InputError | MemoryError | torch.OutOfMemoryError) or "allocate" in message[-500:]:
        return
    try:
        with Snapshot(setup.module):
            run_in_pytorch()
    except Exception:
        return
    cause = _cause(error)
    # ORT pastes the traceback of a failed export into its message. Python prints it anyway, as the error's context.
    if starts := list(re.finditer(r"^(?:\w+\.)*(\w+(?:Error|Exception)): ", message, re.MULTILINE)):
        message = message[starts[-1].start(1) :] if "Traceback (most recent call last)" in message else message
    frozen = [f"{note.file}:{note.line}: {note.text}." for note in setup.trace_notes if note.kind != "hook"]
    lines = f"{cause}: {message}" if cause else message, *frozen[:3], f"PyTorch runs this batch. {cure(setup.switches)}"
    error.args = ("\n".join(lines),)


def _cause(error: Exception) -> str:
    for frame, line in _frames(error):
        file, node = frame.f_code.co_filename, frame.f_locals.get("node")
        if isinstance(node, torch.Node):
            stack = re.findall(r"^(\S.*)\((\d+)\): ", str(node.sourceRange()), re.MULTILINE)
            place = next((f" at {file}:{line}" for file, line in stack if not file.startswith(MACHINERY)), "")
            return f"The exporter cannot translate {node.kind()}{place}"
        if isinstance(node, onnx.NodeProto) and file.endswith("symbolic_shape_infer.py"):
            return f"ORT cannot infer the shape of {node.op_type} in {node.name.replace('/_original_module', '')}"
        if not file.startswith(MACHINERY) and not file.endswith("/contextlib.py"):
            return f"The trace fails at {file}:{line}"
    return ""


def _frames(error: BaseException | None) -> Iterator[tuple[FrameType, int]]:
    """Yield the frames of the error that began it, innermost first, then those of the errors that wrap it."""
    if error is not None:
        yield from _frames(error.__context__)
        yield from reversed(list(traceback.walk_tb(error.__traceback__)))
