"""`aten_sdpa_fallback`, which takes the same route on the CPU as on a GPU."""

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as attend

from tests.ort.against_eager import Formula, assert_same_training, executed, quick_exports, randn, wrap  # noqa: F401
from workbench.errors import InputError


def heads(x, weight, count):
    return (x @ weight).view(x.size(0), x.size(1), count, 4).transpose(1, 2)


def model(key_heads=4, masking=lambda x, bias: {}, **settings):
    def forward(query, key, value, bias, x):
        parts = heads(x, query, 4), heads(x, key, key_heads), heads(x, value, key_heads)
        return attend(*parts, **masking(x, bias), **settings) + bias.sum()

    return Formula(forward, (8, 16), (8, 4 * key_heads), (8, 4 * key_heads), (8, 8))


CASES = {
    "plain": model(),
    "causal_grouped_scaled": model(2, is_causal=True, enable_gqa=True, scale=0.3),
    "padding": model(masking=lambda x, bias: {"attn_mask": x[:, None, None, :, 0] > 0}),
    "learned_bias": model(masking=lambda x, bias: {"attn_mask": (x @ bias @ x.transpose(1, 2))[:, None] / 8}),
}


@pytest.mark.parametrize("name", CASES)
def test_fused_attention_trains_like_eager_as_shapes_change(name, tmp_path):
    batches = [[randn(2, 5, 8)], [randn(3, 9, 8, seed=2)]]
    wrapped = assert_same_training(CASES[name], batches, tmp_path, tolerance=1e-3, aten_sdpa_fallback=True)
    assert "workbench::python_call_backward" in executed(wrapped)
    assert not [operator for operator in executed(wrapped) if "Softmax" in operator]


def test_backward_drops_what_forward_dropped():
    """Attention is linear in the values, so their gradient gives the result back only under the same mask."""
    module = Formula(lambda value, x: attend(x, x, value, dropout_p=0.5), (1, 2, 6, 4))
    wrapped, x = wrap(module, aten_sdpa_fallback=True), randn(1, 2, 6, 4)
    (result := wrapped(x).sum()).backward()
    torch.testing.assert_close((module.weights[0].grad * module.weights[0]).sum(), result)
    assert wrapped(x).sum() != result


@pytest.mark.parametrize("name", ["use_efficient_attention", "use_flash_attention"])
def test_the_attention_switches_that_cannot_work_name_the_one_that_does(name):
    with pytest.raises(InputError, match="aten_sdpa_fallback"):
        wrap(model(), **{name: True})
