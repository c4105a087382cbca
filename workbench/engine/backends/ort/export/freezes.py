"""Records each place where a traced forward turns a tensor into a Python value, which the graph then keeps for good.

Upstream fault: ORT hides the tracer's warnings. They would not do anyway: most are about harmless lines, and
`range(x.shape[0])` gets none. What depends on data becomes a note. What depends on shapes alone is kept for
`watch.graphs`, which traces again when they change.
"""

import dis
import linecache
import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

import torch

from workbench.engine.backends.ort.context import FrozenSize, Setup
from workbench.engine.backends.ort.export.origins import Origins
from workbench.engine.backends.ort.export.source import MACHINERY, only_validates
from workbench.engine.backends.ort.export.trace_notes import add_note, note
from workbench.engine.overlays import replaced

_BRANCH = "branch", "a Python branch depends on a tensor; the graph keeps the first batch's choice"
_VALUE = "value", "a tensor becomes a Python value; the graph keeps the first batch's"
_LENGTH = "value", "this length depends on the data; the graph keeps the first batch's"
_CONVERSIONS = {"__bool__": _BRANCH, "__len__": _LENGTH, "__iter__": _LENGTH}
_CONVERSIONS |= dict.fromkeys(("__int__", "__float__", "__index__", "item", "tolist", "numpy"), _VALUE)
_HARMLESS_FILES = tuple(
    f"/transformers/{name}.py" for name in ("masking_utils", "modeling_attn_mask_utils", "integrations/sdpa_attention")
)
"""These choose between equivalent ways to mask, and take the general one in a trace."""


@contextmanager
def noting_freezes(setup: Setup) -> Iterator[None]:
    """Within the trace."""
    origins, busy = Origins(), False

    def watched(name: str, convert: Callable[..., Any]) -> Callable[..., Any]:
        def call(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            nonlocal busy
            if busy or not torch.jit.is_tracing():
                return convert(tensor, *args, **kwargs)
            busy, count = True, len(caught)
            try:
                result = convert(tensor, *args, **kwargs)
                del caught[count:]
                _record(setup, origins, name, tensor, result, sys._getframe(1))
            finally:
                busy = False
            return result

        return call

    with warnings.catch_warnings(record=True) as caught, ExitStack() as stack:
        warnings.simplefilter("always")
        for name in _CONVERSIONS:
            stack.enter_context(replaced(torch.Tensor, name, watched(name, getattr(torch.Tensor, name))))
        try:
            yield
        finally:
            for warning in caught:
                message, place = str(warning.message), (warning.filename, warning.lineno)
                if not issubclass(warning.category, torch.jit.TracerWarning):
                    logging.getLogger("orttraining").info("During the export: %s", message)
                # A constant is as good as the Python data that it is made from, and that is watched where it arises.
                elif "registered as constants" not in message and _matters(*place):
                    kind = _VALUE if "Converting a tensor" in message else ("other", message.split(". ")[0])
                    add_note(setup, note(*kind, *place))


def _record(setup: Setup, origins: Origins, name: str, tensor: torch.Tensor, result: Any, frame: Any) -> None:
    while frame.f_globals.get("__name__") == "torch._tensor":  # one of the tensor's own methods
        frame = frame.f_back
    place = frame.f_code.co_filename, frame.f_lineno
    if place[0].startswith(MACHINERY):
        return
    is_length = _CONVERSIONS[name] is _LENGTH
    sizes = origins.of_length(tensor) if is_length else origins.of_values(tensor)
    if sizes == () or (name == "__index__" and _is_traced_slice(frame, sizes is None)) or not _matters(*place):
        return
    if sizes is None:
        add_note(setup, note(*_CONVERSIONS[name], *place))
    else:
        value = sizes[0] if is_length else result.tolist() if name == "numpy" else result
        setup.frozen_sizes.append(FrozenSize(*place, value, sizes))


def _matters(file: str, line: int) -> bool:
    return not (file.startswith(MACHINERY) or file.endswith(_HARMLESS_FILES) or only_validates(file, line))


def _is_traced_slice(frame: FrameType, depends_on_data: bool) -> bool:
    """`x[:n]` also asks `n` for its value, but the tracer follows that. It does not follow `layers[n]`."""
    if not dis.opname[frame.f_code.co_code[frame.f_lasti]].endswith(("_SUBSCR", "_SLICE")):
        return False
    first, last, start, end = list(frame.f_code.co_positions())[frame.f_lasti // 2]
    text = linecache.getline(frame.f_code.co_filename, frame.f_lineno).encode()[start:end]
    return not depends_on_data or first != last or b":" in text
