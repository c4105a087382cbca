"""Upstream fault: ORT lacks many kernels for 16-bit floats, and ONNX forbids bfloat16 in some operators.

Such a node is computed in float32 between two casts, as PyTorch's own 16-bit kernels compute inside. The CUDA provider
lacks mostly gradients. The CPU's has no arithmetic in bfloat16 at all, so there this takes `torch_fallback`.
"""

from typing import Any

import onnx
import torch
from onnx import NodeProto, TensorProto, numpy_helper
from onnxruntime.training.ortmodule._fallback_exceptions import ORTModuleONNXModelException
from torch import Tensor

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.kernels.aten import kernel
from workbench.engine.backends.ort.kernels.kernel_probe import probe
from workbench.engine.backends.ort.mends.graph import backward_nodes, gpu_of
from workbench.engine.backends.ort.mends.graph_editor import Editor, attributes
from workbench.experiment.observations import Mend

FLOAT, FLOAT16, BFLOAT16 = TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16
_NO_KERNEL_NEEDED = {"ATen", "Constant", "If", "Loop", "PythonOp", "PythonOpGrad", "TritonOp", "YieldOp"}
_MOST_NAMES = 5
_TYPE_ATTRIBUTES = ("to", "dtype", "output_type")
_GRADIENT_FORBIDS_BFLOAT16 = {"BatchNormalization", "LogSoftmax", "Resize"}


def widen_forbidden_types(model: onnx.ModelProto, setup: Setup) -> Mend | None:
    """On the forward graph, which ORT would refuse before it looks for any kernel."""
    edit = Editor(model)
    if BFLOAT16 not in edit.types.values():
        return None
    for node in edit.each(*{node.op_type for node in model.graph.node} - _NO_KERNEL_NEEDED):
        if any(edit.types.get(name) == BFLOAT16 for name in (*node.input, *node.output)) and _forbids(node, edit.opset):
            _widen(edit, node, BFLOAT16)
    text = "Stock ORTModule refuses bfloat16 in some of this model's operators. They run in float32."
    return edit.mend("bfloat16_operators", text)


