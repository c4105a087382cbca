"""The cells of GRU and LSTM, in ordinary operators. torch expects a device to bring them, and the CPU has none."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _gru(
    inputs: Tensor, hidden: Tensor, state: Tensor, input_bias: Tensor | None = None, hidden_bias: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    input_reset, input_keep, input_new = _biased(inputs, input_bias).chunk(3, 1)
    hidden_reset, hidden_keep, hidden_new = _biased(hidden, hidden_bias).chunk(3, 1)
    new = (input_new + (input_reset + hidden_reset).sigmoid() * hidden_new).tanh()
    return new + (input_keep + hidden_keep).sigmoid() * (state - new), state.new_empty(0)


def _lstm(
    inputs: Tensor, hidden: Tensor, cell: Tensor, input_bias: Tensor | None = None, hidden_bias: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    admit, keep, new, emit = (_biased(inputs, input_bias) + _biased(hidden, hidden_bias)).chunk(4, 1)
    cell = keep.sigmoid() * cell + admit.sigmoid() * new.tanh()
    return emit.sigmoid() * cell.tanh(), cell, cell.new_empty(0)


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


OPERATORS: dict[Any, Callable[..., Any]] = {
    torch.ops.aten._thnn_fused_gru_cell.default: _gru,
    torch.ops.aten._thnn_fused_lstm_cell.default: _lstm,
}
"""The last result of each is scratch space for a fused backward. Autograd differentiates these by their parts."""
