import json

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.graphs.building import (
    chain,
    counts,
    diff,
    fingerprint,
    model,
    node,
    scrambled,
    stored,
    tensor,
    transformer,
    with_insertion,
)


def sentences(before, after):
    return [(change.module, change.text) for change in diff(before, after).changes]


def test_a_fusion_in_every_layer_is_one_sentence():
    before, after = transformer(4), transformer(4, fused=True)
    assert counts(before, after) == (4, 20, 0)
    assert sentences(before, after) == [("layer.{0–3}.act", "5 nodes became one Gelu, in each of 4 layers.")]


def test_a_fusion_in_every_layer_is_found_without_names():
    assert counts(transformer(24), scrambled(transformer(24, fused=True), 0)) == (24, 120, 0)


def test_a_chain_that_is_edited_in_every_block_is_followed_across_the_edits():
    before, after = chain(["Relu", "Erf", "Neg", "Tanh"] * 40), chain(["Relu", "Softsign", "Tanh"] * 40)
    assert counts(before, scrambled(after, 0)) == (40, 80, 0)


def test_one_more_layer_is_one_layer_of_nodes():
    assert counts(transformer(11), scrambled(transformer(12), 0)) == (16, 0, 0)


def test_renumbered_names_do_not_mislead():
    assert counts(chain(["Relu", "Tanh"] * 50), chain(["Erf"] + ["Relu", "Tanh"] * 50)) == (1, 0, 0)


def test_depth_needs_no_recursion():
    deep = chain(["Relu"] * 3000)
    assert counts(deep, scrambled(with_insertion(deep, 1500, "Erf"), 0)) == (1, 0, 0)


def test_symmetric_branches_are_paired_consistently():
    nodes = []
    for i in range(40):
        nodes += [node("Relu", "x", f"a{i}"), node("Tanh", "x", f"b{i}"), node("Sub", f"a{i} b{i}", f"c{i}")]
    wide = model([*nodes, node("Sum", " ".join(f"c{i}" for i in range(40)), "y")])
    assert counts(wide, scrambled(wide, 1)) == (0, 0, 0)


def test_a_changed_attribute_is_named_with_both_values():
    before, after = (model([node("Softmax", "x", "y", axis=axis)]) for axis in (0, 1))
    assert sentences(before, after) == [("", "One Softmax changed: axis went from 0 to 1.")]


def test_a_changed_constant_is_named_with_both_values():
    before, after = (model([node("Div", "x c", "y")], initializers=[stored("c", value)]) for value in (2, 2.5))
    assert sentences(before, after) == [("", "One Div changed: input 1 went from 2.0 to 2.5.")]


def scaled(value, dtype=np.float32):
    return model([node("Mul", "x c", "y")], initializers=[stored("c", value, dtype)])


def two_branches(op, operands):
    return model([node("Relu", "x", "a"), node("Tanh", "x", "b"), node(op, operands, "y")])


def branching(alpha=0.1, reads="a", extra=False):
    inner = [node("LeakyRelu", reads, "t", alpha=alpha), *[node("Erf", "t", "u")] * extra]
    then = helper.make_graph(inner, "then", [], [tensor(inner[-1].output[0])])
    otherwise = helper.make_graph([node("Neg", "a", "e")], "else", [], [tensor("e")])
    choice = node("If", "flag", "y", then_branch=then, else_branch=otherwise)
    return model([node("Relu", "x", "a"), choice], [tensor("x"), tensor("flag", (), TensorProto.BOOL)])


def calling(op):
    proto = model([node("Block", "x", "y", domain="local")])
    proto.functions.append(helper.make_function("local", "Block", ["i"], ["o"], [node(op, "i", "o")], []))
    return proto


def relu(shape):
    return model([node("Relu", "x", "y")], [tensor("x", shape)])


def tied(second):
    weights = [stored(name, np.zeros((32, 32))) for name in {"w", second}]
    return model([node("MatMul", "x w", "h"), node("MatMul", f"h {second}", "y")], initializers=weights)


