"""Forms of ONNX operators that ORT mishandles. Each is rewritten into an equal form that it gets right."""

import onnx
from onnx import TensorProto

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.mends.graph import on_cpu, shapes, values_with_gradient
from workbench.engine.backends.ort.mends.graph_editor import Editor, attributes
from workbench.experiment.observations import Mend

OVERRUN = "writes past the end of a grouped 1-D or 3-D convolution's gradient, which can damage any other"


def mend_plain_layer_norm(model: onnx.ModelProto, setup: Setup) -> Mend | None:
    """ORT needs a scale, and crashes on an empty bias. Supply ones and zeros."""
    edit = Editor(model)
    for node in edit.each("LayerNormalization"):
        x, scale, bias = [*node.input, "", ""][:3]
        if scale and bias:
            continue
        element_type = edit.types.get(scale) or edit.types.get(x) or TensorProto.FLOAT
        first, last = edit.constant([attributes(node).get("axis", -1)]), edit.constant([2**31 - 1])
        shape = edit.op("Shape", scale) if scale else edit.op("Slice", edit.op("Shape", x), first, last)
        scale = scale or edit.op("Expand", edit.constant(1, element_type), shape)
        node.input[:] = [x, scale, bias or edit.op("Expand", edit.constant(0, element_type), shape)]
        edit.keep()
    return edit.mend("plain_layer_norm", "Stock ORTModule crashes on layer normalisation without a weight or a bias.")


def mend_same_padding(model: onnx.ModelProto, setup: Setup) -> Mend | None:
    """ConvGrad ignores `auto_pad`. PyTorch allows padding="same" only with stride 1, so the pads are constants."""
    edit, with_gradient = Editor(model), values_with_gradient(model.graph, setup)
    for node in edit.each("Conv"):
        found = attributes(node)
        if found.get("auto_pad") != "SAME_UPPER" or node.output[0] not in with_gradient:
            continue
        totals = [step * (size - 1) for step, size in zip(found["dilations"], found["kernel_shape"], strict=True)]
        if not any(totals):
            continue
        x, odd = node.input[0], [total % 2 for total in totals]
        if any(odd):
            x = edit.op("Pad", x, edit.constant([0] * (len(odd) + 4) + odd))
        del found["auto_pad"]
        edit.op(
            "Conv", x, *node.input[1:], out=node.output[0], **found | {"pads": [total // 2 for total in totals] * 2}
        )
    return edit.mend("same_padding", 'Stock ORTModule gets the gradient of a convolution with padding="same" wrong.')


def mend_grouped_convolution(model: onnx.ModelProto, setup: Setup) -> Mend | None:
    """Except in 2-D, ConvGrad on the CPU clears the size of all channels where it should clear one group's.

    For the last sample, that zeroes whatever lies behind the input's gradient. So make a 1-D convolution 2-D.
    """
    if not on_cpu(setup) or all(node.op_type != "Conv" for node in model.graph.node):
        return None
    edit, with_gradient = Editor(model), values_with_gradient(model.graph, setup)
    for node in edit.each("Conv"):
        found = attributes(node)
        if found["group"] == 1 or len(found["kernel_shape"]) != 1 or node.input[0] not in with_gradient:
            continue
        found |= {name: [1, *found[name]] for name in ("kernel_shape", "strides", "dilations")}
        if "pads" in found:
            found["pads"] = [0, found["pads"][0], 0, found["pads"][1]]
        x, weight = (edit.with_axes("Unsqueeze", name, [2]) for name in node.input[:2])
        edit.with_axes("Squeeze", edit.op("Conv", x, weight, *node.input[2:], **found), [2], out=node.output[0])
    return edit.mend("grouped_convolution", f"Stock ORTModule {OVERRUN}.")


def mend_loss_of_input(model: onnx.ModelProto, setup: Setup) -> Mend | None:
    """ORT crashes on logits that no node has made. So give the loss a copy which it does not remove."""
    edit, inputs = Editor(model), {value.name for value in model.graph.input}
    sources = {node.output[0]: node.input[0] for node in model.graph.node if node.op_type in ("Cast", "Identity")}
    for node in edit.each("SoftmaxCrossEntropyLossInternal"):
        if sources.get(node.input[0], node.input[0]) in inputs:
            node.input[0] = edit.op("Neg", edit.op("Neg", node.input[0]))
            edit.keep()
    return edit.mend("loss_of_input", "Stock ORTModule crashes on the cross-entropy of an input or a weight itself.")


def mend_dropped_dimensions(model: onnx.ModelProto, setup: Setup) -> Mend | None:
    """These two gradients restore reduced dimensions with an Unsqueeze of opset 12. So keep them, and squeeze."""
    edit, with_gradient = Editor(model), values_with_gradient(model.graph, setup)
    for node in edit.each("ReduceL2", "ReduceLogSumExp"):
        found = attributes(node)
        if not found.get("keepdims", 1) and node.output[0] in with_gradient and edit.opset >= 13:
            found["keepdims"] = 1
            kept = edit.op(node.op_type, *node.input, **found)
            axes = [edit.constant(found["axes"])] if "axes" in found else node.input[1:]
            edit.op("Squeeze", kept, *axes, out=node.output[0])
    return edit.mend("reduction_without_keepdim", "Stock ORTModule fails on norm and logsumexp without keepdim.")


def mend_vector_product(model: onnx.ModelProto, setup: Setup) -> Mend | None:
    """MatMul's gradient takes a vector for a matrix. So make it one, and drop the extra dimension afterwards."""
    if not setup.training or all(node.op_type != "MatMul" for node in model.graph.node):
        return None
    edit, with_gradient, shape_of = Editor(model), values_with_gradient(model.graph, setup), shapes(model, setup)
    for node in edit.each("MatMul"):
        left, right = node.input
        ranks = [len(shape_of.get(name, ())) for name in node.input]
        if node.output[0] not in with_gradient or 1 not in ranks or ranks == [1, 2]:
            continue
        axes = [axis for axis, rank in zip((-2, -1), ranks, strict=True) if rank == 1]
        left = edit.with_axes("Unsqueeze", left, [0]) if ranks[0] == 1 else left
        right = edit.with_axes("Unsqueeze", right, [1]) if ranks[1] == 1 else right
        edit.with_axes("Squeeze", edit.op("MatMul", left, right), axes, out=node.output[0])
    return edit.mend("vector_product", "Stock ORTModule fails on the gradient of a matrix product with a vector.")
