import pytest
import torch

from tests.ort.against_eager import Formula, assert_same_training, executed, randn, step, wrap
from tests.ort.against_eager import quick_exports as quick_exports


@pytest.mark.parametrize("capture", ["trace", "guarded"])
def test_frozen_weights_get_no_gradient_until_they_thaw(capture, tmp_path):
    def function(frozen, trained, x):
        return ((x @ frozen).tanh() @ trained).tanh() @ frozen, (x @ frozen).sin()

    module, products = Formula(lambda *args: sum(function(*args)), (4, 4), (4, 4)), {}
    module.weights[0].requires_grad_(False)
    for skip in (False, True):
        wrapped = assert_same_training(module, [(randn(3, 4),)], tmp_path, capture=capture, skip_frozen_weights=skip)
        products[skip] = sum(name.endswith(("Gemm", "MatMul")) for name in executed(wrapped))
    assert products[True] == products[False] - 3
    for side in (module, wrapped.module):
        side.weights[0].requires_grad_(True)
    torch.testing.assert_close(step(wrapped, (randn(3, 4),)), step(module, (randn(3, 4),)))

    module.weights[0].requires_grad_(False)
    module.function = function
    outputs = wrap(module, capture=capture, skip_frozen_weights=True)(randn(3, 4))
    module.zero_grad()
    sum(outputs).sum().backward()
    expected = torch.autograd.grad(sum(module(randn(3, 4))).sum(), module.weights[1])[0]
    torch.testing.assert_close(module.weights[1].grad, expected)