SAME = {
    "Constant node": (scaled(2), model([node("Constant", "", "c", value=stored("", 2)), node("Mul", "x c", "y")])),
    "value_float": (scaled(2), model([node("Constant", "", "c", value_float=2.0), node("Mul", "x c", "y")])),
    "large weights' values": (scaled(np.zeros((32, 32))), scaled(np.ones((32, 32)))),
    "NaN": (scaled(np.nan), scaled(np.nan)),
    "symbolic dimension": (relu(("batch", 4)), relu(("n", 4))),
    "default written out": (model([node("Softmax", "x", "y")]), model([node("Softmax", "x", "y", axis=-1)])),
    "seed": (model([node("Dropout", "x", "y", seed=1)]), model([node("Dropout", "x", "y", seed=2)])),
    "operands of Add": (two_branches("Add", "a b"), two_branches("Add", "b a")),
    "order of inputs": (model([node("Sub", "x z", "y")], "x z"), model([node("Sub", "x z", "y")], "z x")),
    "names in subgraphs": (branching(), scrambled(branching(), 3)),
}
DIFFERENT = {
    "operands of Sub": (two_branches("Sub", "a b"), two_branches("Sub", "b a"), (0, 0, 1)),
    "operator": (chain(["Relu", "Erf", "Tanh"]), chain(["Relu", "Neg", "Tanh"]), (1, 1, 0)),
    "last node": (chain(["Relu"]), chain(["Relu", "Neg"]), (1, 0, 0)),
    "constant's type": (scaled(2), scaled(2, np.float16), (0, 0, 1)),
    "late element": (scaled([0] * 99 + [1]), scaled([0] * 99 + [2]), (0, 0, 1)),
    "large mask": (scaled(np.tri(64), bool), scaled(np.tri(64).T, bool), (0, 0, 1)),
    "weight's shape": (scaled(np.zeros((32, 32))), scaled(np.zeros((64, 32))), (0, 0, 1)),
    "input's shape": (relu(("batch", 4)), relu((8, 4)), (0, 0, 1)),
    "untied weights": (tied("w"), tied("v"), (0, 0, 1)),
    "attribute in a subgraph": (branching(), branching(alpha=0.2), (0, 0, 1)),
    "node in a subgraph": (branching(), branching(extra=True), (1, 0, 0)),
    "what a subgraph captures": (branching(), branching(reads="x"), (0, 0, 1)),
    "function body": (calling("Relu"), calling("Tanh"), (1, 1, 0)),
    "further output": (
        model([node("Relu", "x", "a"), node("Neg", "a", "y")]),
        model([node("Relu", "x", "a"), node("Neg", "a", "y")], outputs="y a"),
        (0, 0, 1),
    ),
}


@pytest.mark.parametrize("case", SAME)
def test_what_is_no_change(case):
    before, after = SAME[case]
    assert counts(before, after) == (0, 0, 0)
    assert fingerprint(before) == fingerprint(after)


@pytest.mark.parametrize("case", DIFFERENT)
def test_what_is_a_change(case):
    before, after, (added, removed, changed) = DIFFERENT[case]
    assert counts(before, after) == (added, removed, changed)
    assert counts(after, before) == (removed, added, changed)
    assert fingerprint(before) != fingerprint(after)


def test_swapped_inputs_of_the_graph_are_a_change():
    assert counts(model([node("Sub", "x z", "y")], "x z"), model([node("Sub", "z x", "y")], "x z")) == (0, 0, 1)


def test_constant_nodes_count_as_unchanged():
    proto = SAME["Constant node"][1]
    assert diff(proto, proto).unchanged == 2


def test_json_has_the_counts_and_every_node_behind_them():
    data = json.loads(json.dumps(diff(transformer(2), transformer(2, fused=True)).to_json()))
    assert [data[key] for key in ("added", "removed", "changed", "unchanged")] == [2, 10, 0, 22]
    (change,) = data["changes"]
    assert (change["times"], len(change["removed"])) == (2, 10)
    assert change["added"][1] == {"name": "/layer.1/act/Gelu", "operator": "Gelu", "module": "layer.1.act"}
