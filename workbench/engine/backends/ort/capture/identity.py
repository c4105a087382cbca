"""Tells subgraphs apart across the workers of one workload, so that they can share exports and checks."""

from collections.abc import Mapping
from typing import Any

from torch.fx.node import map_aggregate

from workbench.engine.backends.ort.capture.ops import Value
from workbench.engine.backends.ort.capture.traceable import Layout
from workbench.engine.backends.ort.export.reuse import name_of


def digest(layout: Layout) -> str:
    """Equal for subgraphs that run the same lines on the same weights and on tensors of the same form."""
    places = {value: place for place, value in enumerate(layout.values())}
    storages = {value.storage: place for value, place in places.items()}

    def name(item: Any) -> Any:
        return f"%{places[item]}" if isinstance(item, Value) else item

    values = [(v.kind, storages[v.storage], v.shape, v.dtype, v.device, v.requires_grad) for v in places]
    ops = [
        (op.name, op.file, op.line, op.module, layout.modules.get(op.module), op.grad_enabled, op.autocast)
        for op in layout.part.ops
    ]
    arguments = map_aggregate([(op.args, op.kwargs) for op in layout.part.ops], name)
    ends: Any = (list(layout.weights.items()), layout.passed, layout.part.outputs)
    return extended("", values=values, ops=ops, arguments=arguments, ends=map_aggregate(ends, name))


def extended(known: str, switches: Mapping[str, Any] | None = None, **facts: object) -> str:
    """A digest that also depends on these."""
    return name_of({"known": known, "switches": name_of(switches or {}), "facts": facts})
