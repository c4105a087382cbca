"""Upstream fault: ORT's gradient formulas hold constants of shape (1,), so a scalar's gradient gains a dimension.

A reduction over named axes then expands that gradient to one dimension too many, and whatever sums it afterwards does
so over the wrong axes. `x.sub(x.mean((0, 1), keepdim=True)).square().sum((0, 1)).sqrt()` has this form.
"""

import onnx

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.mends.graph import shapes, values_with_gradient
from workbench.engine.backends.ort.mends.graph_editor import Editor, attributes
from workbench.experiment.observations import Mend

_WITH_CONSTANTS = {"Sqrt", "Pow", "Erf", "Reciprocal", "Atan", "Abs", "Clip", "Min", "Max", "Where"}


def mend_scalar_gradient(model: onnx.ModelProto, setup: Setup) -> Mend | None:
    """Reshape the reduction's result to the shape that it has, which the gradient then gets too."""
    reductions = {node.output[0] for node in model.graph.node if _drops_named_axes(node)}
    if not reductions or not setup.needs_gradient:
        return None
    shape_of, trained = shapes(model, setup), values_with_gradient(model.graph, setup)
    scalars = {name for name in trained if shape_of.get(name) == ()}
    widened: set[str] = set()
    for node in reversed(model.graph.node):
        if node.op_type in _WITH_CONSTANTS or widened.intersection(node.output):
            widened |= scalars.intersection(node.input)
    edit = Editor(model)
    for node in edit.each("ReduceSum", "ReduceMean", "ReduceLogSumExp", "ReduceL2"):
        if (result := node.output[0]) in reductions & widened:
            node.output[0] = edit.fresh("scalar")
            edit.keep()
            edit.op("Reshape", node.output[0], edit.constant([], onnx.TensorProto.INT64), out=result)
    text = "Stock ORTModule can sum gradients over the wrong axes after a root or the like of a sum over all axes."
    return edit.mend("scalar_gradient", text)


def _drops_named_axes(node: onnx.NodeProto) -> bool:
    if not node.op_type.startswith("Reduce"):
        return False
    found = attributes(node)
    return not found.get("keepdims", 1) and (len(node.input) > 1 or "axes" in found)
