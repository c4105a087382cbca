"""Replaces nodes of an ONNX graph by others, under names that are the same in every process."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from workbench.engine.backends.ort.kernels import aten
from workbench.engine.backends.ort.mends.graph import Shape, declared_shapes
from workbench.experiment.observations import Mend

ATEN_DOMAIN = "org.pytorch.aten"


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    """Return a node's attributes as Python values, with text decoded."""
    values = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}


class Editor:
    """Walks over the nodes of some types. Whatever is added during a node's turn takes that node's place."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model, self.graph = model, model.graph
        values = (*self.graph.value_info, *self.graph.input, *self.graph.output)
        self.types = {value.name: value.type.tensor_type.elem_type for value in values}
        self.types |= {name: tensor.data_type for name, tensor in self._constants.items()}
        self.used = {name for node in self.graph.node for name in node.input} | {v.name for v in self.graph.output}
        self.opset = next(opset.version for opset in model.opset_import if not opset.domain)
        self.replaced: list[str] = []
        self._names = {name for node in self.graph.node for name in (node.name, *node.output)}
        self._node = onnx.NodeProto()
        self._added: list[onnx.NodeProto] = []

    def each(self, *operators: str) -> Iterator[onnx.NodeProto]:
        """Yield each node of these types. The graph changes when the loop has run to its end."""
        changes = []
        for index, node in enumerate(self.graph.node):
            if node.op_type in operators:
                self._node, self._added = node, []
                yield node
                if self._added:
                    changes.append((index, self._added))
                    self.replaced.append(node.name)
        for index, added in reversed(changes):
            del self.graph.node[index]
            for node in reversed(added):
                self.graph.node.insert(index, node)

    def value_of(self, name: str) -> np.ndarray | None:
        """Return the value of a constant, or None for anything else."""
        tensor = self._constants.get(name)
        return None if tensor is None else numpy_helper.to_array(tensor)

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        return declared_shapes(self.model)

    @cached_property
    def _constants(self) -> dict[str, TensorProto]:
        found = {node.output[0]: node.attribute[0].t for node in self.graph.node if node.op_type == "Constant"}
        found |= {tensor.name: tensor for tensor in self.graph.initializer}
        return {name: tensor for name, tensor in found.items() if tensor.data_type}

    def op(self, operator: str, /, *inputs: str, out: str | Sequence[str] = "", **attributes: Any) -> str:
        """Add a node, and return its first output."""
        name = self.fresh(operator)
        outputs = [out or f"{name}_output"] if isinstance(out, str) else out
        self._added.append(helper.make_node(operator, inputs, outputs, name=name, **attributes))
        return outputs[0]

    def with_axes(self, operator: str, value: str, axes: list[int], out: str = "") -> str:
        """Add a Squeeze or an Unsqueeze, whose axes became an input in opset 13."""
        if self.opset < 13:
            return self.op(operator, value, out=out, axes=axes)
        return self.op(operator, value, self.constant(axes), out=out)

    def mend(self, name: str, text: str) -> Mend | None:
        """Return the record of a mend, if any node was replaced."""
        return Mend(name=name, text=text, nodes=tuple(self.replaced)) if self.replaced else None

    def keep(self) -> None:
        """Add the node whose turn it is, as it now stands."""
        self._added.append(onnx.NodeProto())
        self._added[-1].CopyFrom(self._node)

    def constant(self, value: Any, element_type: int | None = None) -> str:
        """Add a constant: int64, float64 or bool, unless a type is given."""
        array = np.asarray(value, dtype=np.int64 if isinstance(value, list) and not value else None)
        if element_type:
            array = array.astype(helper.tensor_dtype_to_np_dtype(element_type))
        return self.op("Constant", value=numpy_helper.from_array(array))

    def call(self, kernel: Callable[..., Any], inputs: Sequence[Any], outputs: Sequence[tuple[str, int]]) -> None:
        """Add a node that runs an `aten.kernel`. Inputs that are not names become constants. Outputs have a type."""
        names, casts = [], []
        for name, element_type in outputs:
            if element_type == TensorProto.BOOL:  # which ORT's DLPack does not know
                casts.append((self.fresh("bytes"), name))
                name, element_type = casts[-1][0], TensorProto.UINT8
            names.append(self.declare(name or self.fresh("unused"), element_type))
        arguments = [item if isinstance(item, str) else self.constant(item) for item in inputs]
        operator = aten.kernel_name(kernel)
        name = self.fresh(kernel.__name__)
        self._added.append(helper.make_node("ATen", arguments, names, name, domain=ATEN_DOMAIN, operator=operator))
        for source, target in casts:
            if target in self.used:
                self.op("Cast", source, out=target, to=TensorProto.BOOL)
        self.import_aten()

    def import_aten(self) -> None:
        """Let the graph hold ATen nodes."""
        if all(opset.domain != ATEN_DOMAIN for opset in self.model.opset_import):
            self.model.opset_import.append(helper.make_opsetid(ATEN_DOMAIN, 1))

    def declare(self, name: str, element_type: int) -> str:
        """Give a value its type, which ORT cannot infer for the output of an ATen node."""
        if self.types.get(name) != element_type:
            self.types[name] = element_type
            self.graph.value_info.append(helper.make_tensor_value_info(name, element_type, None))
        return name

    def fresh(self, label: str) -> str:
        """Return an unused name that starts with the current node's, so that it stays in that node's module."""
        name = stem = f"{self._node.name or self._node.output[0]}_{label}"
        count = 0
        while name in self._names:
            count += 1
            name = f"{stem}_{count}"
        self._names.add(name)
        return name
