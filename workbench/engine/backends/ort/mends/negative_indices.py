"""Upstream fault: `x[rows, columns]` is exported as `rows * width + columns`, so a negative column leaves its row."""

from contextlib import AbstractContextManager
from typing import Any

import torch
from onnx import TensorProto
from torch.onnx._internal.torchscript_exporter import symbolic_helper, symbolic_opset11

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.export.symbolics import symbolic


def counting_from_the_end(setup: Setup) -> AbstractContextManager[None]:
    """Within the export, add the size to negative indices. No mend is recorded: only a batch shows if there are any."""
    return symbolic("aten::index", _index, setup.switches["onnx_opset_version"])


def _index(g: Any, x: Any, packed: Any) -> Any:
    indices = symbolic_helper._unpack_list(packed) if symbolic_helper._is_packed_list(packed) else []
    given = [axis for axis, index in enumerate(indices) if not symbolic_helper._is_none(index)]
    later = [axis for axis in given[1:] if indices[axis].type().dtype() not in (torch.bool, torch.uint8)]
    for axis in later:  # The first comes out right: it makes the sum negative, which Gather counts from the end.
        index = g.op("Cast", indices[axis], to_i=TensorProto.INT64)
        size = g.op("Gather", g.op("Shape", x), g.op("Constant", value_t=torch.tensor(axis)), axis_i=0)
        is_negative = g.op("Less", index, g.op("Constant", value_t=torch.tensor(0)))
        indices[axis] = g.op("Add", index, g.op("Mul", g.op("Cast", is_negative, to_i=TensorProto.INT64), size))
    return symbolic_opset11.index(g, x, g.op("prim::ListConstruct", *indices) if later else packed)
