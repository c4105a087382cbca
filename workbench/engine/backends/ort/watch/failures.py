"""Gives an error of ORT or the exporter its cause, its line and its cure."""

import re
import traceback
from collections.abc import Callable, Iterator
from types import FrameType

import onnx
import torch

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.export.module_state import Snapshot
from workbench.engine.backends.ort.export.source import MACHINERY
from workbench.engine.backends.ort.watch.advice import cure
from workbench.errors import InputError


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
