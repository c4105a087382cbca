"""Records what a trace freezes or drops, with the line of the user's code that it comes from."""

import dis
import inspect
import linecache
import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType
from typing import Any

import onnxruntime
import torch
from onnxruntime.training.ortmodule._fallback_exceptions import ORTModuleONNXModelException

from workbench.engine import bridge
from workbench.engine.bridge.context import Setup
from workbench.engine.bridge.patching import replaced
from workbench.experiment.observations import TraceNote

_MACHINERY = tuple(f"{Path(file).parent}/" for file in (torch.__file__, onnxruntime.__file__, bridge.__file__))
_FROZEN = (
    ("to a Python boolean", "branch", "a Python branch depends on a tensor; the graph keeps the first batch's choice"),
    ("Iterating over a tensor", "value", "a Python loop runs over a tensor; the graph keeps the first batch's length"),
    ("Using len", "value", "len() of a tensor is kept at the first batch's value; use .shape[0]"),
    ("Converting a tensor", "value", "a tensor becomes a Python value; the graph keeps the first batch's"),
    ("registered as constants", "value", "a tensor is made from Python data; the graph keeps the first batch's"),
)


def note(kind: str, text: str, file: str = "", line: int = 0) -> TraceNote:
    """Return a note that quotes its line of source."""
    in_library = bool({"site-packages", "dist-packages"} & set(Path(file).parts))
    source = linecache.getline(file, line).strip()[:200]
    return TraceNote(kind=kind, text=text, file=file, line=line, source=source, in_library=in_library)


def note_at_definition(kind: str, text: str, function: Any, name: str = "") -> TraceNote:
    """Return a note at the first line of `function` that uses `name`, else at its `def`."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None:
        return note(kind, text)
    return note(kind, text, code.co_filename, next(_lines_using(code, name), code.co_firstlineno))


@contextmanager
def taking_notes(setup: Setup) -> Iterator[None]:
    """Upstream fault: ORT hides the tracer's warnings, and nothing at all warns of lost hooks."""
    notes = list(_dropped_hooks(setup.module)) if setup.training else []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            yield
        finally:
            for warning in caught:
                if not issubclass(warning.category, torch.jit.TracerWarning):
                    logging.getLogger("orttraining").info("During the export: %s", warning.message)
                elif not warning.filename.startswith(_MACHINERY):
                    notes.append(note(*_explain(str(warning.message)), warning.filename, warning.lineno))
            setup.trace_notes.extend(dict.fromkeys(notes))


@contextmanager
def refusing_tensor_hooks(setup: Setup) -> Iterator[None]:
    """Upstream fault: ORT runs forward with gradients off, where torch rejects a hook with a puzzling message."""
    register_hook = torch.Tensor.register_hook

    def checked(tensor: torch.Tensor, hook: Any) -> Any:
        if not tensor.requires_grad:
            caller = sys._getframe(1)
            raise ORTModuleONNXModelException(
                f"{caller.f_code.co_filename}:{caller.f_lineno} calls register_hook inside forward, which a graph "
                "cannot do. Put the hook on a parameter, or its work in the backward of a torch.autograd.Function."
            )
        return register_hook(tensor, hook)

    with replaced(torch.Tensor, "register_hook", checked):
        yield


def _explain(message: str) -> tuple[str, str]:
    known = ((kind, text) for phrase, kind, text in _FROZEN if phrase in message)
    return next(known, ("other", message.split(". ")[0]))


def _dropped_hooks(root: torch.nn.Module) -> Iterator[TraceNote]:
    for name, module in root.named_modules():
        for hook in (*module._backward_hooks.values(), *module._backward_pre_hooks.values()):
            yield note_at_definition("hook", f"a backward hook on {name or 'the model'} never runs under ORT", hook)
    # The trace runs with gradients off, so `if x.requires_grad: x.register_hook(...)` never shows in it. Read the code.
    classes = dict.fromkeys(base for module in root.modules() for base in type(module).__mro__)
    functions = [value for base in classes for name, value in vars(base).items() if name != "__init__"]
    for module in root.modules():
        functions += [*module._forward_hooks.values(), *module._forward_pre_hooks.values()]
    for function in filter(inspect.isfunction, functions):
        code = getattr(inspect.unwrap(function), "__code__", None)
        if code and not code.co_filename.startswith(_MACHINERY):
            for line in _lines_using(code, "register_hook"):
                yield note("hook", "a hook on a tensor inside forward never runs under ORT", code.co_filename, line)


def _lines_using(code: CodeType, name: str) -> Iterator[int]:
    if name in code.co_names:
        for instruction in dis.get_instructions(code):
            if instruction.argval == name and instruction.positions and instruction.positions.lineno:
                yield instruction.positions.lineno
