"""Upstream faults: ORT normalises with the batch's statistics even in eval mode. In training it averages the biased
variance, in any order if a layer runs twice, at the first step's momentum, and never counts the batches.

Here ORT's node only measures each batch. The measurements are one more output of the graph, which PyTorch averages.
"""

from collections.abc import Sequence
from typing import Any

import onnx
import torch
from onnx import TensorProto
from onnxruntime.training.ortmodule._graph_transition_manager import PostExportProcessedModelInfo
from torch.nn.modules.batchnorm import _BatchNorm
from torch.onnx._internal.torchscript_exporter import symbolic_helper, symbolic_opset9, symbolic_opset14

from workbench.engine.backends.ort.context import RunningStatistics, Setup, current_setup
from workbench.engine.backends.ort.functions.calls import onnx_type
from workbench.engine.backends.ort.mends.graph import ALIAS, on_cpu
from workbench.engine.backends.ort.mends.graph_editor import ATEN_DOMAIN, Editor, attributes
from workbench.experiment.observations import Mend

_OUTPUT = "batch_statistics"
_FROZEN = Mend(name="frozen_batch_norm", text="Stock ORTModule uses the batch's statistics for BatchNorm in eval mode.")
_UNTRACKED = Mend(name="untracked_batch_norm", text="Stock ORTModule fails on BatchNorm without running statistics.")


def export_batch_norm(g: Any, x: Any, weight: Any, bias: Any, mean: Any, variance: Any, *settings: Any) -> Any:
    """The symbolic for `aten::batch_norm`."""
    setup, traced = current_setup(), g.original_node.output().type()
    assert setup is not None
    stock = symbolic_opset14.batch_norm if g.opset >= 14 else symbolic_opset9.batch_norm
    training, epsilon = symbolic_helper._parse_arg(settings[0], "b"), symbolic_helper._parse_arg(settings[2], "f")
    if traced.sizes() is None or not (training or setup.training):
        return stock(g, x, weight, bias, mean, variance, *settings)
    if symbolic_helper._is_none(mean):
        setup.add_mend(_UNTRACKED)
    channels, dtype = traced.sizes()[1], traced.dtype()
    working = torch.float32 if on_cpu(setup) else torch.promote_types(dtype, torch.float32)

    def cast(value: Any, to: torch.dtype) -> Any:
        return value if value.type().dtype() == to else g.op("Cast", value, to_i=onnx_type(to))

    def constant(value: Any) -> Any:
        return g.op("Constant", value_t=torch.tensor(value, dtype=working))

    weight, bias, mean, variance = (
        constant([absent] * channels) if symbolic_helper._is_none(value) else cast(value, working)
        for value, absent in ((weight, 1), (bias, 0), (mean, 0), (variance, 1))
    )
    if training:
        return cast(stock(g, cast(x, working) if on_cpu(setup) else x, weight, bias, mean, variance, *settings), dtype)
    setup.add_mend(_FROZEN)
    scale = g.op("Div", weight, g.op("Sqrt", g.op("Add", variance, constant(epsilon))))
    shift = g.op("Sub", bias, g.op("Mul", mean, scale))
    if spatial := list(range(1, traced.dim() - 1)):
        scale, shift = (symbolic_helper._unsqueeze_helper(g, value, spatial) for value in (scale, shift))
    return cast(g.op("Add", g.op("Mul", cast(x, working), scale), shift), dtype)


def measure_batches(model: onnx.ModelProto, setup: Setup) -> Mend | None:
    """Make each BatchNorm in training mode give its batch's mean and unbiased variance, and leave the buffers alone."""
    graph, edit, setup.batch_norms = model.graph, Editor(model), []
    sources = {value.name: value.name for value in graph.input}
    sources |= {node.output[0]: sources.get(node.input[0], "") for node in graph.node if node.op_type == "Cast"}
    measured = []
    for node in edit.each("BatchNormalization"):
        mean, variance = (sources.get(name) for name in node.input[3:])
        if len(node.output) == 1 or not mean or not variance:
            continue
        setup.batch_norms.append(RunningStatistics(mean, variance, 1 - attributes(node)["momentum"]))
        next(attribute for attribute in node.attribute if attribute.name == "momentum").f = 0
        # ORT overwrites these two inputs. Each factor differs, or it would merge the copies of a layer that runs twice.
        kind = edit.types.get(node.input[3]) or TensorProto.FLOAT
        factor = edit.constant(1 / (len(setup.batch_norms) + 1), kind)
        node.input[3:] = [edit.op("Mul", name, factor) for name in node.input[3:]]
        edit.keep()
        count = edit.op("Div", edit.op("Size", node.input[0]), edit.op("Size", node.input[1]))
        count = edit.op("Cast", count, to=kind)
        unbiasing = edit.op("Div", count, edit.op("Sub", count, edit.constant(1, kind)))
        measured += [node.output[1], edit.op("Mul", node.output[2], unbiasing)]
    if not measured:
        return None
    joined = f"{_OUTPUT}_joined"
    graph.node.append(onnx.helper.make_node("Concat", measured, [joined], joined, axis=0))
    graph.node.append(onnx.helper.make_node("ATen", [joined], [_OUTPUT], _OUTPUT, domain=ATEN_DOMAIN, operator=ALIAS))
    edit.import_aten()
    graph.output.append(onnx.helper.make_tensor_value_info(_OUTPUT, kind, [_OUTPUT]))
    text = "Stock ORTModule gives BatchNorm too small a running variance, and does not count its batches."
    return edit.mend("batch_norm_statistics", text)


def averaging(processed: PostExportProcessedModelInfo, setup: Setup) -> None:
    """Have each run of this graph end by updating the running statistics."""
    layers = {
        f"{name}.running_mean": module
        for name, module in setup.module.named_modules(prefix="_original_module")
        if isinstance(module, _BatchNorm)
    }
    updates, restore = [(update, layers.get(update.mean)) for update in setup.batch_norms], processed.restore_outputs
    # Where PyTorch runs the operator, as for an empty batch, it does the averaging, but not the counting.
    calls = (node for node in processed._post_export_processed_model.graph.node if node.op_type == "PythonOp")
    called = [layers[name] for node in calls if _is_batch_norm(node) for name in node.input if name in layers]
    if not updates and not called:
        return

    def average_and_restore(outputs: Sequence[torch.Tensor]) -> Any:
        for layer in (layer for layer in called if layer.training):
            _count_batch(layer)
        if not updates:
            return restore(outputs)
        inputs = processed._buffer_for_ort_runs
        sizes = [len(inputs[name]) for update, _ in updates for name in (update.mean, update.variance)]
        measured = iter(outputs[-1].detach().split(sizes))
        for update, owner in updates:
            momentum = update.momentum if owner is None else _count_batch(owner)
            for running in (inputs[update.mean].data, inputs[update.variance].data):  # no new version, as in PyTorch
                running.lerp_(next(measured).to(running.dtype), momentum)
        return restore(outputs[:-1])

    processed.restore_outputs = average_and_restore


def _is_batch_norm(call: onnx.NodeProto) -> bool:
    return attributes(call)["func_name"] == "aten::batch_norm"


def _count_batch(layer: Any) -> float:
    """Return the batch's weight in the averages."""
    if layer.num_batches_tracked is not None:
        layer.num_batches_tracked.add_(1)
    return 1 / float(layer.num_batches_tracked) if layer.momentum is None else layer.momentum
