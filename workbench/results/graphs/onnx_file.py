"""Reads an ONNX file into a `Graph`."""

import os
from collections import ChainMap
from collections.abc import Iterator, Sequence
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from workbench.errors import InputError
from workbench.results.graphs import values
from workbench.results.graphs.model import Constant, Edge, Graph, Vertex
from workbench.results.graphs.modules import assign_modules
from workbench.results.graphs.operators import COMMUTATIVE, mark_backward, mark_shape_arithmetic
from workbench.results.graphs.values import text

MAX_FILE_BYTES = 1 << 31
"""Protobuf's own limit. Larger models keep their weights in external files, which are never read."""

# A tensor is an output of a vertex, or a small constant's type and value.
_Tensor = tuple[int, int] | tuple[str, str | None]
_Names = ChainMap[str, _Tensor]
_CALLED = {"ATen": "operator", "PythonOp": "func_name", "PythonOpGrad": "func_name"}


def load(path: str | os.PathLike[str]) -> Graph:
    file = Path(os.path.expanduser(path))
    try:
        if not file.is_file():
            problem = "is not a file" if file.exists() else "does not exist"
            raise InputError(f"{file} {problem}. Give the path of an .onnx file.")
        if file.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{file} is over 2 GiB, which no ONNX file can be. Save it with external weights.")
        data = file.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from error
    if not data:
        raise InputError(f"{file} is empty. Export the model again.")
    if data.startswith(b"version https://git-lfs"):
        raise InputError(f"{file} is a Git LFS pointer, not the ONNX model itself. Run `git lfs pull`.")
    unreadable = f"{file} is not an ONNX model, or is cut short. Export or copy it again."
    try:
        model = onnx.ModelProto.FromString(data)
    except (DecodeError, UnicodeDecodeError) as error:
        raise InputError(unreadable) from error
    # The opsets follow the graph in the file, so a cut between two fields parses, but loses them.
    if not model.HasField("graph") or (not model.opset_import and model.ir_version not in (1, 2)):
        raise InputError(unreadable)
    try:
        return from_model(model)
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"{file} is not a valid ONNX model: {error}. Export it again.") from error


def from_model(model: onnx.ModelProto) -> Graph:
    builder = _Builder({_domain(opset.domain): opset.version for opset in model.opset_import})
    inputs, results = builder.add_graph(model.graph, ChainMap(), "")
    outputs = [builder.add_output(info.name, result) for info, result in zip(model.graph.output, results, strict=True)]
    for function in model.functions:
        builder.add_function(function)
    graph = Graph(builder.vertices, inputs, outputs, builder.constant_nodes)
    mark_backward(graph)
    mark_shape_arithmetic(graph)
    assign_modules(graph)
    return graph


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else text(name)


def _called(node: onnx.NodeProto) -> str:
    """The short name of the PyTorch operator or Function that a node calls, if any."""
    wanted = _CALLED.get(node.op_type)
    names = [text(attribute.s) for attribute in node.attribute if attribute.name == wanted] if wanted else []
    return names[0].removeprefix("aten::").rpartition(".")[2] if names else ""


def _recorded_module(node: onnx.NodeProto) -> str:
    """PyTorch's newer exporter keeps scopes out of names, and lists them: `['', 'body', 'body.fc', 'linear']`."""
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":
            return "".join(text(entry.value).split("'")[1::2][-2:-1])
    return ""


def _subgraphs(node: onnx.NodeProto) -> Iterator[tuple[str, onnx.GraphProto]]:
    for attribute in node.attribute:
        if attribute.type == onnx.AttributeProto.GRAPH:
            yield text(attribute.name), attribute.g
        elif attribute.type == onnx.AttributeProto.GRAPHS:
            yield from ((f"{text(attribute.name)}.{i}", graph) for i, graph in enumerate(attribute.graphs))


def _reads(node: onnx.NodeProto) -> list[str]:
    """The tensors that a node needs, those that its subgraphs take from outside included."""
    names = list(node.input)
    for _, graph in _subgraphs(node):
        own = {value.name for value in graph.input} | {value.name for value in graph.initializer}
        own.update(name for inner in graph.node for name in inner.output)
        used = [name for inner in graph.node for name in _reads(inner)] + [value.name for value in graph.output]
        names += (name for name in used if name not in own)
    return names


