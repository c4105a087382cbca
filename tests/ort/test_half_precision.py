"""bfloat16 on the CPU, which takes the route of the CUDA provider's missing kernels for nearly every node."""

import copy

import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional

from tests.ort.against_eager import Formula, mend_names, quick_exports, randn, step, wrap  # noqa: F401
from workbench.engine.backends import ort

SHAPE = (2, 4, 6, 8)


def attention(weight, x, **masking):
    attended = functional.scaled_dot_product_attention(weight, weight * x, weight + x, **masking)
    return functional.layer_norm(attended, (8,), weight[0, 0, 0], weight[0, 0, 1])


MODELS = {
    "activations": Formula(lambda w, x: (w * x).relu() + w.tanh() + w.sigmoid() + functional.gelu(w), SHAPE),
    "division": Formula(lambda w, x: (w / (x * w).abs().add(1)).mean(-1) + w.log_softmax(-1).sum(-1), SHAPE),
    "forbidden": Formula(lambda w, x: w.sin() * w.cos() * x, SHAPE),
    "promotion": Formula(lambda w, x: w * (x > 0) + w * torch.arange(8) + w.float().sum() * w, SHAPE),
    "moving": Formula(lambda w, x: torch.cat([w[..., 2:], functional.pad(w, (1, 1)), w * x], -1), SHAPE),
    "image": nn.Sequential(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), nn.AvgPool2d(2), nn.Linear(3, 3)),
    "causal": Formula(lambda w, x: attention(w, x, is_causal=True), SHAPE),
    "masked": Formula(lambda w, x: attention(w, x, attn_mask=x[..., :6] > -1), SHAPE),
}


def distance(ours, theirs):
    ours, theirs = (torch.cat([tensor.float().flatten() for tensor in tensors]) for tensors in (ours, theirs))
    return (ours - theirs).norm() / theirs.norm()


@pytest.mark.parametrize("name", MODELS)
def test_bfloat16_trains_in_ort_as_in_eager(name):
    module, batch = copy.deepcopy(MODELS[name]).bfloat16(), [randn(*SHAPE).bfloat16()]
    wrapped = wrap(copy.deepcopy(module), torch_fallback=True)
    ours, theirs = step(wrapped, batch), step(module, batch)
    assert ours["outputs"][0].dtype == torch.bfloat16
    assert max(distance(ours[part], theirs[part]) for part in ours) < 0.02
    expected = {"promotion": "bfloat16_casts", "forbidden": "bfloat16_operators", "masked": "attention_type"}
    assert {"half_precision", expected.get(name, "half_precision")} <= mend_names(wrapped)


def test_without_the_fallback_bfloat16_gets_a_plain_message():
    with pytest.raises(Exception, match=r"^ORT cannot compute in bfloat16 on the CPU.*recipe=safe"):
        wrap(nn.Linear(4, 4).bfloat16())(torch.ones(2, 4).bfloat16())


def test_a_bfloat16_tensor_that_is_only_cast_needs_no_fallback():
    module = Formula(lambda w, x: w * x.float(), (4,))
    torch.testing.assert_close(wrap(module)(torch.ones(4).bfloat16()), module.weights[0])


def test_backward_casts_a_weight_again_rather_than_keep_its_float32_copy(tmp_path):
    wrapped = wrap(Formula(lambda w, x: (x * w) * w, (4,)).bfloat16(), tmp_path, torch_fallback=True)
    wrapped(torch.ones(4).bfloat16())
    nodes = onnx.load(ort.graph_files(wrapped)["execution"]).graph.node
    assert sum(node.op_type == "Cast" and node.input[0].endswith("weights.0") for node in nodes) == 2
