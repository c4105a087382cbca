"""Modules, families and plans, from the names that PyTorch and ORT give."""

import numpy as np
import pytest

from tests.graphs.building import model, node, stored
from workbench.results import graphs
from workbench.results.graphs.modules import fold_layers
from workbench.results.graphs.onnx_file import from_model


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("/_original_module/encoder/layer.0/LayerNorm/LayerNormalization", "encoder.layer.0.LayerNorm"),
        ("/_original_module/_original_module.2/Gemm", "2"),
        ("/_original_module/Add", ""),
        ("/stages.0/layer/layer.1/conv/Conv", "stages.0.layer.1.conv"),
        ("/fc/MatMul_Grad/Shape_/fc/MatMul_Grad/PreReduceGrad0_rhs", "fc"),
        ("/attn/MatMul/MatMulScaleFusion//MatmulTransposeFusion/_recompute", "attn"),
        ("/norm/Mul_1/SimplifiedLayerNormFusion/_Grad/SimplifiedLayerNormalizationGrad_0", "norm"),
        ("AccumulateGrad_/_original_module/drop/Dropout_output_0_grad", "drop"),
        ("BiasGelu_token_1_Grad/BiasGeluGrad_dX_0", ""),
        ("", ""),
    ],
)
def test_module_of(name, module):
    assert graphs.module_of(name) == module


def test_nodes_without_a_scope_get_a_module_from_what_surrounds_them():
    nodes = [
        node("Gelu", "x", "/act/Mul_output_0", name="fused"),
        node("Relu", "/act/Mul_output_0", "r"),
        node("MatMul", "r head.weight", "h"),
        node("GeluGrad", "h x", "/earlier/Add_output_0_grad", name="fused_Grad/GeluGrad_0"),
        node("Tanh", "x", "y"),
    ]
    nodes[-1].metadata_props.add(key="pkg.torch.onnx.name_scopes", value="['', 'body', 'body.gate', 'tanh']")
    graph = from_model(model(nodes, initializers=[stored("head.weight", np.zeros((32, 32)))]))
    assert [n.module for n in graph.nodes] == ["act", "head", "head", "act", "body.gate"]


def test_layers_fold_into_ranges():
    assert fold_layers(f"h.{layer}.mlp.0" for layer in (10, 0, 1, 2, 9, 5)) == "h.{0–2,5,9–10}.mlp.0"


@pytest.mark.parametrize(
    ("family", "operators"),
    {
        "matrix multiply": ["aten::linear", "aten::bmm", "FusedMatMul", "Gemm"],
        "GELU": ["aten::gelu", "aten::tanh in NewGELUActivation", "FastGeluGrad", "BiasGeluGrad_dX"],
        "softmax/attention": ["aten::_scaled_dot_product_flash_attention_for_cpu", "SoftmaxGrad_13"],
        "loss": ["aten::cross_entropy_loss", "aten::_log_softmax", "SoftmaxCrossEntropyLossInternalGrad"],
        "normalisation": ["aten::native_layer_norm", "BatchNormInternal", "aten::pow in LlamaRMSNorm"],
        "embedding": ["aten::embedding", "ATen embedding_backward"],
        "convolution": ["aten::conv2d", "ConvGrad", "ConvTranspose"],
        "pooling": ["aten::max_pool2d", "ATen _adaptive_avg_pool2d_backward"],
        "copies/reshapes": ["aten::t", "aten::to", "ConcatTraining", "ShrunkenGather"],
        "elementwise": ["aten::add_", "aten::silu", "QuickGeluGrad", "ReluGrad", "aten::tanh"],
        "other": ["aten::topk", "NonZero", ""],
    }.items(),
)
def test_operator_family(family, operators):
    assert {graphs.operator_family(operator) for operator in operators} == {family}


def test_plans_with_a_compromise_or_a_size_that_depends_on_the_data():
    log = (
        "                     Configs              Freq  Max Saving(Bytes)  Saving Symbolic(Bytes)\n"
        " - Plan 1  :  OFF  :  Sub+NonZero+:1:-1   1     8.0*n + 4.0        8.0*n + 4.0   \n"
        " - Plan 2  :  ON   :  Cast+:2:-1          12    1,234,567          2048.0*batch  \n"
    )
    assert [(p.id, p.subgraph, p.count, p.saved_bytes, p.saved_formula) for p in graphs.recompute_plans(log)] == [
        ("Cast-compromise", "Cast (compromise)", 12, 1234567, "2048.0*batch"),
        ("Sub.NonZero", "Sub → NonZero", 1, None, "8.0*n + 4.0"),
    ]
    assert graphs.recompute_plans("") == []