def _in_order(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Producers before consumers, keeping the file's order where it already is one."""
    producer = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    entered, done = set(), set()
    stack = [(index, False) for index in reversed(range(len(nodes)))]
    while stack:
        index, ready = stack.pop()
        if ready:
            done.add(index)
            yield nodes[index]
        elif index not in entered:
            entered.add(index)
            stack.append((index, True))
            stack += ((producer[name], False) for name in _reads(nodes[index]) if name in producer)
        elif index not in done:
            raise ValueError(f"node {nodes[index].name or nodes[index].op_type!r} depends on its own output")


class _Builder:
    """Recurses only into subgraphs, whose depth protobuf bounds."""

    def __init__(self, opsets: dict[str, int]) -> None:
        self.opsets = opsets
        self.vertices: list[Vertex] = []
        self.constant_nodes: list[str] = []

    def add_graph(self, graph: onnx.GraphProto, outer: _Names, scope: str) -> tuple[list[int], list[_Tensor]]:
        names = outer.new_child()
        for tensor in graph.initializer:
            names[tensor.name] = self._stored(tensor.name, tensor)
        for sparse in graph.sparse_initializer:
            names[sparse.values.name] = self._add(Vertex("weight", text(sparse.values.name), type="sparse")), 0
        inputs = []
        for position, info in enumerate(graph.input):
            if info.name not in names.maps[0]:
                # A subgraph's inputs are passed by position, so the position is part of what they are.
                place = f"{scope}#{position}" if scope else ""
                inputs.append(self._add(Vertex("input", text(info.name), type=values.value_type(info), scope=place)))
                names[info.name] = inputs[-1], 0
        for node in _in_order(list(graph.node)):
            self._add_node(node, names, scope)
        return inputs, [self._find(info.name, names) for info in graph.output]

    def add_function(self, function: onnx.FunctionProto) -> None:
        body = onnx.GraphProto(
            node=function.node,
            input=[onnx.ValueInfoProto(name=name) for name in function.input],
            output=[onnx.ValueInfoProto(name=name) for name in function.output],
        )
        scope = text(function.name)
        for position, result in enumerate(self.add_graph(body, ChainMap(), scope)[1]):
            self.add_output(function.output[position], result, f"{scope}#{position}")

    def add_output(self, name: str, result: _Tensor, scope: str = "") -> int:
        return self._add(Vertex("output", text(name), scope=scope), [(0, result)])

    def _add(self, vertex: Vertex, reads: Sequence[tuple[int, _Tensor]] = ()) -> int:
        edges, constants = [], []
        for slot, (first, second) in reads:
            if isinstance(first, int) and isinstance(second, int):
                edges.append(Edge(slot, first, second))
            else:
                constants.append(Constant(slot, str(first), None if second is None else str(second)))
        vertex.inputs = tuple(edges)
        vertex.constants = tuple(sorted(constants, key=lambda c: (c.slot, c.type, c.value or "")))
        self.vertices.append(vertex)
        return len(self.vertices) - 1

    def _stored(self, name: str, tensor: onnx.TensorProto) -> _Tensor:
        if values.is_small(tensor):
            return values.tensor_type(tensor), values.tensor_value(tensor)
        return self._add(Vertex("weight", text(name), type=values.tensor_type(tensor))), 0

    def _find(self, name: str, names: _Names) -> _Tensor:
        # A tensor that nothing defines counts as a weight: some tools strip the weights from a file.
        if name not in names:
            names[name] = self._add(Vertex("weight", text(name))), 0
        return names[name]

    def _add_node(self, node: onnx.NodeProto, names: _Names, scope: str) -> None:
        op, domain = text(node.op_type), _domain(node.domain)
        if op == "Constant" and node.output and (tensor := values.constant_tensor(node)) is not None:
            stored = names[node.output[0]] = self._stored(node.output[0], tensor)
            self.constant_nodes.append(f"{values.tensor_type(tensor)} {stored[1]}")
            return
        ordered = op not in COMMUTATIVE
        reads = [(slot * ordered, self._find(name, names)) for slot, name in enumerate(node.input) if name]
        slot = len(node.input)
        for label, graph in sorted(_subgraphs(node), key=lambda item: item[0]):
            for result in self.add_graph(graph, names, f"{op}.{label}")[1]:
                reads.append((slot, result))
                slot += 1
        attributes = values.attributes(node, domain, self.opsets.get(domain, 1))
        if called := _called(node):
            op = f"{op} {called}"
        vertex = Vertex("node", text(node.name), op, domain, scope=scope, attributes=tuple(sorted(attributes.items())))
        vertex.result = text(node.output[0]) if node.output else ""
        vertex.module = _recorded_module(node)
        index = self._add(vertex, reads)
        for position, name in enumerate(node.output):
            names[name] = index, position
