"""Undoes what the export does to the user's module."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from workbench.engine.bridge.context import Setup
from workbench.engine.bridge.export.trace_notes import note_at_definition


@contextmanager
def leaving_module_untouched(setup: Setup) -> Iterator[None]:
    """Upstream fault: the trace runs the real module, so buffers and attributes move on by a step that never was.

    The exporter also resets every submodule's training flag to the root's, and a failed export leaves hooks behind.
    """
    modules = [(name, module, dict(vars(module))) for name, module in setup.module.named_modules()]
    containers = [
        (value, copy.copy(value))
        for _, _, attributes in modules
        for value in attributes.values()
        if type(value).__module__ in ("builtins", "collections") and isinstance(value, dict | list | set)
    ]
    buffers = [(buffer, buffer.detach().clone()) for buffer in setup.module.buffers()]
    try:
        yield
    finally:
        for name, module, attributes in modules:
            _note_changed_numbers(setup, name, module, attributes)
            vars(module).clear()
            vars(module).update(attributes)
        for container, contents in containers:
            container.clear()
            container.extend(contents) if isinstance(container, list) else container.update(contents)
        for buffer, values in buffers:
            if buffer.shape != values.shape:
                buffer.data = values
            elif buffer.layout == torch.strided and not torch.equal(buffer, values):
                buffer.data.copy_(values)


def _note_changed_numbers(setup: Setup, name: str, module: torch.nn.Module, before: dict[str, Any]) -> None:
    for attribute, value in before.items():
        now = vars(module).get(attribute)
        if type(value) in (int, float) and now is not value and (type(now) not in (int, float) or now != value):
            where = f"{name}.{attribute}".lstrip(".")
            text = f"forward changes the Python attribute {where}, but the graph keeps its first value"
            setup.trace_notes.append(note_at_definition("value", text, type(module).forward, attribute))
