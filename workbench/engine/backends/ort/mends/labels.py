"""Batches with no labels, or with one that is no class. Any batch may be such a one, so these mends are always made."""

import onnx
import torch
from torch import Tensor

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.kernels.aten import kernel
from workbench.engine.backends.ort.mends.graph_editor import Editor, attributes
from workbench.experiment.observations import Mend

_LOSSES = ("SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss")


def keep_one_row(model: onnx.ModelProto, setup: Setup) -> Mend | None:
    """Upstream fault: with no labels, label sparsity leaves the loss no rows, and its kernel divides by zero.

    So the first row is always kept. If it has no label, the loss ignores it.
    """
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


def refuse_stray_labels(model: onnx.ModelProto, setup: Setup) -> None:
    """Upstream fault: for a label that is no class, a loss reads outside its row, and `gather` counts from the end."""
    edit = Editor(model)
    for node in edit.each(*_LOSSES, *(f"{name}Internal" for name in _LOSSES), "GatherElements"):
        found, shape = attributes(node), edit.shapes.get(node.input[1], ())
        axis, ignored = 1, node.input[3] if node.input[3:] and node.input[3] else found.get("ignore_index", 0)
        if node.op_type == "GatherElements":
            axis = found.get("axis", 0)
            if not shape or shape[axis] != 1:  # It does not pick one class for each row, and a check would cost more.
                continue
        kind, checked = edit.types.get(node.input[1]) or onnx.TensorProto.INT64, edit.fresh("labels")
        edit.call(checked_labels, [edit.op("Shape", node.input[0]), axis, ignored, node.input[1]], [(checked, kind)])
        node.input[1] = checked
        edit.keep()


@kernel
def checked_labels(shape: list[int], axis: int, ignored: int, labels: Tensor) -> Tensor:
    """Fail as PyTorch's loss does. On a GPU that is an assertion, for which the host does not wait."""
    stray = ((labels < 0) | (labels >= shape[axis])) & (labels != ignored)
    if labels.is_cuda:
        torch._assert_async(~stray.any(), "A target is out of bounds.")
    elif stray.any():
        raise IndexError(f"Target {int(labels[stray][0])} is out of bounds.")
    return labels.clone()