@kernel
def product(flip_left: bool, flip_right: bool, left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    left, right = left.mT if flip_left else left, right.mT if flip_right else right
    return left @ right if bias is None else torch.addmm(bias, left, right)


def keep_weights_narrow(model: onnx.ModelProto, setup: Setup) -> Mend | None:
    """On the CPU, PyTorch multiplies by a bfloat16 weight where it lies. ORT would copy it, transposed and widened."""
    edit = Editor(model)
    if gpu_of(setup) is not None or BFLOAT16 not in edit.types.values() or not setup.switches["torch_fallback"]:
        return None
    weights = {
        name: (name, False)
        for name, weight in setup.module.named_parameters("_original_module")
        if weight.dim() == 2 and edit.types.get(name) == BFLOAT16
    }
    for node in edit.each("Transpose"):
        if node.input[0] in weights and attributes(node).get("perm") != [0, 1]:
            weight, flipped = weights[node.input[0]]
            weights[node.output[0]] = weight, not flipped
    for node in edit.each("Gemm", "MatMul", "FusedMatMul"):
        found = attributes(node)
        (left, left_flipped), (right, right_flipped) = (weights.get(name, (name, False)) for name in node.input[:2])
        bias = [name for name in node.input[2:] if name and found.get("beta", 1)]
        is_plain = found.get("alpha", 1) == 1 and (not bias or found.get("beta", 1) == 1)
        if is_plain and weights.keys() & {left, right} and not (found.get("transBatchA") or found.get("transBatchB")):
            flips = left_flipped != bool(found.get("transA")), right_flipped != bool(found.get("transB"))
            edit.call(product, [*flips, left, right, *bias], [(node.output[0], BFLOAT16)])
    used = {value.name for value in model.graph.output}
    for index, node in reversed(list(enumerate(model.graph.node))):
        if node.op_type == "Transpose" and node.output[0] in weights and node.output[0] not in used:
            del model.graph.node[index]
        else:
            used.update(node.input)
    return edit.mend("bfloat16_products", "Stock ORTModule cannot multiply in bfloat16 on the CPU, so PyTorch does.")


def widen_missing_kernels(model: onnx.ModelProto, setup: Setup) -> Mend | None:
    """On the finished graph. On the CPU, ORT does the same for float16 by itself."""
    edit, gpu = Editor(model), gpu_of(setup)
    narrow_types = ({BFLOAT16} if gpu is None else {BFLOAT16, FLOAT16}) & set(edit.types.values())
    if not narrow_types:
        return None
    backward = {name for node in backward_nodes(model.graph) for name in node.output} if setup.training else set()
    widened = set()
    for node in edit.each(*{node.op_type for node in model.graph.node} - _NO_KERNEL_NEEDED):
        outputs = [name for name in node.output if name]
        types = {name: edit.types.get(name, 0) for name in (*node.input, *outputs) if name}
        narrow = next(iter(narrow_types & {*types.values()}), 0)
        if not all(types[name] for name in node.input if name) or (not narrow and all(types.values())):
            continue
        found = probe(node, types, edit.opset, gpu)
        # Many of these CPU kernels are registered for every type, and refuse bfloat16 only when they run.
        doubtful = gpu is None and (node.domain or node.op_type.startswith("Scatter"))
        output_types, lacking = found.output_types, narrow and (doubtful or not (found.runs and found.whole))
        if lacking:
            wide = _in_float32(node, narrow), {name: FLOAT if kind == narrow else kind for name, kind in types.items()}
            results = probe(*wide, edit.opset, gpu).output_types or probe(*wide, edit.opset, None).output_types
            output_types = tuple(narrow if kind == FLOAT else kind for kind in results)
        # The gradient builder leaves the values inside each gradient without a type.
        edit.types |= {name: edit.types.get(name) or kind for name, kind in zip(outputs, output_types, strict=False)}
        if lacking and output_types:
            _widen(edit, node, narrow, in_backward=outputs[0] in backward)
            widened.add(node.op_type)
    if widened and gpu is None and not setup.switches["torch_fallback"]:
        raise ORTModuleONNXModelException(
            "ORT cannot compute in bfloat16 on the CPU, so use recipe=safe, which runs those operators in float32. "
            "Or keep the model in float32, as with from_pretrained(..., dtype=torch.float32)."
        )
    names = ", ".join(sorted(widened)[:_MOST_NAMES]) + (" and more" if len(widened) > _MOST_NAMES else "")
    return edit.mend("half_precision", f"Stock ORTModule has no 16-bit kernel here for {names}. These run in float32.")


def _forbids(node: NodeProto, opset: int) -> bool:
    if node.domain or not onnx.defs.has(node.op_type, opset):
        return False
    constraints = onnx.defs.get_schema(node.op_type, opset).type_constraints
    allowed = {name for constraint in constraints for name in constraint.allowed_type_strs}
    return "tensor(bfloat16)" not in allowed or node.op_type in _GRADIENT_FORBIDS_BFLOAT16


def _in_float32(node: NodeProto, narrow: int) -> NodeProto:
    """Return a copy of the node whose attributes name float32 in place of the narrow type."""
    wide = NodeProto()
    wide.CopyFrom(node)
    for attribute in wide.attribute:
        if attribute.name in _TYPE_ATTRIBUTES and attribute.i == narrow:
            attribute.i = FLOAT
        elif attribute.t.data_type == narrow:
            attribute.t.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(attribute.t).astype("float32")))
    return wide


def _widen(edit: Editor, node: NodeProto, narrow: int, in_backward: bool = False) -> None:
    # Without the mark ORT would merge a cast with forward's, and keep the float32 copy alive until backward.
    mark: dict[str, Any] = {"__backwardpass": 1} if in_backward else {}
    wide, narrowed = _in_float32(node, narrow), []
    for index, name in enumerate(node.input):
        if edit.types.get(name) == narrow:
            wide.input[index] = edit.declare(edit.op("Cast", name, to=FLOAT, **mark), FLOAT)
    for index, name in enumerate(node.output):
        if edit.types.get(name) == narrow:
            wide.output[index] = edit.declare(edit.fresh("float32"), FLOAT)
            narrowed.append((wide.output[index], name))
    node.CopyFrom(wide)
    edit.keep()
    for source, target in narrowed:
        edit.op("Cast", source, out=target, to=narrow)
