"""Upstream fault: label sparsity leaves the loss no rows when a batch has no labels, and its kernel divides by zero.

Any batch may be such a one and the mend adds next to no work, so it is always made. It is reported if the first is.
"""

import onnx

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.mends.editing import Editor
from workbench.experiment.observations import Mend


def keep_one_row(model: onnx.ModelProto, setup: Setup) -> Mend | None:
    """Always keep the first row. If it has no label, the loss ignores it."""
    producers = {name: node for node in model.graph.node for name in node.output}
    gathers = [
        producers.get(node.input[1]) for node in model.graph.node if node.op_type == "SoftmaxCrossEntropyLossInternal"
    ]
    squeezes = [producers[node.input[1]] for node in gathers if node and node.op_type == "ShrunkenGather"]
    rows = {node.input[0] for node in squeezes}
    if not rows:
        return None
    edit = Editor(model)
    for node in edit.each("NonZero"):
        if node.output[0] in rows:
            node.input[0] = edit.op("ScatterElements", node.input[0], edit.constant([0]), edit.constant([1]))
            edit.keep()
    text = "With label sparsity, stock ORTModule crashes on a batch that has no labels."
    return edit.mend("no_labels", text) if setup.label_density == 0 else None
