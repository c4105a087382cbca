"""Upstream faults in how `x[...] = values` and `index_put` are traced and exported."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch.onnx._internal.torchscript_exporter import symbolic_helper, symbolic_opset11

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.export.grad_mode import warning_at_caller
from workbench.engine.backends.ort.export.symbolics import symbolic
from workbench.engine.backends.ort.functions.custom_functions import trace_paused
from workbench.engine.overlays import replaced
from workbench.experiment.observations import Mend

_FIRST_OPSET = 16
_REPEATS = Mend(name="accumulating_put", text="Stock ORTModule drops repeated indices in index_put(accumulate=True).")
_BROADCAST = Mend(
    name="broadcast_put",
    text="Stock ORTModule fails on an indexed assignment whose values broadcast, at once or when the shapes change.",
)
_MASK = Mend(
    name="masked_put", text="Stock ORTModule fails on, or misplaces, an assignment through a mask of some dimensions."
)
_ELLIPSIS = Mend(name="ellipsis_put", text="Stock ORTModule fails on an assignment such as x[..., indices] = values.")
_SLICE = Mend(name="put_on_slice", text="Stock ORTModule makes index_put on a slice change the whole tensor.")


def summing_repeats(setup: Setup) -> AbstractContextManager[None]:
    """Of repeated indices only the last counts, even with `accumulate`. Within the export, have its ScatterND add."""
    opset = setup.switches["onnx_opset_version"]

    def index_put(g: Any, x: Any, indices: Any, values: Any, accumulate: Any = False) -> Any:
        count = len(g.new_nodes)
        result = symbolic_opset11.index_put(g, x, indices, values, accumulate)
        for node in g.new_nodes[count:]:
            if node.kind() == "onnx::ScatterND" and symbolic_helper._parse_arg(accumulate, "b"):
                node.s_("reduction", "add")
                setup.add_mend(_REPEATS)
        return result

    return symbolic("aten::index_put", index_put, opset) if opset >= _FIRST_OPSET else nullcontext()


@contextmanager
def spelling_out(setup: Setup) -> Iterator[None]:
    """Within the trace, give each assignment the form that is exported correctly: whole numbers, and full values."""

    def patched(stock: Callable[..., Any], copies: bool) -> Callable[..., Any]:
        def assign(x: torch.Tensor, indices: Any, values: Any, *args: Any, **kwargs: Any) -> Any:
            if not torch.jit.is_tracing():
                return stock(x, indices, values, *args, **kwargs)
            with warning_at_caller():
                if copies and _is_slice(x):  # the exporter would take it for `whole[...][indices] = values`
                    setup.add_mend(_SLICE)
                    x = x.clone()
                as_given = stock.__name__ == "__setitem__"
                indices, values = _spelt_out(setup, x, indices if as_given else tuple(indices), values)
                return stock(x, indices, values, *args, **kwargs)

        return assign

    with ExitStack() as stack:
        for owner, name in (
            (torch.Tensor, "__setitem__"),
            (torch.Tensor, "index_put_"),
            (torch.Tensor, "index_put"),
            (torch, "index_put"),
        ):
            stack.enter_context(replaced(owner, name, patched(getattr(owner, name), name == "index_put")))
        yield


def _spelt_out(setup: Setup, x: torch.Tensor, indices: Any, values: Any) -> tuple[Any, Any]:
    parts = indices if isinstance(indices, tuple) else (indices,)
    with trace_paused():
        shape = x[indices].shape
        given = values.shape if isinstance(values, torch.Tensor) else torch.Size()
    broadcasts = bool(given) and given != shape
    if any(part is ... for part in parts) and any(map(_is_array, parts)):
        named = sum(part.dim() if _is_mask(part) else part is not None for part in parts if part is not ...)
        slices = [slice(None)] * (x.dim() - named)
        if slices and parts[-1] is not ...:
            setup.add_mend(_ELLIPSIS)
        indices = parts = tuple(item for part in parts for item in (slices if part is ... else [part]))
    if masks := list(filter(_is_mask, parts)):
        is_plain = len(parts) == 1 and not broadcasts and (bool(given) or masks[0].dim() == x.dim())
        if not is_plain:
            setup.add_mend(_MASK)
            indices = tuple(item for part in parts for item in (part.nonzero().unbind(1) if _is_mask(part) else [part]))
    if broadcasts:
        for _ in range(len(given) - len(shape)):
            values = values[0]
        if given.numel() != shape.numel():
            setup.add_mend(_BROADCAST)
        values = values.expand_as(x[indices])
    return indices, values


def _is_array(index: Any) -> bool:
    return isinstance(index, list) or (isinstance(index, torch.Tensor) and index.dim() > 0)


def _is_mask(index: Any) -> bool:
    return isinstance(index, torch.Tensor) and index.dtype == torch.bool and index.dim() > 0


def _is_slice(x: torch.Tensor) -> bool:
    return torch._C._get_value_trace(x).node().kind() in ("aten::select", "aten::slice")  # type: ignore[attr-defined]
