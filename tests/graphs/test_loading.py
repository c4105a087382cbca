import os
import random
import subprocess
import sys

import numpy as np
import onnx
import pytest

from tests.graphs.building import fingerprint, model, node, stored, transformer
from workbench.errors import InputError
from workbench.results import graphs


@pytest.fixture
def file(tmp_path):
    return tmp_path / "graph.onnx"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"hello, world\n", "not an ONNX model"),
        (b'{"graph": 1}', "not an ONNX model"),
        (b"PK\x03\x04" + bytes(60), "not an ONNX model"),
        (stored("w", [1, 2]).SerializeToString(), "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (model([node("Relu", "b", "a"), node("Relu", "a", "b")]).SerializeToString(), "depends on its own output"),
    ],
    ids=["empty", "text", "json", "zip", "tensor", "lfs", "cycle"],
)
def test_other_files_are_refused(file, content, message):
    file.write_bytes(content)
    with pytest.raises(InputError, match=message):
        graphs.load(file)


def test_missing_files_and_folders_are_refused(file):
    with pytest.raises(InputError, match="does not exist"):
        graphs.load(file)
    with pytest.raises(InputError, match="is not a file"):
        graphs.load(file.parent)


def test_a_file_cut_at_any_byte_is_refused(file):
    whole = transformer(1).SerializeToString()
    for length in range(1, len(whole)):
        file.write_bytes(whole[:length])
        with pytest.raises(InputError, match="cut short"):
            graphs.load(file)


def test_a_damaged_file_is_read_or_refused_but_never_crashes(file):
    whole, rng, outcomes = transformer(1).SerializeToString(), random.Random(0), set()
    for _ in range(400):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] = rng.randrange(256)
        file.write_bytes(damaged)
        try:
            outcomes.add(type(graphs.summarize(graphs.load(file))).__name__)
        except InputError:
            outcomes.add("refused")
    assert outcomes == {"GraphSummary", "refused"}


def test_missing_external_weights_do_not_matter(file, tmp_path):
    weights = [stored("w", np.ones((32, 32))), stored("b", np.ones(32))]
    proto = model([node("MatMul", "x w", "h"), node("Add", "h b", "y")], initializers=weights)
    onnx.save(proto, file)
    onnx.save(proto, tmp_path / "light.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    (tmp_path / "weights").unlink()
    found = graphs.diff(graphs.load(file), graphs.load(tmp_path / "light.onnx"))
    assert (found.added, found.removed, found.changed, found.unchanged) == (0, 0, 0, 2)


def test_summary_counts(file):
    nodes = [
        node("Constant", "", "c", value_float=1.0),
        node("ATen", "x c", "e", domain="org.pytorch.aten", operator="embedding"),
        node("BiasGelu", "e c", "g", domain="com.microsoft"),
        node("YieldOp", "g", "dg", domain="com.microsoft"),
        node("BiasGelu", "e c", "g_recompute", domain="com.microsoft"),
        node("Mul", "dg g_recompute", "dx"),
    ]
    onnx.save(model(nodes), file)
    summary = graphs.summarize(graphs.load(file))
    assert summary.operators == {"BiasGelu": 2, "ATen embedding": 1, "Constant": 1, "Mul": 1, "YieldOp": 1}
    assert (summary.nodes, summary.forward, summary.backward) == (6, 4, 2)
    assert (summary.fused, summary.callbacks, summary.recomputed) == (2, 1, 1)


def test_another_process_gets_the_same_fingerprint_and_needs_no_torch(file):
    onnx.save(transformer(2), file)
    script = (
        "import sys; from workbench.results import graphs;"
        "print(graphs.summarize(graphs.load(sys.argv[1])).fingerprint, {'torch', 'onnxruntime'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, file], env=os.environ | {"PYTHONHASHSEED": "7"})
    assert printed.decode().split() == [fingerprint(transformer(2)), "set()"]
