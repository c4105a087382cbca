"""The mends of attention dropout and of broadcast gradients: each is needed, works, and is reported only if needed."""

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from tests.ort.models import WIDTH, Formula, assert_trains_like_eager, rows
from workbench.engine.backends import ort

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # stock ORTModule's use of the exporter


def stock(module):
    from onnxruntime.training.ortmodule import ORTModule

    return ORTModule(module)


def mends(wrapped):
    return [mend.name for mend in ort.report(wrapped).mends]


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x, row: torch.where(x > 0, x, row) * row, "broadcast_where"),
        (lambda x, row: row.masked_fill(x > 0, 0.0) * row + x, "broadcast_where"),
        (lambda x, row: row.pow((x > 0).float() + 1) * row + x, "broadcast_pow"),
    ],
    ids=["where", "masked_fill", "pow"],
)
def test_broadcast_gradients_are_mended(function, name):
    with pytest.raises((AssertionError, RuntimeError)):
        assert_trains_like_eager(Formula(function), [rows()], wrap=stock)
    assert mends(assert_trains_like_eager(Formula(function), [rows(1), rows(5)])) == [name]


def test_the_mend_does_not_depend_on_shape_inference():
    module = Formula(lambda x, row: torch.where(x > 0, x, row) * row)
    assert mends(assert_trains_like_eager(module, [rows()], run_symbolic_shape_infer=False)) == ["broadcast_where"]


def test_a_where_that_broadcasts_no_gradient_is_no_finding():
    module = Formula(lambda x, row: torch.where(x > 0, x, x * row).masked_fill(row > 1, 0.0) ** 3)
    assert mends(assert_trains_like_eager(module, [rows()])) == []


def test_attention_dropout_trains_and_drops_at_its_rate():
    class Attention(torch.nn.Module):
        """With one key, attention returns its value, dropped or scaled up."""

        def __init__(self):
            super().__init__()
            self.scale = torch.nn.Parameter(torch.ones(()))

        def forward(self, x):
            return scaled_dot_product_attention(x * self.scale, x, x * self.scale, dropout_p=0.25)

    ones = torch.ones(4000, 1, 1, WIDTH)
    with pytest.raises(RuntimeError, match="OutputDefs"):
        stock(Attention())(ones)
    wrapped = ort.wrap(Attention(), {})
    output = wrapped(ones)
    output.sum().backward()
    assert (output == 0).float().mean().item() == pytest.approx(0.25, abs=0.04)
    torch.testing.assert_close(wrapped.module.scale.grad, output.sum(), rtol=1e-3, atol=0)
    assert mends(wrapped) == ["attention_dropout"]
