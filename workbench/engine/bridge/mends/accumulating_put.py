"""Upstream fault: `index_put(accumulate=True)` is exported so that, of repeated indices, only the last counts."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from torch.onnx._internal.torchscript_exporter import symbolic_helper, symbolic_opset11

from workbench.engine.bridge.context import Setup
from workbench.engine.bridge.export.symbolics import symbolic
from workbench.experiment.observations import Mend

_MEND = Mend(name="accumulating_put", text="Stock ORTModule drops repeated indices in index_put(accumulate=True).")
_FIRST_OPSET = 16


def summing_repeats(setup: Setup) -> AbstractContextManager[None]:
    """Within the export, have its ScatterND add."""
    opset = setup.switches["onnx_opset_version"]

    def index_put(g: Any, x: Any, indices: Any, values: Any, accumulate: Any = False) -> Any:
        count = len(g.new_nodes)
        result = symbolic_opset11.index_put(g, x, indices, values, accumulate)
        for node in g.new_nodes[count:]:
            if node.kind() == "onnx::ScatterND" and symbolic_helper._parse_arg(accumulate, "b"):
                node.s_("reduction", "add")
                setup.add_mend(_MEND)
        return result

    return symbolic("aten::index_put", index_put, opset) if opset >= _FIRST_OPSET else nullcontext()
