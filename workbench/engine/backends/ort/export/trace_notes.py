"""Notes on what a trace freezes or drops, each with its line of source, and those about hooks."""

import inspect
import linecache
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from onnxruntime.training.ortmodule._fallback_exceptions import ORTModuleONNXModelException

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.export.source import MACHINERY, in_library, is_users, uses
from workbench.engine.overlays import replaced
from workbench.experiment.observations import TraceNote


def note(kind: str, text: str, file: str = "", line: int = 0) -> TraceNote:
    """Return a note that quotes its line of source."""
    source = linecache.getline(file, line).strip()[:200]
    return TraceNote(kind=kind, text=text, file=file, line=line, source=source, in_library=in_library(file))


def note_at_definition(kind: str, text: str, function: Any, name: str = "") -> TraceNote:
    """Return a note at the first line of `function` that uses `name`, else at its `def`."""
    code = _code(function)
    if code is None:
        return note(kind, text)
    lines = (line for used, line in uses(code) if used == name)
    return note(kind, text, code.co_filename, next(lines, code.co_firstlineno))


def add_note(setup: Setup, new: TraceNote) -> None:
    """Keep a note, unless its line has one of its kind already, as it will in each further layer."""
    if not any((old.kind, old.file, old.line) == (new.kind, new.file, new.line) for old in setup.trace_notes):
        setup.trace_notes.append(new)


@contextmanager
def noting_hooks(setup: Setup) -> Iterator[None]:
    """Upstream fault: nothing warns that a graph runs no hooks. Of a forward hook it keeps only the returned value."""

    def observed(hook: Callable[..., Any], name: str, *args: Any) -> Any:
        if (result := hook(*args)) is None:
            text = f"a forward hook on {name or 'the model'} runs only while the model is traced, not on each step"
            add_note(setup, note_at_definition("hook", text, hook))
        return result

    for dropped in _dropped_hooks(setup.module) if setup.training else ():
        add_note(setup, dropped)
    with ExitStack() as stack:
        for name, module in setup.module.named_modules():
            for hooks in (module._forward_hooks, module._forward_pre_hooks):
                for key, hook in hooks.items():
                    if (code := _code(hook)) and is_users(code.co_filename):
                        hooks[key] = partial(observed, hook, name)
                        stack.callback(hooks.__setitem__, key, hook)
        yield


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


def _dropped_hooks(root: torch.nn.Module) -> Iterator[TraceNote]:
    for name, module in root.named_modules():
        for hook in (*module._backward_hooks.values(), *module._backward_pre_hooks.values()):
            yield note_at_definition("hook", f"a backward hook on {name or 'the model'} never runs under ORT", hook)
    # The trace runs with gradients off, so `if x.requires_grad: x.register_hook(...)` never shows in it. Read the code.
    classes = dict.fromkeys(base for module in root.modules() for base in type(module).__mro__)
    functions = [value for base in classes for name, value in vars(base).items() if name != "__init__"]
    for module in root.modules():
        functions += [*module._forward_hooks.values(), *module._forward_pre_hooks.values()]
    for code in map(_code, filter(inspect.isfunction, functions)):
        if code and "register_hook" in code.co_names and not code.co_filename.startswith(MACHINERY):
            for line in (line for name, line in uses(code) if name == "register_hook"):
                yield note("hook", "a hook on a tensor inside forward never runs under ORT", code.co_filename, line)


def _code(function: Any) -> Any:
    function = inspect.unwrap(function.func if isinstance(function, partial) else function)
    return getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
