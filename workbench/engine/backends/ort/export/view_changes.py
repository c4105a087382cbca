"""Upstream fault: of the changes made in place through a view, the exporter only follows assignments to slices."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch.onnx._internal.torchscript_exporter import utils

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.export.source import MACHINERY
from workbench.engine.backends.ort.export.trace_notes import add_note, note
from workbench.engine.backends.ort.mends.random_draws import only_keeps
from workbench.engine.overlays import Overlay, replaced

_SLICES = {"aten::select", "aten::slice"}
_VIEWS = _SLICES | {
    f"aten::{name}"
    for name in ("detach", "diagonal", "flatten", "narrow", "permute", "reshape", "squeeze", "t", "transpose", "view")
}
_ASSIGNMENTS = {"aten::copy_", "aten::fill_", "aten::index_put_"}
_TEXT = "a tensor is changed in place through a view or .data, but the graph goes on with its old values"


@contextmanager
def noting_changed_views(setup: Setup) -> Iterator[None]:
    """Within the export, note each such change to a tensor that is read afterwards."""
    remove_changes = utils._C._jit_pass_onnx_remove_inplace_ops_for_onnx

    def note_and_remove(graph: Any, module: Any) -> None:
        for node in filter(_is_lost, graph.nodes()):
            places = re.findall(r"^(.+)\((\d+)\): ", node.sourceRange(), re.MULTILINE)
            file, line = next((place for place in places if not place[0].startswith(MACHINERY)), ("", 0))
            add_note(setup, note("other", _TEXT, file, int(line)))
        remove_changes(graph, module)

    with replaced(utils, "_C", Overlay(utils._C, _jit_pass_onnx_remove_inplace_ops_for_onnx=note_and_remove)):
        yield


def _is_lost(node: Any) -> bool:
    """A change whose result is used is taken to be written back, as in `x[0] *= 2`."""
    users = (use.user for value in node.outputs() for use in value.uses())
    if not re.fullmatch(r"aten::\w*[^_]_", node.kind()) or not all(map(only_keeps, users)):
        return False
    value, views, is_read = node.inputsAt(0), set[str](), False
    while value.node().kind() in _VIEWS and not (is_read and views <= _SLICES):
        views.add(value.node().kind())
        value = value.node().inputsAt(0)
        is_read |= any(node.isBefore(use.user) for use in value.uses())
    is_followed = node.kind() in _ASSIGNMENTS and views <= _SLICES
    return is_read and not is_followed and value.node().kind() != "prim::Param"  # `module_state` watches those
