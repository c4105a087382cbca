"""Upstream fault: backward runs for a result that nobody uses, from a gradient of zeros.

Zero times infinity is NaN, so a perplexity or a root that is only there to be logged can ruin every gradient. Any batch
may give such a value, and the mend is made wherever results share an input. It is not reported.
"""

import onnx
from onnx import TensorProto

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.mends.graph_editor import Editor


def drop_idle_gradients(model: onnx.ModelProto, setup: Setup) -> None:
    """Where the gradients from several results are added up, leave out any that began as all zeros."""
    given = next((node for node in model.graph.node if node.op_type == "YieldOp"), None)
    if given is None or len(given.output) < 2:
        return
    edit = Editor(model)
    sources, singular = _follow(model.graph, set(given.output), edit)
    for node in edit.each("Sum"):
        total = node.output[0]
        kind = edit.types.get(total) or edit.types.get(total.removesuffix("_grad"), 0)
        partial = [name for name in node.input if name in singular and sources[name] != sources[total]]
        for name in partial if kind else ():
            parts = (edit.op("Abs", edit.op("Cast", source, to=TensorProto.FLOAT)) for source in sorted(sources[name]))
            size = edit.op("Sum", *(edit.op("ReduceSum", part, keepdims=0) for part in parts))
            is_idle = edit.op("Equal", size, edit.constant(0, TensorProto.FLOAT))
            zero = edit.op("Cast", edit.constant(0, TensorProto.FLOAT), to=kind)
            node.input[list(node.input).index(name)] = edit.declare(edit.op("Where", is_idle, zero, name), kind)
        if partial and kind:
            edit.keep()


def _follow(graph: onnx.GraphProto, given: set[str], edit: Editor) -> tuple[dict[str, frozenset[str]], set[str]]:
    """Return the given gradients that each value comes from, and the values that may be NaN where those are zero.

    That takes a division, as for a logarithm or a root, or a scalar's product, as for `loss.exp()`. Cross-entropy's
    gradient is exempt: it is as large as the logits, and zero for the rows that have no label.
    """
    makers = {name: node for node in graph.node for name in node.output}
    sources, singular = {name: frozenset([name]) for name in given}, set[str]()
    scalars = {name for name in given if edit.shapes.get(name.removesuffix("_external").removesuffix("_grad")) == ()}
    pending = [value.name for value in graph.output]
    while pending:  # ORT does not sort the nodes of its gradient graph
        name = pending[-1]
        node = makers.get(name)
        inputs = [item for item in node.input if item] if node and node.op_type not in ("Shape", "Size") else []
        if name not in sources and (unknown := [item for item in inputs if item not in sources]):
            pending += unknown
            continue
        if pending.pop() in sources:
            continue
        sources[name] = frozenset().union(*(sources[item] for item in inputs))
        if node and sources[name] and "CrossEntropy" not in node.op_type:
            multiplies = node.op_type == "Mul" and sources[name] <= scalars
            if multiplies or node.op_type == "Div" or not singular.isdisjoint(inputs):
                singular.add(name)
    return sources, singular
