"""Small ONNX graphs, and edits whose size is known."""

import copy
import random

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from workbench.results import graphs
from workbench.results.graphs.onnx_file import from_model


def tensor(name, shape=("batch", 32), dtype=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, dtype, shape)


def node(op, inputs, output, name=None, **attributes):
    return helper.make_node(op, inputs.split(), output.split(), name=name or output, **attributes)


def stored(name, value, dtype=np.float32):
    return numpy_helper.from_array(np.array(value, dtype), name)


def model(nodes, inputs="x", outputs=None, initializers=()):
    declared = [tensor(name) for name in inputs.split()] if isinstance(inputs, str) else inputs
    results = outputs.split() if outputs else nodes[-1].output[:1]
    graph = helper.make_graph(nodes, "g", declared, [tensor(name) for name in results], list(initializers))
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def diff(before, after):
    return graphs.diff(from_model(before), from_model(after))


def counts(before, after):
    found = diff(before, after)
    return found.added, found.removed, found.changed


def fingerprint(proto):
    return graphs.summarize(from_model(proto)).fingerprint


def transformer(layers, fused=False):
    """Identical layers of 16 nodes, with twin branches, a shared mask, residuals, and a GELU in five nodes or one."""
    nodes, inputs, x = [], [tensor("x"), tensor("mask")], "x"
    for layer in range(layers):

        def add(op, reads, name, layer=layer, **attributes):
            nodes.append(node(op, reads, f"/layer.{layer}/{name}", **attributes))
            return nodes[-1].output[0]

        def project(source, name, layer=layer):
            inputs.append(tensor(f"layer.{layer}.{name}.weight", (32, 32)))
            return add("MatMul", f"{source} {inputs[-1].name}", f"{name}/MatMul")

        q, k, v = (project(x, name) for name in "qkv")
        scores = add("MatMul", f"{q} {add('Transpose', k, 'Transpose', perm=[1, 0])}", "MatMul")
        weights = add("Softmax", add("Add", f"{scores} mask", "Add"), "Softmax", axis=-1)
        x = add("Add", f"{x} {add('MatMul', f'{weights} {v}', 'MatMul_1')}", "Add_1")
        h = project(x, "up")
        if fused:
            h = add("Gelu", h, "act/Gelu", domain="com.microsoft")
        else:
            erf = add("Add", f"{add('Erf', add('Div', f'{h} root2', 'act/Div'), 'act/Erf')} one", "act/Add")
            h = add("Mul", f"{add('Mul', f'{h} {erf}', 'act/Mul')} half", "act/Mul_1")
        x = add("Add", f"{x} {h}", "Add_2")
    return model(nodes, inputs, initializers=[stored("root2", 1.414), stored("one", 1), stored("half", 0.5)])


def chain(ops):
    return model([node(op, f"t{i}", f"t{i + 1}") for i, op in enumerate(ops)], "t0")


def tangle(size, seed):
    """A random graph of few operators, so that it is full of twins."""
    rng, names, nodes = random.Random(seed), ["x", "y"], []
    for index in range(size):
        op, arity = rng.choice([("Relu", 1), ("Elu", 1), ("Add", 2), ("Sub", 2)])
        nodes.append(node(op, " ".join(rng.choices(names[-6:], k=arity)), f"t{index}"))
        names.append(f"t{index}")
    return model(nodes, "x y")


def scrambled(proto, seed):
    """The same graph in another order, with its names dealt out afresh, so that they mislead."""
    rng, result = random.Random(seed), copy.deepcopy(proto)
    bodies = [result.graph]
    for body in bodies:
        bodies += [a.g for n in body.node for a in n.attribute if a.type == onnx.AttributeProto.GRAPH]
    nodes = [n for body in bodies for n in body.node]
    values = [v for body in bodies for v in (*body.input, *body.output, *body.initializer)]
    old = sorted({name for n in nodes for name in n.output if name} | {v.name for v in values})
    new = dict(zip(old, rng.sample(old, len(old)), strict=True)) | {"": ""}
    for n, name in zip(nodes, rng.sample([n.name for n in nodes], len(nodes)), strict=True):
        n.name, n.input[:], n.output[:] = name, [new[i] for i in n.input], [new[o] for o in n.output]
    for value in values:
        value.name = new[value.name]
    for body in reversed(bodies):
        shuffled = [copy.deepcopy(n) for n in rng.sample(list(body.node), len(body.node))]
        del body.node[:]
        body.node.extend(shuffled)
    return result


def with_insertion(proto, index, op):
    """Put a node on the first input of node `index`."""
    result = copy.deepcopy(proto)
    target = result.graph.node[index]
    name = f"inserted{len(result.graph.node)}"
    source, target.input[0] = target.input[0], name
    result.graph.node.append(node(op, source, name))
    return result


def with_attribute(proto, index):
    result = copy.deepcopy(proto)
    result.graph.node[index].attribute.append(helper.make_attribute("extra", 3))
    return result
