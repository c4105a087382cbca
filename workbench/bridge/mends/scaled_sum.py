"""Upstream faults: ORT fuses `a / c + b / d`, and a third term if one follows, into ScaledSum.

That operator has a kernel only for CUDA, so on the CPU no session can be made. And the fusion can take the third
term's first operand for the term itself. DeBERTa's attention has this pattern.
"""

import onnx

from workbench.bridge.context import Setup
from workbench.bridge.mends.editing import Editor
from workbench.bridge.mends.graph import on_cpu, shapes, values_from_data
from workbench.experiment.evidence import Mend


def mend_scaled_sum(model: onnx.ModelProto, setup: Setup) -> Mend | None:
    """Write the sum as a difference, which gives the same bits and is not fused."""
    nodes = model.graph.node
    producers = {name: node for node in nodes for name in node.output}
    quotients = {
        node.output[0]: divisions
        for node in nodes
        if node.op_type == "Add" and all(divisions := [_division(name, producers) for name in node.input])
    }
    if not quotients or not setup.training:
        return None
    shape_of, varying, cpu = shapes(model, setup), values_from_data(model.graph), on_cpu(setup)
    summed_again = {name for node in nodes if node.op_type == "Add" for name in node.input}
    results = {value.name for value in model.graph.output}
    edit = Editor(model)
    for node in edit.each("Add"):
        total = node.output[0]
        if total not in quotients or total in results or not (cpu or total in summed_again):
            continue
        operands = [division.input for division in quotients[total] if division]
        if all(divisor not in varying and shape_of.get(divisor, ()) in ((), (1,)) for _, divisor in operands):
            edit.op("Sub", node.input[0], edit.op("Neg", node.input[1]), out=total)
    text = "Stock ORTModule fuses a sum of quotients into an operator that has no CPU kernel and can drop a factor."
    return Mend(name="scaled_sum", text=text, nodes=tuple(edit.replaced)) if edit.replaced else None


def _division(name: str, producers: dict[str, onnx.NodeProto]) -> onnx.NodeProto | None:
    while (node := producers.get(name)) and node.op_type in ("Identity", "Cast", "Dropout"):  # ORT may remove these
        name = node.input[0]
    return node if node and node.op_type == "Div" else None
