"""Undoes what a forward pass that is no training step does to the user's module, and notes what a graph will not do."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.nn.modules.batchnorm import _BatchNorm

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.export.source import MACHINERY, is_users_class
from workbench.engine.backends.ort.export.trace_notes import add_note, note, note_at_definition
from workbench.engine.parity.state import Snapshot

Change = tuple[str, torch.nn.Module, str]
"""A submodule's name, that submodule, and the name of its attribute."""


@contextmanager
def leaving_module_untouched(setup: Setup) -> Iterator[None]:
    """Upstream fault: the trace runs the real module, so buffers and attributes move on by a step that never was.

    From then on they stand still, of which nothing warns. And a failed export leaves hooks behind.
    """
    tensors = [
        ((name, module, attribute), tensor, _stamp(tensor))
        for name, module in setup.module.named_modules()
        for attribute, tensor in (*module._parameters.items(), *module._buffers.items())
        if tensor is not None and tensor.layout == torch.strided and not tensor.is_inference()
    ]
    with Snapshot(setup.module) as snapshot:
        yield
        for name, module, attribute in _changed_attributes(setup.module, snapshot):
            # A library's own counts, such as the length of a cache, are harmless unless forward goes by them.
            if is_users_class(type(module)) or (
                (name, attribute) in setup.attributes_read and "cache" not in attribute
            ):
                _note(setup, (name, module, attribute), "the Python attribute {}, but the graph keeps its first value")
        for change, tensor, stamp in tensors:
            if _stamp(tensor) != stamp and id(tensor) not in setup.changed_by_calls and not _normalises(change[1]):
                _note(setup, change, "{} in place, which the graph never does")


def _stamp(tensor: torch.Tensor) -> tuple[int, int]:
    return tensor._version, tensor.data_ptr()


def _normalises(module: torch.nn.Module) -> bool:
    """BatchNorm's statistics are written back."""
    code = getattr(inspect.unwrap(type(module).forward), "__code__", None)
    return isinstance(module, _BatchNorm) or "batch_norm" in (code.co_names if code else ())


def _note(setup: Setup, change: Change, text: str) -> None:
    name, module, attribute = change
    text = "forward changes " + text.format(f"{name}.{attribute}".lstrip("."))
    if (place := setup.attributes_read.get((name, attribute))) and not place[0].startswith(MACHINERY):
        add_note(setup, note("value", text, *place))
        return
    # What changes one of torch's own layers, as in a moving average of weights, is the code around it.
    culprit, used = (module, attribute) if is_users_class(type(module)) else (setup.module, name.partition(".")[0])
    add_note(setup, note_at_definition("value", text, type(culprit).forward, used))


def _changed_attributes(root: torch.nn.Module, snapshot: Snapshot) -> Iterator[Change]:
    """Those in which a number has changed, or a list has grown. `counters` watches what no module holds."""
    modules = dict(root.named_modules())
    for number in snapshot.moved():
        path = number.name.split(".")
        depth = max(depth for depth in range(len(path)) if ".".join(path[:depth]) in modules)
        module, attribute = modules[name := ".".join(path[:depth])], path[depth]
        if attribute in vars(module) and not isinstance(vars(module)[attribute], torch.Tensor):
            yield name, module, attribute
