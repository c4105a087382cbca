"""Upstream fault: the exporter writes the dropout of `scaled_dot_product_attention` in its inference form.

That node has no `training_mode` input, so it would drop nothing, and no mask output, on which ORT's gradient builder
fails. Transformers' default attention has one in every layer.
"""

import onnx
from onnx import TensorProto, helper

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.mends.graph import insert_before
from workbench.experiment.observations import Mend


def mend_attention_dropout(model: onnx.ModelProto, setup: Setup) -> Mend | None:
    """Give each such Dropout both."""
    additions, mended = {}, []
    for index, node in enumerate(model.graph.node):
        if node.op_type == "Dropout" and len(node.input) == 2:
            flag = f"{node.output[0]}_training_mode"
            true = helper.make_tensor(flag, TensorProto.BOOL, [], [True])
            additions[index] = [helper.make_node("Constant", [], [flag], name=f"{node.name}_training_mode", value=true)]
            node.input.append(flag)
            if len(node.output) == 1:
                node.output.append(f"{node.output[0]}_mask")
            mended.append(node.name)
    insert_before(model.graph, additions)
    if not mended:
        return None
    text = "Stock ORTModule fails to build the gradient of scaled_dot_product_attention with dropout."
    return Mend(name="attention_dropout", text=text, nodes=tuple(mended))
