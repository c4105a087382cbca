"""Upstream faults: ORT fuses `a / c + b / d`, and a third term if one follows, into ScaledSum.

That operator has a kernel only for CUDA, so on the CPU no session can be made. And the fusion drops the last operator
of the third term. DeBERTa's attention has this pattern.
"""

import onnx

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.mends.graph import constant_value, on_cpu, shapes, values_from_data
from workbench.engine.backends.ort.mends.graph_editor import Editor
from workbench.experiment.observations import Mend

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1}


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
    text = "Stock ORTModule fuses a sum of quotients into a CUDA-only operator, and can drop part of a third term."
    return edit.mend("scaled_sum", text)


def _division(name: str, producers: dict[str, onnx.NodeProto]) -> onnx.NodeProto | None:
    """Return the Div behind a value, looking through the nodes that ORT removes first."""
    node = producers.get(name)
    if node is None or node.op_type == "Div":
        return node
    if node.op_type in ("Identity", "Cast", "Dropout"):
        return _division(node.input[0], producers)
    if node.op_type in _NEUTRAL:
        for operand, other in (node.input, reversed(node.input)):
            if (value := constant_value(other, producers)) is not None and (value == _NEUTRAL[node.op_type]).all():
                return _division(operand, producers)
    return None
