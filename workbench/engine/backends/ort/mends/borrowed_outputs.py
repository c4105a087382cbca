"""Upstream fault: a view, or an activation that ORT computes in place, borrows its input's memory. If it is an output,
backward frees that memory and writes over it. ORT means to prevent this, but looks only at a node's first reader.
"""

import onnx

from workbench.engine.backends.ort.context import Setup
from workbench.experiment.observations import Mend

_BORROWING = {"Reshape", "Squeeze", "Unsqueeze", "Flatten", "Relu", "LeakyRelu", "Clip", "Sigmoid", "Tanh"}


def mend_borrowed_outputs(model: onnx.ModelProto, setup: Setup) -> Mend | None:
    """Put the YieldOp, which returns the outputs, first in the list of nodes. That makes it their first reader."""
    nodes = model.graph.node
    position = next((index for index, node in enumerate(nodes) if node.op_type == "YieldOp"), None)
    if position is None:
        return None
    earlier = nodes[:position]
    sources = {node.output[0]: node.input[0] for node in earlier if node.op_type == "Identity"}
    outputs = {sources.get(name, name) for name in nodes[position].input}
    read = {name for node in earlier if node.op_type != "Identity" for name in node.input}
    borrowing = tuple(node.name for node in earlier if node.op_type in _BORROWING and node.output[0] in outputs & read)
    nodes.insert(0, nodes.pop(position))
    text = "Under stock ORTModule, backward can overwrite an output that forward also goes on to use."
    return Mend(name="borrowed_output", text=text, nodes=borrowing) if borrowing else None
